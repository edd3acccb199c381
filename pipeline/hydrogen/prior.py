"""Hydrogen drawn from the prior.

A *point* of the prior has one coordinate for each of its ranges, which runs from −1 at the low end
to 1 at the high end.
"""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.config import Config
from pipeline.config.hi_mass import HALO_MASSES
from pipeline.config.prior import Prior
from pipeline.cosmology.mass_function import MassFunction
from pipeline.hydrogen.calibration import Calibration, bin_contents
from pipeline.hydrogen.halo_model import HaloHydrogen
from pipeline.numerics.streams import stream_key

PARAMETERS = tuple(Prior.model_fields)
LOGARITHMIC = ("omega_hi_factor", "m_min_factor")
REPLACED = ("line_width_scale", "scatter", "diffuse_fraction")


def draw_point(seed: int, stream: str = "prior") -> np.ndarray:
    """It is the same for twins."""
    return np.random.default_rng(int(stream_key(seed, stream))).uniform(-1, 1, len(PARAMETERS))


def values_at(prior: Prior, point: np.ndarray) -> dict[str, float]:
    values = {}
    for (name, (low, high)), coordinate in zip(prior, point, strict=True):
        share = (float(coordinate) + 1) / 2
        values[name] = (
            low * (high / low) ** share if name in LOGARITHMIC else low + (high - low) * share
        )
    return values


@dataclass(frozen=True, eq=False)
class Variations:
    """A run's own hydrogen, from which any other of its prior follows with no new calibration."""

    config: Config
    calibration: Calibration
    mass_function: MassFunction

    def at(self, point: np.ndarray) -> tuple[Config, Calibration]:
        """What paints the hydrogen of a point."""
        config, values = self.config, values_at(self.config.prior, point)
        usual = HaloHydrogen.at(config.box.redshift, config.hydrogen)

        def reshaped(mass: np.ndarray) -> np.ndarray:
            return usual.law(mass / values["m_min_factor"]) * mass ** values["slope_shift"]

        before, after = (
            HaloHydrogen(law, usual.m_hard).omega_and_bias(self.mass_function)[0]
            for law in (usual.law, reshaped)
        )
        table = values["omega_hi_factor"] * before / after * reshaped(np.array(HALO_MASSES))
        changes = {name: values[name] for name in REPLACED}
        settings = config.hydrogen.model_copy(update=changes | {"hi_mass": tuple(table)})
        hydrogen = HaloHydrogen.at(config.box.redshift, settings)
        _, hi_mass = bin_contents(self.calibration.mass_edges, hydrogen, self.mass_function)
        changed = config.model_copy(update={"hydrogen": settings})
        return changed, replace(self.calibration, hi_mass=hi_mass)
