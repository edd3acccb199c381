"""How a model was made and where it holds, in words."""

import math

from pipeline.instrument.imagined import DEPTHS, MOST_FLAGS_LEARNT
from pipeline.learning.trained import NEAR_REDSHIFT, Trained


def record_of(model: Trained) -> dict[str, str]:
    config, history = model.config, model.checkpoint.history
    box, training, noise = config.box, config.training, config.noise
    redshifts = config.trained_redshifts
    boxes = f"{config.realizations.train} boxes without wiggles, of {box.particles}³ cells"
    if training.suite:
        boxes = f"the imported suite {training.suite}, which may have wiggles"
    minutes = math.ceil(sum(one["seconds"] for one in history) / 60)
    arrays = ["a table of dishes" if noise.dish_table else noise.array, *training.arrays]
    cut, cosmology = model.checkpoint.telescope.describe_filter(), config.cosmology
    record = {
        "Made from": f"{boxes}, at z = {_listed(redshifts)}",
        "Network": f"{training.model}, after {training.steps} steps in {minutes} min",
        "Errors": f"fitted to {model.errors.mocks} restored mocks",
        "Cosmology": f"Ω_m = {cosmology.omega_m:g}, h = {cosmology.h:g}, σ8 = {cosmology.sigma8:g}",
        "Cells": f"{box.cell_size:g} Mpc/h",
        "Redshift": f"{box.redshift:g}",
        "Array": ", ".join(dict.fromkeys(arrays)),
        "Telescope": f"ideal, keeping {cut}",
        "Noise": f"none, or that of {noise.hours:g} h a pointing, by the {noise.recipe} recipe",
        "Hydrogen": f"one guess, of the {config.hydrogen.recipe} recipe",
    }
    if config.telescope.is_mosaic:
        hours = [end for ends, _ in DEPTHS for end in ends]
        span = [max(redshifts[0] - NEAR_REDSHIFT, 0), redshifts[-1] + NEAR_REDSHIFT]
        record |= {
            "Redshift": _listed(span, " to "),
            "Telescope": f"mosaic or ideal, with up to {MOST_FLAGS_LEARNT:.0%} of channels flagged",
            "Assumed unless stated": f"{arrays[0]}, keeping {cut} at z = {box.redshift:g}",
            "Noise": f"none, or that of {min(hours)} to {max(hours)} h on each pointing",
        }
    if training.prior == "wide":
        ranges = (f"{name} {_listed(list(ends), ' to ')}" for name, ends in config.prior)
        record["Hydrogen"] = f"the {config.hydrogen.recipe} recipe, with {', '.join(ranges)}"
    return record


def _listed(numbers: list[float], between: str = ", ") -> str:
    return between.join(f"{number:g}" for number in numbers)
