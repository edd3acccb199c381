"""A run's boxes, for a training loop of the user's own."""

from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.api.arguments import ConfigLike, as_config, as_seed, expect
from pipeline.campaign.request import observation_of
from pipeline.config.cases import Case
from pipeline.config.suites import NOWIGGLE
from pipeline.errors import WigglesError
from pipeline.learning.samples import Sampler, crop_shape, mean_of_first
from pipeline.store.manifest import load_manifest
from pipeline.store.paths import RunFolder
from pipeline.tasks.telescope import TelescopeTable
from pipeline.tasks.training_boxes import TrainingBoxes

if TYPE_CHECKING:
    from pipeline.learning.pairs import Pairs

SPLITS = ("train", "validation")


def training_pairs(
    directory: str | Path,
    config: ConfigLike | None = None,
    *,
    split: str = "train",
    noisy: bool = True,
    length: int = 1000,
    seed: int = 0,
) -> "Pairs":
    """A torch Dataset of `length` (observed, true) crops in mK, drawn as our training draws them.

    `config` gives the telescope, `training.crop`, `training.prior` and `training.suite`, and
    defaults to that of the run's first observation. Another `seed` gives other pairs.
    """
    from pipeline.learning.pairs import Pairs

    expect(noisy, bool | np.bool, "noisy", "True or False")
    if expect(length, Integral, "length", "a whole number") < 1 or (seed := as_seed(seed)) < 0:
        raise WigglesError("length should be positive, and seed should not be negative")
    if split not in SPLITS:
        raise WigglesError(f'split should be "train" or "validation", not {split!r}')
    run = RunFolder.at(directory)
    manifest = load_manifest(run)
    usual = manifest.observation_if_any(None) or manifest.suite(NOWIGGLE)
    observation = observation_of(
        run, manifest, usual.config if config is None else as_config(config)
    )
    every = TrainingBoxes.of(run, observation)
    train, boxes = (
        [box for box in getattr(every, name) if all(need.place.exists() for need in box.needs())]
        for name in ("train", split)
    )
    if not (train and boxes):
        matter = ", with its matter" if observation.config.training.prior == "wide" else ""
        raise WigglesError(f"the run has no finished box of the {split} split{matter}")
    telescope = TelescopeTable(run, observation).load_or_compute()
    sampler = Sampler(
        boxes,
        None,
        crop_shape(observation.config.training.crop, boxes[0].shape[0], telescope),
        mean_of_first(train),
        telescope,
        Case.of(noisy),
        # The splits must not share their noise.
        len(SPLITS) * seed + SPLITS.index(split),
        crops_per_block=1,
    )
    return Pairs(sampler, int(length))
