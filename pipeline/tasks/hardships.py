"""How a mosaic's restoration fares with other flags, gain errors and delay cuts."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from pipeline.analysis.fidelity import correlation_between
from pipeline.config.cases import Case
from pipeline.config.observations import Observation
from pipeline.errors import WigglesError
from pipeline.learning import costs
from pipeline.learning.samples import BLOCK
from pipeline.tasks.hydrogen import HydrogenBox
from pipeline.tasks.imprint import ImprintTable
from pipeline.tasks.model import Model
from pipeline.tasks.product import Cost, Product, TableProduct

# Each of the telescope's fields takes these values in turn, while the others keep their own.
LADDERS = {
    "flagged_fraction": (0.0, 0.1, 0.25, 0.4),
    "gain_error": (0.0, 1e-4, 1e-3, 1e-2),
    "buffer": (0.05, 0.1, 0.2, 0.3),
}
K_EDGES = (0.0, 0.15, 0.3)  # h/Mpc


@dataclass(frozen=True, eq=False)
class Hardships:
    correlations: np.ndarray
    """By ladder, value and range of k."""

    def table(self) -> dict[str, Any]:
        ladders = zip(LADDERS.items(), self.correlations, strict=True)
        return {"k_edges": K_EDGES} | {
            name: {"values": values, "correlation": found} for (name, values), found in ladders
        }


@dataclass(frozen=True, eq=False)
class HardshipTable(TableProduct[Hardships]):
    """From one block of one box, with the same noise throughout."""

    kind, stage, content = "vary", "analyze", Hardships
    follows_inputs = uses_torch = True

    observation: Observation
    box: HydrogenBox

    @classmethod
    def if_any(cls, observation: Observation, box: HydrogenBox) -> list[Self]:
        return [cls(box.run, observation, box)] if observation.config.telescope.is_mosaic else []

    @cached_property
    def key(self) -> str:
        return f"hardships-{self._imprint.key.partition('-')[2]}-{self.box.seed}"

    @property
    def subject(self) -> str:
        return self.observation.name

    def needs(self) -> list[Product]:
        return [self._imprint, self.box]

    @property
    def cost(self) -> Cost:
        config = self.observation.config
        seconds, memory = costs.restoration(config, min(BLOCK, config.box.particles))
        return Cost(seconds / len(Case) * sum(map(len, LADDERS.values())), memory, 1e4, files=6)

    def compute(self) -> Hardships:
        from pipeline.learning.restoration import observe_and_restore

        model = Model(self.run, self.observation, Case.NOISY).load()
        own, imprint = model.telescope, self._imprint.load()
        truth = self.box.delta_tb((slice(BLOCK),) * 3)
        device = self.observation.config.training.restoring_device

        @cache
        def correlations(**settings: Any) -> np.ndarray:
            changed = replace(model, telescope=replace(own, **settings))
            # More flags may leave too few channels.
            with suppress(WigglesError):
                _, restored = observe_and_restore(changed, truth, self.box.seed, device, imprint)
                return correlation_between(own.grid(truth.shape), restored.cube, truth, K_EDGES)
            return np.full(len(K_EDGES) - 1, np.nan)

        usual = {name: getattr(own, name) for name in LADDERS}
        found = [[correlations(**usual | {name: x}) for x in LADDERS[name]] for name in LADDERS]
        return Hardships(np.array(found))

    @property
    def _imprint(self) -> ImprintTable:
        return ImprintTable(self.run, self.observation)
