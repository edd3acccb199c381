"""Inferring the hydrogen, as a point of the prior, from an observed cube alone.

A cube is reduced to a few dozen numbers that do not depend on its size. A kernel ridge regression,
fitted to mocks from the prior, turns those into the mean of the posterior.
"""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from pipeline.instrument.coverage import Coverage
from pipeline.mesh import fft
from pipeline.mesh.grid import Grid
from pipeline.numerics.jit import reordering_kernel
from pipeline.numerics.threads import parallel_map

# Of the Gaussians that smooth the cube, in Nyquist wavenumbers: each across with each along.
ACROSS, ALONG = (0.15, 0.4, np.inf), (0.25, 0.5, np.inf)
# Cells at each end of the line of sight, which are left out: a block's ends do not meet.
MARGIN = 6
# In the summaries' standard deviations.
KERNEL_LENGTH = 5.0
RIDGES = np.geomspace(1e-7, 1, 15)
FOLDS = 10


def summarise(observed: np.ndarray, coverage: Coverage | None = None) -> np.ndarray:
    """For each smoothing, the log of the cube's rms and the shape of its distribution.

    Of a survey only the well covered pixels count. Their variance is taken less the noise's, and
    over the share of the modes that is kept, so that it says more of the sky than of the survey.
    """
    if coverage is None:
        return _smoothed_shapes(observed)
    footprint = coverage.footprint
    data = _smoothed_shapes(observed[..., : observed.shape[2] // 2 * 2], footprint).reshape(-1, 7)
    noise, kept = coverage.smoothed_variances(product(ACROSS, ALONG))
    variance = np.exp(2 * data[:, 0])
    signal_share = (1 - noise / variance).clip(0, 1)
    # Softened, since where the noise swamps the hydrogen the difference is mostly chance.
    power = np.log(variance * (signal_share + 0.05) / kept) / 2
    return np.concatenate([power, data[:, 1:].ravel(), signal_share, coverage.conditions(1)])


def _smoothed_shapes(observed: np.ndarray, footprint: np.ndarray | None = None) -> np.ndarray:
    grid, modes = Grid(observed.shape, 1), fft.forward(observed)
    kx, ky, kz = (np.float32(k / grid.nyquist) for k in grid.wavenumbers())
    work, summary = np.empty_like(modes), []
    for across, along in product(ACROSS, ALONG):
        np.multiply(modes, np.exp(-(kx**2 + ky**2) / (2 * across**2)), out=work)
        work *= np.exp(-(kz**2) / (2 * along**2))
        cube = fft.inverse(work, work=work)
        if footprint is not None:
            cube = cube[footprint][None]
        rms = np.sqrt(np.mean(parallel_map(_mean_square, cube))) or 1.0
        shapes = parallel_map(partial(_shape, np.float32(1 / rms)), cube)
        summary += [np.log(rms), *np.mean(shapes, axis=0)]
    return np.array(summary)


@reordering_kernel
def _mean_square(plane: np.ndarray) -> float:
    return np.mean(plane[:, MARGIN:-MARGIN] ** 2)


@reordering_kernel
def _shape(scale: np.float32, plane: np.ndarray) -> np.ndarray:
    """Means of even and odd functions. They grow slowly, so that a few clusters do not decide."""
    sums, one, sixteen = np.zeros(6), np.float32(1), np.float32(16)
    for y in range(len(plane)):
        row = np.ascontiguousarray(plane[y, MARGIN:-MARGIN])
        size = signed = wide = wide_odd = narrow = narrow_odd = np.float32(0)
        for z in range(len(row)):
            u = row[z] * scale
            near, nearer = one / (one + u * u), one / (one + sixteen * u * u)
            size, signed = size + abs(u), signed + u * abs(u)
            wide, wide_odd = wide + near, wide_odd + u * near
            narrow, narrow_odd = narrow + nearer, narrow_odd + u * nearer
        for index, total in enumerate((size, signed, wide, wide_odd, narrow, narrow_odd)):
            sums[index] += total / len(row)
    return sums / len(plane)


@dataclass(frozen=True, eq=False)
class Regression:
    summaries: np.ndarray
    """Of the mocks, by mock."""
    weights: np.ndarray
    """By mock and coordinate."""

    @classmethod
    def fit(cls, summaries: np.ndarray, points: np.ndarray, boxes: np.ndarray) -> Self:
        """`boxes` says which mocks share their matter, and so their chance."""
        kernel = _kernel(summaries, summaries)
        groups = boxes if len(set(boxes)) > 1 else np.arange(len(boxes))
        fold = np.unique(groups, return_inverse=True)[1] % FOLDS

        def solve(ridge: float, used: np.ndarray) -> np.ndarray:
            ridged = kernel[np.ix_(used, used)] + ridge * np.eye(used.sum())
            return np.linalg.solve(ridged, points[used])

        def held_out_errors(ridge: float) -> np.ndarray:
            guesses = np.empty_like(points)
            for out in fold == np.unique(fold)[:, None]:
                guesses[out] = kernel[np.ix_(out, ~out)] @ solve(ridge, ~out)
            return np.sqrt(np.mean((guesses.clip(-1, 1) - points) ** 2, axis=0))

        # One ridge for all, so that coordinates which trade against each other stay consistent.
        errors = np.array([held_out_errors(ridge) for ridge in RIDGES])
        best = np.log(errors).sum(axis=1).argmin()
        return cls(summaries, solve(RIDGES[best], np.ones(len(points), bool)))

    def predict(self, summaries: np.ndarray) -> np.ndarray:
        return (_kernel(summaries, self.summaries) @ self.weights).clip(-1, 1)


def _kernel(some: np.ndarray, mocks: np.ndarray) -> np.ndarray:
    scale = KERNEL_LENGTH * np.sqrt(mocks.shape[1]) * (mocks.std(axis=0) + 1e-12)
    return np.exp(-cdist(some / scale, mocks / scale, "sqeuclidean") / 2)
