"""The values of `?` and `$name`. They travel beside the statement, and never become a part of its text."""

import numbers
import uuid
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any

from ._errors import make

Parameters = Mapping[str, Any] | Iterable[Any]

_DECIMAL_DIGITS_MAX = 38


def bind(names: list[str], parameters: Parameters | None) -> list[tuple[str, object]]:
    """`names` are those that the statements have. Each `?` is named by its number."""
    if parameters is None:
        return []
    if isinstance(parameters, Mapping):
        given = {str(name).removeprefix("$"): value for name, value in parameters.items()}
        if missing := [name for name in names if name not in given]:
            raise make("InvalidArgument", f"no value was given for ${missing[0]}")
        return [(name, _encode(given[name])) for name in names]
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Iterable):
        raise TypeError("params must be a list or a tuple for ?, or a dict for $name")
    values = list(parameters)
    if named := [name for name in names if not name.isdecimal()]:
        raise make("InvalidArgument", f"${named[0]} has a name, so params must be a dict")
    if len(values) != (wanted := max(map(int, names), default=0)):
        raise make("InvalidArgument", f"the query has {wanted} parameters, and {len(values)} values were given")
    return [(name, _encode(values[int(name) - 1])) for name in names if int(name) > 0]


def _encode(value: Any) -> object:
    """Bytes, a list, or the name of an Arrow type with the value as text."""
    if hasattr(value, "as_py"):
        return _encode(value.as_py())
    if value is None or type(value).__name__ in ("NaTType", "NAType"):
        return "Null", ""
    if isinstance(value, bool):
        return "Boolean", str(value).lower()
    if isinstance(value, str):
        return "Utf8", value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, uuid.UUID):
        return value.bytes
    if isinstance(value, list | tuple | set | frozenset | range):
        return [_encode(item) for item in value]
    if isinstance(value, datetime | date | time | timedelta):
        return _encode_time(value)
    if hasattr(value, "dtype") and hasattr(value, "tolist"):
        return _encode_numpy(value)
    if isinstance(value, numbers.Integral | Decimal):
        return _encode_exact(Decimal(int(value)) if isinstance(value, numbers.Integral) else value)
    if isinstance(value, numbers.Real):
        return "Float64", repr(float(value))
    raise TypeError(f"a parameter cannot be of type {type(value).__name__}")


def _encode_numpy(value: Any) -> object:
    """NumPy would give a time in nanoseconds as a plain number."""
    kind = getattr(value.dtype, "kind", "")
    if kind not in ("M", "m"):
        return _encode(value.tolist())
    if value.ndim > 0:
        return [_encode(item) for item in value]
    if not isinstance(value.tolist(), int):
        return _encode(value.tolist())
    return ("Timestamp(ns)", str(value)) if kind == "M" else ("Duration(ns)", str(value.astype("m8[ns]").tolist()))


def _encode_exact(value: Decimal) -> object:
    if not value.is_finite():
        return "Float64", repr(float(value))
    text = f"{value:f}"
    if "." not in text and -(2**63) <= value < 2**64:
        return "Int64" if value < 2**63 else "UInt64", text
    whole, _, fraction = text.lstrip("-0").partition(".")
    if (digits := max(len(whole) + len(fraction), 1)) > _DECIMAL_DIGITS_MAX:
        raise make("InvalidArgument", f"a parameter may have at most {_DECIMAL_DIGITS_MAX} digits")
    return f"Decimal128({digits}, {len(fraction)})", text


def _encode_time(value: date | time | timedelta) -> object:
    if isinstance(value, datetime):
        unit = "ns" if getattr(value, "nanosecond", 0) else "us"
        if value.utcoffset() is None:
            return f"Timestamp({unit})", value.isoformat()
        return f'Timestamp({unit}, "UTC")', value.astimezone(timezone.utc).isoformat()
    if isinstance(value, timedelta):
        return "Duration(us)", str(value // timedelta(microseconds=1))
    return "Date32" if isinstance(value, date) else "Time64(us)", value.isoformat()
