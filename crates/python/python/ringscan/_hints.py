"""Conditions in SQL that pass at least the rows that another library's filter does, so that a scan can skip the rest.

The library's own filter is always applied afterwards. So a hint may be too wide, and must never be too narrow. `None`
is the hint that passes all rows.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

FLIPPED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
UNIT_NANOS = {"s": 10**9, "ms": 10**6, "us": 1000, "µs": 1000, "ns": 1}

_LIST_MAX = 1000
_TEXT = r"(Large)?Utf8(View)?"


@dataclass(frozen=True)
class Day:
    since_epoch: int


@dataclass(frozen=True)
class Instant:
    count: int
    unit: str
    has_zone: bool


Constant = bool | int | float | str | Day | Instant | None


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def all_of(hints: Iterable[str | None]) -> str | None:
    known = [hint for hint in hints if hint is not None]
    return f"({' AND '.join(known)})" if known else None


def any_of(hints: Iterable[str | None]) -> str | None:
    known = list(hints)
    return None if not known or None in known else f"({' OR '.join(map(str, known))})"


class Hints:
    """Makes hints for a table, whose types are given as Rust's arrow prints them."""

    def __init__(self, columns: Iterable[tuple[str, str]]) -> None:
        self._types = dict(columns)

    def compare(self, column: str, operator: str, value: Constant) -> str | None:
        kind, name = self._types.get(column, ""), quoted(column)
        # A library may order a dictionary by its keys.
        if kind.startswith("Dictionary") and operator not in ("=", "<>"):
            return None
        if (literal := _exact_literal(kind, value)) is not None:
            return f"{name} {operator} {literal}"
        if operator == "<>" or (bounds := _bounds(kind, value)) is None:
            return None
        above = f"{name} >= {bounds[0]}"
        # Polars and DuckDB put every NaN last. SQL puts one with a minus sign first.
        if kind == "Float64" and operator != "=":
            above = f"({above} OR {name} < CAST('-inf' AS DOUBLE))"
        return all_of([None if "<" in operator else above, None if ">" in operator else f"{name} <= {bounds[1]}"])

    def is_in(self, column: str, values: list[Constant]) -> str | None:
        if not 0 < len(values) <= _LIST_MAX:
            return None
        literals = [_exact_literal(self._types.get(column, ""), value) for value in values]
        return None if None in literals else f"{quoted(column)} IN ({', '.join(map(str, literals))})"

    def is_null(self, column: str, wanted: bool) -> str | None:
        """Only for types on whose nulls all agree: pyarrow can take NaN for null."""
        is_plain = re.fullmatch(rf"U?Int\d+|Boolean|Date32|Timestamp.*|{_TEXT}", self._types.get(column, ""))
        return f"{quoted(column)} IS {'' if wanted else 'NOT '}NULL" if is_plain else None


def _exact_literal(kind: str, value: Constant) -> str | None:
    if isinstance(value, bool):
        return str(value) if kind == "Boolean" else None
    if isinstance(value, int) and (integer := re.fullmatch(r"(U?)Int(\d+)", kind)):
        least = 0 if integer[1] else -(2 ** (int(integer[2]) - 1))
        return f"arrow_cast('{value}', '{kind}')" if least <= value < least + 2 ** int(integer[2]) else None
    if isinstance(value, str) and re.fullmatch(rf"{_TEXT}|Dictionary\(\w+, {_TEXT}\)", kind):
        return None if "\\" in value else "'" + value.replace("'", "''") + "'"
    if isinstance(value, Day) and kind == "Date32":
        return f"arrow_cast(arrow_cast({value.since_epoch}, 'Int32'), 'Date32')"
    return None


def _bounds(kind: str, value: Constant) -> tuple[str, str] | None:
    """Two literals that lie on either side of a value, however a library rounds it."""
    if kind == "Float64" and isinstance(value, int | float) and abs(value) < 1e300:
        below, above = (math.nextafter(float(value), end) for end in (-math.inf, math.inf))
        return f"CAST('{below!r}' AS DOUBLE)", f"CAST('{above!r}' AS DOUBLE)"
    time = re.fullmatch(r"""Timestamp\((\w+)(, "[^"']*")?\)""", kind)
    if time and isinstance(value, Instant) and value.has_zone == bool(time[2]):
        own, theirs = UNIT_NANOS[time[1]], UNIT_NANOS[value.unit]
        low, high = ((value.count * theirs + side * max(own, theirs)) // own for side in (-1, 1))
        if -(2**63) < low <= high < 2**63:
            return f"arrow_cast({low}, '{kind}')", f"arrow_cast({high}, '{kind}')"
    return None
