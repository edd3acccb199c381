"""An observation's telescope. Its noise and the observed cubes are drawn again when needed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from pipeline.config.cases import Case
from pipeline.config.keys import digest
from pipeline.config.observations import Observation, is_about_telescope
from pipeline.config.suites import Suite
from pipeline.errors import WigglesError
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.planning import implied_settings, plan_telescope
from pipeline.instrument.telescope import Telescope
from pipeline.mesh.grid import Grid
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.store.tables import read_table
from pipeline.tasks.hydrogen import HydrogenBox
from pipeline.tasks.product import Cost, Lazy, TableProduct

NOISE = {"long_name": "thermal noise", "units": "mK"}
OBSERVED = {
    Case.NOISE_FREE: {"long_name": "masked ΔT_b", "units": "mK"},
    Case.NOISY: {"long_name": "masked ΔT_b with noise", "units": "mK"},
}


@dataclass(frozen=True, eq=False)
class TelescopeTable(TableProduct[Telescope]):
    kind, stage, content = "observe", "observe", Telescope
    is_quick = True

    observation: Observation

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest) -> Iterator[Self]:
        return (cls(run, observation) for observation in manifest.observations.values())

    @classmethod
    def variables(
        cls, run: RunFolder, suite: Suite, observation: Observation | None
    ) -> dict[str, Lazy]:
        if observation is None:
            return {}
        telescope = cls(run, observation).load()
        variables = {
            "noise": Lazy(NOISE, partial(telescope.noise, Grid.of(suite.config.box).shape))
        }
        for case in Case:
            read = partial(_observed, run, suite, telescope, case)
            variables[case.variable("observed")] = Lazy(OBSERVED[case], read)
        return variables

    @cached_property
    def key(self) -> str:
        # The cells, redshift and cosmology are the run's, which never change.
        used = {key: x for key, x in self.observation.settings().items() if is_about_telescope(key)}
        return f"survey-{digest(used)}"

    @property
    def cost(self) -> Cost:
        if self.observation.config.telescope.is_mosaic:
            return Cost(1, disk=1.1e6, files=19)
        return Cost(0.5, disk=1e5, files=13)

    def why_unmakeable(self) -> str | None:
        with suppress(WigglesError):
            if (
                implied_settings(self.observation.config).items()
                <= self.observation.settings().items()
            ):
                return None
        return (
            f"the telescope of the observation {self.observation.name} is one that an earlier "
            "release got wrong, so put it back from a backup, or repeat `wiggles run` for a new one"
        )

    def load(self) -> Telescope:
        is_mosaic = self.observation.config.telescope.is_mosaic
        return read_table(self.place.checked(), Mosaic if is_mosaic else Telescope)

    def compute(self) -> Telescope:
        return plan_telescope(self.observation.config)


def _observed(
    run: RunFolder, suite: Suite, telescope: Telescope, case: Case, seed: int
) -> np.ndarray:
    return telescope.observe(HydrogenBox(run, suite, seed).delta_tb(), case.noise_seed(seed))
