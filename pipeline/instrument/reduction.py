"""What an observer does with dirty images, simulated or real.

Each pointing's bandpass is corrected on its own foregrounds. The pointings are weighted by their
beams and summed (Sault, Staveley-Smith & Brouw 1996). That sum is divided by the sampling of the
uv plane and by the summed beams, and the delay filter comes last. Every step before the filter is
smooth in frequency, so that the foregrounds stay smooth.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.optimize
import scipy.signal

from pipeline.instrument.coverage import Coverage
from pipeline.instrument.delay import DelayFilter, across, back_across
from pipeline.instrument.noise import white_modes

# Beam responses, in a typical pointing's peak. Below the first the cube fades out rather than let
# its noise grow, and below the second its noise fades too.
FADE, OUTSKIRTS = 0.3, 0.1
POOR_SAMPLING = 0.1  # Of the mean. Modes that are sampled less fade out.
# The noise is that of the modes with k⊥ below the first share of the Nyquist wavenumber. It is
# measured above the second in k∥, where the lines' widths leave least of the hydrogen.
NOISE_ACROSS, NOISE_ALONG = 0.64, 0.7
NOISY_CHANNEL = 1.15  # Of the smooth trend of the rms, beyond which a channel keeps its own.
BANDPASS_K = 0.2  # h/Mpc. The foregrounds of a whole pointing are smoother than this.
USUAL_RIPPLE = 0.02  # At most, for it to be taken for the bandpass.


def correct_bandpass(dirty: np.ndarray, delay: DelayFilter) -> bool:
    """Divide out, in place, the ripple that a whole pointing's foregrounds share, if they do."""
    used, rows = ~delay.flagged, dirty.reshape(-1, dirty.shape[-1])
    template = rows @ (used / used.sum()).astype(np.float32)
    # In double precision, since the ripple is a millionth of the sum.
    brightness = np.einsum("p,pc->c", template, rows, dtype=float)
    ripple, brightness = (brightness @ delay.matrix(BANDPASS_K))[used], brightness[used]
    # Where the foregrounds are faint or already gone, the ripple is just the hydrogen and noise.
    if brightness.min() <= 0 or np.median(np.abs(ripple / brightness)) > USUAL_RIPPLE:
        return False
    dirty[..., used] *= (1 - ripple / brightness).astype(np.float32)
    return True


def mosaic_sampling(psf: np.ndarray, beam: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """The weight of each mode of `across` in a mosaic with these sides.

    The (x, y, channel) `psf` peaks at the middle, index n // 2, of each side. Two places are seen
    together only as far as one (x, y) `beam` covers both, which smooths the uv plane.
    """
    overlap = scipy.signal.correlate(beam, beam)
    x, y = (np.arange(n) - n // 2 for n in psf.shape[:2])
    window = overlap[np.ix_(x + beam.shape[0] - 1, y + beam.shape[1] - 1)] / overlap.max()
    wrapped = np.zeros((*sides, psf.shape[2]), np.float32)
    np.add.at(wrapped, np.ix_(x % sides[0], y % sides[1]), psf * window[..., None].astype("f4"))
    return across(wrapped).real.copy()


def uv_weight_of(sampling: np.ndarray) -> np.ndarray:
    """From 1 for the modes that are well sampled to 0 for those that are not."""
    return sampling**2 / (sampling**2 + (POOR_SAMPLING * sampling.mean()) ** 2)


@dataclass(frozen=True, eq=False)
class Reduction:
    """From the weighted sum of dirty images, Σ w·A·dirty, to a cube in mK.

    A is a pointing's beam B, tapered where its image ends. The weight w is 1 for a typical one.
    """

    delay: DelayFilter
    variance: np.ndarray
    """Σ w·A², by cell like the next."""
    response: np.ndarray
    """Σ w·A·B."""
    sampling: np.ndarray
    """From `mosaic_sampling`."""

    def unfiltered(self, image: np.ndarray) -> np.ndarray:
        cube = self._deconvolved(image)
        return np.multiply(cube, self._flattening, out=cube)

    def observe(self, sky: np.ndarray, dirty_rms: np.ndarray, seed: int, stream: str) -> np.ndarray:
        """A filtered cube without foregrounds, as if the pointings' PSFs were just `sampling`."""
        signal = back_across(across(self._depth * sky) * self.sampling)
        noise = white_modes(sky.shape, seed, stream) * np.sqrt(self.sampling.clip(0))
        whitened = signal + back_across(noise) * dirty_rms.astype("f4") * self._noise_left
        return self.delay(self.unfiltered(whitened / self._whitening))

    def coverage(self, noise_levels: np.ndarray, redshift: float) -> Coverage:
        """For a noise of so many mK in each channel."""
        level = float(np.median(noise_levels[~self.delay.flagged]))
        by_channel = noise_levels.astype(np.float32) / np.float32(level) if level else 1
        noise_map = self._noise_left * self._flattening * by_channel
        gain = self._depth * self._flattening
        colour = self._noise_power[..., ~self.delay.flagged].mean(axis=2)
        colour /= colour[self._inner].mean()
        return Coverage(self.delay, self._uv_weight, colour, gain, noise_map, level, redshift)

    def expected_noise(self, dirty_rms: np.ndarray) -> np.ndarray:
        """By channel, if a typical pointing's naturally weighted image has this rms."""
        return dirty_rms * np.sqrt(self._noise_power[self._inner].mean(axis=0))

    def measured_noise(self, image: np.ndarray, mixing: np.ndarray) -> np.ndarray:
        """By channel, for noise with that covariance between channels.

        The hydrogen is told from the noise by fading with the beams.
        """
        nyquist, used = self.delay.grid.nyquist, ~self.delay.flagged
        cut, reach = NOISE_ALONG * nyquist, NOISE_ACROSS * nyquist
        finest = replace(self.delay, edge=lambda k: np.where(k < reach, cut, np.inf))
        matrix = self.delay.matrix(cut)
        along_share = np.sum(matrix * (mixing @ matrix), axis=0)[used]
        squares = finest(self._deconvolved(image))[..., used] ** 2 / self._inner.mean()

        noise, signal = (x[..., used] ** 2 * along_share for x in (self._noise_left, self._depth))
        terms = np.column_stack([noise.sum(axis=2).ravel(), signal.sum(axis=2).ravel()])
        (variance, _), _ = scipy.optimize.nnls(terms, squares.sum(axis=2, dtype=float).ravel())

        channels, weight = np.arange(len(used)), noise.sum(axis=(0, 1))
        rms = np.sqrt(squares.sum(axis=(0, 1)) / weight)
        trend = np.polynomial.Polynomial.fit(channels[used], rms, 2, w=np.sqrt(weight))(channels)
        # The filter leaves too little of the channels at the band's ends to judge them.
        judged = along_share > np.median(along_share) / 2
        trend[used] = np.maximum(trend[used], judged * rms / NOISY_CHANNEL)
        return np.sqrt(variance / np.average(trend[used] ** 2, weights=weight)) * trend

    def _deconvolved(self, image: np.ndarray) -> np.ndarray:
        modes = across(image * self._whitening)
        return back_across(np.multiply(modes, self._deconvolution, out=modes))

    @property
    def _inner(self) -> np.ndarray:
        return self.delay.k_perp < NOISE_ACROSS * self.delay.grid.nyquist

    @cached_property
    def _noise_power(self) -> np.ndarray:
        return self.sampling.clip(0) * self._deconvolution**2

    @cached_property
    def _whitening(self) -> np.ndarray:
        return 1 / np.sqrt(self.variance + OUTSKIRTS**2)

    @property
    def _depth(self) -> np.ndarray:
        """What multiplies the sky in the whitened sum."""
        return self.response * self._whitening

    @property
    def _noise_left(self) -> np.ndarray:
        return np.sqrt(self.variance) * self._whitening

    @cached_property
    def _flattening(self) -> np.ndarray:
        """1/max(depth, FADE), without a kink that would scatter the foregrounds."""
        return 1 / np.sqrt(np.sqrt(np.square(np.square(self._depth)) + FADE**4))

    @cached_property
    def _least_sampling(self) -> np.ndarray:
        return self.sampling[..., ~self.delay.flagged].min(axis=2).clip(0)

    @cached_property
    def _uv_weight(self) -> np.ndarray:
        return uv_weight_of(self._least_sampling)

    @cached_property
    def _deconvolution(self) -> np.ndarray:
        softening = POOR_SAMPLING * self._least_sampling.mean() / 3
        return self._uv_weight[..., None] * self.sampling / (self.sampling**2 + softening**2)
