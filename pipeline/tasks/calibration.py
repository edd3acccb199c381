"""The tables of a hydrogen recipe, which a suite shares with its twin."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.config import Config
from pipeline.config.keys import digest
from pipeline.config.root import seeds_of
from pipeline.config.suites import physics_settings
from pipeline.cosmology.mass_function import MassFunction
from pipeline.hydrogen.calibration import Calibration, Census, calibrate
from pipeline.hydrogen.prior import Variations
from pipeline.mesh.grid import Grid
from pipeline.tasks.census import CensusTable
from pipeline.tasks.power import PowerTable
from pipeline.tasks.product import Cost, Product, TableProduct


@dataclass(frozen=True, eq=False)
class CalibrationTable(TableProduct[Calibration]):
    kind, stage, content = "calibrate", "simulate", Calibration

    config: Config

    @cached_property
    def key(self) -> str:
        return f"calibration-{digest(physics_settings(self.config))}"

    def needs(self) -> list[Product]:
        return [self._power, *self._censuses]

    @property
    def cost(self) -> Cost:
        return Cost(1, disk=1e6, files=19)

    def compute(self) -> Calibration:
        return self.from_censuses([census.load_or_compute() for census in self._censuses])

    def from_censuses(self, censuses: Sequence[Census]) -> Calibration:
        config, grid = self.config, Grid.of(self.config.box)
        return calibrate(
            censuses, grid, config.hydrogen, self.mass_function(), config.halos.min_particles
        )

    def variations(self) -> Variations:
        return Variations(self.config, self.load(), self.mass_function())

    def mass_function(self) -> MassFunction:
        spectra = self._power.load_or_compute()
        return MassFunction(self._power.cosmology, spectra, self.config.box.scale_factor)

    @property
    def _power(self) -> PowerTable:
        return PowerTable(self.run, self.config.hydrogen_cosmology)

    @property
    def _censuses(self) -> list[CensusTable]:
        seeds = seeds_of("calibration", self.config.hydrogen.calibration_boxes)
        return [CensusTable(self.run, self.config, seed) for seed in seeds]
