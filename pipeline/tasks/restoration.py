"""One box observed and restored, without and with noise, and the spectra of all its cubes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from pipeline.analysis.measurement import RESTORED, empty_spectra, measure
from pipeline.config.cases import Case
from pipeline.config.observations import Observation
from pipeline.config.root import split_of
from pipeline.config.suites import Suite
from pipeline.errors import WigglesError
from pipeline.learning import costs
from pipeline.mesh.grid import Grid
from pipeline.store.boxes import BoxGroup
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.store.schema import Schema, Variable, seed_coordinates
from pipeline.tasks.hydrogen import HydrogenBox
from pipeline.tasks.imprint import ImprintTable
from pipeline.tasks.model import Model
from pipeline.tasks.product import BoxProduct, Cost, Lazy, Product, read_or_nan
from pipeline.tasks.telescope import TelescopeTable
from pipeline.tasks.worker import timed

ATTRIBUTES = {
    "restored": {"long_name": "restored ΔT_b", "units": "mK"},
    "restored_noisy": {"long_name": "ΔT_b restored from noisy data", "units": "mK"},
}


@dataclass(frozen=True, eq=False)
class Restoration(BoxProduct):
    kind, stage = "restore", "analyze"
    follows_inputs = uses_torch = True

    observation: Observation

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest) -> Iterator[Self]:
        for observation in manifest.observations.values():
            for analysis in observation.analyses:
                for name, seeds in analysis.items():
                    yield from (cls(run, manifest.suites[name], s, observation) for s in seeds)

    @classmethod
    def variables(
        cls, run: RunFolder, suite: Suite, observation: Observation | None
    ) -> dict[str, Lazy]:
        if observation is None or not (seeds := restored_seeds(run, suite, observation)):
            return {}
        group, shape = restored_boxes(run, suite, observation), Grid.of(suite.config.box).shape
        return {
            name: Lazy(attributes, partial(read_or_nan, group, name, frozenset(seeds), shape))
            for name, attributes in ATTRIBUTES.items()
        }

    @property
    def group(self) -> BoxGroup:
        return restored_boxes(self.run, self.suite, self.observation)

    def schema(self) -> Schema:
        grid = Grid.of(self.suite.config.box)
        spectra = empty_spectra(grid)
        variables = {name: Variable.cube(grid.shape, ATTRIBUTES[name]) for name in RESTORED}
        for name, array in spectra.data_vars.items():
            dimensions, shape = tuple(map(str, array.dims)), array.shape
            variables[str(name)] = Variable(dimensions, shape, shape, "float64", array.attrs)
        coordinates = grid.coordinates().assign(spectra.coords)
        return Schema(variables, coordinates, self.observation.settings())

    def needs(self) -> list[Product]:
        models = [Model(self.run, self.observation, case) for case in Case]
        return [*models, *self._imprints, self._telescope, self._truth]

    @property
    def cost(self) -> Cost:
        side = self.suite.config.box.particles
        seconds, memory = costs.restoration(self.observation.config)
        cubes = len(RESTORED) if self._keeps_cubes else 0
        return Cost(seconds, memory, 1e5 + 4.01 * cubes * side**3, files=6 + cubes)

    def make(self) -> None:
        from pipeline.learning.hardware import claim_device, device_name
        from pipeline.learning.restoration import infer_and_restore

        telescope = self._telescope.load()
        device = self.observation.config.training.restoring_device
        facts: dict[str, Any] = {"device": device_name(claim_device(device))}
        record = self.provenance()
        with timed("read"):
            truth = self._truth.delta_tb()
        cubes = {"true": truth}
        for case in Case:
            with timed("observe"):
                observed = telescope.observe(truth, case.noise_seed(self.seed))
            with timed("restore"):
                model = Model(self.run, self.observation, case).load()
                coverage = telescope.coverage(truth.shape, case is Case.NOISY)
                restored, hydrogen = infer_and_restore(model, observed, coverage, device)
            cubes[case.variable("restored")] = restored
            if hydrogen:
                facts[case.variable("inferred")] = hydrogen.estimates()
        for imprint in self._imprints:
            imprint.load().subtract(telescope, cubes[Case.NOISY.variable("restored")])
        with timed("spectra"):
            cubes["noise"] = telescope.noise(truth.shape, self.seed)
            spectra = measure(telescope.grid(truth.shape), cubes)
        values = {str(name): array.values for name, array in spectra.data_vars.items()}
        if self._keeps_cubes:
            values |= {name: cubes[name] for name in RESTORED}
        with timed("store"):
            self.place.write(values, replace(record, facts=facts))

    def inferred(self, case: Case) -> dict[str, dict[str, float]] | None:
        """What a wide model took the hydrogen to be."""
        return self.place.record().facts.get(case.variable("inferred"))

    @property
    def _keeps_cubes(self) -> bool:
        """Validation boxes only calibrate the amplitude, for which their spectra suffice."""
        return split_of(self.seed) == "test"

    @property
    def _imprints(self) -> list[ImprintTable]:
        return ImprintTable.if_any(self.run, self.observation)

    @property
    def _telescope(self) -> TelescopeTable:
        return TelescopeTable(self.run, self.observation)

    @property
    def _truth(self) -> HydrogenBox:
        return HydrogenBox(self.run, self.suite, self.seed)


def restored_boxes(run: RunFolder, suite: Suite, observation: Observation) -> BoxGroup:
    return BoxGroup(run, f"{suite.name}/observations/{observation.name}")


def restored_seeds(run: RunFolder, suite: Suite, observation: Observation) -> list[int]:
    """Those that the present models restored."""
    finished = restored_boxes(run, suite, observation).finished()
    return [seed for seed in finished if Restoration(run, suite, seed, observation).is_current()]


def stored_spectra(
    run: RunFolder, suite: Suite, observation: Observation, seeds: Sequence[int]
) -> xr.Dataset:
    if not seeds:
        raise WigglesError(f"no box of the {suite.name} suite has been restored yet")
    group = restored_boxes(run, suite, observation)
    empty = empty_spectra(Grid.of(suite.config.box))
    variables = {
        name: (
            ("realization", *array.dims),
            np.stack([group.row(seed).read(str(name)) for seed in seeds]),
            array.attrs,
        )
        for name, array in empty.data_vars.items()
    }
    return xr.Dataset(variables, empty.copy(deep=True).coords.assign(seed_coordinates(seeds)))
