"""What training minimises. A loss takes restored and true cubes, and their `Modes`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pipeline.config.cases import Case
from pipeline.config.training import Training
from pipeline.config.users_code import import_named
from pipeline.errors import WigglesError
from pipeline.learning.modes import Modes, real_modes

Loss = Callable[[Tensor, Tensor, Modes], Tensor]

# In Nyquist wavenumbers.
SHELLS = (0.1, 0.2, 0.32, 0.5, 0.77, 1.0)
FLOOR = 1e-8


def build_loss(settings: Training, modes: Modes, case: Case) -> Loss:
    if settings.loss:
        return users_loss(settings.loss)
    shells = _Shells(modes, case)
    return shells.error_at_full_power if settings.prior == "wide" else shells.error


def users_loss(name: str) -> Loss:
    function = import_named("training.loss", name)
    if isinstance(function, type) or not callable(function):
        raise WigglesError(f"training.loss = {name!r} is not a function")

    def checked(restored: Tensor, truth: Tensor, modes: Modes) -> Tensor:
        try:
            loss = function(restored, truth, modes)
        except TypeError as error:
            raise WigglesError(f"{name}(restored, true, modes) failed: {error}") from error
        if not (isinstance(loss, Tensor) and loss.numel() == 1):
            raise WigglesError(f"training.loss = {name!r} should give a tensor of one number")
        if restored.requires_grad and not loss.requires_grad:
            raise WigglesError(f"training.loss = {name!r} has no gradient by the restored cubes")
        return loss.reshape(())

    return checked


class _Shells:
    """Losses that are means over shells of k of the log of an error.

    Every shell then counts alike, though the BAO's hold a thousandth of the modes.
    """

    def __init__(self, modes: Modes, case: Case) -> None:
        k = torch.hypot(modes.k_perp[..., None], modes.k_par)
        shell = torch.bucketize(k, k.new_tensor(SHELLS))
        # Without noise the observed modes are put back as they were.
        members = nn.functional.one_hot(shell) * (~modes.kept | (case is Case.NOISY))[..., None]
        # A crop's mean is the one mode that restoration drops. Its error is mostly the optimiser's
        # jitter in the biases, which a model would learn to hide by damping all the longest waves.
        members[0, 0, 0] = 0
        members = members.flatten(0, 2).float()
        self._averages = (members / members.sum(0))[:, members.sum(0) > 0]

    def error(self, restored: Tensor, truth: Tensor, modes: Modes) -> Tensor:
        """The squared error, which is least at T = r."""
        return self._power(restored - truth).log().mean()

    def error_at_full_power(self, restored: Tensor, truth: Tensor, modes: Modes) -> Tensor:
        """The squared error over the geometric mean of the powers: T + 1/T − 2r.

        This is least at T = 1, whatever r is. Since r depends on the hydrogen, no one correction
        could otherwise give the right amplitude for all of it.
        """
        error, one, other = (self._power(x).log() for x in (restored - truth, restored, truth))
        return (error - (one + other) / 2).mean()

    def _power(self, cubes: Tensor) -> Tensor:
        squares = real_modes(cubes) ** 2
        power = (squares[..., ::2] + squares[..., 1::2]) / cubes[0].numel()
        return power.flatten(1) @ self._averages + FLOOR
