"""Whether a cube is like the mocks on which a model's errors were measured.

The cube is reduced to a few statistics. A network predicts each, with its scatter, from the survey
and from the statistics before it. The way in which they depart from that names the cause.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.fft
import scipy.signal

from pipeline.instrument.coverage import CONDITIONS, Coverage
from pipeline.instrument.delay import back_across
from pipeline.instrument.perfect_mask import PerfectMask
from pipeline.instrument.spectrum import Spectrum
from pipeline.learning.network import Network

NETWORK = Network((48, 48), 2)
FALSE_ALARMS = 0.005
# In Nyquist wavenumbers. Each side of this k⊥ is cut into three, from the filter's edge upwards.
MIDDLE_K, HIGHEST_K = 0.35, 0.9
# The share of the noise's power within which a signal is not told from it.
NOISE_DOUBT = 0.03
USUAL_POWER = 3.0  # Of the hydrogen in an observed mode, in T̄_b².
USUAL_PEAKS = np.array([0.25, 0.12])  # Its two measures in `_peaks`.
# The noise may differ from the stated one by so much of that, and by so much of the mean T_b.
NOISE_TOLERANCE, FAINT_NOISE = 0.15, 0.2
# By their place among a coverage's conditions, which may pass the mocks' by the margin.
TOO_HIGH = {
    0: "it is far noisier than any that the model learnt, so its foregrounds may not be smooth, or "
    "its units are wrong",
    1: "more of its channels are flagged than the model learnt",
}
TOO_FAR = dict.fromkeys((2, 3), "its foreground cut is unlike any that the model learnt")
TOO_FAR |= dict.fromkeys((5, 6), "its uv coverage is unlike any that the model learnt")
SURVEY_MARGIN = 0.7
PATCH, SLABS = 16, 16  # Cells across a patch of the sky, and slabs in the band.


# The overall power, its shape in six regions, two measures of the peaks, and the unevenness of the
# sky and of the band. Smaller departures than these do no harm, however alike the mocks are.
LEAST_SCATTER = np.array([0.03, *[0.03] * 6, 0.06, 0.06, 0.05, 0.05])


@dataclass(frozen=True)
class Test:
    score: Callable[[np.ndarray], np.ndarray]
    """From the departure of each statistic, in standard deviations."""
    least_limit: float
    cause: str


TESTS = (
    Test(
        lambda z: z[0],
        4,
        "it is brighter than the hydrogen that the model knows, so it may hold foregrounds, or its "
        "units are wrong",
    ),
    Test(
        lambda z: z[10],
        4,
        "its strength changes along the band, as from foregrounds or interference that are left",
    ),
    Test(
        lambda z: z[9],
        4,
        "its strength changes across the sky, as from a primary beam that was not allowed for",
    ),
    Test(
        lambda z: np.linalg.norm(z[1:7], axis=0),
        5,
        "its power is spread over the scales unlike the hydrogen's, as from foregrounds that are "
        "left, wrong units, other lines, or a beam or foreground cut that was not stated",
    ),
    Test(
        lambda z: -z[0],
        4,
        "it is fainter than the hydrogen that the model knows, or its units are wrong",
    ),
    Test(
        lambda z: np.linalg.norm(z[7:9].clip(max=0), axis=0),
        3.3,
        "it has weaker peaks than hydrogen in halos, so it may be a Gaussian field, or hold "
        "foregrounds or more noise than is stated",
    ),
    Test(
        lambda z: np.hypot(z[7], z[8]),
        5,
        "its peaks are unlike those of hydrogen in halos, as from interference or other hydrogen",
    ),
)


def shows_other_noise(spectrum: Spectrum, stated: float, mean_tb: float) -> bool:
    shown, error = spectrum.noise_level
    return abs(shown - stated) > NOISE_TOLERANCE * stated + 3 * error + FAINT_NOISE * mean_tb


def statistics(spectrum: Spectrum, mean_tb: float) -> np.ndarray:
    """They are logarithms, near 0 for usual hydrogen or where the noise hides it."""
    coverage, channels = spectrum.coverage, spectrum.modes.shape[2]
    delay, level = coverage.delay, (coverage.noise_level / mean_tb) ** 2
    k_perp, k_par = delay.k_perp / delay.grid.nyquist, np.arange(channels) / channels
    edge = np.minimum(delay.edge(delay.k_perp) / delay.grid.nyquist, HIGHEST_K - 1e-3)[..., None]
    third = np.floor(3 * (k_par - edge) / (HIGHEST_K - edge))
    region = np.where((third >= 0) & (third < 3), third + 3 * (k_perp > MIDDLE_K)[..., None], 6)

    # Modes count by how clearly they show the hydrogen, which is most at low k∥.
    noise = level * spectrum.noise_colour
    clarity = spectrum.response * (1 + level) / (1 + level / 2 + noise)
    weights = (clarity[..., None] * np.exp(-(k_par**2))).astype(np.float32)
    modes, passed = spectrum.modes * weights / np.float32(mean_tb), coverage.passed * weights**2
    of_noise = passed * noise[..., None] * np.float32(coverage.noise_along)
    every = (np.abs(modes) ** 2, of_noise, passed * spectrum.response[..., None])
    found, of_noise, of_sky, counts = (
        np.bincount(region.astype(int).ravel(), values.ravel(), 7)[:6]
        for values in (*every, coverage.passed * coverage.footprint.mean())
    )
    doubt = of_noise * (NOISE_DOUBT + 6 / np.sqrt(counts + 1)) + 1e-4 * of_sky.sum() + 1e-12
    signal = np.maximum(found - of_noise, -doubt / 2)
    overall = np.sum(signal + doubt) / np.sum(USUAL_POWER * of_sky + doubt)
    shape = (signal + doubt) / (overall * USUAL_POWER * of_sky + doubt)

    cube = back_across(scipy.fft.idct(modes, norm="ortho", overwrite_x=True))
    rows = cube[coverage.footprint][:, ~delay.flagged]
    rows /= rows.std() or 1
    peaks = _peaks(rows, share := max(signal.sum(), 0) / (found.sum() + 1e-12))
    unevenness = _uneven_sky(rows, coverage, share), _uneven_band(rows, coverage)
    return np.array([*np.log([overall, *shape]) / 2, *peaks, *unevenness], np.float32)


def _peaks(rows: np.ndarray, share: float) -> np.ndarray:
    """Skewness and kurtosis over the usual ones, if that `share` of the variance is hydrogen.

    They are measured by functions that grow slowly, so that no one cluster decides.
    """
    size = np.abs(rows)
    found = np.array([np.mean(rows * size), np.sqrt(2 / np.pi) - size.mean()])
    usual = USUAL_PEAKS * share ** np.array([1.5, 2])
    doubt = USUAL_PEAKS * (0.02 + 20 / np.sqrt(rows.size))
    return np.log((np.maximum(found, -doubt / 2) + doubt) / (usual + doubt))


def _uneven_sky(rows: np.ndarray, coverage: Coverage, share: float) -> float:
    """How much the strength of patches of the sky differs, beyond what the noise map explains."""
    x, y = (axis // PATCH for axis in np.nonzero(coverage.footprint))
    patch = np.unique(x * (y.max() + 1) + y, return_inverse=True)[1]
    noise = coverage.noise_map[coverage.footprint].mean(axis=1) ** 2
    expected = np.sqrt(share + (1 - share) * noise / noise.mean())
    strength = np.bincount(patch, np.abs(rows).mean(axis=1)) / np.bincount(patch, expected)
    return float(np.log(0.01 + np.log(strength + 1e-6)[patch].std()) + 3)


def _uneven_band(rows: np.ndarray, coverage: Coverage) -> float:
    """How far the strength of the loudest slab of the band stands above a straight line."""
    passed = 1 - coverage.cell_inputs()[2][0, 0, ~coverage.delay.flagged]
    strengths, expected = (
        np.array([slab.sum() for slab in np.array_split(one, min(len(one), SLABS))])
        for one in (np.mean(np.abs(rows), axis=0), np.sqrt(passed.clip(0.01)))
    )
    return (
        float(np.log(0.02 + scipy.signal.detrend(np.log(strengths / expected + 1e-6)).max()) + 3)
        / 2
    )


def circumstances(coverage: Coverage, mean_tb: float) -> np.ndarray:
    """All that is known of a survey before its cube is looked at."""
    seen = np.broadcast_to(coverage.window[..., None], coverage.gain.shape)
    noise = np.mean(coverage.noise_map**2, where=seen == 1)
    kind = isinstance(coverage.delay, PerfectMask)
    shape = [np.log(noise), coverage.footprint.sum() / coverage.window.sum(), kind]
    return np.array([*coverage.conditions(mean_tb), *coverage.size(), *shape], np.float32)


def questions(values: np.ndarray) -> np.ndarray:
    """The network's inputs for each statistic: which it is, and those before it."""
    count = len(LEAST_SCATTER)
    earlier = values[..., None, :] * np.tri(count, k=-1, dtype=np.float32)
    which = np.broadcast_to(np.eye(count, dtype=np.float32), earlier.shape)
    return np.concatenate([earlier, which], axis=-1)


def scores(networks: np.ndarray, values: np.ndarray, survey: np.ndarray) -> np.ndarray:
    """By test, and then by cube if there are several."""
    answers = [NETWORK(weights, questions(values), survey[..., None, :]) for weights in networks]
    mean, log_scatter = np.moveaxis(np.mean(answers, axis=0), -1, 0)
    departures = (values - mean) / np.hypot(np.exp(log_scatter), LEAST_SCATTER)
    return np.array([test.score(departures.T) for test in TESTS])


@dataclass(frozen=True, eq=False)
class TrustModel:
    networks: np.ndarray
    """Their weights. Their outputs are averaged."""
    lowest: np.ndarray
    highest: np.ndarray
    """Of the mocks' `circumstances`."""
    limits: np.ndarray
    """By test, the score that at most FALSE_ALARMS of the mocks reach."""

    def doubt(self, spectrum: Spectrum, mean_tb: float) -> str | None:
        """Why the errors would not hold for a cube, whose T̄_b is expected to be so many mK."""
        coverage = spectrum.coverage
        if shows_other_noise(spectrum, stated := coverage.noise_level, mean_tb):
            shown, _ = spectrum.noise_level
            return (
                f"its noise is taken to be {stated:.3g} mK a cell, but it shows {shown:.3g}, so "
                "correct the stated noise or hours, or let the model default measure them"
            )
        survey = circumstances(coverage, mean_tb)
        known = survey.clip(self.lowest, self.highest)
        for index, cause in (TOO_HIGH | TOO_FAR).items():
            beyond = survey[index] - known[index]
            if (abs(beyond) if index in TOO_FAR else beyond) > SURVEY_MARGIN:
                return cause
        # A cube that is smaller than any mock has more chance in it.
        limits = self.limits * max(1, np.exp(known[CONDITIONS] - survey[CONDITIONS]))
        excess = scores(self.networks, statistics(spectrum, mean_tb), known) / limits
        # A fault trips later tests too, which name the cause only if they fail by far more.
        failed = excess > max(1, excess.max() / 2)
        return TESTS[failed.argmax()].cause if failed.any() else None
