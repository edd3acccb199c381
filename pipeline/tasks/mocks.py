"""Mocks from the prior, observed and summarised. A wide model learns to infer hydrogen on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pipeline.config.cases import Case
from pipeline.config.keys import digest
from pipeline.config.observations import Observation, is_about_telescope
from pipeline.instrument.imagined import imagined_observation
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.telescope import Telescope
from pipeline.learning.inference import Regression, summarise
from pipeline.learning.samples import BLOCK, random_block
from pipeline.store.paths import RunFolder
from pipeline.tasks.product import Cost, Product, TableProduct
from pipeline.tasks.telescope import TelescopeTable
from pipeline.tasks.training_boxes import StoredBox

MOCKS_PER_TABLE = 8
CELL_SECONDS, CELL_BYTES = 4e-7, 64


@dataclass(frozen=True, eq=False)
class Mocks:
    points: np.ndarray
    noise_free: np.ndarray
    """The summaries, like the next."""
    noisy: np.ndarray


@dataclass(frozen=True, eq=False)
class MockTable(TableProduct[Mocks]):
    """A few mocks on one block of a training box's matter."""

    kind, stage, content = "summarise", "train", Mocks

    observation: Observation
    box: StoredBox
    number: int

    @classmethod
    def for_boxes(
        cls, run: RunFolder, observation: Observation, boxes: list[StoredBox]
    ) -> list[Self]:
        training = observation.config.training
        count = training.mocks // MOCKS_PER_TABLE if training.prior == "wide" else 0
        return [cls(run, observation, boxes[n % len(boxes)], n) for n in range(count)]

    @cached_property
    def key(self) -> str:
        settings = self.observation.training_settings().items()
        drawn = ("prior.", "training.redshifts", "training.arrays")
        used = {key: x for key, x in settings if is_about_telescope(key) or key.startswith(drawn)}
        return f"mocks-{digest(used)}-{self.box.truth.seed}-{self.number}"

    def needs(self) -> list[Product]:
        return [TelescopeTable(self.run, self.observation), *self.box.needs()]

    @property
    def cost(self) -> Cost:
        cells = self.side**3
        return Cost(CELL_SECONDS * MOCKS_PER_TABLE * cells, CELL_BYTES * cells, 2e4, files=13)

    @property
    def side(self) -> int:
        return min(BLOCK, self.box.shape[0])

    def compute(self) -> Mocks:
        telescope = TelescopeTable(self.run, self.observation).load()
        random = np.random.default_rng(self.number)
        block, whole = random_block(self.box, self.side, random), (slice(0, self.side),) * 3
        rows = []
        # Far beyond the seeds of boxes, so that no test box has a mock's hydrogen or noise.
        for seed in random.integers(2**32, 2**62, MOCKS_PER_TABLE).tolist():
            sky = block(whole, seed)
            rows.append([sky.point, *_summaries(sky.telescope or telescope, sky.delta_tb, seed)])
        return Mocks(*map(np.array, zip(*rows, strict=True)))


def _summaries(telescope: Telescope, sky: np.ndarray, seed: int) -> list[np.ndarray]:
    """For each case."""
    if isinstance(telescope, Mosaic):
        return [summarise(*imagined_observation(telescope, sky, seed, "mock", whole=True))] * 2
    return [summarise(telescope.observe(sky, case.noise_seed(seed))) for case in Case]


def fit_regression(tables: list[MockTable], case: Case) -> Regression:
    mocks = [table.load() for table in tables]
    return Regression.fit(
        np.concatenate([getattr(one, case.value) for one in mocks]),
        np.concatenate([one.points for one in mocks]),
        np.repeat([table.box.truth.seed for table in tables], MOCKS_PER_TABLE),
    )
