"""The exceptions. The native module raises them through `make`."""

import sys
import warnings
from types import FrameType


class RingscanError(Exception):
    """Anything that a scan or a query fails with. `kind` names the cause, such as "Damaged" or "Query"."""

    __module__ = "ringscan"
    kind: str = ""


class NotFoundError(RingscanError, FileNotFoundError):
    """A path does not exist, or holds no Arrow files."""

    __module__ = "ringscan"


class InvalidArgumentError(RingscanError, ValueError):
    """An option or a column name is wrong."""

    __module__ = "ringscan"


class RingscanWarning(UserWarning):
    """Something may not be what was meant, such as files that a table leaves out."""

    __module__ = "ringscan"


def make(kind: str, message: str) -> RingscanError:
    classes: dict[str, type[RingscanError]] = {"NotFound": NotFoundError, "InvalidArgument": InvalidArgumentError}
    error = classes.get(kind, RingscanError)(message)
    error.kind = kind
    return error


def warn(message: str) -> None:
    """Names the caller's own line."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("ringscan", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RingscanWarning, stacklevel=level)
