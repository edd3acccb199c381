"""Whether a user's cube is one that a telescope could have observed."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter

from pipeline.errors import WigglesError
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.mosaic import MOST_FLAGGED, Mosaic
from pipeline.instrument.reduction import correct_bandpass
from pipeline.instrument.telescope import Telescope
from pipeline.mesh import fft

# Single-precision rounding leaves about 1e-14 of the mean power in a masked mode.
EMPTY_POWER = 1e-9
MASK_MISMATCH = 1e-3
# Of the mean power. By chance, only one mode in a million falls so far below its neighbours.
CLIFF_FOOT, CLIFF_TOP = 1e-11, 1e-5
# The rms over the mean T_b is about 3 for hydrogen, and the masked rms is even along the band.
BRIGHTEST_HYDROGEN, UNEVEN = 10, 2.5
# Of the power. The delay filter's edge is soft, so applying it again takes a little more.
REFILTERED_LOSS = 0.05


def checked_cube(telescope: Telescope, cube: np.ndarray, mask: bool, mean_tb: float) -> np.ndarray:
    """Refuse a cube that the model was not trained for, once any `mask` has been applied."""
    if mask:
        masked = telescope.filter(cube)
        _check_leakage(cube, masked, mean_tb)
        cube = masked
    _check_mask(telescope, cube)
    return telescope.filter(cube)


def checked_survey_cube(
    telescope: Mosaic, cube: np.ndarray, mask: bool, noisy: bool, mean_tb: float
) -> tuple[np.ndarray, Coverage]:
    """A cube that this mosaic observed, or with `mask` a plain one, whose noise is even."""
    coverage = telescope.coverage(cube.shape, noisy)
    empty = np.count_nonzero(cube, axis=(0, 1)) == 0
    if mask:
        if empty.mean() > MOST_FLAGGED:
            raise WigglesError(f"over {MOST_FLAGGED:.0%} of the cube's channels are all zeros")
        delay, even = replace(coverage.delay, flagged=empty), np.ones_like(coverage.gain)
        whole = np.ones_like(coverage.uv_weight)
        coverage = replace(coverage, delay=delay, uv_weight=whole, gain=even, noise_map=even)
        correct_bandpass(cube := cube.astype(np.float32), delay)
        checked_signal(cube := delay(cube), coverage, mean_tb)
        return cube, coverage
    lost = np.var(telescope.filter(cube) - cube)
    if (empty != coverage.delay.flagged).any() or lost > REFILTERED_LOSS * cube.var():
        raise WigglesError(
            "the cube lacks the flags or the delay filter of this observation: name the one "
            "that saw it, ask for the mask to be applied, or give dirty images with their PSFs"
        )
    return cube, coverage


def checked_signal(filtered: np.ndarray, coverage: Coverage, mean_tb: float) -> float:
    """The rms in mK that a survey's cube has beside its noise, if hydrogen could explain that."""
    (noise,), _ = coverage.smoothed_variances([(np.inf, np.inf)])
    signal = float(np.sqrt(max(filtered[coverage.footprint].var() - noise, 0)))
    # The noise's own estimate is uncertain, and must not pass for foregrounds.
    if signal > max(BRIGHTEST_HYDROGEN * mean_tb, np.sqrt(noise)):
        raise WigglesError(
            f"the filter leaves {signal:.3g} mK beside the noise, which is too much for hydrogen: "
            "the foregrounds are not smooth, or the units or the noise are wrong"
        )
    return signal


def _check_leakage(cube: np.ndarray, masked: np.ndarray, mean_tb: float) -> None:
    """Foregrounds that do not meet at the band's ends, or have gaps, leak through a mask there."""
    by_channel = masked.std(axis=(0, 1))
    is_bright = cube.std() > BRIGHTEST_HYDROGEN * mean_tb
    if is_bright and by_channel.max() > UNEVEN * np.median(by_channel):
        raise WigglesError(
            f"the cube's rms of {cube.std():.3g} mK looks like foregrounds, and they leak through "
            'a Fourier mask: use a run with telescope.model = "mosaic", whose filter removes them'
        )


def check_cells(telescope: Telescope, cube: np.ndarray, cell_size: float | None) -> None:
    if cube.ndim != 3 or any(cells % 2 or cells < 16 for cells in cube.shape):
        raise WigglesError(f"the shape {cube.shape} should have three even sides of 16 or more")
    if not np.isfinite(cube).all():
        raise WigglesError("the cube holds NaN or infinite values")
    if cell_size is not None and abs(cell_size / telescope.cell_size - 1) > 1e-3:
        raise WigglesError(
            f"the cube's cells are {cell_size:g} Mpc/h, and the model's {telescope.cell_size:g}"
        )


def _check_mask(telescope: Telescope, cube: np.ndarray) -> None:
    power = np.abs(fft.forward(np.asarray(cube, np.float32))) ** 2
    power[0, 0, 0] = 0
    kept = telescope.kept_modes(cube.shape)
    rule = telescope.describe_filter()
    # By count, not by power: a slightly wider mask is as wrong as a much wider one.
    filled = power > EMPTY_POWER * power.mean(dtype=float)
    if (extra := np.mean(filled & ~kept)) > MASK_MISMATCH / 10:
        raise WigglesError(
            f"the cube has signal in {extra:.2%} of its modes that the model's mask ({rule}, with "
            "z the last axis) removes: apply that mask first, or train for the cube's own"
        )
    # A cube made of copies of a smaller one fills only every few modes.
    steps = [
        np.gcd.reduce(np.flatnonzero(filled.any(others)), initial=cells)
        for cells, others in zip(cube.shape, ((1, 2), (0, 2), (0, 1)), strict=True)
    ]
    lattice = tuple(slice(None, None, step) for step in steps)
    empty, power = (kept & ~filled)[lattice], power[lattice]
    if (missing := empty.mean()) > MASK_MISMATCH and _has_sharp_edge(empty, power):
        raise WigglesError(
            f"the cube lacks {missing:.2%} of its modes that the model's mask ({rule}) keeps: "
            "train for the cube's own mask"
        )


def _has_sharp_edge(empty: np.ndarray, power: np.ndarray) -> bool:
    """A mask leaves empty modes beside full ones. A smooth cube's power fades away instead."""
    beside = maximum_filter(power, 3, mode=("wrap", "wrap", "nearest"))
    mean = power.mean(dtype=float)
    is_cliff = empty & (power < CLIFF_FOOT * mean) & (beside > CLIFF_TOP * mean)
    return bool(is_cliff.mean() > MASK_MISMATCH / 10)
