"""What a caller has said of a table, as plain data that outlives a fork, a pickle or a change of folder."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict

from . import _ringscan
from ._errors import make


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Path = str | os.PathLike[str]
Source = Path | Iterable[Path] | ArrowStream
Order = str | Iterable[str | tuple[str, Literal["ascending", "descending"]]]

_DIRECTIONS = ("ascending", "descending")


class Options(TypedDict, total=False):
    """What `Engine.table` and `Engine.register` take besides an order and a folder. See docs/python.md."""

    cast: Mapping[str, str]
    append_only: bool
    infer_hive_types: bool
    input_format: Literal["parquet", "csv", "json"] | None
    csv_delimiter: str | None
    csv_skip_rows: int
    csv_no_header: bool
    csv_encoding: str | None


@dataclass(frozen=True)
class Files:
    paths: str | list[str]
    sorted_by: list[tuple[str, bool]]
    index_dir: str | None
    cast: list[tuple[str, str]]
    append_only: bool = False
    infer_hive_types: bool = False
    input_format: str | None = None
    csv_delimiter: str | None = None
    csv_skip_rows: int = 0
    csv_no_header: bool = False
    csv_encoding: str | None = None


@dataclass(frozen=True)
class Memory:
    frame: _ringscan.Frame

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.frame.to_bytes(),)


def _unpickle(stream: bytes) -> Memory:
    return Memory(_ringscan.Frame.from_bytes(stream))


Definition = Files | Memory


def upgraded(definition: Any) -> Definition:
    """Version 0.1.0 pickled a definition as its paths, its order and its index folder."""
    return Files(definition[0], definition[1], definition[2], []) if isinstance(definition, tuple) else definition


def define(source: Any, sorted_by: Order, index_dir: Path | None, options: Options) -> Definition:
    if unknown := sorted(set(options) - set(Options.__annotations__)):
        raise TypeError(
            f"there is no option {unknown[0]!r}; there are sorted_by, index_dir, {', '.join(Options.__annotations__)}"
        )
    # A series speaks the protocol too, and is a list of paths.
    is_series = hasattr(type(source), "dtype")
    if hasattr(type(source), "__arrow_c_stream__") and not is_series:
        if sorted_by or index_dir or any(options.values()):
            raise make("InvalidArgument", "options are for files, and these rows are in memory")
        return Memory(_ringscan.Frame(source.__arrow_c_stream__()))
    is_path = isinstance(source, str | bytes | os.PathLike)
    if not is_path and (hasattr(type(source), "columns") or not isinstance(source, Iterable)):
        kind = type(source).__name__
        raise TypeError(f"expected a path, a list of paths, or rows that have __arrow_c_stream__, and got a {kind}")
    if options.get("csv_skip_rows", 0) < 0:
        raise make("InvalidArgument", "csv_skip_rows must not be negative")
    rest: dict[str, Any] = dict(options)
    return Files(
        paths=_anchored(source) if is_path else [absolute(one) for one in source],
        sorted_by=_sort_keys(sorted_by),
        index_dir=None if index_dir is None else absolute(index_dir),
        cast=[(name, str(to)) for name, to in rest.pop("cast", {}).items()],
        **rest,
    )


def size(size: str | int | None) -> str | None:
    return None if size is None else str(size)


def absolute(path: Path) -> str:
    """So that a table outlives a change of the working folder. Links and `..` stay as they are."""
    text = os.fsdecode(path)
    if not text:
        raise make("InvalidArgument", "the path is empty")
    text = os.path.expanduser(text)
    return text if "://" in text or os.path.isabs(text) else os.path.join(os.getcwd(), text)


def _anchored(path: Path) -> str:
    """Likewise for what may be a glob, in which the working folder's name has to stand for itself."""
    text, whole = os.fsdecode(path), absolute(path)
    if whole == os.path.expanduser(text) or os.path.lexists(whole):
        return whole
    return os.path.join(glob.escape(os.getcwd()), text)


def _sort_keys(order: Order) -> list[tuple[str, bool]]:
    keys = [order] if isinstance(order, str) else list(order)
    if len(keys) == 2 and isinstance(keys[0], str) and keys[1] in _DIRECTIONS:
        return [(keys[0], keys[1] == "descending")]
    return [_sort_key(key) for key in keys]


def _sort_key(key: str | tuple[str, str]) -> tuple[str, bool]:
    name, direction = (key, "ascending") if isinstance(key, str) else key
    if direction not in _DIRECTIONS:
        raise make("InvalidArgument", f"a sort key is 'ascending' or 'descending', not {direction!r}")
    return name, direction == "descending"
