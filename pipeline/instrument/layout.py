"""The cells on which an observer's images are restored, and the parts of a wide band."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from astropy.wcs import WCS

from pipeline.config.physics import Cosmology
from pipeline.errors import WigglesError
from pipeline.formats.images import Image
from pipeline.instrument.beam import FIRST_NULL, wavelength
from pipeline.instrument.mosaic import FEWEST_CHANNELS
from pipeline.instrument.planning import sightline_at
from pipeline.instrument.regridding import resampling
from pipeline.mesh.grid import Shape
from pipeline.numerics.constants import REST_FREQUENCY

# Cells. A band deeper than the first is restored in parts of the second, which overlap by half.
DEEPEST_WHOLE, PART = 160, 128
# A cell's depth may be this far out, if it then holds a whole number of channels.
SNAP = 0.03
COARSEST = 1.25  # Pixels and channels, in cells.
WIDEST = 15.0  # Degrees from the middle, within which the sky is taken to be flat.
BAND = (300.0, 1400.0)  # MHz
FEWEST_CELLS = 16
ROUNDING = 1e-3  # Of a channel, in a header's frequencies.


@dataclass(frozen=True, eq=False)
class Layout:
    """Cells on the sky, with x to the west, y to the north and z to lower frequencies."""

    sky: WCS
    shape: Shape
    first_frequency: float
    channel_width: float
    """MHz, like the one above."""

    @property
    def pixel(self) -> float:
        """Radians."""
        return float(np.radians(self.sky.wcs.cdelt[1]))

    @property
    def frequencies(self) -> np.ndarray:
        return self.first_frequency - self.channel_width * np.arange(self.shape[2])

    @property
    def scale_factor(self) -> float:
        return float(self.frequencies.mean() / REST_FREQUENCY)

    @property
    def redshift(self) -> float:
        return 1 / self.scale_factor - 1

    def channels_in(self, finer: "Layout") -> slice:
        """Those of `finer` that these cells cover."""
        shared = np.flatnonzero(
            np.abs(self._depths(finer) - (self.shape[2] - 1) / 2) <= self.shape[2] / 2
        )
        return slice(shared[0], shared[-1] + 1)

    def resampled(self, cube: np.ndarray, finer: "Layout", smooth: bool = True) -> np.ndarray:
        """A cube of these cells on those of `finer`, in the channels that both have.

        Unless it is `smooth` along the band, each channel takes the nearest one's values.
        """
        if finer is self:
            return cube
        for axis in (0, 1):
            offsets = np.arange(finer.shape[axis]) + 1 - finer.sky.wcs.crpix[axis]
            places = offsets * finer.pixel / self.pixel + self.sky.wcs.crpix[axis] - 1
            matrix = resampling(places, self.shape[axis], 1)
            cube = np.moveaxis(np.tensordot(matrix, cube, (1, axis)), 0, axis)
        depths = self._depths(finer)[self.channels_in(finer)]
        along = resampling(
            depths if smooth else np.rint(depths).clip(0, self.shape[2] - 1), self.shape[2], 1
        )
        return cube @ (along.T / along.sum(axis=1))

    def _depths(self, finer: "Layout") -> np.ndarray:
        """Of its channels, in these cells."""
        return (self.first_frequency - finer.frequencies) / self.channel_width


def lay_out(
    images: Sequence[Image], cosmology: Cosmology, cell_size: float, diameter: float
) -> tuple[Layout, list[Layout]]:
    """The cells of the result, and those of each part at its own distance."""
    native = max(float(image.widths.max()) for image in images)
    top = min(image.frequencies[0] + image.widths[0] / 2 for image in images)
    bottom = max(image.frequencies[-1] - image.widths[-1] / 2 for image in images)
    if not BAND[0] < bottom < top < BAND[1]:
        raise WigglesError(
            f"the pointings share the band from {bottom:.1f} to {top:.1f} MHz, which should lie "
            f"between {BAND[0]:g} and {BAND[1]:g} MHz"
        )

    def cell_at(frequency: float) -> tuple[float, float]:
        line = sightline_at(cosmology, frequency / REST_FREQUENCY, cell_size)
        _check_resolution(images, cell_size / line.distance, line.channel_width, cell_size)
        whole = native * round(line.channel_width / native)
        is_near = abs(whole / line.channel_width - 1) < SNAP
        return cell_size / line.distance, whole if is_near else line.channel_width

    def layout(high: float, low: float, pixel: float, width: float) -> Layout:
        depth = int((high - low) / width + ROUNDING)
        sky, sides = _covering(images, pixel, FIRST_NULL * float(wavelength(low)) / diameter)
        return Layout(sky, (*sides, depth), high - width / 2, width)

    pixel, width = cell_at((top + bottom) / 2)
    if (depth := (top - bottom) / width) < FEWEST_CHANNELS - ROUNDING:
        raise WigglesError(
            f"the band is {top - bottom:.2f} MHz wide, and should be at least "
            f"{FEWEST_CHANNELS * width:.1f} MHz: give the files of all the channels"
        )
    if depth <= DEEPEST_WHOLE:
        whole = layout(top, bottom, pixel, width)
        return whole, [whole]

    first, last = top - PART / 2 * cell_at(top)[1], bottom + PART / 2 * cell_at(bottom)[1]
    parts, count = [], math.ceil(2 * depth / PART) - 1
    for number, middle in enumerate(np.geomspace(first, last, count)):
        pixel, width = cell_at(middle)
        # The first starts and the last ends with the band, and each starts with a channel.
        high = {0: top, count - 1: bottom + PART * width}.get(number, middle + PART / 2 * width)
        high = top - native * max(0, int((top - high) / native + ROUNDING))
        parts.append(layout(high, high - PART * width, pixel, width))
    # The furthest part has the smallest pixels and channels.
    return layout(top, parts[-1].frequencies[-1] - width / 2, pixel, width), parts


def pixel_sizes(image: Image) -> np.ndarray:
    """Radians along x and y."""
    return np.radians(np.linalg.norm(image.sky.pixel_scale_matrix, axis=0))


def _check_resolution(images: Sequence[Image], pixel: float, width: float, size: float) -> None:
    for image in images:
        if (coarsest := pixel_sizes(image).max()) > COARSEST * pixel:
            found, needed = np.degrees([coarsest, COARSEST * pixel]) * 3600
            raise WigglesError(
                f"{image.name} has pixels of {found:.0f}″, and the model's cells of {size:g} Mpc/h "
                f"need {needed:.0f}″ or less"
            )
        if image.widths.max() > COARSEST * width:
            raise WigglesError(
                f"{image.name} has channels of {1e3 * image.widths.max():.1f} kHz, and the model's "
                f"cells of {size:g} Mpc/h need {1e3 * COARSEST * width:.0f} kHz or less"
            )


def _covering(images: Sequence[Image], pixel: float, reach: float) -> tuple[WCS, tuple[int, ...]]:
    """Cells over all that the images show within `reach` radians of their pointings."""
    own = images[0].sky
    sky = WCS(naxis=2)
    sky.wcs.ctype, sky.wcs.cunit = own.wcs.ctype, ["deg", "deg"]
    sky.wcs.radesys, sky.wcs.equinox = own.wcs.radesys, own.wcs.equinox
    sky.wcs.cdelt, sky.wcs.crpix = np.degrees([-pixel, pixel]), [1, 1]
    # The pointing nearest to the middle of them all.
    ra, dec = np.radians([image.centre for image in images]).T
    directions = np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
    middle = int(np.argmax(directions @ directions.sum(axis=0)))
    sky.wcs.crval = images[middle].centre
    if (
        widest := np.degrees(np.arccos(np.min(directions @ directions[middle]).clip(-1, 1)))
    ) > WIDEST:
        raise WigglesError(
            f"the pointings lie up to {widest:.0f}° from their middle, and at most {WIDEST:g}° can "
            "be restored together: give them in groups"
        )

    boxes = []
    for image in images:
        centre = np.array(sky.wcs_world2pix(*image.centre, 0))
        low, high = centre - reach / pixel, centre + reach / pixel
        corners = sky.wcs_world2pix(image.sky.calc_footprint(axes=image.shape, center=False), 0)
        # The corners of a very wide image may be off the sky.
        low, high = np.fmax(low, corners.min(axis=0)), np.fmin(high, corners.max(axis=0))
        if (high - low < FEWEST_CELLS).any():
            raise WigglesError(
                f"{image.name} should show at least {np.degrees(FEWEST_CELLS * pixel):.2f}° along "
                "each side of its beam"
            )
        boxes += [low, high]
    low, high = np.rint([np.min(boxes, axis=0), np.max(boxes, axis=0)]).astype(int)
    sky.wcs.crpix = 1 - low
    return sky, tuple(int(side + side % 2) for side in high - low)
