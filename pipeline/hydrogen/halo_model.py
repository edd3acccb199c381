"""The HI mass of a halo, and the mean density, bias and temperature that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import constants

from pipeline.config.hi_mass import HALO_MASSES
from pipeline.config.physics import Cosmology, Hydrogen
from pipeline.cosmology.background import expansion_rate
from pipeline.cosmology.mass_function import MassFunction
from pipeline.numerics.constants import CRITICAL_DENSITY, HUBBLE, REST_FREQUENCY

# Villaescusa-Navarro et al. 2018, at z = 0, 1, … 5. Masses are in Msun/h.
_ALPHA = (0.24, 0.53, 0.60, 0.76, 0.79, 0.74)
_M0 = (4.3e10, 1.5e10, 1.3e10, 2.9e9, 1.4e9, 1.9e9)
_M_MIN = (2.0e12, 6.0e11, 3.6e11, 6.7e10, 2.1e10, 2.0e10)
_M_HARD = (1.5e10, 6.9e9, 3.1e9, 9.9e8, 3.9e8, 2.7e8)

EINSTEIN_COEFFICIENT = 2.869e-15  # 1/s
HYDROGEN_MASS = 1.007825 * constants.atomic_mass  # kg


@dataclass(frozen=True)
class HaloHydrogen:
    """M_HI(M), which is `law` for halos above M_hard."""

    law: Callable[[np.ndarray], np.ndarray]
    m_hard: float

    @classmethod
    def at(cls, redshift: float, settings: Hydrogen) -> Self:
        """The user's values, and the table's for the rest, with masses interpolated in the log."""

        def tabulated(column: np.ndarray | tuple[float, ...]) -> float:
            return float(np.interp(redshift, range(len(column)), column))

        m_hard = settings.m_hard or 10 ** tabulated(np.log10(_M_HARD))
        if settings.hi_mass:
            return cls(partial(_interpolated, settings.hi_mass), m_hard)
        alpha = settings.alpha or tabulated(_ALPHA)
        m0 = settings.m0 or 10 ** tabulated(np.log10(_M0))
        m_min = settings.m_min or 10 ** tabulated(np.log10(_M_MIN))
        return cls(partial(_cut_off_power_law, alpha, m0, m_min), m_hard)

    def __call__(self, mass: np.ndarray) -> np.ndarray:
        return np.where(mass < self.m_hard, 0.0, self.law(np.maximum(mass, self.m_hard)))

    def omega_and_bias(self, mass_function: MassFunction) -> tuple[float, float]:
        """The halo model's Ω_HI and linear bias."""
        mass = np.geomspace(self.m_hard, 1e16, 600)
        hosted = mass_function.density(mass) * self(mass)
        density = np.trapezoid(hosted, np.log(mass))
        bias = np.trapezoid(hosted * mass_function.bias(mass), np.log(mass)) / density
        return float(density / CRITICAL_DENSITY), float(bias)


def _cut_off_power_law(alpha: float, m0: float, m_min: float, mass: np.ndarray) -> np.ndarray:
    ratio = mass / m_min
    return m0 * ratio**alpha * np.exp(-(ratio**-0.35))


def _interpolated(table: tuple[float, ...], mass: np.ndarray) -> np.ndarray:
    return np.interp(np.log(mass), np.log(HALO_MASSES), table)


def brightening(redshift: float, reference: float) -> float:
    """How much brighter the same Ω_HI is at one redshift than at another, in Planck's cosmology."""
    here, there = (temperature_per_omega(Cosmology(), 1 / (1 + z)) for z in (redshift, reference))
    return here / there


def temperature_per_omega(cosmology: Cosmology, a: float) -> float:
    """T_b in mK of HI whose comoving density is today's critical density."""
    hubble = cosmology.h * HUBBLE * constants.kilo / (constants.mega * constants.parsec)
    atoms = 3 * hubble**2 / (8 * np.pi * constants.G) / HYDROGEN_MASS
    emission = 3 * constants.h * constants.c**3 * EINSTEIN_COEFFICIENT
    emission /= 32 * np.pi * constants.k * (REST_FREQUENCY * constants.mega) ** 2
    return emission * atoms / (a**2 * hubble * expansion_rate(cosmology, a)) / constants.milli
