"""Applying a trained model to a whole cube."""

import numpy as np
import torch
from scipy.ndimage import maximum_filter

from pipeline.config.cases import Case
from pipeline.errors import WigglesError
from pipeline.learning.checkpoint import Checkpoint
from pipeline.learning.hardware import claim_device
from pipeline.learning.inference import Inferred
from pipeline.learning.modes import Modes
from pipeline.mesh import fft

# Single-precision rounding leaves about 1e-14 of the mean power in a masked mode.
EMPTY_POWER = 1e-9
MASK_MISMATCH = 1e-3
# Of the mean power. By chance, only one mode in a million falls so far below its neighbours.
CLIFF_FOOT, CLIFF_TOP = 1e-11, 1e-5


@torch.no_grad()
def restore(
    checkpoint: Checkpoint,
    observed: np.ndarray,
    device: str = "auto",
    hydrogen: Inferred | None = None,
) -> np.ndarray:
    """ΔT_b with every mode, from a masked cube. Both are in mK.

    A wide model needs the `hydrogen` that it has inferred from the cube.

    This is in float32 whatever the training used, so that it is the same on any hardware.
    """
    place = claim_device(device)
    modes = Modes.of(checkpoint.telescope, observed.shape, place)
    mean_tb = checkpoint.mean_tb * (hydrogen.omega_factor if hydrogen else 1)
    cube = torch.from_numpy(np.divide(observed, mean_tb, dtype=np.float32))[None].to(place)
    points = [cube.new_tensor(hydrogen.point)[None]] if hydrogen else []
    estimate = checkpoint.restorer().to(place).eval()(cube, modes, *points).float()
    if checkpoint.case is Case.NOISE_FREE:
        hidden = ~modes.kept_real
        # Of the difference, which is a new tensor even if a user's module returns its input.
        estimate = modes.filtered(estimate - cube, lambda parts, y: parts * hidden[:, y]).add_(cube)
    return estimate[0].sub_(estimate.mean()).mul_(mean_tb).cpu().numpy()


def checked_cube(
    checkpoint: Checkpoint, cube: np.ndarray, cell_size: float | None, mask: bool
) -> np.ndarray:
    """Refuse a cube that the model was not trained for, once any `mask` has been applied."""
    telescope = checkpoint.telescope
    if cube.ndim != 3 or any(cells % 2 or cells < 16 for cells in cube.shape):
        raise WigglesError(f"the shape {cube.shape} should have three even sides of 16 or more")
    if not np.isfinite(cube).all():
        raise WigglesError("the cube holds NaN or infinite values")
    if cell_size is not None and abs(cell_size / telescope.cell_size - 1) > 1e-3:
        raise WigglesError(
            f"the cube's cells are {cell_size:g} Mpc/h, and the model's {telescope.cell_size:g}"
        )
    if mask:
        cube = telescope.filter(cube)
    power = np.abs(fft.forward(np.asarray(cube, np.float32))) ** 2
    power[0, 0, 0] = 0
    kept = telescope.kept_modes(cube.shape)
    rule = telescope.describe_filter()
    # By count, not by power: a slightly wider mask is as wrong as a much wider one.
    filled = power > EMPTY_POWER * power.mean(dtype=float)
    if (extra := np.mean(filled & ~kept)) > MASK_MISMATCH / 10:
        raise WigglesError(
            f"the cube has signal in {extra:.2%} of its modes that the model's mask ({rule}, with "
            "z the last axis) removes: apply that mask first, or train for the cube's own"
        )
    # A cube made of copies of a smaller one fills only every few modes.
    steps = [
        np.gcd.reduce(np.flatnonzero(filled.any(others)), initial=cells)
        for cells, others in zip(cube.shape, ((1, 2), (0, 2), (0, 1)), strict=True)
    ]
    lattice = tuple(slice(None, None, step) for step in steps)
    empty, power = (kept & ~filled)[lattice], power[lattice]
    if (missing := empty.mean()) > MASK_MISMATCH and _has_sharp_edge(empty, power):
        raise WigglesError(
            f"the cube lacks {missing:.2%} of its modes that the model's mask ({rule}) keeps: "
            "train for the cube's own mask"
        )
    return telescope.filter(cube)


def _has_sharp_edge(empty: np.ndarray, power: np.ndarray) -> bool:
    """A mask leaves empty modes beside full ones. A smooth cube's power fades away instead."""
    beside = maximum_filter(power, 3, mode=("wrap", "wrap", "nearest"))
    mean = power.mean(dtype=float)
    is_cliff = empty & (power < CLIFF_FOOT * mean) & (beside > CLIFF_TOP * mean)
    return bool(is_cliff.mean() > MASK_MISMATCH / 10)
