"""A trained model with all that goes with it: its settings, its errors and its trust check."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pipeline.config import Config
from pipeline.hydrogen.prior import values_at
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.spectrum import Spectrum
from pipeline.learning.posterior import ErrorModel, Posterior
from pipeline.learning.restored_map import RestoredMap
from pipeline.learning.trust import TrustModel

if TYPE_CHECKING:
    from pipeline.instrument.imprint import Imprint
    from pipeline.learning.checkpoint import Checkpoint

NEAR_REDSHIFT = 0.15

Estimates = dict[str, dict[str, float]]
"""The `value` and `error` of each quantity."""


@dataclass(frozen=True, eq=False)
class Trained:
    config: Config
    checkpoint: "Checkpoint"
    """Its telescope is that of the `config`."""
    imprint: "Imprint | None"
    """Of that telescope's noise."""
    errors: ErrorModel
    trust: TrustModel

    def doubt(self, spectrum: Spectrum) -> str | None:
        """Why the errors would not hold for an observed cube."""
        mean_tb = self.checkpoint.expected_mean(coverage := spectrum.coverage)
        return self.redshift_doubt(coverage.redshift) or self.trust.doubt(spectrum, mean_tb)

    def redshift_doubt(self, redshift: float) -> str | None:
        if (
            abs(redshift - (nearest := np.clip(redshift, *self.checkpoint.redshifts)))
            > NEAR_REDSHIFT
        ):
            return f"it is at z = {redshift:.2f}, and the model learnt none beyond {nearest:.3g}"
        return None

    def restore(self, observed: np.ndarray, coverage: Coverage) -> RestoredMap:
        from pipeline.learning.restoration import infer_and_restore

        device = self.config.training.restoring_device
        return infer_and_restore(self.checkpoint, observed, coverage, device)

    def hydrogen(self, posterior: Posterior) -> Estimates:
        """Under the names of the prior's settings, if the model has a prior."""
        if not (prior := self.checkpoint.prior):
            return {}
        point, error = posterior.restored.hydrogen, posterior.hydrogen_error
        values, low, high = (values_at(prior, point + side * error) for side in (0, -1, 1))
        return {name: _estimate(x, (high[name] - low[name]) / 2) for name, x in values.items()}

    def inferred(self, spectrum: Spectrum, posterior: Posterior) -> Estimates:
        """All that was learnt about the data. The map's own amplitude is 1."""
        found = {
            "noise_level": _estimate(*spectrum.noise_level),
            "amplitude": _estimate(1, posterior.amplitude_error),
        }
        if hydrogen := self.hydrogen(posterior):
            mean_tb, omega = posterior.restored.mean_tb, hydrogen["omega_hi_factor"]
            found["mean_tb"] = _estimate(mean_tb, mean_tb * omega["error"] / omega["value"])
        return found | hydrogen


def _estimate(value: float, error: float) -> dict[str, float]:
    return {"value": float(value), "error": float(error)}
