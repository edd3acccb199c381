"""Restore the BAO in foreground-cut 21 cm maps with a network that has never seen them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.api.exchange import export, import_suite, open_cube, save_power_table
    from pipeline.api.opening import open, open_config, open_halos, open_spectra
    from pipeline.api.pairs import training_pairs
    from pipeline.api.restoring import restore
    from pipeline.api.runs import run
    from pipeline.api.stages import (
        calibrate_hydrogen,
        find_halos,
        linear_field,
        linear_power,
        paint_hydrogen,
        paint_matter,
        simulate,
    )
    from pipeline.config import Config, load_config
    from pipeline.errors import WigglesError

__version__ = "0.2.0.dev0"
__all__ = [
    "Config",
    "WigglesError",
    "calibrate_hydrogen",
    "export",
    "find_halos",
    "import_suite",
    "linear_field",
    "linear_power",
    "load_config",
    "open",
    "open_config",
    "open_cube",
    "open_halos",
    "open_spectra",
    "paint_hydrogen",
    "paint_matter",
    "restore",
    "run",
    "save_power_table",
    "simulate",
    "training_pairs",
]
# Lightest first. Each is imported only when a name has not been found in those before it.
_HOMES = (
    "errors",
    "config",
    "api.opening",
    "api.runs",
    "api.restoring",
    "api.stages",
    "api.exchange",
    "api.pairs",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            module = importlib.import_module(f"pipeline.{home}")
            if name in vars(module):
                return vars(module)[name]
    raise AttributeError(f"module 'pipeline' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
