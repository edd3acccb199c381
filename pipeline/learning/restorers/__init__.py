"""The restorers. Each is an `nn.Module` whose ``forward(observed, modes)`` takes masked cubes,
shaped (batch, x, y, z), and estimates the whole ones. Both are T_b/T̄_b − 1.

An adaptive one also takes a point for each cube: its hydrogen under the wide prior, and then the
conditions of its `Coverage` under a mosaic.
"""

from torch import nn

from pipeline.config.training import Training
from pipeline.config.users_code import import_named
from pipeline.errors import WigglesError
from pipeline.hydrogen.prior import PARAMETERS
from pipeline.instrument.coverage import CELL_INPUTS, CONDITIONS
from pipeline.learning.restorers.adaptive import Adaptive
from pipeline.learning.restorers.positivity import Positivity
from pipeline.learning.restorers.unet import UNet
from pipeline.learning.restorers.unrolled import Unrolled


def build_restorer(settings: Training, for_mosaic: bool = False) -> nn.Module:
    coordinates = len(PARAMETERS) if settings.prior == "wide" else 0
    if for_mosaic:
        network = Unrolled(settings.rounds, settings.channels, CELL_INPUTS)
        return Adaptive(network, coordinates + CONDITIONS)
    return Adaptive(_network(settings), coordinates) if coordinates else _network(settings)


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
