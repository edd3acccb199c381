"""A survey as it is really made: overlapping pointings through chromatic beams and PSFs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import product
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from pipeline.errors import WigglesError
from pipeline.instrument.aperture import Aperture, far_sidelobes, point_spread
from pipeline.instrument.beam import beam_power
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.delay import DelayFilter, across, back_across
from pipeline.instrument.flags import flags_in_bands, random_flags
from pipeline.instrument.foregrounds import foreground_sky
from pipeline.instrument.noise import white_modes
from pipeline.instrument.reduction import Reduction, correct_bandpass, mosaic_sampling
from pipeline.instrument.telescope import Telescope
from pipeline.mesh.grid import Shape
from pipeline.numerics.constants import REST_FREQUENCY
from pipeline.numerics.streams import frozen_random
from pipeline.numerics.threads import parallel_map

FEWEST_CHANNELS = 16
MOST_FLAGGED = 0.6


@dataclass(frozen=True, eq=False)
class Mosaic(Telescope):
    """The sky is flat and periodic, and the baselines lie in a plane. Frequencies are in MHz."""

    baselines: np.ndarray
    """Samples of one track in square bins of (u, v), with zero at the middle."""
    bin_metres: float
    dish_diameter: float
    pixel: float
    """Radians."""
    frequency: float
    channel_width: float
    horizon_slope: float
    dirty_rms: float
    """Of a pointing's central channel, in the mK of one pixel."""
    flagged_fraction: float
    flagged_bands: np.ndarray
    gain_error: float
    seed: int
    """Of the foregrounds, the flags and the gains, which every box shares."""

    def observe(self, sky: np.ndarray, noise_seed: int | None = None) -> np.ndarray:
        survey = _survey(self, sky.shape)
        return self.filter(survey.reduction.unfiltered(survey.image(sky, noise_seed)))

    def noise(self, shape: Shape, seed: int, stream: str = "noise") -> np.ndarray:
        survey = _survey(self, shape)
        return survey.reduction.unfiltered(survey.image(None, seed, stream))

    def filter(self, cube: np.ndarray) -> np.ndarray:
        return self.delay_filter(cube.shape)(cube)

    def coverage(self, shape: Shape, noisy: bool = True) -> Coverage:
        reduction = _survey(self, shape).reduction
        levels = reduction.expected_noise(noisy * self.noise_rms(shape[2]))
        return reduction.coverage(levels, self.redshift)

    @property
    def redshift(self) -> float:
        return REST_FREQUENCY / self.frequency - 1

    @property
    def ideal(self) -> Telescope:
        """The same array and cut, with a perfect mask and tiles of noise."""
        return Telescope(**{one.name: getattr(self, one.name) for one in fields(Telescope)})

    def with_flags(self, flagged: np.ndarray) -> Self:
        """With just these channels of a band flagged."""
        centres = self.frequencies(len(flagged))[flagged]
        return replace(self, flagged_fraction=0.0, flagged_bands=np.column_stack([centres] * 2))

    def pointing_starts(self, cells: int) -> np.ndarray:
        """They are spread evenly, and so may be a little closer than a tile."""
        count = math.ceil(cells / self.tile)
        return np.rint((np.arange(count) + 0.5) * cells / count - self.tile / 2).astype(int)

    def delay_filter(self, shape: Shape) -> DelayFilter:
        channels = shape[2]
        flagged = flags_in_bands(self.frequencies(channels), self.channel_width, self.flagged_bands)
        flagged |= random_flags(channels, self.flagged_fraction, frozen_random(self.seed, "flags"))
        if channels < FEWEST_CHANNELS or flagged.mean() > MOST_FLAGGED:
            raise WigglesError(
                f"{flagged.sum()} of {channels} channels are flagged, and a mosaic needs at least "
                f"{FEWEST_CHANNELS}, with at most {MOST_FLAGGED:.0%} of them flagged"
            )
        return DelayFilter(self.grid(shape), flagged, self.filter_edge)

    def frequencies(self, channels: int) -> np.ndarray:
        return self.frequency - self.channel_width * (np.arange(channels) - (channels - 1) / 2)

    def noise_rms(self, channels: int) -> np.ndarray:
        """The flux is the same in every channel, so its temperature goes as λ²."""
        return self.dirty_rms * (self.frequency / self.frequencies(channels)) ** 2

    @property
    def patch(self) -> int:
        """Cells across a pointing's image, which reaches to about the beam's first null."""
        return 3 * self.tile + self.tile % 2

    def beam(self, frequencies: np.ndarray | float) -> np.ndarray:
        """On a pointing's image, whose middle tile is the pointing's own."""
        offsets = self.pixel * (np.arange(self.patch) - (3 * self.tile - 1) / 2)
        return beam_power(np.hypot(offsets[:, None], offsets), frequencies, self.dish_diameter)

    def aperture(self, channels: int) -> Aperture:
        counts, frequencies = self.baselines.tobytes(), tuple(self.frequencies(channels))
        return Aperture(counts, self.bin_metres, self.pixel, self.patch, frequencies)

    def sampling(self, shape: Shape) -> np.ndarray:
        psf = point_spread(self.aperture(shape[2]))
        return mosaic_sampling(psf, self.beam(self.frequency), shape[:2])


class _Survey:
    """A mosaic over cubes of one shape, with all that does not depend on the hydrogen."""

    def __init__(self, telescope: Mosaic, shape: Shape) -> None:
        self._telescope, self._shape = telescope, shape
        self._frequencies = telescope.frequencies(shape[2])
        self._beam = telescope.beam(self._frequencies)
        self._aperture = telescope.aperture(shape[2])
        psf = np.fft.ifftshift(point_spread(self._aperture), axes=(0, 1))
        self._sampling = across(psf).real.copy()
        self._noise_rms = np.sqrt(self._sampling.clip(0)) * telescope.noise_rms(shape[2]).astype(
            "f4"
        )
        self._starts = [telescope.pointing_starts(side) for side in shape[:2]]
        beams, squared = np.zeros(shape, np.float32), self._beam**2
        for start in product(*self._starts):
            self._add(beams, start, squared)
        self.reduction = Reduction(
            telescope.delay_filter(shape), beams, beams, telescope.sampling(shape)
        )

    def image(self, sky: np.ndarray | None, seed: int | None, stream: str = "noise") -> np.ndarray:
        """The sum of the dirty images, each times its beam. Without a sky they are just noise."""
        telescope, total = self._telescope, np.zeros(self._shape, np.float32)
        if sky is not None:
            sky = self._foregrounds + np.asarray(sky, np.float32)
            # Every pointing sees these at the same offsets.
            far = far_sidelobes(self._aperture, telescope.dish_diameter, telescope.seed)

        def point_at(start: tuple[int, ...]) -> np.ndarray:
            name = f"{start[0]}/{start[1]}"
            modes: np.ndarray | int = 0
            if seed is not None:
                modes = white_modes(self._beam.shape, seed, f"{stream}/{name}") * self._noise_rms
            if sky is None:
                return back_across(np.asarray(modes)) * self._beam
            seen = np.empty_like(self._beam)
            for here, there in self._pieces(start):
                np.multiply(sky[there], self._beam[here], out=seen[here])
            dirty = back_across(across(seen) * self._sampling + modes) + far
            errors = frozen_random(telescope.seed, f"gains/{name}").standard_normal(self._shape[2])
            dirty *= (1 + telescope.gain_error * errors).astype(np.float32)
            correct_bandpass(dirty, self.reduction.delay)
            return np.multiply(dirty, self._beam, out=dirty)

        for x in self._starts[0]:
            row = [(x, y) for y in self._starts[1]]
            for start, image in zip(row, parallel_map(point_at, row), strict=True):
                self._add(total, start, image)
        return total

    @cached_property
    def _foregrounds(self) -> np.ndarray:
        random = frozen_random(self._telescope.seed, "foregrounds")
        return foreground_sky(self._shape[:2], self._telescope.pixel, self._frequencies, random)

    def _add(self, total: np.ndarray, start: tuple[int, ...], image: np.ndarray) -> None:
        for here, there in self._pieces(start):
            total[there] += image[here]

    def _pieces(self, start: tuple[int, ...]) -> Iterator[tuple[tuple[slice, ...], ...]]:
        """Regions of a pointing's image, each with the region of the periodic sky that it shows."""
        first = [corner - self._telescope.tile for corner in start]
        along = (
            _wrapped(at, len(self._beam), n) for at, n in zip(first, self._shape, strict=False)
        )
        for x, y in product(*along):
            yield tuple(zip(x, y, strict=True))


# Each telescope's latest. It holds several cubes, so it must not outlive that telescope.
_SURVEYS: WeakKeyDictionary[Mosaic, _Survey] = WeakKeyDictionary()


def _survey(telescope: Mosaic, shape: Shape) -> _Survey:
    survey = _SURVEYS.get(telescope)
    if survey is None or survey.reduction.delay.grid.shape != shape:
        survey = _SURVEYS[telescope] = _Survey(replace(telescope), shape)
    return survey


def _wrapped(first: int, length: int, period: int) -> Iterator[tuple[slice, slice]]:
    done = 0
    while done < length:
        at = (first + done) % period
        step = min(length - done, period - at)
        yield slice(done, done + step), slice(at, at + step)
        done += step
