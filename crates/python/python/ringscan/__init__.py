"""Scans large Arrow IPC files from local disks with io_uring, O_DIRECT and a cache of its own.

>>> import pyarrow, ringscan
>>> engine = ringscan.Engine(memory="256MiB")
>>> pyarrow.table(engine.scan("samples/events.arrow", columns=["country"], rows=range(10))).num_rows
10
"""

from __future__ import annotations

from typing import Any

from . import _ringscan
from ._engine import Engine
from ._errors import InvalidArgumentError, NotFoundError, RingscanError, RingscanWarning
from ._imports import import_datafusion
from ._result import Result
from ._ringscan import __version__
from ._table import Table

__all__ = [
    "Engine",
    "InvalidArgumentError",
    "NotFoundError",
    "Result",
    "RingscanError",
    "RingscanWarning",
    "Table",
    "__version__",
    "register_functions",
]

for _class in (Engine, Result, Table):
    _class.__module__ = __name__


def register_functions(context: Any) -> None:
    """Adds `window_funnel` and Ringscan's other SQL functions to a `datafusion.SessionContext`.

    `Engine.sql` has them already. The JSON functions are not among those that are added.
    """
    datafusion = import_datafusion()
    for capsule in _ringscan.scalar_functions():
        context.register_udf(datafusion.udf(capsule))
    for capsule in _ringscan.aggregate_functions():
        context.register_udaf(datafusion.udaf(capsule))
