"""Gather what the physics checks need, and make those that apply to a run."""

from collections.abc import Iterator

import numpy as np

from pipeline.analysis.validation import (
    errors,
    hydrogen,
    illustris,
    instrument,
    linear,
    mosaic,
    publication,
)
from pipeline.analysis.validation.check import Finding
from pipeline.config import Config
from pipeline.config.cases import Case
from pipeline.config.observations import Observation
from pipeline.config.suites import NOWIGGLE, WIGGLE, Suite
from pipeline.instrument.mosaic import Mosaic
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.tasks.calibration import CalibrationTable
from pipeline.tasks.hydrogen import HydrogenBox, true_boxes
from pipeline.tasks.power import PowerTable
from pipeline.tasks.restoration import Restoration, restored_seeds
from pipeline.tasks.telescope import TelescopeTable

# Checks that read more than a box's diagnostics take a sample, so that large runs stay quick.
SAMPLE_BOXES, SAMPLE_CELLS = 8, 128
LARGE_BOX, LARGEST_NOISE_CUBE = 256, 512


def examine(
    run: RunFolder, manifest: Manifest, observation: Observation | None
) -> Iterator[Finding]:
    # Each cosmology once, under the name of its first suite.
    seen = set()
    for suite in manifest.suites.values():
        table = PowerTable(run, suite.config.cosmology)
        if not suite.imported and table.key not in seen and table.place.exists():
            seen.add(table.key)
            name = suite.name.removesuffix(f"_{NOWIGGLE}")
            label = "" if name == NOWIGGLE else f" ({name})"
            yield from linear.check_nowiggle(table.load(), table.cosmology, label)
    suite = manifest.suite(NOWIGGLE)
    if boxes := [HydrogenBox(run, suite, seed) for seed in true_boxes(run, suite).finished()]:
        yield from _sky(run, boxes, suite.config)
    if observation is not None:
        yield from _telescope(run, boxes[:SAMPLE_BOXES], observation)
        yield from _errors(run, manifest, observation)


def _errors(run: RunFolder, manifest: Manifest, observation: Observation) -> Iterator[Finding]:
    """On boxes drawn from a wide model's own prior if there are any, or on the wiggle suite."""
    config = observation.config
    own = Suite(WIGGLE, config, (), 1.0, from_prior=True).settings()
    is_wide = config.training.prior == "wide"
    drawn = [one for one in manifest.suites.values() if is_wide and one.settings() == own]
    for suite in (*drawn, *filter(None, [manifest.suites.get(WIGGLE)])):
        boxes = [
            Restoration(run, suite, x, observation) for x in restored_seeds(run, suite, observation)
        ]
        if boxes := [box for box in boxes if box.fact("errors", Case.NOISY)]:
            # A model that learnt from imported boxes need not know the run's own hydrogen.
            if not config.training.suite:
                measured = [box.fact("errors", Case.NOISY) for box in boxes]
                yield from errors.check_errors(measured, suite.from_prior or not is_wide)
                yield errors.check_refusals([bool(box.fact("doubt", Case.NOISY)) for box in boxes])
            return


def _sky(run: RunFolder, boxes: list[HydrogenBox], config: Config) -> Iterator[Finding]:
    if config.hydrogen.recipe == "physical":
        diagnostics = [box.place.record().facts["diagnostics"] for box in boxes]
        mass_function = CalibrationTable(run, config).mass_function()
        yield from hydrogen.check_hydrogen(diagnostics, config, mass_function)
    # The hydrogen of format 1 was not made to match, and its runs validate as they did.
    if illustris.is_comparable(config) and boxes[0].place.record().release:
        sample = boxes[: SAMPLE_BOXES if config.box.particles <= LARGE_BOX else SAMPLE_BOXES // 2]
        yield from illustris.check_power((box.delta_tb() / box.mean_tb for box in sample), config)
    if publication.has_its_halos(config):
        masses = [box.halos().mass for box in boxes[:SAMPLE_BOXES]]
        yield publication.check_lightest_halo(np.concatenate(masses))


def _telescope(
    run: RunFolder, boxes: list[HydrogenBox], observation: Observation
) -> Iterator[Finding]:
    config, telescope = observation.config, TelescopeTable(run, observation).load()
    yield from instrument.check_coverage(telescope, config)
    if isinstance(telescope, Mosaic):
        for box in boxes[:1]:
            yield from mosaic.check_mosaic(telescope, box.delta_tb((slice(SAMPLE_CELLS),) * 3))
        return
    if (cells := max(SAMPLE_CELLS, 2 * telescope.tile)) <= LARGEST_NOISE_CUBE:
        yield from instrument.check_noise(telescope.noise((cells,) * 3, seed=1), telescope, config)
    if boxes and publication.has_its_survey(config):
        signals = [box.delta_tb((slice(SAMPLE_CELLS),) * 3) for box in boxes]
        shape = signals[0].shape
        noises = [telescope.noise(shape, box.seed) for box in boxes]
        yield from publication.check_crossing(telescope.grid(shape), signals, noises)
