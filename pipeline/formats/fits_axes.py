"""What a FITS header's world coordinates say about the axes of a 21 cm cube."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
from astropy import units
from astropy.coordinates import angular_separation
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning
from astropy.wcs import WCS

from pipeline.errors import WigglesError
from pipeline.formats.cube import cubic_cell
from pipeline.formats.stored import header_number
from pipeline.numerics.constants import REST_FREQUENCY

# Spellings that programs use, and wcslib does not know.
_TYPES = {
    "FREQUENCY": "FREQ",
    "NU": "FREQ",
    "REDSHIFT": "ZOPT",
    "WAVELENGTH": "WAVE",
    "LAMBDA": "WAVE",
    "LINEAR": "",
    "PIXEL": "",
}
# FITS units are case-sensitive, but older programs write them in capitals.
_ANGLES = ("deg", "arcmin", "arcsec", "rad")
_SPECTRAL_UNITS = ("Hz", "kHz", "MHz", "GHz", "m/s", "km/s", "m s-1", "km s-1", "m", "cm", "mm")
_UNITS = (
    {unit.lower(): unit for unit in _ANGLES + _SPECTRAL_UNITS}
    | dict.fromkeys(("degree", "degrees"), "deg")
    | dict.fromkeys(("pix", "pixel", "pixels", "cell", "cells"), "")
)
# Mpc, cMpc, Mpc/h, h^-1 Mpc, Mpc h-1 and the like, once all but letters and digits are removed.
_LENGTH = re.compile(r"(?P<before>h1)?c?(?P<prefix>[kmg])pc(?P<after>h1?)?")
_MEGAPARSECS = {"k": 1e-3, "m": 1.0, "g": 1e3}
_STOKES = {2: "Q", 3: "U", 4: "V", -1: "RR", -2: "LL", -5: "XX", -6: "YY"}
_LONGITUDE, _LATITUDE = r"RA\b|.LON\b", r"DEC\b|.LAT\b"
_LOWEST_FREQUENCY = 1.0  # MHz; the 21 cm line would come from before recombination


@dataclass(frozen=True)
class SkyAxes:
    """Two directions on the sky and a spectral axis."""

    order: list[int]  # FITS axes from 0: x, y, the spectral one, then those of one pixel
    reversed: bool  # whether the channels run towards the observer
    frequency: float  # MHz, at the cube's centre
    channel_width: float  # MHz, at the cube's centre
    pixel_size: list[float]  # radians along x and y; empty if the header gives no directions
    unit_hint: str  # to end a refusal with, if the spectral axis states no unit

    @property
    def redshift(self) -> float:
        return REST_FREQUENCY / self.frequency - 1


@dataclass(frozen=True)
class BoxAxes:
    """A simulation's Cartesian axes."""

    order: list[int]  # FITS axes from 0: x, y, z, then those of one pixel
    cell_size: float | None  # if the header gives it as a length
    per_h: bool  # whether that is in Mpc/h, rather than in Mpc
    reversed: bool = False


def axes_of(source: object, header: fits.Header) -> SkyAxes | BoxAxes | None:
    """The meaning of a header's axes, if it gives any. What is ambiguous is refused."""
    header = _respelled(header)
    shape = np.array([header[f"NAXIS{i + 1}"] for i in range(header["NAXIS"])])
    names = [header.get(f"CTYPE{i + 1}", "") for i in range(len(shape))]
    _check_intensity(source, header)
    if set(names) <= {"", "X", "Y", "Z", "STOKES"}:
        return _box_axes(source, header, names, shape)
    try:
        # astropy warns of each archaism that it mends.
        with warnings.catch_warnings(action="ignore", category=AstropyWarning):
            wcs = WCS(header)
            wcs.wcs.set()
            return _sky_axes(source, header, wcs, shape)
    except WigglesError:
        raise
    except ValueError as error:
        cause = str(error).strip().splitlines()[-1]
        raise WigglesError(f"{source} has world coordinates that are not valid: {cause}") from None


def sky_and_frequencies(
    source: object, header: fits.Header, axes: SkyAxes
) -> tuple[WCS, np.ndarray, np.ndarray]:
    """The projection of x and y, and each channel's frequency and width in MHz."""
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        wcs = WCS(_respelled(header))
        sky = wcs.sub([axis + 1 for axis in axes.order[:2]])
    if not (sky.is_celestial and len(sky.wcs.ctype[0]) == len("RA---SIN")):
        raise WigglesError(f"{source} names no projection of the sky, as in RA---SIN and DEC--SIN")
    edges = _megahertz(wcs, np.arange(header[f"NAXIS{axes.order[2] + 1}"] + 1) - 0.5)
    return sky, (edges[1:] + edges[:-1]) / 2, np.abs(np.diff(edges))


def _megahertz(wcs: WCS, channels: np.ndarray) -> np.ndarray:
    line = wcs.sub([wcs.wcs.spec + 1])
    if not line.wcs.ctype[0].startswith("FREQ"):
        line.wcs.sptr("FREQ-???")
    return line.pixel_to_world_values(channels) / 1e6


def _respelled(header: fits.Header) -> fits.Header:
    header = header.copy()
    for key in header["CTYPE?"]:
        name = str(header[key] or "").strip().upper()
        header[key] = _TYPES.get(name, name)
    for key in header["CUNIT?"]:
        unit = str(header[key] or "").strip()
        header[key] = _UNITS.get(unit.lower(), unit)
    # Velocities and redshifts are those of the 21 cm line, unless the header names another.
    if not any(header.get(key) for key in ("RESTFRQ", "RESTFREQ", "RESTWAV")):
        header["RESTFRQ"] = REST_FREQUENCY * 1e6
    return header


def _check_intensity(source: object, header: fits.Header) -> None:
    # Beyond NAXIS too, since dropping an axis of one pixel often leaves its keywords.
    for axis in (key[-1] for key, name in header["CTYPE?"].items() if name == "STOKES"):
        if header.get(f"NAXIS{axis}", 1) > 1:
            continue  # refused with any other axis of several planes
        value, pixel = (
            header_number(source, header, key + axis) or 0 for key in ("CRVAL", "CRPIX")
        )
        code = value + (1 - pixel) * (_step(source, header, int(axis) - 1) or 1)
        if code != 1:
            plane = _STOKES.get(round(code), f"{code:g}")
            raise WigglesError(f"{source} holds Stokes {plane}: give the total intensity, Stokes I")


def _step(source: object, header: fits.Header, axis: int) -> float | None:
    """From one pixel to the next along an axis that is not rotated, if the header says."""
    n = axis + 1
    step = header_number(source, header, f"CD{n}_{n}", f"CDELT{n}")
    factor = header_number(source, header, f"PC{n}_{n}")
    return factor if step is None else step * (factor or 1)


def _other_axes(source: object, names: list[str], shape: np.ndarray, cube: list[int]) -> list[int]:
    """Those that are not the cube's, which must have one pixel each."""
    others = [axis for axis in range(len(shape)) if axis not in cube]
    for axis in others:
        if shape[axis] > 1:
            raise WigglesError(
                f"{source} has {shape[axis]} planes along {names[axis] or f'axis {axis + 1}'}: "
                "keep only the total intensity"
            )
    return others


def _box_axes(
    source: object, header: fits.Header, names: list[str], shape: np.ndarray
) -> BoxAxes | None:
    if named := sorted(name for name in names if name in ("X", "Y", "Z")):
        if named != ["X", "Y", "Z"]:
            raise WigglesError(f"{source}: of its axes {names}, name one each X, Y and Z")
        order = [names.index(name) for name in named]
    else:
        # astropy saves an array's first axis as the file's last.
        order = [axis for axis in range(len(shape)) if shape[axis] > 1 or len(shape) == 3][::-1]
    stated = [header.get(f"CUNIT{axis + 1}", "") for axis in order]
    lengths = [_LENGTH.fullmatch(re.sub(r"[\W_]", "", unit.lower())) for unit in stated]
    if "STOKES" in names and not named:
        raise WigglesError(f"{source} names only its STOKES axis, so the line of sight is unknown")
    for axis, unit, length in zip(order, stated, lengths, strict=True):
        if unit and not length:
            raise WigglesError(
                f"{source}: its axis {axis + 1} is in {unit}, but no CTYPE says what that is; "
                "name the axes, as in RA---SIN, DEC--SIN and FREQ, or give them in Mpc/h"
            )
    if len(order) != 3 or not (named or any(stated)):
        return None
    order += _other_axes(source, names, shape, order)
    steps = [abs(_step(source, header, axis) or 0) for axis in order[:3]]
    if not (any(stated) and any(steps)):
        return BoxAxes(order, None, per_h=True)
    if len(set(stated)) > 1 or not (length := lengths[0]):
        raise WigglesError(f"{source}: its axes are in {stated}; give all three the same CUNIT")
    cell_size = cubic_cell(source, steps) * _MEGAPARSECS[length["prefix"]]
    return BoxAxes(order, cell_size, per_h=bool(length["before"] or length["after"]))


def _sky_axes(source: object, header: fits.Header, wcs: WCS, shape: np.ndarray) -> SkyAxes:
    names = list(wcs.wcs.ctype)[: len(shape)]
    listed = ", ".join(repr(name) for name in names)
    if not 0 <= (spectral := wcs.wcs.spec) < len(shape):
        raise WigglesError(
            f"{source}: none of its axes ({listed}) is a frequency, wavelength, velocity or "
            "redshift, so the line of sight is unknown; give that axis the CTYPE FREQ"
        )
    others = [axis for axis in range(len(shape)) if axis != spectral]
    # The noise is not isotropic on the sky, so x must be the longitude.
    across = [a for kind in (_LONGITUDE, _LATITUDE) for a in others if re.match(kind, names[a])]
    across = across or [a for a in others if not names[a]][:2]
    if len(across) != 2:
        raise WigglesError(f"{source}: its axes ({listed}) do not give two directions on the sky")
    rest = _other_axes(source, names, shape, [*across, spectral])

    centre = (shape - 1) / 2
    near, middle, far = _megahertz(wcs, centre[spectral] + np.array([-0.5, 0, 0.5]))
    hint, key, unit = "", f"CUNIT{spectral + 1}", str(wcs.wcs.cunit[spectral])
    if unit and not header.get(key):
        hint = f"; with no {key}, its {names[spectral]} axis is read in {unit}"
    if not middle > _LOWEST_FREQUENCY:
        raise WigglesError(
            f"{source}: its world coordinates give a frequency of {middle:g} MHz{hint}"
        )
    if names[across[0]]:
        pixel_size = _pixel_size(wcs, across, centre[across])
    else:
        pixel_size = _unnamed_pixel_size(source, header, across)
    order = [*across, spectral, *rest]
    return SkyAxes(order, far > near, middle, abs(far - near), pixel_size, hint)


def _unnamed_pixel_size(source: object, header: fits.Header, across: list[int]) -> list[float]:
    """Empty if the axes only count pixels."""
    scales = [(_step(source, header, a) or 1, header.get(f"CUNIT{a + 1}", "")) for a in across]
    if all(abs(step) == 1 and not unit for step, unit in scales):
        return []
    if any(unit not in _ANGLES for _, unit in scales):
        raise WigglesError(
            f"{source}: its axes {across[0] + 1} and {across[1] + 1} have a scale, but neither a "
            "CTYPE nor an angle as CUNIT; name them, as in RA---SIN and DEC--SIN"
        )
    return [abs(step) * units.Unit(unit).to("rad") for step, unit in scales]


def _pixel_size(wcs: WCS, across: list[int], centre: np.ndarray) -> list[float]:
    """Measured at the cube's centre, since a projection's CDELT holds only at its own."""
    sky = wcs.sub([axis + 1 for axis in across])
    # wcslib converts to degrees only where there is a projection.
    degrees = np.array([unit.to("deg") if str(unit) else 1 for unit in sky.wcs.cunit])
    sizes = []
    for step in np.eye(2) / 2:
        ends = np.radians(sky.wcs_pix2world([centre - step, centre + step], 0) * degrees)
        sizes.append(angular_separation(*ends.ravel()))
    return sizes
