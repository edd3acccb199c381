"""One box observed and restored, without and with noise, and the spectra of all its cubes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from pipeline.analysis.error_tests import measure_errors
from pipeline.analysis.measurement import RESTORED, empty_spectra, measure
from pipeline.analysis.results import plain
from pipeline.config.cases import Case
from pipeline.config.observations import Observation
from pipeline.config.root import split_of
from pipeline.config.suites import Suite
from pipeline.errors import WigglesError
from pipeline.instrument.spectrum import Spectrum
from pipeline.learning import costs
from pipeline.learning.posterior import Posterior
from pipeline.learning.restored_map import RestoredMap
from pipeline.learning.samples import BLOCK
from pipeline.mesh.grid import Grid
from pipeline.store.boxes import BoxGroup
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.store.schema import Schema, Variable, seed_coordinates
from pipeline.tasks.hydrogen import HydrogenBox
from pipeline.tasks.product import BoxProduct, Cost, Lazy, Product, read_or_nan
from pipeline.tasks.telescope import TelescopeTable
from pipeline.tasks.uncertainty import ErrorTable, TrustTable, load_trained, parts_of_model
from pipeline.tasks.worker import timed

ATTRIBUTES = {
    "restored": {"long_name": "restored ΔT_b", "units": "mK"},
    "restored_noisy": {"long_name": "ΔT_b restored from noisy data", "units": "mK"},
}
ERROR = {"long_name": "rms error of the restored ΔT_b", "units": "mK"}
SAMPLES = 12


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
        # A run from an earlier release has no errors until it is repeated.
        parts = (one for case in Case for one in parts_of_model(run, observation, case))
        has_errors, variables = all(one.place.exists() for one in parts), {}
        for case in Case:
            name, posterior = (
                case.variable("restored"),
                partial(_posterior, run, suite, observation, case),
            )
            read = partial(read_or_nan, group, name, frozenset(seeds), shape)
            variables[name] = Lazy(
                ATTRIBUTES[name], read, posterior=posterior if has_errors else None
            )
        if has_errors:
            variables["restored_error"] = Lazy(ERROR, partial(_error, run, suite, observation))
        return variables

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
        parts = [one for case in Case for one in parts_of_model(self.run, self.observation, case)]
        return [*parts, TelescopeTable(self.run, self.observation), self._truth]

    def sources(self) -> list[Product]:
        """The errors are only tested here, so a box from before they existed remains current."""
        return [need for need in self.needs() if not isinstance(need, ErrorTable | TrustTable)]

    @property
    def cost(self) -> Cost:
        side = self.suite.config.box.particles
        seconds, memory = costs.restoration(self.observation.config)
        seconds += (costs.TRIAL_SECONDS + costs.SAMPLE_SECONDS * self._samples) * side**3
        cubes = len(RESTORED) if self._keeps_cubes else 0
        memory += costs.POSTERIOR_BYTES * side**3
        return Cost(seconds, memory, 1e5 + 4.01 * cubes * side**3, files=6 + cubes)

    def make(self) -> None:
        from pipeline.learning.hardware import claim_device, device_name

        device = self.observation.config.training.restoring_device
        facts: dict[str, Any] = {"device": device_name(claim_device(device))}
        record = self.provenance()
        with timed("read"):
            cubes = {"true": (truth := self._truth.delta_tb())}
        for case in Case:
            cubes[case.variable("restored")], found = self._restore(truth, case)
            facts |= {case.variable(name): fact for name, fact in plain(found).items()}
        with timed("spectra"):
            telescope = TelescopeTable(self.run, self.observation).load()
            cubes["noise"] = telescope.noise(truth.shape, self.seed)
            spectra = measure(telescope.grid(truth.shape), cubes)
        values = {str(name): array.values for name, array in spectra.data_vars.items()}
        if self._keeps_cubes:
            values |= {name: cubes[name] for name in RESTORED}
        with timed("store"):
            self.place.write(values, replace(record, facts=facts))

    def fact(self, name: str, case: Case) -> Any:
        """One of those that `_restore` gives, or None if an earlier release restored the box."""
        return self.place.record().facts.get(case.variable(name))

    def _restore(self, truth: np.ndarray, case: Case) -> tuple[np.ndarray, dict[str, Any]]:
        from pipeline.learning.restoration import observe_and_restore

        model, seed = load_trained(self.run, self.observation, case), case.noise_seed(self.seed)
        device = self.observation.config.training.restoring_device
        with timed("restore"):
            observed, restored = observe_and_restore(
                model.checkpoint, truth, seed, device, model.imprint
            )
        posterior, coverage = Posterior(model.errors, restored), restored.coverage
        facts: dict[str, Any] = {"point": restored.hydrogen}
        if self.suite.wiggle_shift is None:
            return restored.cube, facts
        with timed("errors"):
            facts["inferred"] = model.hydrogen(posterior)
            facts["doubt"] = model.doubt(Spectrum.of(observed, coverage)) or ""
            del observed
            if case is Case.NOISY:
                samples, delay = map(posterior.sample, range(self._samples)), coverage.delay
                facts["errors"] = measure_errors(
                    delay.grid, truth, restored.cube, samples, delay.flagged
                )
        return restored.cube, facts

    @property
    def _samples(self) -> int:
        """On which the errors are tested. Twins and validation boxes are not reported on."""
        if self.suite.wiggle_shift is None:
            return 0
        return SAMPLES if self.suite.config.box.particles <= BLOCK else SAMPLES // 2

    @property
    def _keeps_cubes(self) -> bool:
        """Validation boxes only calibrate the amplitude, for which their spectra suffice."""
        return split_of(self.seed) == "test"

    @property
    def _truth(self) -> HydrogenBox:
        return HydrogenBox(self.run, self.suite, self.seed)


def _posterior(
    run: RunFolder, suite: Suite, observation: Observation, case: Case, seed: int
) -> Posterior | None:
    """None for a box whose restored cubes are not kept."""
    box = Restoration(run, suite, seed, observation)
    if split_of(seed) != "test" or not box.is_current():
        return None
    model, cube = load_trained(run, observation, case), box.place.read(case.variable("restored"))
    coverage = model.checkpoint.telescope.coverage(cube.shape, case is Case.NOISY)
    point = np.array(box.fact("point", case) or [])
    mean_tb = model.checkpoint.expected_mean(coverage, point)
    return Posterior(model.errors, RestoredMap(cube, coverage, mean_tb, point))


def _error(run: RunFolder, suite: Suite, observation: Observation, seed: int) -> np.ndarray:
    if posterior := _posterior(run, suite, observation, Case.NOISY, seed):
        return posterior.error()
    return np.full(Grid.of(suite.config.box).shape, np.nan, np.float32)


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
