"""One true cube: the hydrogen of a box's matter and halos, as a brightness temperature."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import xarray as xr

from pipeline.config import Config
from pipeline.config.observations import Observation
from pipeline.config.root import split_of
from pipeline.config.suites import Suite
from pipeline.errors import WigglesError
from pipeline.hydrogen.brightness import brightness_temperature
from pipeline.hydrogen.calibration import Calibration
from pipeline.hydrogen.matter import MatterFields
from pipeline.hydrogen.prior import draw_point
from pipeline.mesh.grid import Grid
from pipeline.store.boxes import BoxGroup
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.store.schema import Schema, Variable
from pipeline.tasks.calibration import CalibrationTable
from pipeline.tasks.halo_table import HaloTable
from pipeline.tasks.matter import MatterBox
from pipeline.tasks.product import BoxProduct, Cost, Lazy, Product, import_advice
from pipeline.tasks.worker import timed

DELTA_TB = {"long_name": "true ΔT_b", "units": "mK"}
MEAN_TB = {"long_name": "mean T_b", "units": "mK"}
HALOS = HaloTable(
    "float32",
    1 << 14,
    {
        "assigned_mass": {"long_name": "halo mass given to M_HI(M)", "units": "Msun/h"},
        "hi_mass": {"long_name": "HI mass", "units": "Msun/h"},
    },
)
CELL_SECONDS, CELL_BYTES = 1.5e-7, 32
# Training waits first for the validation boxes, and never for the test boxes.
SPLIT_ORDER = ("validation", "train", "test")


@dataclass(frozen=True, eq=False)
class HydrogenBox(BoxProduct):
    kind, stage = "simulate", "simulate"

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest) -> Iterator[Self]:
        for suite in manifest.suites.values():
            for seed in sorted(suite.seeds, key=lambda seed: SPLIT_ORDER.index(split_of(seed))):
                yield cls(run, suite, seed)

    @classmethod
    def variables(
        cls, run: RunFolder, suite: Suite, observation: Observation | None
    ) -> dict[str, Lazy]:
        group = true_boxes(run, suite)
        return {
            "delta_tb": Lazy(DELTA_TB, partial(_read, group, "delta_tb")),
            "mean_tb": Lazy(MEAN_TB, partial(_read, group, "mean_tb"), (), np.float64),
        }

    @property
    def group(self) -> BoxGroup:
        return true_boxes(self.run, self.suite)

    def schema(self) -> Schema:
        grid = Grid.of(self.suite.config.box)
        variables = {
            "delta_tb": Variable.cube(grid.shape, DELTA_TB),
            "mean_tb": Variable((), (), (), "float64", MEAN_TB),
        }
        variables |= HALOS.variables(self.suite)
        return Schema(variables, grid.coordinates(), self.suite.settings())

    def why_unmakeable(self) -> str | None:
        if self.suite.is_superseded:
            return (
                f"release 0.1.0 applied the velocity_dispersion of the {self.suite.name} boxes or "
                "their twins wrongly, so none can be added or made again: use another directory, "
                "or rename the suite if the setting is its own"
            )
        return import_advice(self.suite)

    def needs(self) -> list[Product]:
        if self.suite.imported:
            return []
        matter = self.matter.needs() if self._simulates else [self.matter]
        return [CalibrationTable(self.run, self.suite.config), *matter]

    @property
    def cost(self) -> Cost:
        cells = self.suite.config.box.particles**3
        own = Cost(CELL_SECONDS * cells, CELL_BYTES * cells, 4.01 * cells + HALOS.disk(cells), 5)
        if not self._simulates:
            return own
        matter = self.matter.cost
        return replace(
            own, core_seconds=own.core_seconds + matter.core_seconds, memory=matter.memory
        )

    def check(self) -> None:
        if self._simulates:
            self.matter.check()

    def make(self) -> None:
        config, table = self.suite.config, CalibrationTable(self.run, self.suite.config)
        if self.suite.from_prior:
            config, calibration = table.variations().at(draw_point(self.seed))
        else:
            calibration = table.load()
        self.store(*self.matter.load_or_compute(), config, calibration)

    def store(
        self, matter: MatterFields, halos: xr.Dataset, config: Config, calibration: Calibration
    ) -> None:
        with timed("hydrogen"):
            sky = brightness_temperature(matter, halos, config, calibration, self.seed)
        with timed("store"):
            values = {"delta_tb": sky.delta_tb, "mean_tb": sky.mean_tb} | HALOS.values(sky.halos)
            record = self.provenance(halos=halos.sizes["halo"], diagnostics=sky.diagnostics)
            self.place.write(values, record)

    def halos(self) -> xr.Dataset:
        if not self.place.exists():
            raise WigglesError(f"the {self.suite.name} suite has no finished seed {self.seed}")
        if "halos" not in self.place.record().facts:
            raise WigglesError(
                f"the {self.suite.name} suite was imported as cubes, so it has no halos"
            )
        return HALOS.read(self.place)

    @property
    def mean_tb(self) -> float:
        return float(self.place.read("mean_tb"))

    def delta_tb(self, region: tuple[slice, ...] = ()) -> np.ndarray:
        return self.place.read("delta_tb", region)

    @cached_property
    def matter(self) -> MatterBox:
        return MatterBox(self.run, self.suite, self.seed)

    @property
    def _simulates(self) -> bool:
        """Whether this task runs the N-body box itself, as its matter is not to be kept."""
        return not self.suite.config.storage.matter and not self.matter.place.exists()


def true_boxes(run: RunFolder, suite: Suite) -> BoxGroup:
    return BoxGroup(run, suite.name)


def _read(group: BoxGroup, name: str, seed: int) -> np.ndarray:
    return group.row(seed).read(name)
