"""The delay filter, for a band that has edges and gaps (DAYENU, arXiv:2004.11397)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import scipy.fft
import scipy.linalg

from pipeline.mesh.grid import Grid
from pipeline.numerics.threads import parallel_map, thread_count

# The filter weakens what lies below its cut by about the first factor. The foregrounds within the
# beam are far brighter, and lie below SMOOTH_K h/Mpc, where the second applies. A greater factor
# would cost more of the modes just above the cut.
WEDGE_REJECTION, SMOOTH_REJECTION, SMOOTH_K = 1e3, 1e8, 0.06
LEAST_PASSED = 0.5
CUT_STEP = 0.02  # h/Mpc. Modes whose cuts round to the same multiple share a matrix.
# The filter reaches past the width of its covariance, by so many half waves over the band. That is
# allowed for, up to so many h/Mpc.
SPILL, MOST_SPILL = 2.8, 0.04


def foreground_covariance(separation: np.ndarray, cut: float) -> np.ndarray:
    """Between channels so many Mpc/h apart, in units of the variance of what should be kept."""
    wedge, smooth = (np.sinc(k * separation / np.pi) for k in (cut, SMOOTH_K))
    return WEDGE_REJECTION * wedge + SMOOTH_REJECTION * smooth


def filter_matrix(flagged: np.ndarray, cell_size: float, cut: float) -> np.ndarray:
    """(I + C)⁻¹ on the unflagged channels, to multiply spectra from the right."""
    used = np.flatnonzero(~flagged)
    by_lag = foreground_covariance(cell_size * np.arange(len(flagged)), cut)
    identity, matrix = np.eye(len(used)), np.zeros((len(flagged),) * 2)
    covariance = identity + by_lag[np.abs(used[:, None] - used)]
    matrix[np.ix_(used, used)] = scipy.linalg.cho_solve(
        scipy.linalg.cho_factor(covariance), identity
    )
    return matrix


def without_leaks(matrix: np.ndarray) -> np.ndarray:
    """Remove altogether the spectra that a filter only weakens.

    A restorer would learn to amplify them again, and with them any foregrounds that they hold.
    """
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    kept = values > LEAST_PASSED
    return (vectors[:, kept] * values[kept]) @ vectors[:, kept].T


@dataclass(frozen=True, eq=False)
class DelayFilter:
    grid: Grid
    flagged: np.ndarray
    """By channel."""
    edge: Callable[[np.ndarray], np.ndarray]
    """The k∥ above which modes are kept at each k⊥, in h/Mpc."""

    def __call__(self, cube: np.ndarray) -> np.ndarray:
        modes = across(cube)
        rows = modes.reshape(-1, len(self.flagged))

        def apply(ring: tuple[np.ndarray, np.ndarray]) -> None:
            members, matrix = ring
            real, imaginary = np.stack([rows.real[members], rows.imag[members]]) @ matrix
            rows[members] = real + 1j * imaginary

        parallel_map(apply, self.rings())
        return back_across(modes)

    def rings(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The flat indices of the modes of `across` that share a cut, with their matrix."""
        cuts = np.minimum(self.edge(self.k_perp), self.grid.nyquist + 2 * MOST_SPILL).ravel()
        steps = np.rint(cuts / CUT_STEP)
        for step in np.unique(steps):
            yield np.flatnonzero(steps == step), self.matrix(step * CUT_STEP)

    def matrix(self, cut: float) -> np.ndarray:
        """The one that passes half of the power at this k∥, or just above it in a short band."""
        known = _matrices(self.flagged.tobytes(), self.grid.cell_size)
        if (step := round(cut / CUT_STEP)) not in known:
            spill = min(SPILL * self.grid.nyquist / len(self.flagged), MOST_SPILL)
            width = max(step * CUT_STEP - spill, 0)
            matrix = without_leaks(filter_matrix(self.flagged, self.grid.cell_size, width))
            known[step] = (matrix * np.outer(~self.flagged, ~self.flagged)).astype(np.float32)
        return known[step]

    @cached_property
    def k_perp(self) -> np.ndarray:
        """Of the modes of `across`, in h/Mpc."""
        nx, ny, _ = self.grid.shape
        waves = np.hypot(scipy.fft.fftfreq(nx)[:, None], scipy.fft.rfftfreq(ny))
        return 2 * self.grid.nyquist * waves


@lru_cache(maxsize=4)
def _matrices(flags: bytes, cell_size: float) -> dict[int, np.ndarray]:
    """By step of the cut, those that have been worked out for these channels."""
    return {}


def across(cube: np.ndarray) -> np.ndarray:
    """The (kx, ky ≥ 0, channel) modes of each channel's image."""
    return scipy.fft.rfft2(np.asarray(cube, np.float32), axes=(0, 1), workers=thread_count())


def back_across(modes: np.ndarray) -> np.ndarray:
    """The images of modes, which are overwritten. Their sides are even."""
    return scipy.fft.irfft2(modes, axes=(0, 1), overwrite_x=True, workers=thread_count())
