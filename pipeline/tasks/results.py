"""results.json and report.html for one set of restored boxes.

They are kept under a name for that set, whatever the run grows into later.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import xarray as xr

from pipeline import __version__
from pipeline.analysis.bao import Template
from pipeline.analysis.fidelity import amplitude_by_box
from pipeline.analysis.results import (
    FORMAT,
    UNITS,
    Corrections,
    analyse_suite,
    fit_corrections,
    plain,
)
from pipeline.analysis.validation.check import Check
from pipeline.config.cases import Case
from pipeline.config.keys import digest
from pipeline.config.observations import Analysis, Observation
from pipeline.config.suites import WIGGLE, Suite, physics_settings
from pipeline.cosmology.background import growth_rate
from pipeline.errors import WigglesError
from pipeline.hydrogen.prior import draw_point, values_at
from pipeline.instrument.telescope import Telescope
from pipeline.mesh.grid import Grid
from pipeline.store.folders import Folder
from pipeline.store.inputs import freeze_config
from pipeline.store.manifest import Manifest, load_manifest
from pipeline.store.paths import RunFolder
from pipeline.tasks.findings import examine
from pipeline.tasks.hardships import HardshipTable
from pipeline.tasks.hydrogen import HydrogenBox
from pipeline.tasks.model import Model
from pipeline.tasks.power import PowerTable
from pipeline.tasks.product import Cost, Product
from pipeline.tasks.restoration import Restoration, stored_spectra
from pipeline.tasks.telescope import TelescopeTable
from pipeline.tasks.training_boxes import TrainingBoxes
from pipeline.tasks.wide_amplitude import WideAmplitude

if TYPE_CHECKING:
    from pipeline.report.maps import Scene

RESULTS, REPORT = "results.json", "report.html"


@dataclass(frozen=True, eq=False)
class Results(Product):
    kind, stage = "report", "analyze"
    follows_inputs = uses_torch = True

    observation: Observation
    suites: Mapping[str, Suite]
    analysis: Analysis

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest) -> Iterator[Self]:
        for observation in manifest.observations.values():
            yield from (cls(run, observation, manifest.suites, one) for one in observation.analyses)

    @property
    def place(self) -> Folder:
        folder = self.run.observations / self.observation.name
        return Folder(self.run, folder / digest(self.analysis))

    @property
    def subject(self) -> str:
        return self.observation.name

    def needs(self) -> list[Product]:
        needs: list[Product] = [Model.serving(self.run, self.observation, case) for case in Case]
        for name, seeds in self.analysis.items():
            suite = self.suites[name]
            needs.append(PowerTable(self.run, suite.config.cosmology))
            needs += [Restoration(self.run, suite, seed, self.observation) for seed in seeds]
        return [*needs, *WideAmplitude.if_any(self.run, self.observation), *self._hardships]

    @property
    def cost(self) -> Cost:
        return Cost(15, disk=1.5e6 * len(self.analysis), files=6)

    def make(self) -> None:
        from pipeline.report.pages import report_page

        record, manifest = self.provenance(), load_manifest(self.run)
        telescope = TelescopeTable(self.run, self.observation).load()
        findings = list(examine(self.run, manifest, self.observation))
        checks = [finding for finding in findings if isinstance(finding, Check)]
        results = plain(
            self._measure(telescope)
            | {"validation": [asdict(check) | {"verdict": check.verdict} for check in checks]}
        )
        page = report_page(results, self._other_times(manifest), self._scene(telescope), findings)
        with self.place.writing(record) as folder:
            (folder / RESULTS).write_text(json.dumps(results, indent=1, allow_nan=False))
            (folder / REPORT).write_bytes(page.encode())

    def _measure(self, telescope: Telescope) -> dict[str, Any]:
        run, observation, config = self.run, self.observation, self.observation.config
        spectra = {
            name: stored_spectra(run, self.suites[name], observation, seeds)
            for name, seeds in self.analysis.items()
        }
        corrections = amplitude_corrections(run, observation)
        pointings = telescope.pointings(Grid.of(config.box).shape)
        return {
            "format": FORMAT,
            "package_version": __version__,
            "observation": observation.name,
            "units": UNITS,
            "settings": freeze_config(config),
            "observing_time": {
                "hours_per_pointing": telescope.hours,
                "pointings": pointings,
                "total_hours": telescope.hours * pointings,
            },
            "amplitude_correction": {
                "seeds": TrainingBoxes.of(run, observation).validation_seeds,
                **corrections,
            },
            "training_may_have_wiggles": config.training.suite is not None,
            "suites": {
                name: self._suite(self.suites[name], spectra, corrections)
                for name in spectra
                if self.suites[name].wiggle_shift is not None and name != config.training.suite
            },
            "training": {
                case: Model.serving(run, observation, case).load().history for case in Case
            },
            "hardships": next((one.load().table() for one in self._hardships), None),
        }

    @property
    def _hardships(self) -> list[HardshipTable]:
        first = HydrogenBox(self.run, self.suites[WIGGLE], self.analysis[WIGGLE][0])
        return HardshipTable.if_any(self.observation, first)

    def _suite(
        self, suite: Suite, spectra: Mapping[str, xr.Dataset], corrections: Corrections
    ) -> dict[str, Any]:
        config, boxes, alpha = suite.config, spectra[suite.name], suite.wiggle_shift or 1.0
        template = Template(
            Grid.of(config.box),
            PowerTable(self.run, config.cosmology).load(),
            growth_rate(config.cosmology, config.box.scale_factor),
        )
        each_box = self._each_box(suite, boxes, corrections)
        twin = spectra[suite.twin].sel(realization=boxes.realization) if suite.twin else None
        if config.box.paired and twin is not None:
            boxes, twin = _mean_of_pairs(boxes), _mean_of_pairs(twin)
        own, usual = physics_settings(config), physics_settings(self.observation.config)
        return {
            "imported": suite.imported is not None,
            "twin": suite.twin,
            "expected_alpha": alpha,
            "changed_settings": {key: x for key, x in own.items() if x != usual.get(key)},
            "from_prior": suite.from_prior,
            "boxes": each_box,
        } | analyse_suite(boxes, twin, template, corrections, alpha)

    def _each_box(
        self, suite: Suite, spectra: xr.Dataset, corrections: Corrections
    ) -> dict[str, Any]:
        seeds = self.analysis[suite.name]
        table: dict[str, Any] = {"seeds": seeds}
        if suite.from_prior:
            table["drawn"] = [values_at(suite.config.prior, draw_point(seed)) for seed in seeds]
        restorations = [Restoration(self.run, suite, seed, self.observation) for seed in seeds]
        for case in Case:
            table[case] = amplitude_by_box(spectra, case.variable("restored"), corrections[case])
            if self.observation.config.training.prior == "wide":
                table[case]["inferred"] = [one.fact("inferred", case) for one in restorations]
            table[case]["doubts"] = [one.fact("doubt", case) for one in restorations]
        table[Case.NOISY]["errors"] = [one.fact("errors", Case.NOISY) for one in restorations]
        return table

    def _scene(self, telescope: Telescope) -> "Scene":
        from pipeline.report.maps import SLAB_CELLS, WIDEST_MAP, Scene

        suite, seed = self.suites[WIGGLE], self.analysis[WIGGLE][0]
        box = HydrogenBox(self.run, suite, seed)
        restored = Restoration(self.run, suite, seed, self.observation).place
        slab = (slice(WIDEST_MAP), slice(SLAB_CELLS), slice(WIDEST_MAP))
        truth = box.delta_tb()
        slabs = {"true": truth[slab]}
        for case in Case:
            # A copy, so that the observed cube is freed.
            slabs[f"observed_{case}"] = telescope.observe(truth, case.noise_seed(seed))[slab].copy()
            slabs[f"restored_{case}"] = restored.read(case.variable("restored"), slab)
        return Scene(self.observation.config, telescope, seed, slabs, box.mean_tb, box.halos())

    def _other_times(self, manifest: Manifest) -> list[dict[str, Any]]:
        """The latest results of the observations that differ from this one only in their hours."""
        own, anytime, found = self.observation.settings(), {"noise.hours": None}, []
        for other in manifest.observations.values():
            if other.settings() != own and other.settings() | anytime == own | anytime:
                # One that is unfinished, or that its owner has spoilt, must not cost this report.
                with suppress(FileNotFoundError, ValueError):
                    found.append(
                        json.loads((latest_folder(self.run, other) / RESULTS).read_bytes())
                    )
        return [results for results in found if results.get("format") == FORMAT]


def latest_folder(run: RunFolder, observation: Observation) -> Path:
    """Where users find an observation's results."""
    return run.path if observation.is_first else run.observations / observation.name


def amplitude_corrections(run: RunFolder, observation: Observation) -> Corrections:
    """For each case, from the spectra of the validation boxes unless the model is wide."""
    if tables := WideAmplitude.if_any(run, observation):
        if not tables[0].is_current():
            raise WigglesError(f"the observation {observation.name} has no results yet")
        return tables[0].corrections()
    config, boxes = observation.config, TrainingBoxes.of(run, observation)
    seeds, suite = boxes.validation_seeds, boxes.suite
    if not all(Restoration(run, suite, seed, observation).is_current() for seed in seeds):
        raise WigglesError(f"the observation {observation.name} has no results yet")
    spectra = stored_spectra(run, suite, observation, seeds) if seeds else None
    return fit_corrections(spectra, config.foreground.k_min)


def _mean_of_pairs(spectra: xr.Dataset) -> xr.Dataset:
    """Paired boxes have the same linear power, so counting both would understate every error."""
    first = ((spectra.realization - 1) | 1).rename("first")
    return spectra.groupby(first).mean(keep_attrs=True).rename(first="realization")
