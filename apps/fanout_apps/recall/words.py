"""Search by words and exact names, which vectors blur: ORD-1041 and ORD-1014 mean much the same.

A term is the stem of a word, or a name as it was written. Terms are stored with their tenant's key,
so that no tenant's size affects another's search.
"""

import json
import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from fanout_platform.data.summaries import SUMMARY_CHARS
from fanout_platform.db.statements import Statements

SQL = Statements(Path(__file__).with_suffix(".sql"))
WORD = re.compile(r"[^\W_]+")
JOINED = re.compile(r"[^\W_]+(?:[-_./\\]+[^\W_]+)*")
NAMELIKE = re.compile(r"\d|[_/\\]|\w\w\.\w|[a-z][A-Z]")
# A long query is searched by its first names and words, and a common term by a sample.
MOST_NAMES, MOST_WORDS, MOST_HOLDERS = 8, 24, 50
NAME_WEIGHT = 2
LONG_NAME = 5  # a shorter one, such as a year, is often shared by chance


class Term(NamedTuple):
    term: str
    is_name: bool
    holders: list[UUID]  # the digests of summaries that have it

    @property
    def weight(self) -> float:
        """The rarer a term, the more it says. One that no summary has counts as the rarest."""
        rarity = math.log((MOST_HOLDERS + 2) / max(len(self.holders), 1))
        return NAME_WEIGHT * max(rarity, 1) if self.is_name else rarity


class Overlap(NamedTuple):
    """How much of a query a summary has."""

    long_names: int
    names: int
    share: float  # of all its terms, by weight


class Wording(NamedTuple):
    """A query's terms, as one tenant's summaries have them."""

    terms: list[Term]
    with_all_names: list[UUID]

    def likeliest(self, count: int) -> list[UUID]:
        weights: dict[UUID, float] = dict.fromkeys(self.with_all_names, 1000)
        for term in self.terms:
            for digest in term.holders:
                weights[digest] = weights.get(digest, 0) + term.weight
        return sorted(weights, key=weights.__getitem__, reverse=True)[:count]

    def overlap(self, held: Collection[str]) -> Overlap:
        shared = [term for term in self.terms if term.term in held]
        lengths = [len(term.term.partition(" ")[2]) for term in shared if term.is_name]
        share = sum(t.weight for t in shared) / sum(t.weight for t in self.terms) if shared else 0
        return Overlap(sum(length >= LONG_NAME for length in lengths), len(lengths), share)


def names_in(text: str) -> list[str]:
    """Numbers, ids, paths and identifiers. A file is also known by the last part of its path."""
    names = []
    for joined in JOINED.findall(text):
        if NAMELIKE.search(joined) and len(joined) <= SUMMARY_CHARS:
            names.append(name := joined.casefold().replace("\\", "/"))
            if "/" in name or "." in name:
                names.append("/" + name.rpartition("/")[2])
    return list(dict.fromkeys(names))


def _words_in(text: str) -> list[str]:
    return list(dict.fromkeys(w for w in WORD.findall(text.casefold()) if len(w) <= SUMMARY_CHARS))


def store(tenant_id: int, summaries: Mapping[UUID, str]) -> None:
    described = [
        {"digest": digest.hex, "words": _words_in(text), "names": names_in(text)}
        for digest, text in summaries.items()
    ]
    SQL.run("store_terms", tenant=tenant_id, summaries=json.dumps(described))


def look_up(tenant_id: int, query: str) -> Wording:
    """Call it in a transaction."""
    SQL.run("tune_search")
    names, words = names_in(query)[:MOST_NAMES], _words_in(query)[:MOST_WORDS]
    *terms, together = SQL.rows(
        "holders", Term, tenant=tenant_id, names=names, words=words, most=MOST_HOLDERS
    )
    return Wording(terms, together.holders)
