"""Mocks that a finished model restores, so that its errors can be learnt from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pipeline.config.cases import Case
from pipeline.config.keys import digest
from pipeline.config.observations import Observation
from pipeline.instrument.imagined import imagined_observation
from pipeline.instrument.imprint import subtract_if_evident
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.spectrum import Spectrum
from pipeline.learning import costs, trust
from pipeline.learning.samples import BLOCK, random_block, region_at
from pipeline.learning.trials import Trials
from pipeline.mesh.grid import Shape
from pipeline.tasks.imprint import ImprintTable
from pipeline.tasks.model import Model
from pipeline.tasks.product import Cost, Product, TableProduct
from pipeline.tasks.training_boxes import StoredBox, TrainingBoxes, at_each_redshift

# The side and depth in cells of a table's mocks, and whether their surveys are without edges.
MOCKS = (
    (128, 128, True),
    (96, 128, True),
    (96, 64, False),
    (64, 128, True),
    (64, 128, False),
    (64, 64, True),
    (48, 32, False),
    (32, 128, False),
)
FEWEST_TABLES, FEWEST_BOXES = 4, 8


@dataclass(frozen=True, eq=False)
class TrialTable(TableProduct[Trials]):
    kind, stage, content = "try", "train", Trials
    follows_inputs = uses_torch = True

    model: Model
    box: StoredBox
    number: int

    @classmethod
    def for_model(cls, model: Model) -> list[Self]:
        """As many as its surveys and hydrogen vary, on validation boxes as far as those go."""
        config, every = model.observation.config, TrainingBoxes.of(model.run, model.observation)
        boxes = [*every.validation, *every.train][: max(FEWEST_BOXES, len(every.validation))]
        boxes = at_each_redshift(boxes)
        mocks = config.training.mocks
        if not config.telescope.is_mosaic:
            mocks = mocks // 4 if config.training.prior == "wide" else 0
        count = max(FEWEST_TABLES, mocks // len(MOCKS))
        return [cls(model.run, model, boxes[n % len(boxes)], n) for n in range(count)]

    @cached_property
    def key(self) -> str:
        made_from = {"model": self.model.key, "seed": self.box.truth.seed}
        return f"trials-{digest(made_from)}-{self.number}"

    @property
    def subject(self) -> str:
        return self.model.subject

    def needs(self) -> list[Product]:
        return [self.model, *self._imprints, *self.box.needs()]

    @property
    def cost(self) -> Cost:
        sides = [round(np.cbrt(np.prod(shape))) for shape, _ in self._shapes]
        demands = [costs.trial(self._observation.config, side) for side in sides]
        seconds, memory = zip(*demands, strict=True)
        return Cost(sum(seconds), max(memory), 9e5, files=28)

    def compute(self) -> Trials:
        from pipeline.learning.restoration import infer_and_restore

        checkpoint, case = self.model.load(), self.model.case
        imprints = [table.load_or_compute() for table in self._imprints]
        device = self._observation.config.training.restoring_device
        random = np.random.default_rng([1, self.number])
        side = min(BLOCK, self.box.shape[0])
        block, trials = random_block(self.box, side, random), []
        for shape, whole in self._shapes:
            # Far beyond the seeds of boxes, so that no test box has a mock's hydrogen or noise.
            seed = int(random.integers(2**32, 2**62))
            sky = block(region_at(random.integers(side + 1 - np.array(shape)), shape), seed)
            if isinstance(telescope := sky.telescope or checkpoint.telescope, Mosaic):
                # Deep surveys are favoured, since small errors are the hardest to predict.
                observed, coverage = imagined_observation(
                    telescope, sky.delta_tb, seed, "trial", whole, depths=2
                )
            else:
                observed = telescope.observe(sky.delta_tb, case.noise_seed(seed))
                coverage = telescope.coverage(shape, case is Case.NOISY)
            restored = infer_and_restore(checkpoint, observed, coverage, device)
            subtract_if_evident(coverage, restored.cube)
            for imprint in imprints:
                imprint.subtract(telescope, restored.cube)
            mean_tb = checkpoint.expected_mean(coverage)
            survey = trust.circumstances(coverage, mean_tb)
            statistics = trust.statistics(Spectrum.of(observed, coverage), mean_tb)
            trials.append(Trials.of(restored, sky.delta_tb, sky.point, survey, statistics, random))
        return Trials.joined(trials)

    @property
    def _shapes(self) -> list[tuple[Shape, bool]]:
        most = self.box.shape[0]
        return [(tuple(min(n, most) for n in (x, x, z)), whole) for x, z, whole in MOCKS]

    @property
    def _imprints(self) -> list[ImprintTable]:
        """A mosaic's mocks each have a survey of their own, which no table describes."""
        if self._observation.config.telescope.is_mosaic:
            return []
        return ImprintTable.if_any(self.run, self._observation, self.model.case)

    @property
    def _observation(self) -> Observation:
        return self.model.observation
