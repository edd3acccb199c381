"""The primary beam of a dish."""

import numpy as np
from scipy import constants

WIDTH = 1.15  # The full width at half maximum, in λ/D.
HALF_POWER = 1.18896  # Puts half of the power at half of that width.
FIRST_NULL = 1.5 * WIDTH / HALF_POWER  # In λ/D.


def wavelength(frequency: np.ndarray | float) -> np.ndarray:
    """Metres, at frequencies in MHz."""
    return constants.c / constants.mega / np.asarray(frequency)


def beam_power(angle: np.ndarray, frequency: np.ndarray | float, diameter: float) -> np.ndarray:
    """The cosine taper of Mauch et al. 2020, at radians off the axis of a dish of so many metres.

    The frequencies, in MHz, become the last axis.
    """
    x = np.multiply.outer(HALF_POWER * angle * diameter / WIDTH, 1 / wavelength(frequency))
    # cos(πx)/(1 − 4x²), written so that it is finite at x = ½.
    return ((np.pi / 2 * np.sinc(0.5 - x) / (1 + 2 * x)) ** 2).astype(np.float32)


def millikelvin_per_jansky(frequency: np.ndarray | float, solid_angle: float) -> np.ndarray:
    """The brightness temperature of a source that fills so many steradians."""
    return 1e-26 * wavelength(frequency) ** 2 / (2 * constants.k * solid_angle) / constants.milli
