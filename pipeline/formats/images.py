"""What an imager writes: FITS cubes, or a file for each channel, of one pointing or several.

Only headers are read at first, and then only the pixels that are asked for.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from glob import glob
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS

from pipeline.errors import WigglesError
from pipeline.formats.cube import millikelvins_in
from pipeline.formats.fits import open_fits
from pipeline.formats.fits_axes import SkyAxes, axes_of, sky_and_frequencies
from pipeline.formats.stored import header_number

_JANSKYS = {"jy/beam": 1.0, "jybeam-1": 1.0, "beam-1jy": 1.0, "mjy/beam": 1e-3, "ujy/beam": 1e-6}


class Channel(NamedTuple):
    frequency: float
    """MHz, like the next."""
    width: float
    path: Path
    axes: tuple[int, ...]
    """FITS axes from 0: x, y, the spectral one, and the rest."""
    plane: int
    janskys: float
    """Per beam, in one of the file's units."""


@dataclass(frozen=True, eq=False)
class Image:
    """All the channels of one pointing, from the highest frequency down."""

    sky: WCS
    shape: tuple[int, int]
    centre: tuple[float, float]
    """Where the dishes point, in the degrees of `sky`."""
    telescope: str
    frame: str
    """Of the frequencies, as in SPECSYS."""
    channels: list[Channel]

    @property
    def name(self) -> Path:
        return self.channels[-1].path

    @property
    def frequencies(self) -> np.ndarray:
        return np.array([channel.frequency for channel in self.channels])

    @property
    def widths(self) -> np.ndarray:
        return np.array([channel.width for channel in self.channels])

    def read(self, channels: Sequence[int], region: tuple[slice, slice]) -> np.ndarray:
        """(channel, x, y) in Jy/beam."""
        planes = []
        chosen = (self.channels[index] for index in channels)
        for (path, axes), group in groupby(chosen, lambda one: (one.path, one.axes)):
            with _opened(path) as (image, _):
                scale, zero = image.header.get("BSCALE", 1), image.header.get("BZERO", 0)
                values = image.data.T.transpose(axes)[(..., *[0] * (len(axes) - 3))][region]
                planes += [(values[..., x.plane] * scale + zero) * x.janskys for x in group]
        return np.array(planes, np.float32)


def find_files(patterns: Iterable[Path]) -> list[Path]:
    found = []
    for pattern in patterns:
        pattern = pattern.expanduser()
        matches = [pattern] if pattern.exists() else sorted(map(Path, glob(str(pattern))))  # noqa: PTH207
        if not matches:
            raise WigglesError(f"there is no file {pattern}")
        found += matches
    return list(dict.fromkeys(found))


def read_images(patterns: Iterable[Path], is_psf: bool = False) -> list[Image]:
    """One for each pointing."""
    pointings: dict[tuple[object, ...], Image] = {}
    for path in find_files(patterns):
        one = _read_header(path, is_psf)
        where = (*np.round(one.centre, 4), *np.round(one.sky.wcs.crval, 4))
        first = pointings.setdefault(where, one)
        if first is not one:
            if _pixels(first) != _pixels(one):
                raise WigglesError(f"{path} and {first.name} show one pointing on different pixels")
            first.channels.extend(one.channels)
    for image in pointings.values():
        # WSClean writes the mean of the band beside its channels, under a name of the same pattern.
        widest = 4 * np.median(image.widths)
        image.channels[:] = sorted((x for x in image.channels if x.width < widest), reverse=True)
        for upper, lower in pairwise(image.channels):
            if upper.frequency - lower.frequency < lower.width / 2:
                raise WigglesError(
                    f"{upper.path} and {lower.path} both show {upper.frequency:.3f} MHz of one "
                    "pointing: give each pointing's dirty images once, and its PSFs separately"
                )
    return list(pointings.values())


def _pixels(image: Image) -> tuple[object, ...]:
    return image.shape, *image.sky.wcs.crpix, *np.round(image.sky.pixel_scale_matrix, 9).ravel()


@contextmanager
def _opened(path: Path) -> Iterator[tuple[fits.PrimaryHDU, fits.HDUList]]:
    with open_fits(path, do_not_scale_image_data=True) as file:
        image = next((hdu for hdu in file if hdu.is_image and hdu.header["NAXIS"]), None)
        if image is None:
            raise WigglesError(f"{path} holds no image")
        yield image, file


def _read_header(path: Path, is_psf: bool) -> Image:
    with _opened(path) as (image, file):
        header = image.header.copy()
        # Of several polarisations only the first is read, which must then be Stokes I.
        for key, name in header["CTYPE?"].items():
            if str(name).strip().upper() == "STOKES" and f"NAXIS{key[-1]}" in header:
                header[f"NAXIS{key[-1]}"] = 1
        axes = axes_of(path, header)
        if not isinstance(axes, SkyAxes):
            raise WigglesError(f"{path} has no world coordinates of the sky and frequency")
        sky, frequencies, widths = sky_and_frequencies(path, header, axes)
        janskys = np.ones(1) if is_psf else _janskys(path, header, file, frequencies)
    janskys = np.broadcast_to(janskys, frequencies.shape)
    channels = [
        Channel(frequencies[plane], widths[plane], path, tuple(axes.order), plane, janskys[plane])
        for plane in range(len(frequencies))
    ]
    nx, ny = (header[f"NAXIS{axis + 1}"] for axis in axes.order[:2])
    centre = tuple(sky.wcs.crval)
    # An image may be centred away from where the dishes point, and CASA then says so.
    ra, dec = (header_number(path, header, key) for key in ("OBSRA", "OBSDEC"))
    if ra is not None and dec is not None and sky.wcs.lngtyp == "RA":
        centre = (ra % 360, dec)
    x, y = sky.wcs_world2pix(*centre, 0)
    if not (is_psf or (-1 < x < nx and -1 < y < ny)):
        raise WigglesError(
            f"{path} does not show the centre of its beam, which its OBSRA and OBSDEC, or else its "
            f"CRVAL, put at ({centre[0]:g}°, {centre[1]:g}°)"
        )
    telescope, frame = str(header.get("TELESCOP", "")), str(header.get("SPECSYS", "TOPOCENT"))
    return Image(sky, (nx, ny), centre, telescope, frame, channels)


def _janskys(
    path: Path, header: fits.Header, file: fits.HDUList, frequencies: np.ndarray
) -> np.ndarray:
    unit = str(header.get("BUNIT", ""))
    if factor := _JANSKYS.get(unit.lower().replace(" ", "").replace(".", "")):
        return np.array(factor)
    try:
        millikelvins = millikelvins_in(path, unit)
    except WigglesError:
        raise WigglesError(f"{path}: its BUNIT is {unit!r}, and should be Jy/beam or K") from None
    # A temperature was worked out with the Gaussian beam that the file names.
    if "BEAMS" in file:
        table = file["BEAMS"]
        beams = table.data[table.data["POL"] == 0] if "POL" in table.data.names else table.data
        major, minor = (
            beams[key].astype(float) * units.Unit(table.columns[key].unit or "arcsec")
            for key in ("BMAJ", "BMIN")
        )
    elif all(header_number(path, header, key) for key in ("BMAJ", "BMIN")):
        major, minor = (header_number(path, header, key) * units.deg for key in ("BMAJ", "BMIN"))
    else:
        raise WigglesError(f"{path} is in {unit}, but has no BMAJ and BMIN to say for which beam")
    beam = units.brightness_temperature(frequencies * units.MHz, np.pi * major * minor / np.log(16))
    return (millikelvins * units.mK).to_value(units.Jy / units.beam, beam)
