"""Applying a trained model to a whole cube."""

import numpy as np
import torch

from pipeline.errors import WigglesError
from pipeline.instrument.mask import apply_mask, kept_modes
from pipeline.learning.checkpoint import Checkpoint
from pipeline.learning.hardware import claim_device
from pipeline.learning.modes import Modes
from pipeline.mesh import fft

# Single-precision rounding leaves about 1e-14 of the mean power in a masked mode.
EMPTY_POWER = 1e-9
MASK_MISMATCH = 1e-3


@torch.no_grad()
def restore(checkpoint: Checkpoint, observed: np.ndarray, device: str = "auto") -> np.ndarray:
    """ΔT_b with every mode, from a masked cube. Both are in mK.

    This is in float32 whatever the training used, so that it is the same on any hardware.
    """
    place = claim_device(device)
    modes = Modes.of(checkpoint.survey, len(observed), place)
    cube = torch.from_numpy(np.divide(observed, checkpoint.mean_tb, dtype=np.float32))
    cube = cube[None].to(place)
    estimate = checkpoint.restorer().to(place).eval()(cube, modes).float()
    if not checkpoint.noisy:
        hidden = ~modes.kept_parts
        # Of the difference, which is a new tensor even if a user's module returns its input.
        estimate = modes.filtered(estimate - cube, lambda parts, y: parts * hidden[:, y]).add_(cube)
    return estimate[0].sub_(estimate.mean()).mul_(checkpoint.mean_tb).cpu().numpy()


def checked_cube(checkpoint: Checkpoint, cube: np.ndarray, cell_size: float | None) -> np.ndarray:
    """Refuse a cube that the model was not trained for."""
    survey = checkpoint.survey
    if cube.ndim != 3 or len(set(cube.shape)) > 1 or len(cube) % 2 or len(cube) < 16:
        raise WigglesError(f"the shape {cube.shape} is not a cube with even sides of 16 or more")
    if not np.isfinite(cube).all():
        raise WigglesError("the cube holds NaN or infinite values")
    if cell_size is not None and abs(cell_size / survey.cell_size - 1) > 1e-3:
        raise WigglesError(
            f"the cube's cells are {cell_size:g} Mpc/h, and the model's {survey.cell_size:g}"
        )
    power = np.abs(fft.forward(np.asarray(cube, np.float32))) ** 2
    power[0, 0, 0] = 0
    kept = kept_modes(survey, len(cube))
    mask = f"k∥ > {survey.wedge_slope:.3f}·k⊥ + {survey.buffer:g} and k ≥ {survey.k_min:g}"
    # By count, not by power: a slightly wider mask is as wrong as a much wider one.
    filled = power > EMPTY_POWER * power.mean(dtype=float)
    if (extra := np.mean(filled & ~kept)) > MASK_MISMATCH / 10:
        raise WigglesError(
            f"the cube has signal in {extra:.2%} of its modes that the model's mask ({mask}, with "
            "z the last axis) removes: apply that mask first, or train for the cube's own"
        )
    # A cube made of copies of a smaller one fills only every few modes.
    copies = np.gcd.reduce(np.flatnonzero(filled.any((0, 1))), initial=len(cube))
    if (missing := np.mean((kept & ~filled)[::copies, ::copies, ::copies])) > MASK_MISMATCH:
        raise WigglesError(
            f"the cube lacks {missing:.2%} of its modes that the model's mask ({mask}) keeps: "
            "train for the cube's own mask"
        )
    return apply_mask(survey, cube)
