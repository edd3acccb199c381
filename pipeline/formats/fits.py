"""Cubes in FITS files, with world coordinates of right ascension, declination and frequency."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xarray as xr
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning
from astropy.wcs import WCS

from pipeline.errors import WigglesError
from pipeline.formats.cube import (
    MILLIKELVIN,
    Cube,
    Facts,
    SkyPosition,
    checked_values,
    same_redshift,
)
from pipeline.formats.fits_axes import BoxAxes, SkyAxes, axes_of
from pipeline.formats.stored import choose, header_number

OMEGA_M = "OMEGA_M"  # our keyword for the cosmology that relates cells to angles and frequencies
WEIGHTS, ERROR, SAMPLE = "WEIGHTS", "ERROR", "SAMPLE"  # Our extensions.
# These describe an image's own values, so they are false of another on the same sky.
_VALUE_KEYWORDS = ("BSCALE", "BZERO", "BLANK", "DATAMIN", "DATAMAX", "CHECKSUM", "DATASUM")


def read_fits_cube(path: Path, name: str | None = None) -> Cube:
    """Read the named image, or the only one with three or more axes.

    The spectral axis becomes z, pointing away, and a single Stokes plane is dropped. An image
    that names no axis is taken to be an (x, y, z) array that astropy saved as it was.
    """
    header, values = _read_image(path, name)
    cell_size, redshift, omega_m = (
        header_number(path, header, key) for key in ("CELLSIZE", "REDSHIFT", OMEGA_M)
    )
    if omega_m is not None and not 0 < omega_m <= 1:
        raise WigglesError(f"{path}: its {OMEGA_M} is {omega_m:g}, which is not between 0 and 1")
    if axes := axes_of(path, header):
        values = values.T.transpose(axes.order)
        values = values.reshape(values.shape[:3])[..., :: -1 if axes.reversed else 1]
    elif values.ndim > 3:
        values = values.squeeze()
    if isinstance(axes, SkyAxes):
        if redshift is None:
            redshift = axes.redshift
        elif not same_redshift(axes.redshift, redshift):
            raise WigglesError(
                f"{path}: its WCS gives z = {axes.redshift:.3f}, but its REDSHIFT keyword is "
                f"{redshift:g}{axes.unit_hint}; correct whichever is wrong"
            )
    elif isinstance(axes, BoxAxes) and axes.per_h and cell_size is None:
        cell_size = axes.cell_size
    values, units = checked_values(path, values, str(header.get("BUNIT", "")))
    cosmology = {"omega_m": omega_m} if omega_m else {}
    coordinates = header.tostring() if axes else None
    return Cube(values, cell_size, redshift, units, cosmology, coordinates, header.get("BTYPE"))


def write_fits_cube(path: Path, cube: Cube, name: str, sky: SkyPosition | None) -> None:
    """Write with the axes and coordinates of the cube's own header, or else about `sky`."""
    header = fits.Header.fromstring(cube.fits_header) if cube.fits_header else _header(cube, sky)
    data = _as_stored(path, header, cube.values)
    for key in _VALUE_KEYWORDS:
        header.remove(key, ignore_missing=True)
    header["BUNIT"] = cube.units or MILLIKELVIN
    header["BTYPE"] = name
    ours = [
        ("CELLSIZE", cube.cell_size, "comoving Mpc/h"),
        ("REDSHIFT", cube.redshift, ""),
        (OMEGA_M, cube.cosmology.get("omega_m"), "flat; relates CELLSIZE to the WCS"),
    ]
    header.extend([card for card in ours if card[1] is not None], unique=True)
    for key, fact in cube.facts.items():
        if isinstance(fact, str):
            header.add_comment(fact)
        else:
            header[key if len(key) <= 8 else f"HIERARCH {key.upper()}"] = fact
    fits.writeto(path, data, header, output_verify="silentfix+ignore", overwrite=True)


def write_restored_image(path: Path, cube: xr.DataArray, facts: Facts) -> None:
    """With its `weights` in an extension, on the coordinates of its `fits_header`."""
    header = fits.Header.fromstring(cube.attrs["fits_header"])
    write_fits_cube(
        path, Cube(cube.values, fits_header=header.tostring(), facts=facts), str(cube.name), None
    )
    append_fits_cube(path, cube.weights.values, WEIGHTS, cube.weights.units)


def append_fits_cube(
    path: Path, values: np.ndarray, name: str, unit: str = MILLIKELVIN, number: int = 1
) -> None:
    """Add an extension on the coordinates of the file's first image."""
    header = fits.getheader(path)
    header.update(BUNIT=unit, BTYPE=name.lower())
    header.update(EXTNAME=name, EXTVER=number)
    fits.append(path, _as_stored(path, header, values), header)


@contextmanager
def open_fits(path: Path, **options: bool) -> Iterator[fits.HDUList]:
    try:
        # astropy warns of a truncation before failing on it.
        with (
            warnings.catch_warnings(action="ignore", category=AstropyWarning),
            fits.open(path, **options) as file,
        ):
            yield file
    except WigglesError:
        raise
    except (OSError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise WigglesError(f"{path} is truncated or not valid FITS: {cause}") from None


def _read_image(path: Path, name: str | None) -> tuple[fits.Header, np.ndarray]:
    with open_fits(path, memmap=False) as file:
        images = {h.name: h for h in [*file][::-1] if h.is_image and h.header["NAXIS"] >= 3}
        if not name and (own := images.keys() - {WEIGHTS, ERROR, SAMPLE}):
            images = {key: images[key] for key in own}
        image = images[choose(path, "cube", sorted(images), name and name.upper())]
        image.verify("silentfix+ignore")
        return image.header, image.data


def _as_stored(path: Path, header: fits.Header, values: np.ndarray) -> np.ndarray:
    """An (x, y, z) cube with the axes of a header."""
    if axes := axes_of(path, header):
        shape = [header[f"NAXIS{axis + 1}"] for axis in axes.order]
        if tuple(shape[:3]) != values.shape:
            raise WigglesError(f"a cube of shape {values.shape} does not fit its FITS header")
        values = values[..., :: -1 if axes.reversed else 1].reshape(shape)
        values = values.transpose(np.argsort(axes.order)).T
    return np.ascontiguousarray(values, ">f4")


def _header(cube: Cube, sky: SkyPosition | None) -> fits.Header:
    """x towards the west, y towards the north and z towards lower frequencies."""
    if sky is None or cube.cell_size is None or not sky.distance > 0:
        raise WigglesError("FITS needs a cube's cell size and its place on the sky, beyond z = 0")
    pixel = np.degrees(cube.cell_size / sky.distance)
    wcs = WCS(naxis=3)
    # The gnomonic projection is exact for a flat slice of a box, however wide.
    wcs.wcs.ctype = ["RA---TAN", "DEC--TAN", "FREQ"]
    wcs.wcs.cunit = ["deg", "deg", "Hz"]
    wcs.wcs.crpix = (np.array(cube.values.shape) + 1) / 2
    wcs.wcs.crval = [sky.right_ascension, sky.declination, sky.frequency * 1e6]
    wcs.wcs.cdelt = [-pixel, pixel, -sky.channel_width * 1e6]
    wcs.wcs.radesys = "ICRS"
    wcs.wcs.specsys = "BARYCENT"
    header = fits.PrimaryHDU(cube.values.T).header + wcs.to_header()
    if cube.redshift is not None:
        header["RESTFRQ"] = (sky.frequency * 1e6 * (1 + cube.redshift), "Hz")
    return header
