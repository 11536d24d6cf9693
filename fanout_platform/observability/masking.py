"""Hiding secrets in the text of errors and logs, before it is cut short or stored."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "***"

# These are matched against the words of a variable's name.
PASSWORD_NAME = re.compile(r"(PASSWORD|PASSWD|PASSPHRASE|SECRET|(?<![A-Z])PASS|_PWD)S?(?![A-Z])")
KEY_NAME = re.compile(r"(KEYS?|TOKENS?|CREDENTIALS?|AUTH|AUTHORIZATION|HEADERS|_PAT)(?![A-Z])")
# A name such as API_KEY_FILE says something about a secret, but does not hold one.
SETTING_NAME = re.compile(r"_(FILE|PATH|DIR|URL|URI|ENDPOINT|HOST|NAME|ID|TYPE|RATE|PREFIX)$")
# These passwords protect nothing, and masking them would hide names of programs and users.
TRIVIAL = {"postgres", "password", "fanout", "secret", "changeme", "example", "default", "disabled"}
SHORTEST_PASSWORD = 6
SHORTEST_KEY = 8
# From this length on, a value is masked even inside a longer word.
LONG_SECRET = 16

# The password in scheme://user:password@host. It skips a port, and an image's tag@sha256:digest.
URL_PASSWORD = re.compile(
    r"""(://[^\s:/@"<>\[]*:)(?!\d*[/?#,;')])"""
    r"""((?:(?!://)[^\s"<>@])+(?:@(?:(?!://)[^\s"<>@?#,'])+(?=@))*)(?=@(?!sha256:))"""
)
# The first group of each stays, and the rest of its match is masked.
SECRET_PATTERNS = (
    URL_PASSWORD,
    re.compile(r"(://)[\w-]{20,}(?=@)"),
    re.compile(
        r"""([?&](?:password|api[_-]?key|access_token|client_secret)=)[^\s&#"'<>\\]+""",
        re.IGNORECASE,
    ),
    re.compile(r"(Bearer )(?=[\w.~+/-]*\d)[\w.~+/-]{16,}=*"),
    re.compile(r"(key_[0-9a-f]{12}_|whsec_)[A-Za-z0-9+/=]+"),  # Fanout's own
)

# The same for a secret that has begun at the end of a text, and may go on in the next write.
BEGUN_PATTERNS = (
    re.compile(r"""(://[^\s:/@"<>\[]*:)(?!\d*[/?#,;')]|\d{1,5}$)[^\s"<>]+$"""),
    re.compile(r"(://)[\w-]{4,}$"),
    re.compile(r"(Bearer )[\w.~+/-]{4,}$"),
)
TELLING = 4  # fewer of a secret's first characters are likely to be there by chance
LONGEST_SECRET = 4096  # a longer one may be missed where a text is cut


_others: dict[tuple[str, str], None] = {}


def also_mask(variables: Iterable[tuple[str, str]]) -> None:
    """Treat these names and values as if they were in this process's environment."""
    _others.update(dict.fromkeys(variables))


def mask(text: str) -> str:
    """Hide the secrets in this process's environment, and any that match `SECRET_PATTERNS`."""
    return str(mask_within(text))


def mask_within(value: Any) -> Any:
    """As `mask`, for each text in a JSON value. What is not JSON becomes text."""
    return _masked(value, Masker().pattern)


class Masker:
    """Masks many texts with one look at the environment, which is the slow part."""

    def __init__(self) -> None:
        # It is read each time, because users' code may load a .env file at any moment.
        environment = tuple((name, os.environ.get(name, "")) for name in os.environ)
        self.spellings, self.pattern = _secrets_of((*environment, *_others))

    def mask(self, text: str) -> str:
        return str(_masked(text, self.pattern))

    def mask_unfinished(self, text: str) -> str:
        """For a text that may go on. It also hides an end that could be the start of a secret."""
        text = self.mask(text)
        rest, end = text[:-LONGEST_SECRET], text[-LONGEST_SECRET:]
        for secret in self.spellings:
            at = end.find(secret[:TELLING], -len(secret))
            while at >= 0 and not secret.startswith(end[at:]):
                at = end.find(secret[:TELLING], at + 1)
            end = end if at < 0 else end[:at] + MASK
        for pattern in BEGUN_PATTERNS:
            end = pattern.sub(rf"\1{MASK}", end)
        return rest + end

    def safe_cut(self, text: str, at: int) -> int:
        """`at`, or else the start of the secret that a cut there would split."""
        low, high = max(at - LONGEST_SECRET, 0), at + LONGEST_SECRET
        patterns = filter(None, (self.pattern, *SECRET_PATTERNS))
        spans = (found.span() for each in patterns for found in each.finditer(text, low, high))
        return min((start for start, end in spans if start < at <= end), default=at)


def _masked(value: Any, secrets: re.Pattern[str] | None) -> Any:
    if isinstance(value, dict):
        return {key: _masked(member, secrets) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item, secrets) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    text = secrets.sub(MASK, str(value)) if secrets else str(value)
    for pattern in SECRET_PATTERNS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


@lru_cache(maxsize=1)
def _secrets_of(
    environment: tuple[tuple[str, str], ...],
) -> tuple[list[str], re.Pattern[str] | None]:
    """Each spelling of each secret, longest first, and a pattern that matches them."""
    secrets = {each for name, value in environment for each in _secrets_in(name.upper(), value)}
    spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
    in_order = sorted(spellings, key=len, reverse=True)
    patterns = [
        re.escape(each) if len(each) >= LONG_SECRET else _as_a_word(re.escape(each))
        for each in in_order
    ]
    return in_order, re.compile("|".join(patterns)) if patterns else None


def _as_a_word(pattern: str) -> str:
    """Match only a whole word. An escape such as \\n or %3D may come right before it."""
    return rf"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{{2}})){pattern}(?![A-Za-z0-9])"


def _secrets_in(name: str, value: str) -> Iterator[str]:
    value = value.strip()
    passwords = [unquote(found[2]) for found in URL_PASSWORD.finditer(value)]
    is_password, is_key = PASSWORD_NAME.search(name), KEY_NAME.search(name)
    names_a_file = value.startswith("/") and os.path.exists(value)  # noqa: PTH110 (never raises)
    if (is_password or is_key) and not (SETTING_NAME.search(name) or names_a_file):
        if is_password:
            passwords.append(value)
        elif _looks_like_a_key(value):
            yield value
        # It may be a list of keys, a header or a file's lines, of which an error quotes one.
        parts = re.split(r"""[\s,;="']+|\\n|%20""", value)
        yield from (part for part in parts if len(part) >= LONG_SECRET and re.search(r"\d", part))
    yield from (p for p in passwords if len(p) >= SHORTEST_PASSWORD and p.lower() not in TRIVIAL)


def _looks_like_a_key(value: str) -> bool:
    """False for ordinary settings, such as SORT_KEY=created_at and MAX_TOKENS=10000000."""
    is_ordinary = len(value) < LONG_SECRET and re.fullmatch(r"[a-z_.-]+|[A-Z_]+|[\d.]+", value)
    return len(value) >= SHORTEST_KEY and not is_ordinary


def _spellings(secret: str) -> set[str]:
    """As it is, and as it appears in a URL, in JSON and in a repr."""
    raw = os.fsencode(secret)
    quoted = (json.dumps(secret), repr(secret))
    return {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), *(q[1:-1] for q in quoted)}
