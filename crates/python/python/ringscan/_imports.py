"""Other libraries, each of which is imported when it is first used."""

import importlib
from typing import Any

from . import _ringscan
from ._errors import make


def require(module: str, call: str) -> Any:
    library = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in (library, module):
            raise
        raise ModuleNotFoundError(f"{call} needs {library}; run pip install {library}", name=library) from None


def import_datafusion() -> Any:
    """What is passed to it has a layout that is fixed only within a major version."""
    import datafusion

    ours, theirs = (version.split(".")[0] for version in (_ringscan.DATAFUSION_VERSION, datafusion.__version__))
    if ours != theirs:
        message = f"this Ringscan works with datafusion {ours}, and {theirs} is installed; "
        raise make("Setup", message + f"run pip install 'datafusion=={ours}.*'")
    return datafusion
