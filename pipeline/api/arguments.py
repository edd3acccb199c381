"""Taking arguments as users pass them, or saying what is wrong with them."""

import os
import reprlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pipeline.config import Config, load_config
from pipeline.errors import WigglesError
from pipeline.formats.cube import millikelvins_in
from pipeline.mesh.grid import DIMENSIONS
from pipeline.mesh.particles import Snapshot
from pipeline.store.paths import as_path

ConfigLike = Config | str | Path
"""A configuration, the name of a preset, or a TOML file."""
Paths = str | Path | Iterable[str | Path]


def as_config(config: ConfigLike) -> Config:
    if isinstance(config, str | os.PathLike):
        return load_config(config)
    return expect(config, Config, "config", "from pipeline.load_config, a preset's name or a file")


def as_paths(given: Any) -> list[Path]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(map(as_path, given))
    return [as_path(given)]


def as_seed(seed: Any) -> int:
    """A seed is hashed by its digits, so every way of holding one number must give one int."""
    value = np.asarray(seed)
    is_number = value.size == 1 and value.dtype.kind in "iuf"
    if not (is_number and float(value.item()).is_integer()):
        raise WigglesError(f"a seed should be one whole number, not {reprlib.repr(value.tolist())}")
    return int(value.item())


def as_particles(particles: Any) -> Snapshot:
    return expect(particles, Snapshot, "particles", "from pipeline.simulate")


def as_cube(values: Any, name: str) -> xr.DataArray:
    """One box on (x, y, z), from a labelled array in any order or a plain one in that order."""
    if isinstance(values, xr.Dataset):
        raise WigglesError(f"{name} should be one of {', '.join(map(str, values))}, not a Dataset")
    if isinstance(values, xr.DataArray) and set(values.dims) == set(DIMENSIONS):
        return values.transpose(*DIMENSIONS)
    # Before any values are loaded, since these may be a whole suite's.
    shape = getattr(values, "shape", None) or np.shape(np.asarray(values, object))
    if len(shape) != 3:
        raise WigglesError(f"{name} should be one box of x, y and z, but has the shape {shape}")
    if isinstance(values, xr.DataArray) and set(values.dims) & set(values.coords):
        raise WigglesError(f"{name} has the dimensions {values.dims}: rename them x, y and z")
    # With any unit that astropy has given it.
    array = np.asanyarray(values.data if isinstance(values, xr.DataArray) else values)
    if array.dtype.kind not in "fiu":
        raise WigglesError(f"{name} should hold real numbers, not {array.dtype.name}")
    labels = (values.name, values.attrs) if isinstance(values, xr.DataArray) else (None, {})
    return xr.DataArray(array, None, DIMENSIONS, *labels)


def units_of(cubes: xr.DataArray) -> str | None:
    """As a Quantity inside them says, or else as their attributes do."""
    attributes = {str(key).lower(): value for key, value in cubes.attrs.items()}
    stated = [getattr(cubes.data, "unit", None), *map(attributes.get, ("units", "unit", "bunit"))]
    return next((str(unit) for unit in stated if unit is not None and str(unit)), None)


def in_millikelvin(cubes: xr.DataArray) -> xr.DataArray:
    """With no units, they are in mK already."""
    factor = millikelvins_in("the array", units_of(cubes) or "mK")
    values = getattr(cubes.data, "value", cubes.data)
    scaled = values if factor == 1 else values * np.float32(factor)
    return cubes.copy(deep=False, data=scaled).assign_attrs(units="mK")


def expect(value: Any, kind: Any, name: str, what: str) -> Any:
    if not isinstance(value, kind):
        raise WigglesError(f"{name} should be {what}, not of the type {type(value).__name__}")
    return value
