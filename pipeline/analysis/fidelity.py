"""How well restored boxes follow the true ones: the paper's T(k) and r(k), Eqs. 4.1 and 4.2."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pipeline.analysis.amplitude import AmplitudeCorrection
from pipeline.mesh import fft
from pipeline.mesh.grid import Grid
from pipeline.mesh.spectra import shell_power

COARSE_EDGES = np.array([0.01, 0.04, 0.08, 0.12, 0.2, 0.3, 0.5, 0.8, 1.2, 1.55])  # h/Mpc
LARGE_SCALES = 0.2  # h/Mpc


def in_shells(spectra: xr.Dataset, name: str, correction: AmplitudeCorrection | None) -> xr.Dataset:
    """The stacked powers, T and r of the restored field `name`."""
    return _with_ratios(_stack(spectra.power, spectra.k, name, correction))


def in_coarse_bins(shells: xr.Dataset) -> xr.Dataset:
    """Merge whole shells by their mean k. Bins that get none are left out."""
    member = np.digitize(shells.k, COARSE_EDGES) == np.arange(1, len(COARSE_EDGES))[:, None]
    filled = member.any(axis=1)
    modes = (member * shells.modes.values)[filled]
    weights = modes / modes.sum(axis=1, keepdims=True)
    powers = {
        name: ("k", weights @ array.values)
        for name, array in shells.data_vars.items()
        if str(name).startswith("power")
    }
    coordinates = {
        "k": weights @ shells.k.values,
        "k_low": ("k", COARSE_EDGES[:-1][filled]),
        "k_high": ("k", COARSE_EDGES[1:][filled]),
        "modes": ("k", modes.sum(axis=1)),
    }
    return _with_ratios(xr.Dataset(powers, coordinates))


def amplitude_by_box(
    spectra: xr.Dataset, name: str, correction: AmplitudeCorrection | None
) -> dict[str, Any]:
    """Each box's calibrated T over all its modes below LARGE_SCALES, and its distance from 1."""
    shells = spectra.isel(k=(spectra.k < LARGE_SCALES).values)
    true, restored = (
        shells.power.sel(field=x).values * shells.modes.values for x in ("true", name)
    )
    factor = correction(shells.k.values) if correction else np.nan
    with np.errstate(invalid="ignore"):
        transfer = np.sqrt((restored * factor**2).sum(axis=1) / true.sum(axis=1))
    median, nine_in_ten = np.quantile(np.abs(transfer - 1), [0.5, 0.9])
    return {"transfer_calibrated": transfer, "median_error": median, "ninth_decile": nine_in_ten}


def in_cylinders(
    spectra: xr.Dataset, name: str, correction: AmplitudeCorrection | None
) -> xr.Dataset:
    """The same on (k_perp, k_par)."""
    k = (spectra.k_perp**2 + spectra.k_par**2) ** 0.5
    return _with_ratios(_stack(spectra.power_2d, k, name, correction)).rename(modes_2d="modes")


def correlation_between(
    grid: Grid, restored: np.ndarray, true: np.ndarray, edges: Sequence[float]
) -> np.ndarray:
    """The r of two cubes in each range of k."""
    one, other = fft.forward(restored), fft.forward(true)
    shells = [shell_power(grid, *pair) for pair in ((one, other), (one, one), (other, other))]
    cross, first, second = (
        np.histogram(x.k, edges, weights=(x.power * x.modes).values)[0] for x in shells
    )
    with np.errstate(invalid="ignore"):
        return cross / np.sqrt(first * second)


def noise_crossing(k: np.ndarray, signal: np.ndarray, noise: np.ndarray) -> float:
    """The first k at which the noise exceeds the signal, or NaN if it never does."""
    excess = (noise - signal) / (noise + signal)
    if not (excess > 0).any():
        return np.nan
    first = int(np.argmax(excess > 0))
    around = slice(max(first - 1, 0), first + 1)
    return float(np.interp(0, excess[around], k[around]))


def _stack(
    power: xr.DataArray, k: xr.DataArray, name: str, correction: AmplitudeCorrection | None
) -> xr.Dataset:
    mean = power.mean("realization", skipna=False)
    fields = {"true": "true", "noise": "noise", "restored": name, "cross": f"{name}_cross"}
    stacked = xr.Dataset({f"power_{key}": mean.sel(field=fields[key], drop=True) for key in fields})
    factor = correction(k.values) if correction else np.nan
    return stacked.assign(power_calibrated=stacked.power_restored * factor**2)


def _with_ratios(powers: xr.Dataset) -> xr.Dataset:
    return powers.assign(
        transfer_raw=(powers.power_restored / powers.power_true) ** 0.5,
        transfer_calibrated=(powers.power_calibrated / powers.power_true) ** 0.5,
        correlation=powers.power_cross / (powers.power_restored * powers.power_true) ** 0.5,
    )
