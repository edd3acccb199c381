"""The boxes that an observation's models learn from, as training reads them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from pipeline.config import Config
from pipeline.config.observations import Observation
from pipeline.config.root import seeds_of
from pipeline.config.suites import NOWIGGLE, Suite
from pipeline.hydrogen.brightness import block_temperature
from pipeline.hydrogen.halo_model import brightening
from pipeline.hydrogen.matter import cut_out
from pipeline.hydrogen.prior import Variations, draw_point, values_at
from pipeline.instrument.planning import telescopes_to_learn
from pipeline.learning.samples import Block, Region, Sky
from pipeline.mesh.grid import Grid, Shape
from pipeline.store.manifest import load_manifest
from pipeline.store.paths import RunFolder
from pipeline.tasks.calibration import CalibrationTable
from pipeline.tasks.hydrogen import HydrogenBox
from pipeline.tasks.matter import MatterBox
from pipeline.tasks.product import Product

# Of an imported suite that is trained on, one box in so many is kept for validation.
HELD_OUT_EVERY = 10


@dataclass(frozen=True, eq=False)
class StoredBox:
    truth: HydrogenBox

    def needs(self) -> list[Product]:
        return [self.truth]

    @cached_property
    def mean_tb(self) -> float:
        mean = self.truth.mean_tb
        # Imported fluctuations do not tell their mean, so they get the least that keeps T_b ≥ 0.
        return -float(self.truth.delta_tb().min()) if np.isnan(mean) else mean

    @property
    def shape(self) -> Shape:
        return Grid.of(self.truth.suite.config.box).shape

    def at_each_redshift(self) -> list["StoredBox"]:
        return [self]

    def read(self, region: Region) -> Block:
        values = self.truth.delta_tb(region)
        return lambda part, seed: Sky(values[part], self.mean_tb)


@dataclass(frozen=True, eq=False)
class RepaintedBox(StoredBox):
    """Each crop of its matter gets hydrogen of its own from the prior."""

    config: Config
    """It may have another redshift than the `truth`."""

    def needs(self) -> list[Product]:
        return [self.truth, self._matter, self._calibration]

    def at_each_redshift(self) -> list[StoredBox]:
        config = self.config
        return [replace(self, config=config.at_redshift(z)) for z in config.trained_redshifts]

    def read(self, region: Region) -> Block:
        matter, halos = self._matter.load(region)
        brighter = brightening(self.config.box.redshift, self.truth.suite.config.box.redshift)
        telescopes = telescopes_to_learn(self.config) if self.config.telescope.is_mosaic else []

        def paint(part: Region, seed: int) -> Sky:
            point = draw_point(seed)
            config, calibration = self._variations.at(point)
            sky = block_temperature(*cut_out(matter, halos, part), config, calibration, seed)
            brightness = brighter * values_at(config.prior, point)["omega_hi_factor"]
            telescope = telescopes[seed % len(telescopes)] if telescopes else None
            return Sky(*sky, brightness, point, telescope)

        return paint

    @cached_property
    def _matter(self) -> MatterBox:
        return MatterBox(self.truth.run, Suite(NOWIGGLE, self.config, ()), self.truth.seed)

    @property
    def _calibration(self) -> CalibrationTable:
        return CalibrationTable(self.truth.run, self.config)

    @cached_property
    def _variations(self) -> Variations:
        return self._calibration.variations()


@dataclass(frozen=True, eq=False)
class TrainingBoxes:
    suite: Suite
    train: list[StoredBox]
    validation: list[StoredBox]

    @classmethod
    def of(cls, run: RunFolder, observation: Observation) -> Self:
        config = observation.config
        if config.training.suite:
            suite = load_manifest(run).suite(config.training.suite)
            train, validation = split_imported(suite)
        else:
            # No other suite of ours is ever opened here: nothing with wiggles may reach a model.
            suite = Suite(NOWIGGLE, config, ())
            # Even a restorer that learns nothing needs the mean T_b of a box that is not a test.
            train = tuple(seeds_of("train", max(1, config.realizations.train)))
            validation = tuple(config.realizations.seeds("validation"))
        is_wide = config.training.prior == "wide"
        kind = partial(RepaintedBox, config=config) if is_wide else StoredBox
        boxes = {seed: kind(HydrogenBox(run, suite, seed)) for seed in (*train, *validation)}
        return cls(suite, [boxes[seed] for seed in train], [boxes[seed] for seed in validation])

    @property
    def validation_seeds(self) -> list[int]:
        return [box.truth.seed for box in self.validation]


def at_each_redshift(boxes: Iterable[StoredBox]) -> list[StoredBox]:
    return [one for box in boxes for one in box.at_each_redshift()]


def needs_of(boxes: Iterable[StoredBox]) -> list[Product]:
    """Each once, since boxes share their calibration."""
    return list({need.place.address: need for box in boxes for need in box.needs()}.values())


def split_imported(suite: Suite) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The seeds to train on, and the last few, which are for validation."""
    trained = max(1, len(suite.seeds) - max(1, len(suite.seeds) // HELD_OUT_EVERY))
    return suite.seeds[:trained], suite.seeds[trained:]
