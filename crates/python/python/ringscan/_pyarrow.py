"""A table as a pyarrow dataset, which is also how DuckDB hands its columns and filters down."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import pyarrow
import pyarrow.dataset

from . import _ringscan
from ._errors import RingscanError
from ._hints import FLIPPED, Constant, Day, Hints, Instant, all_of, any_of, quoted
from ._result import Result

if TYPE_CHECKING:
    from ._table import Table

_OPERATORS = {"equal": "=", "not_equal": "<>", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}


class TableDataset(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """There is no C++ dataset behind this, so every method that would use one is replaced."""

    def __init__(self, table: Table, condition: Any = None) -> None:
        with table._engine._working():
            no_rows = table._query("*", None, end=0)
        self._table, self._condition = table, condition
        self._schema, self._hints = Result(no_rows).schema, Hints(no_rows.columns())

    @property
    def schema(self) -> Any:
        return self._schema

    @property
    def partition_expression(self) -> Any:
        return pyarrow.dataset.scalar(True)

    def scanner(self, columns: Any = None, filter: Any = None, **options: Any) -> Any:
        """It can be read once. DuckDB leaves a filter's columns out of `columns`, and does not apply it again."""
        return self._scanner(columns, filter, None, options)

    def filter(self, expression: Any) -> TableDataset:
        return TableDataset(self._table, self._with_own(expression))

    def to_table(self, columns: Any = None, filter: Any = None, **options: Any) -> Any:
        return self.scanner(columns, filter, **options).to_table()

    def to_batches(self, columns: Any = None, filter: Any = None, **options: Any) -> Any:
        return self.scanner(columns, filter, **options).to_batches()

    def head(self, num_rows: int, columns: Any = None, filter: Any = None, **options: Any) -> Any:
        limit = num_rows if self._with_own(filter) is None else None
        return self._scanner(columns, filter, limit, options).head(num_rows)

    def take(self, indices: Any, columns: Any = None, filter: Any = None, **options: Any) -> Any:
        return self.scanner(columns, filter, **options).take(indices)

    def count_rows(self, filter: Any = None, **options: Any) -> int:
        return sum(batch.num_rows for batch in self.to_batches([], filter, **options))

    def _unsupported(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("a Ringscan dataset cannot do this; use its scanner() or to_table()")

    get_fragments = join = join_asof = replace_schema = sort_by = _get_fragments = _scanner_options = _unsupported

    def __reduce__(self) -> tuple[Any, ...]:
        return TableDataset, (self._table, self._condition)

    def _with_own(self, condition: Any) -> Any:
        if condition is None or self._condition is None:
            return self._condition if condition is None else condition
        return self._condition & condition

    def _scanner(self, columns: Any, condition: Any, limit: int | None, options: dict[str, Any]) -> Any:
        condition = self._with_own(condition)
        tree = None if condition is None else _parse(condition)
        names = self._schema.names
        is_simple = isinstance(columns, list | tuple) and all(column in names for column in columns)
        if is_simple and (condition is None or tree is not None):
            used = {*columns, *_fields(tree)}
            names = [name for name in names if name in used]
        select = ", ".join(map(quoted, names)) or "true"
        try:
            rows = self._table._query(select, _hint(tree, self._hints), end=limit)
        except (RingscanError, RecursionError):
            rows = self._table._query(select, None, end=limit)
        reader = pyarrow.RecordBatchReader.from_stream(Result(rows, self._table._engine._working))
        columns = list(columns) if isinstance(columns, tuple) else columns
        return pyarrow.dataset.Scanner.from_batches(reader, columns=columns, filter=condition, **options)


@dataclass
class _Field:
    name: str


@dataclass
class _Call:
    function: str
    arguments: list[Any] = field(default_factory=list)
    options: Any = None


def _parse(expression: Any) -> Any:
    """An expression as fields, calls and scalars. `None` if it has anything else, or pyarrow has changed its ways.

    pyarrow pickles an expression as an Arrow file. Its metadata has the tree, and its columns have the constants.
    """
    try:
        file = expression.__reduce__()[1][0]
        constants, stack = pyarrow.ipc.open_file(file).get_batch(0), [_Call("")]
        for key, value in _ringscan.schema_metadata(bytes(file)) or []:
            if key == "call":
                stack.append(_Call(value))
            elif key == "end":
                done = stack.pop()
                stack[-1].arguments.append(done)
            elif key == "options":
                stack[-1].options = constants.column(int(value))[0]
            elif key == "literal":
                stack[-1].arguments.append(constants.column(int(value))[0])
            elif key == "field_ref":
                stack[-1].arguments.append(_Field(value))
            else:
                return None
        return stack[0].arguments[0]
    except (pyarrow.ArrowException, LookupError, TypeError, ValueError):
        return None


def _fields(tree: Any) -> Iterator[str]:
    unseen = [tree]
    while unseen:
        match unseen.pop():
            case _Field(name):
                yield name
            case _Call(_, arguments):
                unseen += arguments


def _hint(node: Any, hints: Hints) -> str | None:
    match node:
        case _Field(column):
            return hints.compare(column, "=", True)
        case _Call("and" | "and_kleene", terms):
            return all_of(_hint(term, hints) for term in terms)
        case _Call("or" | "or_kleene", terms):
            return any_of(_hint(term, hints) for term in terms)
        case _Call(function, [_Field(column), pyarrow.Scalar() as value]) if function in _OPERATORS:
            return hints.compare(column, _OPERATORS[function], _constant(value))
        case _Call(function, [pyarrow.Scalar() as value, _Field(column)]) if function in _OPERATORS:
            return hints.compare(column, FLIPPED[_OPERATORS[function]], _constant(value))
        case _Call("is_null" | "is_valid" as function, [_Field(column)]):
            return hints.is_null(column, function == "is_null")
        case _Call("is_in", [_Field(column)], options) if options is not None and "value_set" in options:
            return hints.is_in(column, [_constant(value) for value in options["value_set"].values])
    return None


def _constant(scalar: Any) -> Constant:
    kind, types = scalar.type, pyarrow.types
    if not scalar.is_valid:
        return None
    if types.is_timestamp(kind):
        return Instant(scalar.value, kind.unit, kind.tz is not None)
    if types.is_date32(kind):
        return Day(scalar.value)
    is_text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    is_plain = is_text or types.is_integer(kind) or types.is_float64(kind) or types.is_boolean(kind)
    value: Constant = scalar.as_py() if is_plain else None
    return value
