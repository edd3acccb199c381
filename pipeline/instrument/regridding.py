"""From an imager's pixels and channels to our cells, keeping the foregrounds smooth."""

import numpy as np
import scipy.linalg
from scipy.special import i0

from pipeline.instrument.delay import foreground_covariance

# Of the windowed sinc, which is flat to three quarters of the Nyquist wavenumber.
LOBES, KAISER = 8, 6.0
WEDGE_REACH = 0.7  # Of the Nyquist wavenumber: foregrounds up to here are interpolated exactly.
GROUPS = 4  # In a cell.
LEAST_FILLED, MOST_NOISE = 0.5, 3.0  # For a cell to be kept. The second is of the usual variance.


def resampling(places: np.ndarray, pixels: int, spacing: float) -> np.ndarray:
    """The (place, pixel) matrix that interpolates, and removes waves under 2·`spacing` pixels."""
    spacing = max(spacing, 1)
    offsets = (places[:, None] - np.arange(pixels)) / spacing
    inside = np.clip(1 - (offsets / LOBES) ** 2, 0, None)
    window = (inside > 0) * i0(KAISER * np.sqrt(inside)) / i0(KAISER)
    return (np.sinc(offsets) * window / spacing).astype(np.float32)


def rebinning(
    places: np.ndarray, widths: np.ndarray, cells: int, cell_size: float
) -> tuple[np.ndarray, np.ndarray]:
    """The (channel, cell) matrix that averages channels into cells, and which cells are flagged.

    The unflagged channels lie at these places and have these widths, in cells, the first of which
    is centred on 0. A plain average would be centred a little differently in each cell, and so
    would make the foregrounds' slope into a ripple. That error is predicted and taken out.
    """
    centres, width = np.arange(cells), float(np.median(widths))
    low = np.maximum(places[:, None] - widths[:, None] / 2, centres - 0.5)
    high = np.minimum(places[:, None] + widths[:, None] / 2, centres + 0.5)
    overlap = np.clip(high - low, 0, None)
    filled = overlap.sum(axis=0)
    matrix = overlap / np.maximum(filled, LEAST_FILLED)

    # Fine channels are corrected in groups, which bounds the size of the system.
    quarters = np.floor((places + 0.5) * GROUPS)
    _, group, members = np.unique(quarters, return_inverse=True, return_counts=True)
    middles, summed = np.bincount(group, places) / members, np.zeros((len(members), cells))
    np.add.at(summed, group, matrix)

    def covariance(others: np.ndarray) -> np.ndarray:
        apart = cell_size * (middles[:, None] - others)
        return foreground_covariance(apart, WEDGE_REACH * np.pi / cell_size)

    # Two points with this spread stand for what a cell averages over and a group does not.
    spread = np.sqrt(max(1 - max(width, 1 / GROUPS) ** 2, 0) / 12)
    own, wanted = covariance(middles), covariance(centres - spread) + covariance(centres + spread)
    error = wanted / 2 - own @ summed
    correction = scipy.linalg.solve(own + np.eye(len(own)), error, assume_a="pos")
    matrix += (correction / members[:, None])[group]
    flagged = (filled < LEAST_FILLED) | (np.sum(matrix**2, axis=0) > MOST_NOISE * width)
    return matrix * ~flagged, flagged
