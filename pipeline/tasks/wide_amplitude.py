"""A wide model's amplitude correction, from mocks of many kinds of hydrogen.

The validation boxes would not do. They have just one kind, and what the model infers from each
moves its amplitude by some per cent.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from pipeline.analysis.amplitude import AmplitudeCorrection, fit_correction
from pipeline.analysis.results import Corrections
from pipeline.config.cases import Case
from pipeline.config.keys import digest
from pipeline.config.observations import Observation
from pipeline.learning import costs
from pipeline.learning.samples import BLOCK, random_block
from pipeline.mesh import fft
from pipeline.mesh.grid import Grid
from pipeline.mesh.spectra import shell_power
from pipeline.store.paths import RunFolder
from pipeline.tasks.imprint import ImprintTable
from pipeline.tasks.model import Model
from pipeline.tasks.product import Cost, Product, TableProduct
from pipeline.tasks.training_boxes import StoredBox, TrainingBoxes

# Every other one has the run's own hydrogen, which is the best guess and yet a corner of the prior.
MOCKS = 16


@dataclass(frozen=True, eq=False)
class Saved:
    corrections: dict[str, Any]


@dataclass(frozen=True, eq=False)
class WideAmplitude(TableProduct[Saved]):
    kind, stage, content = "scale", "analyze", Saved
    follows_inputs = uses_torch = True

    observation: Observation

    @classmethod
    def if_any(cls, run: RunFolder, observation: Observation) -> list[Self]:
        return [cls(run, observation)] if observation.config.training.prior == "wide" else []

    @cached_property
    def key(self) -> str:
        return f"amplitude-{digest(self.observation.settings())}"

    @property
    def subject(self) -> str:
        return self.observation.name

    def needs(self) -> list[Product]:
        models = [Model.serving(self.run, self.observation, case) for case in Case]
        boxes = [need for box in self._boxes for need in box.needs()]
        return [*models, ImprintTable(self.run, self.observation), *boxes]

    @property
    def cost(self) -> Cost:
        seconds, memory = costs.restoration(self.observation.config, self._side)
        return Cost(MOCKS * seconds, memory, 1e4, files=3)

    def corrections(self) -> Corrections:
        return {case: AmplitudeCorrection.from_dict(self.load().corrections[case]) for case in Case}

    def compute(self) -> Saved:
        from pipeline.learning.restoration import observe_and_restore

        run, observation, config = self.run, self.observation, self.observation.config
        models = {case: Model.serving(run, observation, case).load() for case in Case}
        imprint, device = ImprintTable(run, observation).load(), config.training.restoring_device
        grid = Grid((self._side,) * 3, config.box.cell_size)
        random = np.random.default_rng(0)
        ratios: dict[Case, list[xr.Dataset]] = {case: [] for case in Case}
        for box in self._boxes:
            # Far beyond the seeds of boxes, so that no test box has a mock's hydrogen or noise.
            seed, whole = int(random.integers(2**32, 2**62)), (slice(0, self._side),) * 3
            truth = random_block(box, self._side, random)(whole, seed).delta_tb
            true = shell_power(grid, fft.forward(truth))
            for case, model in models.items():
                _, restored = observe_and_restore(
                    model, truth, case.noise_seed(seed), device, imprint
                )
                # As ratios, so that the brightest hydrogen does not decide.
                ratios[case].append(shell_power(grid, restored.modes)[["power"]] / true.power)
        stacks = {case: xr.concat(found, "realization") for case, found in ratios.items()}
        k_min = config.foreground.k_min
        return Saved(
            {
                case.value: asdict(fit_correction(xr.ones_like(x), x, k_min))
                for case, x in stacks.items()
            }
        )

    @property
    def _side(self) -> int:
        return min(BLOCK, self.observation.config.box.particles)

    @cached_property
    def _boxes(self) -> list[StoredBox]:
        every = TrainingBoxes.of(self.run, self.observation)
        boxes = [*every.validation, *every.train]
        chosen = (boxes[number % len(boxes)] for number in range(MOCKS))
        return [StoredBox(box.truth) if number % 2 else box for number, box in enumerate(chosen)]
