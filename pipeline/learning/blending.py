"""One map, with its errors and samples, from the overlapping parts of a wide band."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.instrument.layout import Layout
from pipeline.learning.posterior import Posterior


@dataclass(frozen=True, eq=False)
class Blend:
    whole: Layout
    parts: Sequence[tuple[Layout, Posterior]]

    def of(self, field: Callable[[Posterior], np.ndarray], smooth: bool = True) -> np.ndarray:
        """The mean of each part's `field`. `smooth` is as for `Layout.resampled`."""
        total = np.zeros(self.whole.shape, np.float32)
        for (layout, posterior), (channels, share) in zip(self.parts, self._shares(), strict=True):
            total[..., channels] += share * layout.resampled(
                field(posterior.fresh()), self.whole, smooth
            )
        return total

    def cube(self) -> np.ndarray:
        return self.of(Posterior.cube)

    def sample(self, seed: int) -> np.ndarray:
        total = np.zeros(self.whole.shape, np.float32)
        for (layout, posterior), (channels, share) in zip(self.parts, self._shares(), strict=True):
            terms = posterior.fresh().centre_and_scatter(seed)
            centre, scatter = (layout.resampled(term, self.whole) for term in terms)
            # The parts' true errors are alike, so their independent draws must not average down.
            total[..., channels] += share * centre + np.sqrt(share) * scatter
        return total

    def error(self) -> np.ndarray:
        """NaN where no part reaches."""
        reach = self.of(lambda one: np.ones_like(one.restored.cube), smooth=False)
        # In the logarithm, since resampling rings about a peak.
        logs = self.of(lambda one: np.log(one.error() + 1e-9), smooth=False)
        return np.exp(logs / np.where(reach > 0.5, reach, np.nan))

    def prepared(self) -> "Posterior | Self":
        (layout, first), *_ = self.parts
        return first.fresh().prepared() if layout is self.whole else self

    def _shares(self) -> list[tuple[slice, np.ndarray]]:
        """Each part counts least at its ends, where the filter takes most."""
        ranges = [layout.channels_in(self.whole) for layout, _ in self.parts]
        fades = [np.hanning(one.stop - one.start + 2)[1:-1].astype(np.float32) for one in ranges]
        total = np.zeros(self.whole.shape[2], np.float32)
        for channels, fade in zip(ranges, fades, strict=True):
            total[channels] += fade
        return [(one, fade / total[one]) for one, fade in zip(ranges, fades, strict=True)]
