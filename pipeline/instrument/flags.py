"""The channels that are lost to interference."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.random import RandomState

# MHz: the mobile-telephone bands that MeerKAT always flags.
KNOWN_BANDS = ((768.0, 778.0), (801.0, 821.0), (925.0, 960.0))
MEAN_GAP = 2  # Channels.


def flags_in_bands(
    frequencies: np.ndarray, width: float, bands: Iterable[Sequence[float]]
) -> np.ndarray:
    """True for each channel of that width that overlaps a band, all in MHz."""
    flagged = np.zeros(len(frequencies), bool)
    for low, high in bands:
        flagged |= (frequencies + width / 2 > low) & (frequencies - width / 2 < high)
    return flagged


def random_flags(channels: int, fraction: float, random: RandomState) -> np.ndarray:
    """Gaps of random places and lengths. A larger fraction adds to those of a smaller one."""
    flagged, wanted = np.zeros(channels, bool), round(fraction * channels)
    while (missing := wanted - flagged.sum()) > 0:
        start, length = random.randint(channels), random.geometric(1 / MEAN_GAP)
        flagged[start : start + min(length, missing)] = True
    return flagged
