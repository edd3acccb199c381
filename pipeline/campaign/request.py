"""How a configuration fits into a run: reused, added beside what is there, or refused."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pipeline.config import Config
from pipeline.config.cases import Case
from pipeline.config.keys import digest
from pipeline.config.observations import CODE, Observation, is_about_telescope
from pipeline.config.root import split_of
from pipeline.config.suites import NOWIGGLE, Suite, suites_of
from pipeline.config.training import RESTORERS
from pipeline.errors import WigglesError
from pipeline.instrument.planning import implied_settings
from pipeline.learning.source import source_checksum
from pipeline.store.manifest import Manifest
from pipeline.store.paths import RunFolder
from pipeline.tasks.hydrogen import true_boxes
from pipeline.tasks.model import Model
from pipeline.tasks.restoration import restored_boxes
from pipeline.tasks.training_boxes import split_imported

DEFAULT_OBSERVATION = "default"
WIDTHS = "hydrogen.line_width_scale"

Changes = dict[str, tuple[Any, Any]]
"""The old and the new value of each setting that differs."""


def request_of(run: RunFolder, stored: Manifest, config: Config, until: str) -> Manifest:
    """What one command asks for: its suites, the imported ones, and at most one observation."""
    suites = _suites(run, stored, config)
    if until == "simulate":
        return Manifest(suites)
    trained_on = config.training.suite
    if trained_on and not (trained_on in stored.suites and stored.suites[trained_on].imported):
        raise WigglesError(
            f"training.suite is {trained_on}, and the run has no imported suite of that name: make "
            "it with `wiggles import`, and give that directory as --out"
        )
    observation = _fit_in(run, stored, _unnamed(config))
    if until == "analyze" and config.realizations.test:
        analysis = {
            name: [seed for seed in suite.seeds if split_of(seed) != "train"]
            for name, suite in suites.items()
        }
        if trained_on:
            analysis.pop(trained_on, None)
            if held_out := split_imported(stored.suite(trained_on))[1]:
                analysis[trained_on] = list(held_out)
        observation = replace(observation, analyses=(analysis,))
    return Manifest(suites, {observation.name: observation})


def observation_of(run: RunFolder, stored: Manifest, config: Config) -> Observation:
    without_suites = config.model_copy(update={"suites": {}})
    return request_of(run, stored, without_suites, "observe").observation()


def _suites(run: RunFolder, stored: Manifest, config: Config) -> dict[str, Suite]:
    suites = suites_of(config)
    # Case is folded, as some file systems do.
    known = {name.lower(): suite for name, suite in stored.suites.items()}
    for name, suite in suites.items():
        old = known.get(name.lower(), suite)
        if old.name != name or old.imported:
            raise WigglesError(f"the run already has another suite named {old.name}")
        changes = _changes(old.settings(), suite.settings())
        if changes == {WIDTHS: (None, 1)} and name == NOWIGGLE:
            raise WigglesError(
                f"the run's {name} boxes have no line widths, as in release 0.1.0: to go on with "
                f"them add --set {WIDTHS}=0, or use another directory for hydrogen with widths"
            )
        if changes:
            remedy = "add the change as a suite" if name == NOWIGGLE else "rename the suite"
            raise WigglesError(
                f"the run's {name} boxes were made with other physics ({_describe(changes)}): "
                f"use another directory, or {remedy}"
            )
        # A twin comes first. New boxes must not be paired with ones that were made another way.
        has_old_twin = suite.twin is not None and suites[suite.twin].is_superseded
        suites[name] = replace(suite, is_superseded=old.is_superseded or has_old_twin)
    for name, suite in stored.suites.items():
        if suite.imported:
            suites[name] = replace(suite, seeds=tuple(true_boxes(run, suite).finished()))
    return {name: suite for name, suite in suites.items() if suite.seeds}


def _unnamed(config: Config) -> Observation:
    training, implied = config.training, implied_settings(config)
    if training.model not in RESTORERS:
        implied[CODE] = source_checksum("training.model", training.model)
    if training.loss:
        implied["training.loss_code"] = source_checksum("training.loss", training.loss)
    return Observation("", config, implied=implied, code=implied.get(CODE))


def _fit_in(run: RunFolder, stored: Manifest, new: Observation) -> Observation:
    """As the stored observation that has these settings, or under a new name."""
    differences = {name: _differences(run, stored, name, new) for name in stored.observations}
    name = _name(differences, new)
    if (old := stored.observations.get(name)) is None:
        return replace(new, name=name, is_first=not stored.observations)
    return replace(_comparable(new, old), name=name, is_first=old.is_first)


def _comparable(new: Observation, old: Observation) -> Observation:
    """Format 1 kept no checksum of a user's network, so the first that is seen is taken for it."""
    is_same = old.config.training.model == new.config.training.model and old.code in (
        None,
        new.code,
    )
    if CODE in old.implied or not is_same:
        return new
    return replace(new, implied={key: x for key, x in new.implied.items() if key != CODE})


def _differences(run: RunFolder, stored: Manifest, name: str, new: Observation) -> Changes:
    old = stored.observations[name]
    changes = _changes(old.settings(), _comparable(new, old).settings())
    has_model = any(Model.serving(run, old, case).place.exists() for case in Case)
    if has_model or any(restored_boxes(run, s, old).finished() for s in stored.suites.values()):
        return changes
    # Until there is a model, nothing that is stored depends on how it will be trained.
    return {key: change for key, change in changes.items() if is_about_telescope(key)}


def _name(differences: Mapping[str, Changes], new: Observation) -> str:
    if (name := new.config.observation.name) is not None:
        for known, changes in differences.items():
            if known.lower() == name.lower() and (changes or known != name):
                raise WigglesError(
                    f"the run's observation {known} has other settings ({_describe(changes)}): "
                    "give observation.name a new value, or none"
                )
        return name
    if not differences:
        return DEFAULT_OBSERVATION
    for known, changes in differences.items():
        if not changes:
            return known
    from_first = sorted(next(iter(differences.values())).items())
    name = "+".join(f"{key.split('.')[-1]}={_short(value)}" for key, (_, value) in from_first)
    name = re.sub(r"[^\w.=+-]", "_", name)
    is_usable = len(name) <= 60 and name not in differences
    return name if is_usable else f"variant-{digest(new.settings())}"


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Changes:
    return {
        key: (old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)
    }


def _describe(changes: Changes) -> str:
    return "; ".join(
        f"{key} was {_short(old)}, not {_short(new)}" for key, (old, new) in changes.items()
    )


def _short(value: Any) -> str:
    return "unset" if value is None else str(value).removesuffix(".0")[:24]
