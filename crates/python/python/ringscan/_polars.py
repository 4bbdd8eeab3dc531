"""A table as a Polars LazyFrame."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import polars
from polars.io.plugins import register_io_source

from ._errors import RingscanError
from ._hints import FLIPPED, Constant, Day, Hints, Instant, all_of, any_of, quoted
from ._result import Result

if TYPE_CHECKING:
    from ._table import Table

_OPERATORS = {"Eq": "=", "NotEq": "<>", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}


def lazy_frame(table: Table) -> polars.LazyFrame:
    with table._engine._working():
        no_rows = table._query("*", None, end=0)
    schema, hints = polars.DataFrame(Result(no_rows)).schema, Hints(no_rows.columns())

    def read(
        columns: list[str] | None, predicate: polars.Expr | None, limit: int | None, _batch_rows: int | None
    ) -> Iterator[polars.DataFrame]:
        """Polars counts `limit` before the filter, and does not apply the filter again."""
        wanted = schema.names() if columns is None else columns or schema.names()[:1]
        filtered = [] if predicate is None else predicate.meta.root_names()
        select = ", ".join(map(quoted, dict.fromkeys([*wanted, *filtered])))
        try:
            rows = table._query(select, _hint_of(predicate, hints), end=limit)
        except RingscanError:
            rows = table._query(select, None, end=limit)
        for batch in rows.batches():
            frame = polars.DataFrame(Result(batch))
            yield (frame if predicate is None else frame.filter(predicate)).select(wanted)

    return register_io_source(read, schema=schema)


def _hint_of(predicate: polars.Expr | None, hints: Hints) -> str | None:
    """Polars may change how it writes an expression down. That only costs the skipping."""
    try:
        return None if predicate is None else _hint(json.loads(predicate.meta.serialize(format="json")), hints)
    except (polars.exceptions.PolarsError, LookupError, RecursionError, TypeError, ValueError):
        return None


def _hint(node: Any, hints: Hints) -> str | None:
    match node:
        case {"Column": str(column)}:
            return hints.compare(column, "=", True)
        case {"BinaryExpr": {"left": left, "op": "And" | "LogicalAnd", "right": right}}:
            return all_of([_hint(left, hints), _hint(right, hints)])
        case {"BinaryExpr": {"left": left, "op": "Or" | "LogicalOr", "right": right}}:
            return any_of([_hint(left, hints), _hint(right, hints)])
        case {"BinaryExpr": {"left": {"Column": str(column)}, "op": op, "right": value}} if op in _OPERATORS:
            return hints.compare(column, _OPERATORS[op], _constant(value))
        case {"BinaryExpr": {"left": value, "op": op, "right": {"Column": str(column)}}} if op in _OPERATORS:
            return hints.compare(column, FLIPPED[_OPERATORS[op]], _constant(value))
        case {"Function": {"input": [{"Column": str(column)}, *arguments], "function": {"Boolean": function}}}:
            return _function_hint(column, function, arguments, hints)
    return None


def _function_hint(column: str, function: Any, arguments: list[Any], hints: Hints) -> str | None:
    match function, arguments:
        case "IsNull" | "IsNotNull", []:
            return hints.is_null(column, function == "IsNull")
        case {"IsBetween": _}, [low, high]:
            return all_of([hints.compare(column, ">=", _constant(low)), hints.compare(column, "<=", _constant(high))])
        case {"IsIn": _}, [values]:
            series = _evaluate(values)
            if series is not None and isinstance(series.dtype, polars.List) and series.len() == series.count() == 1:
                return hints.is_in(column, _constants(series[0]))
    return None


def _is_literal(node: Any) -> bool:
    match node:
        case {"Literal": _}:
            return True
        case {"Cast": {"expr": inner}}:
            return _is_literal(inner)
        case {"Function": {"input": inputs, "function": {"TemporalExpr": _}}}:
            return all(map(_is_literal, inputs))
    return False


def _evaluate(node: Any) -> polars.Series | None:
    if not _is_literal(node):
        return None
    return polars.select(polars.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")).to_series()


def _constant(node: Any) -> Constant:
    series = _evaluate(node)
    return _constants(series)[0] if series is not None and series.len() == 1 else None


def _constants(series: polars.Series) -> list[Constant]:
    kind = series.dtype
    if series.has_nulls():
        return [None]
    if isinstance(kind, polars.Datetime):
        return [Instant(count, kind.time_unit, kind.time_zone is not None) for count in series.to_physical()]
    if kind == polars.Date:
        return [Day(days) for days in series.to_physical()]
    is_plain = kind.is_integer() or kind in (polars.Float64, polars.Boolean, polars.String, polars.Categorical)
    return series.to_list() if is_plain else [None]
