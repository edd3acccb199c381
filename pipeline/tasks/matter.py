"""One N-body box: its density, its velocity along the line of sight, and its halos.

Suites that differ only in their hydrogen share it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import xarray as xr

from pipeline.config import Config
from pipeline.config.keys import digest
from pipeline.config.observations import Observation
from pipeline.config.suites import Suite
from pipeline.cosmology.background import redshift_space_shift
from pipeline.halos.finder import find_halos
from pipeline.halos.rockstar import find_executable
from pipeline.hydrogen.matter import MatterFields, halos_in, paint_matter
from pipeline.mesh.grid import Grid
from pipeline.mesh.particles import Snapshot
from pipeline.nbody.cola import evolve, force_times
from pipeline.store.boxes import BoxGroup
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.store.schema import Schema, Variable
from pipeline.tasks.halo_table import HaloTable
from pipeline.tasks.power import PowerTable, initial_modes
from pipeline.tasks.product import BoxProduct, Cost, Lazy, import_advice, read_or_nan
from pipeline.tasks.worker import scratch_folder, timed

# In the order of the arrays of `MatterFields`.
CUBES = {
    "matter": {"long_name": "matter density over its mean", "units": "1"},
    "matter_apparent": {
        "long_name": "matter density over its mean, in redshift space",
        "units": "1",
    },
    "matter_velocity": {"long_name": "matter velocity along z", "units": "km/s"},
}
# Doubles, so that hydrogen is the same whether it is painted from the store or from memory.
HALOS = HaloTable("float64", 1 << 11)

# Core-seconds for each particle, and for each particle and mesh cell of each force evaluation.
PARTICLE_SECONDS, ROCKSTAR_SECONDS = 2.2e-7, 1.5e-7
PARTICLE_STEP_SECONDS, MESH_STEP_SECONDS = 4e-8, 6e-9
PARTICLE_BYTES = 52


@dataclass(frozen=True, eq=False)
class MatterBox(BoxProduct):
    kind, stage = "matter", "simulate"
    is_intermediate = True

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest) -> Iterator[Self]:
        for suite in manifest.suites.values():
            if suite.config.storage.matter:
                yield from (cls(run, suite, seed) for seed in suite.seeds)

    @classmethod
    def variables(
        cls, run: RunFolder, suite: Suite, observation: Observation | None
    ) -> dict[str, Lazy]:
        group, shape = _group(run, suite), Grid.of(suite.config.box).shape
        if not (kept := frozenset(group.finished())):
            return {}
        return {
            name: Lazy(attributes, partial(read_or_nan, group, name, kept, shape))
            for name, attributes in CUBES.items()
        }

    @cached_property
    def group(self) -> BoxGroup:
        return _group(self.run, self.suite)

    def schema(self) -> Schema:
        grid = Grid.of(self.suite.config.box)
        cubes = {name: Variable.cube(grid.shape, attributes) for name, attributes in CUBES.items()}
        variables = cubes | HALOS.variables(self.suite)
        return Schema(variables, grid.coordinates(), self.suite.matter_settings())

    def why_unmakeable(self) -> str | None:
        return import_advice(self.suite)

    def is_discarded(self) -> bool:
        """Deleting a whole group frees its disk. Any that is made later has no row for this."""
        try:
            return self.seed not in self.group.seeds()
        except (OSError, ValueError, RuntimeError):
            return not self.group.path.exists()

    def needs(self) -> list[PowerTable]:
        return [] if self.suite.imported else [PowerTable(self.run, self.suite.config.cosmology)]

    @property
    def cost(self) -> Cost:
        config = self.suite.config
        box, cells = config.box, config.box.particles**3
        step = PARTICLE_STEP_SECONDS + MESH_STEP_SECONDS * box.mesh_factor**3
        each = PARTICLE_SECONDS + step * len(force_times(box))
        if config.halos.finder == "rockstar":
            each += ROCKSTAR_SECONDS
        side = box.particles * box.mesh_factor
        mesh = 4 * side**2 * (side + 2)
        disk = 4.01 * len(CUBES) * cells + HALOS.disk(cells)
        return Cost(each * cells, PARTICLE_BYTES * cells + mesh, disk, files=6)

    def check(self) -> None:
        if self.suite.config.halos.finder == "rockstar":
            find_executable()

    def make(self) -> None:
        self.store(*self.compute())

    def particles(self) -> Snapshot:
        config = self.suite.config
        spectra = PowerTable(self.run, config.cosmology).load_or_compute()
        with timed("nbody"):
            return evolve(
                config.box, config.cosmology, initial_modes(spectra, self.suite, self.seed)
            )

    def compute(self) -> tuple[MatterFields, xr.Dataset]:
        return matter_and_halos(self.particles(), self.suite.config)

    def store(self, matter: MatterFields, halos: xr.Dataset) -> None:
        with timed("store"):
            values = named_cubes(matter) | HALOS.values(halos)
            self.place.write(values, self.provenance(halos=halos.sizes["halo"]))

    def load_or_compute(self) -> tuple[MatterFields, xr.Dataset]:
        if not self.place.exists():
            return self.compute()
        with timed("read"):
            cubes = map(self.place.read, CUBES)
            return MatterFields(Grid.of(self.suite.config.box), *cubes), HALOS.read(self.place)

    def load(self, region: tuple[slice, ...]) -> tuple[MatterFields, xr.Dataset]:
        """Of a cubic region alone."""
        cubes = [self.place.read(name, region) for name in CUBES]
        grid = Grid(cubes[0].shape, self.suite.config.box.cell_size)
        return MatterFields(grid, *cubes), halos_in(HALOS.read(self.place), region, grid)


def matter_and_halos(snapshot: Snapshot, config: Config) -> tuple[MatterFields, xr.Dataset]:
    with timed("halos"):
        halos = find_halos(snapshot, config.halos, config.cosmology, scratch_folder())
    with timed("paint"):
        return matter_of(snapshot, config), halos


def matter_of(snapshot: Snapshot, config: Config) -> MatterFields:
    shift = redshift_space_shift(config.cosmology, config.box.scale_factor)
    return paint_matter(snapshot, Grid.of(config.box), shift)


def named_cubes(matter: MatterFields) -> dict[str, np.ndarray]:
    arrays = (matter.density, matter.apparent_density, matter.velocity)
    return dict(zip(CUBES, arrays, strict=True))


def _group(run: RunFolder, suite: Suite) -> BoxGroup:
    return BoxGroup(run, f"_matter/{digest(suite.matter_settings())}")
