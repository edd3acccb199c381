"""The pointings' imprint on an observation's noisy restorations, measured on training boxes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pipeline.config.cases import Case
from pipeline.config.keys import digest
from pipeline.config.observations import Observation
from pipeline.instrument.imprint import Imprint
from pipeline.learning import costs
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.tasks.hydrogen import HydrogenBox
from pipeline.tasks.model import Model
from pipeline.tasks.product import Cost, Product, TableProduct
from pipeline.tasks.telescope import TelescopeTable
from pipeline.tasks.training_boxes import TrainingBoxes

# With the pattern's symmetry, its own error then adds an eighth to a box's at those few modes.
BOXES = 4


@dataclass(frozen=True, eq=False)
class ImprintTable(TableProduct[Imprint]):
    kind, stage, content = "imprint", "train", Imprint
    follows_inputs = uses_torch = True

    observation: Observation

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest) -> Iterator[Self]:
        for observation in manifest.observations.values():
            yield from cls.if_any(run, observation)

    @classmethod
    def if_any(
        cls, run: RunFolder, observation: Observation, case: Case = Case.NOISY
    ) -> list[Self]:
        """A model of format 1 has none, so that its stored restorations remain its own."""
        if case is Case.NOISE_FREE or Model(run, observation, case).is_of_format_1():
            return []
        return [cls(run, observation)]

    @cached_property
    def key(self) -> str:
        return f"imprint-{digest({'model': self._model.key, 'telescope': self._telescope.key})}"

    @property
    def subject(self) -> str:
        return self.observation.name

    def needs(self) -> list[Product]:
        return [self._model, self._telescope, *self._boxes]

    @property
    def cost(self) -> Cost:
        seconds, memory = costs.restoration(self.observation.config)
        return Cost(seconds / len(Case) * len(self._boxes), memory, 2e4, files=8)

    def compute(self) -> Imprint:
        from pipeline.learning.restoration import observe_and_restore

        model, device = self._model.load(), self.observation.config.training.restoring_device

        def mock(box: HydrogenBox) -> tuple[np.ndarray, ...]:
            observed, restored = observe_and_restore(
                model, truth := box.delta_tb(), box.seed, device
            )
            return observed, restored.cube, truth

        return Imprint.of(model.telescope, map(mock, self._boxes))

    @cached_property
    def _boxes(self) -> list[HydrogenBox]:
        return [box.truth for box in TrainingBoxes.of(self.run, self.observation).train[:BOXES]]

    @property
    def _model(self) -> Model:
        return Model(self.run, self.observation, Case.NOISY)

    @property
    def _telescope(self) -> TelescopeTable:
        return TelescopeTable(self.run, self.observation)
