"""How providers enforce tokens a minute, and requests of very different sizes to try them with."""

from collections import deque


class Window:
    """Refuses a request that would put more than `limit` tokens in the last `period` seconds."""

    def __init__(self, limit, period):
        self.limit, self.period, self.taken, self.total = limit, period, deque(), 0

    def admits(self, tokens, now):
        while self.taken and self.taken[0][0] <= now - self.period:
            self.total -= self.taken.popleft()[1]
        return self.total + tokens <= self.limit

    def take(self, tokens, now):
        self.taken.append((now, tokens))
        self.total += tokens


class Bucket:
    """Holds `limit` tokens at most, and refills evenly over the period."""

    def __init__(self, limit, period):
        self.limit, self.period, self.level, self.at = limit, period, limit, None

    def admits(self, tokens, now):
        refill = 0 if self.at is None else (now - self.at) / self.period * self.limit
        self.level, self.at = min(self.level + refill, self.limit), now
        return tokens <= self.level

    def take(self, tokens, now):
        self.admits(0, now)
        self.level -= tokens


def answer_tokens(random):
    """Most answers are a few lines, and one in ten is some pages: from 20 to 6,000 tokens."""
    least, most = random.choices([(20, 200), (200, 1500), (3000, 6000)], [6, 3, 1])[0]
    return random.randint(least, most)
