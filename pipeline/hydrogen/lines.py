"""The widths and shapes of 21 cm lines. A width is a Gaussian rms along the line of sight."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from pipeline.config.physics import Cosmology
from pipeline.cosmology.background import expansion_rate, matter_fraction
from pipeline.numerics.constants import CRITICAL_DENSITY, HUBBLE

# Fitted to the redshift-space power of IllustrisTNG's HI at z = 1, on cells of 2 Mpc/h. An
# isothermal sphere has 1/√2.
WIDTH_OVER_VIRIAL_VELOCITY = 0.7
GRAVITY = 3 * HUBBLE**2 / (8 * np.pi * CRITICAL_DENSITY)  # (km/s)² Mpc/Msun
# Lines are cut this many widths from their centres.
REACH = 4
# Places within a cell for which a line's shares are tabulated.
PLACES = 16


def line_width(mass: np.ndarray, cosmology: Cosmology, a: float) -> np.ndarray:
    """Of halos of these masses, in km/s."""
    x = matter_fraction(cosmology, a) - 1
    overdensity = 18 * np.pi**2 + 82 * x - 39 * x**2  # Bryan & Norman 1998.
    hubble = HUBBLE * expansion_rate(cosmology, a)
    virial_velocity = np.cbrt(GRAVITY * mass * hubble * np.sqrt(overdensity / 2))
    return WIDTH_OVER_VIRIAL_VELOCITY * virial_velocity


def cell_shares(widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How lines of these `widths`, in cells, are shared between the cells about their centres.

    Return each line's reach in cells, and its shares by the centre's place in its cell and by cell,
    from −reach on.
    """
    reach = np.ceil(REACH * widths).astype(np.int64)
    last = 2 * reach[:, None, None] + 1
    steps = np.minimum(np.arange(last.max(initial=1) + 1), last)
    edges = steps - reach[:, None, None] - (np.arange(PLACES)[:, None] + 0.5) / PLACES
    with np.errstate(divide="ignore"):
        shares = np.diff(ndtr(edges / widths[:, None, None]))
    return reach, shares / shares.sum(-1, keepdims=True)


def line_points(widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Offsets, by line and point, and the points' weights, which together make up each line."""
    # Four to a width, which leaves no gap between the clouds of the widest line in a cluster.
    steps = np.linspace(-REACH, REACH, 8 * REACH + 1) if widths.any() else np.zeros(1)
    weights = np.exp(-(steps**2) / 2)
    return np.outer(widths, steps), weights / weights.sum()


def smoothing_kernel(width: float) -> np.ndarray:
    """A Gaussian on whole cells whose rms is `width`. Merely sampled, a narrow one has far less."""
    reach = int(np.ceil(REACH * width)) + 1
    square = np.arange(-reach, reach + 1) ** 2

    def kernel(nominal: float) -> np.ndarray:
        weights = np.exp(-square / (2 * nominal**2))
        return weights / weights.sum()

    return kernel(brentq(lambda nominal: kernel(nominal) @ square - width**2, 0.01, width + 1))
