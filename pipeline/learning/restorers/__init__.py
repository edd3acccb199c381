"""The restorers. Each is an `nn.Module` whose ``forward(observed, modes)`` takes masked cubes,
shaped (batch, x, y, z), and estimates the whole ones. Both are T_b/T̄_b − 1.

Under the wide prior it also takes each cube's point of that prior.
"""

from torch import nn

from pipeline.config.training import Training
from pipeline.config.users_code import import_named
from pipeline.errors import WigglesError
from pipeline.learning.restorers.adaptive import Adaptive
from pipeline.learning.restorers.positivity import Positivity
from pipeline.learning.restorers.unet import UNet
from pipeline.learning.restorers.unrolled import Unrolled


def build_restorer(settings: Training) -> nn.Module:
    network = _network(settings)
    return Adaptive(network) if settings.prior == "wide" else network


def _network(settings: Training) -> nn.Module:
    match settings.model:
        case "unrolled":
            return Unrolled(settings.rounds, settings.channels)
        case "unet":
            return UNet(settings.channels)
        case "positivity":
            return Positivity()
    kind = import_named("training.model", settings.model)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise WigglesError(f"training.model = {settings.model!r} is not a subclass of nn.Module")
    return kind()
