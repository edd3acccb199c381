"""One pointing's dirty image and PSF, read in blocks and brought onto our cells."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from astropy.coordinates import angular_separation
from scipy.ndimage import distance_transform_edt, map_coordinates

from pipeline.errors import WigglesError
from pipeline.formats.images import Image
from pipeline.instrument.beam import FIRST_NULL, millikelvin_per_jansky, wavelength
from pipeline.instrument.layout import ROUNDING, Layout, pixel_sizes
from pipeline.instrument.regridding import LOBES, rebinning, resampling
from pipeline.numerics.threads import parallel_map

BLOCK_PIXELS = 1 << 22
TAPER = 4  # Cells over which an image's weight falls at its edges and holes.
MOST_EXTRA_BLANK = 0.1  # A channel with so many more blank pixels than is usual is flagged.

Region = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Pointing:
    region: Region
    """The cells that it covers."""
    angles: np.ndarray
    """Of each from the beam's axis, in radians."""
    taper: np.ndarray
    dirty: np.ndarray
    """In the mK of one cell."""
    psf: np.ndarray
    """It peaks at index n // 2 of each side."""
    flagged: np.ndarray
    mixing: np.ndarray
    """The covariance of the cells' noise along z, over what a cell full of channels has."""
    channels_per_cell: float


def read_pointing(
    dirty: Image, psf: Image, layout: Layout, cell_size: float, diameter: float
) -> Pointing | None:
    """None if every one of its channels in this part is flagged."""
    reach = FIRST_NULL * float(wavelength(layout.frequencies[-1])) / diameter / layout.pixel
    centre = np.rint(layout.sky.wcs_world2pix(*dirty.centre, 0))
    x, y = (
        slice(max(int(at - reach), 0), min(int(at + reach) + 1, side))
        for at, side in zip(centre, layout.shape, strict=False)
    )
    world = layout.sky.wcs_pix2world(*np.mgrid[x, y], 0)
    sky = _Cutout(dirty, np.array(dirty.sky.wcs_world2pix(*world, 0)), layout.pixel)

    places = (layout.first_frequency - dirty.frequencies) / layout.channel_width
    widths = dirty.widths / layout.channel_width
    channels = np.flatnonzero(
        np.abs(places - (layout.shape[2] - 1) / 2) < (layout.shape[2] + widths) / 2 - ROUNDING
    )
    channels = channels[sky.find_blanks(channels)]
    if not len(channels):
        return None
    matching = _matching_channels(dirty, psf, channels)
    # Away from the equator, each pointing's north is turned from the mosaic's.
    corners = layout.sky.wcs_pix2world(centre + np.array([[0, 0], [1, 0], [0, 1]]), 0)
    pixels = dirty.sky.wcs_world2pix(corners, 0)
    degrees = dirty.sky.pixel_scale_matrix @ (pixels[1:] - pixels[0]).T
    spread = _Cutout(psf, _psf_places(psf, matching, int(reach), degrees), layout.pixel)
    has_psf = spread.find_blanks(matching)
    channels, matching = channels[has_psf], matching[has_psf]

    matrix, flagged = rebinning(places[channels], widths[channels], layout.shape[2], cell_size)
    to_temperature = millikelvin_per_jansky(dirty.frequencies[channels], layout.pixel**2)
    width = float(np.median(widths[channels]))
    return Pointing(
        (x, y),
        np.asarray(angular_separation(*np.radians(world), *np.radians(dirty.centre))),
        sky.taper(),
        sky.on_cells(channels, to_temperature[:, None] * matrix),
        spread.on_cells(matching, matrix),
        flagged,
        matrix.T @ matrix / width,
        1 / width,
    )


class _Cutout:
    """The pixels of an image around some places, which are given in pixels as (axis, x, y)."""

    def __init__(self, image: Image, places: np.ndarray, cell: float) -> None:
        self._image, self._per_cell = image, cell / pixel_sizes(image)
        low, high = (
            np.clip(end(places, axis=(1, 2)) + sign * LOBES * self._per_cell, 0, image.shape)
            for end, sign in ((np.min, -1), (np.max, 1))
        )
        self._region = (slice(int(low[0]), int(high[0])), slice(int(low[1]), int(high[1])))
        self._places = places - low.astype(int)[:, None, None]
        self._blank = np.zeros(high.astype(int) - low.astype(int), bool)

    def find_blanks(self, channels: np.ndarray) -> np.ndarray:
        """Which channels hold data. A pixel that is blank in one of those is dropped from all."""
        shares = np.zeros(len(channels))
        for block, values in self._blocks(channels):
            shares[block] = _is_blank(values).mean(axis=(1, 2))
        usual = np.median(shares[shares < 1]) if (shares < 1).any() else 0
        has_data = shares < min(usual + MOST_EXTRA_BLANK, 1)
        for _, values in self._blocks(channels[has_data & (shares > 0)]):
            self._blank |= _is_blank(values).any(axis=0)
        return has_data

    def taper(self) -> np.ndarray:
        blank, steps = self._blank, np.maximum(self._per_cell // 3, 1).astype(int)
        for axis, step in enumerate(steps):
            blank = np.logical_or.reduceat(blank, np.arange(0, blank.shape[axis], step), axis)
        depth = distance_transform_edt(np.pad(~blank, 1), steps / self._per_cell)
        cells = map_coordinates(depth, (self._places + 0.5) / steps[:, None, None] + 0.5, order=1)
        return np.sin(np.pi / 2 * np.minimum(cells / TAPER, 1), dtype=np.float32) ** 2

    def on_cells(self, channels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """What our cells resolve is first put on a grid twice as fine, where a spline is exact."""
        steps, middle = (
            self._per_cell / 2,
            self._places[:, *(n // 2 for n in self._places.shape[1:])],
        )
        finer = (self._places - middle[:, None, None]) / steps[:, None, None]
        first, last = np.floor(finer.min(axis=(1, 2))) - 2, np.ceil(finer.max(axis=(1, 2))) + 2
        along_x, along_y = (
            resampling(
                middle[axis] + steps[axis] * np.arange(first[axis], last[axis] + 1),
                side,
                2 * steps[axis],
            )
            for axis, side in enumerate(self._blank.shape)
        )
        cube = np.zeros((matrix.shape[1], len(along_x), len(along_y)))
        for block, values in self._blocks(channels):
            values[:, self._blank] = 0
            cube += np.tensordot(matrix[block], along_x @ values @ along_y.T, (0, 0))
        finer -= first[:, None, None]
        planes = parallel_map(lambda plane: map_coordinates(plane, finer, np.float32), cube)
        return np.stack(planes, axis=-1)

    def _blocks(self, channels: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        step = max(1, BLOCK_PIXELS // max(self._blank.size, 1))
        for start in range(0, len(channels), step):
            block = slice(start, start + step)
            yield block, self._image.read(list(channels[block]), self._region)


def _is_blank(values: np.ndarray) -> np.ndarray:
    return ~np.isfinite(values) | (values == 0)


def _matching_channels(dirty: Image, psf: Image, channels: np.ndarray) -> np.ndarray:
    wanted, known = dirty.frequencies[channels], psf.frequencies
    nearest = np.rint(np.interp(-wanted, -known, np.arange(len(known)))).astype(int)
    if (lacking := np.abs(known[nearest] - wanted) > dirty.widths[channels] / 10).any():
        channel = dirty.channels[channels[lacking][0]]
        raise WigglesError(f"{channel.path} has no PSF for its {channel.frequency:.3f} MHz")
    return nearest


def _psf_places(psf: Image, channels: np.ndarray, reach: int, degrees: np.ndarray) -> np.ndarray:
    """The pixels at whole numbers of our cells from its peak.

    The columns of `degrees` are a step along our x and y, in the image's own east and north.
    """
    for channel in channels:
        if (plane := np.nan_to_num(psf.read([channel], (slice(None),) * 2)[0])).any():
            break
    if abs(plane.max() - 1) > 0.05:
        raise WigglesError(f"{psf.name} peaks at {plane.max():.3g}, and a PSF should peak at 1")
    peak = np.array(np.unravel_index(plane.argmax(), plane.shape))
    steps = np.linalg.solve(psf.sky.pixel_scale_matrix, degrees)
    return np.tensordot(steps, np.mgrid[-reach:reach, -reach:reach], 1) + peak[:, None, None]
