"""A brightness temperature cube, with as much about itself as a file records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pipeline.errors import WigglesError

MILLIKELVIN, DIMENSIONLESS = "mK", "1"

Facts = Mapping[str, bool | float | str]

_MILLIKELVINS = {"mk": 1, "millikelvin": 1, "k": 1e3, "kelvin": 1e3, "uk": 1e-3, "μk": 1e-3}
_NO_UNIT = ("1", "dimensionless")


@dataclass(frozen=True)
class Cube:
    values: np.ndarray  # (x, y, z) float32; z points away from the observer
    cell_size: float | None = None  # Mpc/h
    redshift: float | None = None
    units: str | None = None  # MILLIKELVIN, DIMENSIONLESS, or None for mK by default
    cosmology: Mapping[str, float] = field(default_factory=dict)  # under our settings' names
    fits_header: str | None = None  # if it has world coordinates
    name: str | None = None  # the file's own for it
    from_nbodykit: bool = False
    facts: Facts = field(default_factory=dict)  # for the header of a file that is written


@dataclass(frozen=True)
class SkyPosition:
    """Where the centre of a cube lies, for a FITS file's world coordinates."""

    right_ascension: float  # degrees, ICRS
    declination: float  # degrees
    distance: float  # comoving Mpc/h
    frequency: float  # MHz
    channel_width: float  # MHz


def same_redshift(one: float, other: float) -> bool:
    # Simulations write at the step nearest to the time asked for.
    return abs((1 + one) / (1 + other) - 1) < 0.005


def check_redshift(source: object, found: float | None, wanted: float) -> None:
    """Refuse data from another time, if they say when they are from."""
    if found is not None and not same_redshift(found, wanted):
        raise WigglesError(f"{source} is at z = {found:.4g}, but box.redshift is {wanted:g}")


def checked_values(path: Path, values: np.ndarray, unit: str = "") -> tuple[np.ndarray, str | None]:
    """Check a file's array, and convert a temperature to mK. Return it with a Cube's `units`."""
    if values.ndim != 3 or not values.size or values.dtype.kind not in "fiu":
        raise WigglesError(
            f"{path} holds {values.dtype.name} of shape {values.shape}, not a cube of real numbers"
        )
    name = unit.strip().casefold()
    factor = None if name in ("", *_NO_UNIT) else millikelvins_in(path, unit)
    values = np.ascontiguousarray(values, np.float32)
    if bad := values.size - np.count_nonzero(np.isfinite(values)):
        raise WigglesError(f"{path}: {bad:,} of its {values.size:,} cells are NaN or infinite")
    if factor:
        return values if factor == 1 else values * np.float32(factor), MILLIKELVIN
    return values, DIMENSIONLESS if name in _NO_UNIT else None


def millikelvins_in(source: object, unit: str) -> float:
    """How many there are in one `unit`, which must be a temperature."""
    name = unit.strip().casefold()
    if name in _NO_UNIT:
        raise WigglesError(
            f"{source} has no dimension, like δ or 1 + δ: multiply it by the mean T_b, "
            "and record that it is in mK"
        )
    if name not in _MILLIKELVINS:
        dirty = ", or restore it as a dirty image with its PSF" if "beam" in name else ""
        raise WigglesError(
            f"{source} is in {unit}; convert it to a brightness temperature in mK{dirty}"
        )
    return _MILLIKELVINS[name]


def unit_ratio(one: object, other: object) -> float:
    """One temperature unit over another, or 1 unless both are temperatures."""
    first, second = (_MILLIKELVINS.get(str(unit).strip().casefold()) for unit in (one, other))
    return first / second if first and second else 1


def cubic_cell(source: object, sides: Sequence[float] | np.ndarray) -> float:
    """The length that a cell's three sides share."""
    if not np.allclose(sides, sides[0], rtol=1e-3):
        listed = " × ".join(f"{side:g}" for side in sides)
        raise WigglesError(f"{source}: its cells measure {listed}, but they must be cubic")
    return float(sides[0])


def has_mean(values: np.ndarray, mean: float) -> bool:
    return bool(abs(values.mean(dtype=float) - mean) < 1e-3)


def looks_like_overdensity(cube: Cube) -> bool:
    """Whether there is strong evidence that a cube without units is δ or 1 + δ."""
    values = cube.values
    if not has_mean(values, 0):
        return has_mean(values, 1)
    # Voids pile δ up above -1, whereas ΔT_b stops at minus the mean T_b and noise has no floor.
    has_floor = -1.001 < values.min() < -0.97 and np.mean(values < -0.1) > 0.5
    return cube.from_nbodykit or bool(has_floor)
