"""A user's own M_HI(M), which a configuration holds as a table.

So a run never needs the function again, nor mixes two versions of it, and workers import nothing.
"""

from typing import Any

from pipeline.config.users_code import import_named, is_import_name
from pipeline.errors import WigglesError

# Msun/h, 0.02 dex apart.
HALO_MASSES = tuple(10 ** (8 + step / 50) for step in range(401))


def tabulated(key: str, function: Any) -> tuple[float, ...]:
    """From a function of halo masses, from its name, or from a table that this made before."""
    import numpy as np

    if isinstance(function, list | tuple) and len(function) == len(HALO_MASSES):
        return tuple(function)
    if isinstance(function, str) and is_import_name(function.strip()):
        function = import_named(key, function.strip())
    if not callable(function):
        raise WigglesError(f"{key} should be a function of halo mass, as package.module:function")
    masses = np.array(HALO_MASSES)
    try:
        values = np.broadcast_to(np.asarray(function(masses.copy()), float), masses.shape)
    except Exception as error:
        raise WigglesError(
            f"{key} should take an array of halo masses and give each one's HI mass, but failed "
            f"with {error!r}"
        ) from error
    # A power law may exceed the mass of halos that are too light to be sampled.
    most = np.maximum(masses, 1e11)
    if (wrong := ~((values >= 0) & (values <= most))).any():
        raise WigglesError(
            f"{key} gives {values[wrong][0]:g} for a halo of {masses[wrong][0]:.3g} Msun/h"
        )
    if not values.max() > 1e3:
        raise WigglesError(f"{key} gives at most {values.max():g}, and should give M_HI in Msun/h")
    # Rounded, so that another processor finds the same table.
    return tuple(float(f"{value:.6g}") for value in values)
