"""Refusing, before any work starts or anything is written, what cannot work."""

import shutil
from dataclasses import dataclass

import numpy as np
from dask.utils import format_bytes

from pipeline.campaign.costs import Budget
from pipeline.campaign.graph import Graph, asked_for, by_group, goals_among
from pipeline.campaign.request import request_of
from pipeline.cluster.launch import check_cluster
from pipeline.config import Config
from pipeline.config.hi_mass import HALO_MASSES
from pipeline.config.observations import Observation
from pipeline.config.prior import Prior
from pipeline.config.suites import suites_of
from pipeline.config.training import RESTORERS
from pipeline.cosmology.power import linear_spectra
from pipeline.errors import WigglesError
from pipeline.hydrogen.halo_model import HaloHydrogen
from pipeline.instrument.dishes import observing_dishes
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.planning import sightline
from pipeline.learning.schedule import late_samples
from pipeline.mesh.grid import Grid
from pipeline.store.inputs import check_inputs
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.store.records import DamageError
from pipeline.tasks.product import STAGES, Product
from pipeline.tasks.telescope import TelescopeTable
from pipeline.tasks.training_boxes import TrainingBoxes


@dataclass(frozen=True)
class Plan:
    pending: list[Product]
    budget: Budget
    notices: list[str]
    """What the user should know."""


def plan_campaign(run: RunFolder, stored: Manifest, config: Config, until: str) -> Plan:
    if until not in STAGES:
        raise WigglesError(f"there is no stage {until!r}; the stages are {', '.join(STAGES)}")
    check_inputs(stored.inputs())
    request = request_of(run, stored, config, until)
    notices = _check_physics(config) + _missing_imports(stored, request)
    for observation in request.observations.values():
        notices += _check_observation(run, observation, until)

    products = asked_for(run, request, until)
    graph = Graph(products)
    for group, rows in by_group(graph.products.values()):
        if problem := group.problem(rows[0].schema()):
            raise DamageError.at(group.name, problem)
    pending = graph.pending(goals_among(products), graph.stored())
    for product in pending:
        if reason := product.why_unmakeable():
            raise WigglesError(reason)
    return Plan(pending, Budget(config, pending), notices)


def check_machine(config: Config, plan: Plan) -> None:
    """Refuse for want of memory, time or a program."""
    if plan.pending:
        check_cluster(config.cluster, plan.budget.needs())
    for product in plan.pending:
        product.check()


def check_disk(run: RunFolder, budget: Budget) -> None:
    needed = int(sum(budget.disk.values()))
    nearest = next(folder for folder in (run.path, *run.path.parents) if folder.exists())
    if needed > (free := shutil.disk_usage(nearest).free):
        advice = ""
        if matter := int(budget.disk.get("matter", 0)):
            advice = f"; storage.matter = false would save {format_bytes(matter)}"
        raise WigglesError(
            f"the run needs {format_bytes(needed)}, but {nearest} has {format_bytes(free)} free"
            + advice
        )


def _check_physics(config: Config) -> list[str]:
    suites, notices = suites_of(config).values(), []
    if not any(suite.seeds for suite in suites):
        raise WigglesError("realizations.train, .validation and .test are all 0")
    physics = [suite.config for suite in suites]
    for cosmology in {c for one in physics for c in (one.cosmology, one.hydrogen_cosmology)}:
        if cosmology.power_table:
            sigma8 = linear_spectra(cosmology).supplied_sigma8
            notices.append(
                f"{cosmology.power_table} implies σ8 = {sigma8:.4f}, "
                f"and is scaled to {cosmology.sigma8}."
            )
    for one in physics:
        gas = HaloHydrogen.at(one.box.redshift, one.hydrogen)
        if one.hydrogen.hi_mass and not gas(np.array(HALO_MASSES)).any():
            raise WigglesError(
                f"hydrogen.hi_mass gives no HI above hydrogen.m_hard = {gas.m_hard:.3g} Msun/h"
            )
    is_drawn_from = config.training.prior == "wide" or any(suite.from_prior for suite in suites)
    if config.prior != Prior() and not is_drawn_from:
        notices.append(
            '[prior] has no effect without training.prior = "wide" or a suite with from_prior.'
        )
    if "paper" in (config.hydrogen.recipe, config.noise.recipe):
        notices.append(
            "The `paper` recipes reproduce the publication; `physical` is more realistic."
        )
    return notices


def _missing_imports(stored: Manifest, request: Manifest) -> list[str]:
    notices = []
    for name, suite in stored.suites.items():
        present = request.suites[name].seeds if name in request.suites else ()
        if suite.imported and (missing := [seed for seed in suite.seeds if seed not in present]):
            notices.append(
                f"The results will lack seed {', '.join(map(str, missing))} of the imported suite "
                f"{name}, which the run has lost or never got. Import that suite again to mend it."
            )
    return notices


def _check_observation(run: RunFolder, observation: Observation, until: str) -> list[str]:
    config = observation.config
    telescope = TelescopeTable(run, observation).load_or_compute()
    if not telescope.kept_modes((min(config.box.particles, config.training.crop),) * 3).any():
        raise WigglesError(
            "the foreground settings and the array leave no mode of these cells observed"
        )
    shape = Grid.of(config.box).shape
    pointings = telescope.pointings(shape)
    dishes, diameter = observing_dishes(config.noise, sightline(config).frequency)
    notices = [
        f"Telescope: {len(dishes)} dishes of {diameter:g} m.",
        f"Observing time: {telescope.hours:,g} h on each of {pointings} pointings, "
        f"{telescope.hours * pointings:,g} h in all.",
    ]
    if isinstance(telescope, Mosaic):
        flagged = telescope.delay_filter(shape).flagged
        notices.append(f"Mosaic: {flagged.sum()} of {len(flagged)} channels are flagged.")
    if until != "observe":
        notices += _check_training(run, observation)
    if not observation.is_first:
        notices.append(f"These settings are the observation {observation.name!r}.")
    return notices


def _check_training(run: RunFolder, observation: Observation) -> list[str]:
    config = observation.config
    training, boxes = config.training, len(TrainingBoxes.of(run, observation).train)
    if not (config.realizations.train or training.suite):
        if training.model == "positivity":
            return ["The training seed 1 is simulated all the same, for its mean T_b."]
        raise WigglesError(
            "realizations.train is 0, so there is nothing to train on; try --until observe"
        )
    if training.model not in RESTORERS:
        from pipeline.learning.restorers import build_restorer

        build_restorer(training)
    if training.loss:
        from pipeline.learning.losses import users_loss

        users_loss(training.loss)
    if training.device == "cuda" and config.cluster.kind == "local":
        from pipeline.learning.hardware import claim_device

        claim_device("cuda", training.processes - 1)
    if training.model != "positivity" and late_samples(training) < boxes:
        return [f"training.steps = {training.steps} is too few to use all {boxes} training boxes."]
    return []
