"""Whether a user's cube is one that a telescope could have observed."""

from dataclasses import replace

import numpy as np
import scipy.fft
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
    telescope: Mosaic, cube: np.ndarray, mask: bool, noisy: bool
) -> tuple[np.ndarray, Coverage]:
    """A cube that this mosaic observed, or with `mask` a plain one, whose noise is even.

    Its flagged channels are those that are all zeros.
    """
    empty = np.count_nonzero(cube, axis=(0, 1)) == 0
    if empty.mean() > MOST_FLAGGED:
        raise WigglesError(f"over {MOST_FLAGGED:.0%} of the cube's channels are all zeros")
    coverage = telescope.with_flags(empty).coverage(cube.shape, noisy)
    if mask:
        correct_bandpass(cube := cube.astype(np.float32), coverage.delay)
        even = np.ones_like(coverage.gain)
        return coverage.faded(coverage.delay(cube)), replace(coverage, gain=even, noise_map=even)
    if np.var(coverage.delay(cube) - cube) > REFILTERED_LOSS * cube.var():
        raise WigglesError(
            f"the cube lacks the delay filter that keeps {telescope.describe_filter()}, with z the "
            "last axis: describe its survey with --set or --config, apply the filter with --mask, "
            "or give dirty images with their PSFs"
        )
    return cube, coverage


def is_perfectly_masked(telescope: Telescope, cube: np.ndarray) -> bool:
    """Whether its lowest k∥ are empty. A delay filter, which is not periodic, leaves a little."""
    _, _, k_par = telescope.grid(cube.shape).wavenumbers()
    power = np.mean(np.abs(scipy.fft.rfft(cube[:: len(cube) // 8], axis=2)) ** 2, axis=(0, 1))
    lost = k_par.ravel() <= telescope.filter_edge(np.linspace(0, 1, 101)).min()
    return bool(power[lost].max() < EMPTY_POWER * power.mean())


def _check_leakage(cube: np.ndarray, masked: np.ndarray, mean_tb: float) -> None:
    """Foregrounds that do not meet at the band's ends, or have gaps, leak through a mask there."""
    by_channel = masked.std(axis=(0, 1))
    is_bright = cube.std() > BRIGHTEST_HYDROGEN * mean_tb
    if is_bright and by_channel.max() > UNEVEN * np.median(by_channel):
        raise WigglesError(
            f"the cube's rms of {cube.std():.3g} mK looks like foregrounds, and they leak through "
            'a Fourier mask: use a model for telescope.model = "mosaic", whose filter removes them'
        )


def check_cells(cube: np.ndarray, cell_size: float | None, wanted: float) -> None:
    if cube.ndim != 3 or any(cells % 2 or cells < 16 for cells in cube.shape):
        raise WigglesError(f"the shape {cube.shape} should have three even sides of 16 or more")
    if not np.isfinite(cube).all():
        raise WigglesError("the cube holds NaN or infinite values")
    if cell_size is not None and abs(cell_size / wanted - 1) > 1e-3:
        raise WigglesError(f"the cube's cells are {cell_size:g} Mpc/h, and the model's {wanted:g}")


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
