"""What each restorer takes, predicted without torch.

Times are core-seconds on a server core of 2025, and memory is in bytes.
"""

import math
from typing import NamedTuple

from pipeline.config import Config

# A U-Net restores a large box in tiles, which overlap by more than its receptive field.
UNET_TILE, UNET_MARGIN, UNET_STRIDE = 128, 24, 4
REPAINTING_SECONDS, IMAGINING_SECONDS = 3e-7, 3e-7  # For each cell of a sample.
TRIAL_SECONDS, TRIAL_BYTES = 4e-7, 100  # To measure the errors of each cell of a map.
SAMPLE_SECONDS, POSTERIOR_BYTES = 1e-7, 55  # To draw and measure each cell of a sample.
MOSAIC_SECONDS, MOSAIC_BYTES = 8e-7, 120  # To observe each cell of a box, in both cases.


class Demand(NamedTuple):
    seconds: float
    memory: float


def training_step(config: Config) -> Demand:
    """Of one process. Models other than the U-Net are all taken to cost what the default does."""
    settings = config.training
    cells = settings.batch * min(settings.crop, config.box.particles) ** 3
    if settings.model == "unet":
        seconds, memory = 1.5e-7 * settings.channels, 150 * settings.channels
    else:
        seconds, memory = 5.4e-8 * settings.rounds, 100 * settings.rounds
    if config.telescope.is_mosaic:
        seconds, memory = 2 * seconds + IMAGINING_SECONDS, 2 * memory
    if settings.prior == "wide":
        seconds += REPAINTING_SECONDS
    return Demand(seconds * cells, memory * cells)


def trial(config: Config, side: int) -> Demand:
    """Of painting, observing, restoring and measuring one mock with as many cells as that cube."""
    painting = REPAINTING_SECONDS if config.training.prior == "wide" else 0
    seconds, memory = restoration(config, side)
    return Demand(
        seconds / 2 + (painting + TRIAL_SECONDS) * side**3, memory + TRIAL_BYTES * side**3
    )


def restoration(config: Config, box_side: int | None = None) -> Demand:
    """Of one box, or of a block with that side, without and with noise."""
    settings, box_side = config.training, box_side or config.box.particles
    if config.telescope.is_mosaic:
        seconds = MOSAIC_SECONDS + 1.2e-7 * settings.rounds
        return Demand(seconds * box_side**3, MOSAIC_BYTES * box_side**3)
    cubes = 46 * box_side**3
    if settings.model != "unet":
        return Demand(4.3e-8 * settings.rounds * box_side**3, cubes)
    tiles, side = 1, box_side
    if box_side > UNET_TILE or box_side % UNET_STRIDE:
        tiles, side = math.ceil(box_side / UNET_TILE) ** 3, UNET_TILE + 2 * UNET_MARGIN
    activations = settings.channels * side**3
    return Demand(3.5e-7 * tiles * activations, cubes + 50 * activations)
