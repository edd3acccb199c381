"""A run's finished realizations, and its settings, as users open them."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from pipeline.api.arguments import as_seed
from pipeline.api.mapping import within_task
from pipeline.api.posteriors import Posteriors
from pipeline.config import Config
from pipeline.config.loading import with_overrides
from pipeline.config.suites import NOWIGGLE, WIGGLE
from pipeline.instrument.planning import sightline
from pipeline.mesh.grid import Grid
from pipeline.store.inputs import check_inputs
from pipeline.store.manifest import load_manifest
from pipeline.store.paths import RunFolder
from pipeline.store.schema import seed_coordinates
from pipeline.tasks import product_types
from pipeline.tasks.hydrogen import HydrogenBox, true_boxes
from pipeline.tasks.product import Lazy
from pipeline.tasks.restoration import restored_seeds, stored_spectra

FREQUENCY = {"long_name": "observed frequency", "units": "MHz"}


def open(
    directory: str | Path, suite: str = NOWIGGLE, observation: str | None = None
) -> xr.Dataset:
    """A suite's finished realizations, lazily, one box a chunk.

    `observation` names the one behind `noise`, `observed*` and `restored*`, and defaults to the
    run's first. Seeds that were not restored, or whose matter was not kept, hold NaN there.
    """
    run = RunFolder.at(directory)
    manifest = load_manifest(run)
    check_inputs(manifest.inputs())
    boxes, seen_by = manifest.suite(suite), manifest.observation_if_any(observation)
    box, seeds = boxes.config.box, true_boxes(run, boxes).finished()
    attributes = {"suite": suite, "box_size": box.size, "redshift": box.redshift}
    if seen_by is not None:
        attributes["observation"] = seen_by.name
    lazies = {
        name: lazy
        for kind in product_types()
        for name, lazy in kind.variables(run, boxes, seen_by).items()
    }
    variables = {
        name: (
            ("realization", *lazy.dimensions),
            _stack(name, lazy, seeds, (box.particles,) * len(lazy.dimensions)),
            {**lazy.attributes, **attributes},
        )
        for name, lazy in lazies.items()
    }
    coordinates = box_coordinates(boxes.config).assign(seed_coordinates(seeds))
    dataset = xr.Dataset(variables, coordinates, attributes)
    for name, lazy in lazies.items():
        if lazy.posterior:
            Posteriors.attach(dataset[name], [partial(lazy.posterior, seed) for seed in seeds])
    return dataset


def open_halos(directory: str | Path, seed: int, suite: str = NOWIGGLE) -> xr.Dataset:
    """One realization's resolved halos, in real space.

    A test seed is in several suites. The attributes `suite` and `seed` say whose halos these are.
    """
    run, seed = RunFolder.at(directory), as_seed(seed)
    halos = HydrogenBox(run, load_manifest(run).suite(suite), seed).halos()
    return halos.assign_attrs(suite=suite, seed=seed)


def open_spectra(
    directory: str | Path, suite: str = WIGGLE, observation: str | None = None
) -> xr.Dataset:
    """The spectra of a suite's restored boxes, by `realization` and `field`."""
    run = RunFolder.at(directory)
    manifest = load_manifest(run)
    chosen = run, manifest.suite(suite), manifest.observation(observation)
    return stored_spectra(*chosen, restored_seeds(*chosen))


def open_config(
    directory: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    suite: str = NOWIGGLE,
    observation: str | None = None,
) -> Config:
    """The settings behind a suite and an observation, with any changes."""
    manifest = load_manifest(RunFolder.at(directory))
    boxes = manifest.suite(suite)
    config = boxes.config
    if seen_by := manifest.observation_if_any(observation):
        run_config = seen_by.config
        noise = run_config.noise
        # Every suite is seen through the run's one telescope.
        if config.cosmology != run_config.telescope_cosmology:
            noise = noise.model_copy(update={"cosmology": run_config.telescope_cosmology})
        names = ["telescope", "foreground", "training", "observation"]
        names += [] if boxes.from_prior else ["prior"]
        sections = {name: getattr(run_config, name) for name in names}
        config = config.model_copy(update=sections | {"noise": noise})
    return with_overrides(config, overrides or {})


def box_coordinates(config: Config) -> xr.Coordinates:
    """x, y and z, and the frequency of each z in the flat approximation about the box's centre."""
    grid, line = Grid.of(config.box), sightline(config)
    channels = (grid.centres(2) - grid.size / 2) / grid.cell_size
    frequency = line.frequency - line.channel_width * channels
    return grid.coordinates().assign(frequency=("z", frequency, FREQUENCY))


def _stack(name: str, lazy: Lazy, seeds: list[int], shape: tuple[int, ...]) -> dask.array.Array:
    """One lazy chunk for each seed."""
    if not seeds:
        return dask.array.empty((0, *shape), dtype=lazy.dtype)
    return dask.array.from_array(np.array(seeds), chunks=1).map_blocks(
        partial(_one_row, lazy.read),
        new_axis=list(range(1, len(shape) + 1)),
        chunks=(1, *shape),
        meta=np.empty((0,) * (len(shape) + 1), lazy.dtype),
        token=name,
    )


def _one_row(read: Callable[[int], np.ndarray], seed: np.ndarray) -> np.ndarray:
    return within_task(read, int(seed[0]))[None]
