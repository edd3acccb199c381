"""Making a suite from other programs' files. Each is read in full before anything is written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pipeline.api.imported_boxes import ImportedCube, ImportedSnapshot, open_snapshots, resized
from pipeline.campaign.request import request_of
from pipeline.config import Config
from pipeline.config.keys import digest
from pipeline.config.loading import load_config, with_overrides
from pipeline.config.root import seeds_of
from pipeline.config.suites import NOWIGGLE, Imported, Suite, suites_of
from pipeline.errors import WigglesError
from pipeline.formats.sources import is_cube
from pipeline.hydrogen.calibration import Calibration, take_census
from pipeline.numerics.threads import use_threads
from pipeline.store.coordination import coordinating, existing_manifest
from pipeline.store.inputs import check_inputs, keep_inputs
from pipeline.store.manifest import Manifest, save_manifest
from pipeline.store.paths import NOWHERE, RunFolder
from pipeline.tasks.calibration import CalibrationTable
from pipeline.tasks.hydrogen import HydrogenBox
from pipeline.tasks.matter import MatterBox
from pipeline.tasks.product import BoxProduct

SUITE_SECTIONS = ("cosmology.", "halos.", "hydrogen.")

Notice = Callable[[str], None]


@dataclass(frozen=True)
class Sources:
    paths: Sequence[Path]
    catalogues: Sequence[Path] = ()
    dataset: str | None = None
    length_unit: str | None = None
    mean_tb: float | None = None
    """In mK, for cubes that hold δ or 1 + δ."""


def import_suite(
    run: RunFolder,
    name: str,
    sources: Sources,
    config: Config | None,
    overrides: Mapping[str, Any],
    notice: Notice,
) -> list[int]:
    """Add a suite, or complete and repair one made from the same data. Return its seeds.

    `config` is the run's, and is needed only for a new one. `overrides` apply to this suite alone.
    """
    manifest = existing_manifest(run)
    check_inputs(manifest.inputs())
    if config is None and not manifest.suites:
        raise WigglesError(f"{run.path} holds no run yet: give the new one's configuration too")
    config = config or manifest.suite(NOWIGGLE).config
    request_of(run, manifest, config, "simulate")
    if other := [key for key in overrides if not key.lower().startswith(SUITE_SECTIONS)]:
        raise WigglesError(
            f"an import may change only cosmology, halos and hydrogen settings, not {other[0]}"
        )
    # A name that a configuration could not give to a suite is refused in the same words.
    if list(load_config(overrides={f"suites.{name}.wiggle_shift": 1}).suites) != [name]:
        raise WigglesError(f"{name!r} cannot be the name of a suite")
    if manifest.suites:
        # If the run is busy, say so now and not after the halos have been found.
        with coordinating(run):
            pass
    physics = with_overrides(config, overrides)
    boxes = _open(sources, physics)
    cells, contents = _inspect(boxes, physics)
    seeds = tuple(seeds_of("test", len(boxes)))
    suite = Suite(name, resized(physics, cells, boxes[0].path), seeds, 1.0)
    identity = digest(suite.settings() | {"contents": contents})
    _check_name(manifest, config, name, identity)

    with use_threads(config.cluster.threads):
        snapshots = [box for box in boxes if isinstance(box, ImportedSnapshot)]
        catalogues, calibration = _calibrate(snapshots, suite.config, notice)
        paths = tuple(str(box.path.absolute()) for box in boxes)
        most_halos = max((halos.sizes["halo"] for halos in catalogues), default=0)
        with coordinating(run) as manifest:
            _check_name(manifest, config, name, identity)
            if not manifest.suites:
                manifest = request_of(run, manifest, keep_inputs(run, config), "simulate")
            origin = Imported(identity, paths, most_halos)
            suite = replace(suite, config=keep_inputs(run, suite.config), imported=origin)
            manifest = manifest.including(Manifest({name: suite}))
            # From here on, a box that is not in the store is one that `verify` reports.
            cubes = [HydrogenBox(run, suite, seed) for seed in seeds]
            manifest = manifest.having_made(cube.place.address for cube in cubes)
            save_manifest(run, manifest)
            _prepare(cubes)
            if calibration is None:
                _store_cubes(cubes, boxes, notice)
            else:
                kept = _store_snapshots(cubes, snapshots, catalogues, calibration, notice)
                save_manifest(run, manifest.having_made(box.place.address for box in kept))
    return list(seeds)


def _check_name(manifest: Manifest, config: Config, name: str, identity: str) -> None:
    taken: dict[str, str | None] = dict.fromkeys(suites_of(config))
    for other, suite in manifest.suites.items():
        taken[other] = suite.imported.digest if suite.imported else None
    for other, its_identity in taken.items():
        if other.lower() == name.lower() and (other, its_identity) != (name, identity):
            raise WigglesError(
                f"the run already has a suite named {other}, of other data or settings: "
                "choose another name"
            )


def _open(sources: Sources, config: Config) -> Sequence[ImportedCube | ImportedSnapshot]:
    cubes = [is_cube(path, sources.dataset) for path in sources.paths]
    if len(set(cubes)) != 1:
        for path, cube in zip(sources.paths, cubes, strict=True):
            if not cube:
                open_snapshots([path], [], config, sources.dataset, sources.length_unit)
        raise WigglesError("a suite is made of one or more snapshots, or of cubes, but not of both")
    if not cubes[0]:
        if sources.mean_tb is not None:
            raise WigglesError("a mean T_b is for cubes, and these are snapshots")
        return open_snapshots(
            sources.paths, sources.catalogues, config, sources.dataset, sources.length_unit
        )
    if sources.catalogues or sources.length_unit:
        raise WigglesError("halos and a length unit are for snapshots, and these are cubes")
    if sources.mean_tb is not None and not 0 < sources.mean_tb < np.inf:
        raise WigglesError(f"the mean T_b should be positive, not {sources.mean_tb}")
    return [ImportedCube(path, sources.dataset, sources.mean_tb) for path in sources.paths]


def _inspect(
    boxes: Sequence[ImportedCube | ImportedSnapshot], config: Config
) -> tuple[int, list[str]]:
    """The cells per side of every box, and each one's digest."""
    sides = []
    seen: dict[str, Path] = {}
    for box in boxes:
        cells, contents = box.inspect(config)
        sides.append(cells)
        if cells != sides[0]:
            raise WigglesError(
                f"{box.path} is {cells} cells a side and {boxes[0].path} is {sides[0]}: "
                "import them as two suites"
            )
        if contents in seen:
            raise WigglesError(f"{box.path} is the same box as {seen[contents]}")
        seen[contents] = box.path
    return sides[0], list(seen)


def _calibrate(
    snapshots: Sequence[ImportedSnapshot], config: Config, notice: Notice
) -> tuple[list[xr.Dataset], Calibration | None]:
    """The halos of each snapshot, and the hydrogen's calibration on them all if there are any."""
    if not snapshots:
        return [], None
    stored, cells = snapshots[0].stored, config.box.particles**3
    if stored.count < cells:
        notice(
            f"With {stored.count / cells:.2g} particles a cell, the discreteness of the "
            "particles will show in the cubes at high k."
        )
    censuses, catalogues = [], []
    for box in snapshots:
        matter, halos = box.matter_and_halos(config)
        censuses.append(take_census(matter, halos, stored.particle_mass))
        catalogues.append(halos)
        del matter
        notice(
            f"{box.path}: {stored.count:,} particles of {stored.particle_mass:.3g} Msun/h in "
            f"{config.box.size:g} Mpc/h, and {halos.sizes['halo']:,} halos"
        )
    return catalogues, CalibrationTable(NOWHERE, config).from_censuses(censuses)


def _prepare(rows: Sequence[BoxProduct]) -> None:
    """Give each a row, and clear whatever of an earlier import is damaged."""
    group, schema, seeds = rows[0].group, rows[0].schema(), [row.seed for row in rows]
    if group.problem(schema):
        group.rebuild(schema, seeds)
    group.prepare(schema, seeds)
    for row in rows:
        if row.place.exists() and row.place.problem():
            row.place.forget()


def _store_cubes(cubes: Sequence[HydrogenBox], files: Sequence[Any], notice: Notice) -> None:
    for cube, file in zip(cubes, files, strict=True):
        if not cube.place.exists():
            values = file.read(cube.suite.config)
            mean = float(values.mean(dtype=float))
            # Fluctuations alone do not tell their mean, unless it was given.
            known = mean if values.min() >= 0 else file.mean_tb or np.nan
            cube.place.write({"delta_tb": values - mean, "mean_tb": known}, cube.provenance())
        notice(f"Seed {cube.seed}: {file.path}")


def _store_snapshots(
    cubes: Sequence[HydrogenBox],
    snapshots: Sequence[ImportedSnapshot],
    catalogues: Sequence[xr.Dataset],
    calibration: Calibration,
    notice: Notice,
) -> list[MatterBox]:
    """Return the matter that is kept."""
    config = cubes[0].suite.config
    matter = [MatterBox(cube.run, cube.suite, cube.seed) for cube in cubes]
    if config.storage.matter:
        _prepare(matter)
    for cube, kept, snapshot, halos in zip(cubes, matter, snapshots, catalogues, strict=True):
        # Painted again, so that memory holds one box however many there are.
        fields, _ = snapshot.matter_and_halos(config, halos)
        if config.storage.matter:
            kept.store(fields, halos)
        cube.store(fields, halos, config, calibration)
        del fields
        notice(f"Seed {cube.seed}: {snapshot.path}")
    return matter if config.storage.matter else []
