"""What outshines the hydrogen: diffuse emission, the sources in the field, and those far off."""

from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.random import RandomState

from pipeline.instrument.beam import beam_power, millikelvin_per_jansky


class Component(NamedTuple):
    """C_ℓ = amplitude·(ℓ/1000)^−β·(130 MHz)^2α/(ν₁ν₂)^α·exp(−ln²(ν₁/ν₂)/2ξ²), in mK²."""

    amplitude: float
    beta: float
    alpha: float
    xi: float


# Santos, Cooray & Knox 2005.
DIFFUSE = {
    "synchrotron": Component(700, 2.4, 2.80, 4),
    "faint sources": Component(57, 1.1, 2.07, 1),
    "Galactic free-free": Component(0.088, 3.0, 2.15, 35),
    "extragalactic free-free": Component(0.014, 1.0, 2.10, 35),
}
SMALLEST_EIGENVALUE = 1e-13  # Of the largest. Below it they are rounding, which is not smooth.
# Discrete sources have N(>S) ∝ 1/S. Fluxes are in Jy at the pivot, in MHz.
FAINTEST, BRIGHTEST, PER_SQUARE_DEGREE, PIVOT = 0.01, 1.0, 20, 710
SPECTRAL_INDEX, INDEX_SCATTER = -0.8, 0.2
# The brightest source within an angle grows with it.
FAR_ANGLES, FAR_FLUXES = np.radians(np.geomspace(3, 70, 12)), np.geomspace(10, 1000, 12)
SIDELOBE_FLOOR = 1e-5  # A real dish's sidelobes do not fall for ever, as the cosine taper's do.


def diffuse_sky(
    component: Component,
    sides: tuple[int, ...],
    pixel: float,
    frequencies: np.ndarray,
    random: RandomState,
) -> np.ndarray:
    """A periodic (x, y, channel) cube in mK, with pixels of so many radians."""
    amplitude, beta, alpha, xi = component
    apart = np.subtract.outer(np.log(frequencies), np.log(frequencies))
    values, vectors = np.linalg.eigh(np.exp(-(apart**2) / (2 * xi**2)))
    used = np.flatnonzero(values > SMALLEST_EIGENVALUE * values[-1])[::-1]
    # LAPACK may give a vector either sign.
    spectra = vectors[:, used] * np.sign(vectors[0, used]) * np.sqrt(values[used])
    spectra *= (130 / frequencies[:, None]) ** alpha

    waves = np.hypot(scipy.fft.fftfreq(sides[0])[:, None], scipy.fft.rfftfreq(sides[1]))
    waves[0, 0] = np.inf
    rms = np.sqrt(amplitude * (2 * np.pi * waves / pixel / 1000) ** -beta) / pixel
    maps = scipy.fft.irfft2(
        rms * scipy.fft.rfft2(random.standard_normal((len(used), *sides))), sides
    )
    return np.moveaxis(maps, 0, -1).astype(np.float32) @ spectra.T.astype(np.float32)


def foreground_sky(
    sides: tuple[int, ...], pixel: float, frequencies: np.ndarray, random: RandomState
) -> np.ndarray:
    """Every diffuse component, and discrete sources on the centres of pixels."""
    sky = np.zeros((*sides, len(frequencies)), np.float32)
    for component in DIFFUSE.values():
        own = RandomState(random.randint(2**32))
        sky += diffuse_sky(component, sides, pixel, frequencies, own)
    count = random.poisson(PER_SQUARE_DEGREE * np.degrees(pixel) ** 2 * np.prod(sides))
    fluxes = 1 / random.uniform(1 / BRIGHTEST, 1 / FAINTEST, count)
    spectra = _spectra(fluxes, pixel, frequencies, random)
    np.add.at(sky, tuple(random.randint(side, size=count) for side in sides), spectra)
    return sky


def far_sources(
    pixel: float, frequencies: np.ndarray, diameter: float, random: RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Their direction cosines, and by channel the mK of a pixel as bright as the beam sees them."""
    turn = random.uniform(0, 2 * np.pi, len(FAR_ANGLES))
    directions = np.sin(FAR_ANGLES)[:, None] * np.column_stack([np.cos(turn), np.sin(turn)])
    seen = beam_power(FAR_ANGLES, frequencies, diameter) + SIDELOBE_FLOOR
    return directions, seen * _spectra(FAR_FLUXES, pixel, frequencies, random)


def _spectra(
    fluxes: np.ndarray, pixel: float, frequencies: np.ndarray, random: RandomState
) -> np.ndarray:
    indices = random.normal(SPECTRAL_INDEX, INDEX_SCATTER, (len(fluxes), 1))
    janskys = fluxes[:, None] * (frequencies / PIVOT) ** indices
    return janskys * millikelvin_per_jansky(frequencies, pixel**2)
