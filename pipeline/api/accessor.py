"""`DataArray.wiggles`: statistics and observations of (x, y, z) cubes."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, fields
from functools import partial
from itertools import islice
from numbers import Real
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pipeline.analysis.amplitude import AmplitudeCorrection
from pipeline.analysis.bao.fit import TemplateFit, fit_template
from pipeline.analysis.bao.template import MULTIPOLES, Template
from pipeline.api.arguments import ConfigLike, as_config, as_seed, expect, in_millikelvin, units_of
from pipeline.api.mapping import grid_of, map_boxes
from pipeline.api.posteriors import error_of, samples_of
from pipeline.api.runs import amplitude_correction
from pipeline.config import Config
from pipeline.config.cases import Case
from pipeline.cosmology.background import growth_rate
from pipeline.cosmology.power import linear_spectra
from pipeline.errors import WigglesError
from pipeline.formats.cube import DIMENSIONLESS, check_redshift, unit_ratio
from pipeline.instrument.planning import plan_telescope
from pipeline.instrument.telescope import Telescope
from pipeline.mesh import fft
from pipeline.mesh.correlation import correlation_function
from pipeline.mesh.grid import DIMENSIONS, Grid
from pipeline.mesh.spectra import WINDOW_ORDERS, cylindrical_power, shell_power
from pipeline.tasks.telescope import OBSERVED

Estimator = Callable[..., xr.Dataset]

MOST_SAMPLES = 100_000
LONG_NAMES = {
    "power": "P",
    "correlation": "ξ",
    "quadrupole": "quadrupole",
    "hexadecapole": "hexadecapole",
}


@xr.register_dataarray_accessor("wiggles")
class WigglesAccessor:
    """Every method maps over the dimensions other than x, y and z, lazily if the array is lazy."""

    def __init__(self, cubes: xr.DataArray) -> None:
        self._cubes = cubes

    @property
    def grid(self) -> Grid:
        return grid_of(self._cubes)

    def power(
        self,
        other: xr.DataArray | None = None,
        *,
        edges: ArrayLike | None = None,
        window: str | None = None,
    ) -> xr.Dataset:
        """The `power`, `quadrupole` and `hexadecapole` in shells of k, or those across `other`.

        `edges` are in h/Mpc, and `window` is "ngp", "cic" or "tsc", to be divided out.
        """
        return self._measure(shell_power, other, edges, window, " (Mpc/h)^3")

    def cylindrical_power(
        self,
        other: xr.DataArray | None = None,
        *,
        edges: ArrayLike | None = None,
        window: str | None = None,
    ) -> xr.Dataset:
        """The `power` in bins of (k_perp, k_par), which share their `edges`."""
        return self._measure(cylindrical_power, other, edges, window, " (Mpc/h)^3")

    def correlation_function(
        self,
        other: xr.DataArray | None = None,
        *,
        edges: ArrayLike | None = None,
        window: str | None = None,
    ) -> xr.Dataset:
        """The `correlation`, `quadrupole` and `hexadecapole` in shells of r, in Mpc/h."""
        return self._measure(correlation_function, other, edges, window, "")

    def transfer(
        self, truth: xr.DataArray, *, edges: ArrayLike | None = None, cylindrical: bool = False
    ) -> xr.DataArray:
        """T = √(P/P_true), with temperatures in the same unit."""
        own, true, _ = self._against(truth, edges, cylindrical)
        scale = unit_ratio(units_of(self._cubes), units_of(self._like(truth)))
        return _ratio(scale * (own / true) ** 0.5, "transfer", "T")

    def cross_correlation(
        self, truth: xr.DataArray, *, edges: ArrayLike | None = None, cylindrical: bool = False
    ) -> xr.DataArray:
        """r = P_cross/√(P·P_true)."""
        own, true, cross = self._against(truth, edges, cylindrical)
        return _ratio(cross / (own * true) ** 0.5, "cross_correlation", "r")

    def mask(self, config: ConfigLike) -> xr.DataArray:
        """True for each mode that `config` observes, on ascending kx, ky and kz ≥ 0."""
        axes = {
            f"k{axis}": (f"k{axis}", k.ravel(), {"units": "h/Mpc"})
            for axis, k in zip(DIMENSIONS, self.grid.wavenumbers(), strict=True)
        }
        kept = self._telescope(as_config(config)).kept_modes(self.grid.shape)
        mask = xr.DataArray(kept, axes, list(axes), "kept", {"long_name": "observed modes"})
        return mask.sortby(["kx", "ky"])

    def observe(
        self, config: ConfigLike, *, noisy: bool = False, seed: int | None = None
    ) -> xr.DataArray:
        """True cubes, in mK as the foreground and noise settings of `config` see them.

        The noise of each is drawn from its `realization`, as in a run, unless `seed` is given.
        """
        config, seeds = as_config(config), []
        if noisy:
            if seed is None and "realization" not in self._cubes.coords:
                raise WigglesError("a cube with no `realization` needs a seed for its noise")
            seeds = [
                xr.DataArray(self._cubes.realization.variable if seed is None else as_seed(seed))
            ]
        case = Case.of(noisy)
        observed = _filter(
            in_millikelvin(self._cubes), partial(_observe, self._telescope(config)), *seeds
        )
        observed.name, observed.attrs = case.variable("observed"), dict(OBSERVED[case])
        return observed.assign_attrs(redshift=config.box.redshift)

    def correct_amplitude(
        self, directory: str | Path, *, noisy: bool | None = None, observation: str | None = None
    ) -> xr.DataArray:
        """Restored cubes times the run's c(k) ≈ 1/T(k), which leaves r(k) as it is.

        `noisy` and `observation` say which model restored them, if the array itself does not.
        """
        if noisy is None:
            if self._cubes.name not in ("restored", "restored_noisy"):
                raise WigglesError("say which model restored these cubes, with noisy=True or False")
            noisy = self._cubes.name == "restored_noisy"
        observation = observation or self._cubes.attrs.get("observation")
        correction = amplitude_correction(directory, Case.of(noisy), observation)
        return _filter(self._cubes, partial(_rescale, self.grid, correction))

    def samples(self, seeds: int | Iterable[int] = 100) -> xr.DataArray:
        """Maps that could be the truth behind a restored one, lazily, along `sample`.

        A number n stands for the seeds 0 to n − 1. The scatter of any statistic over the samples is
        its error.
        """
        given = seeds if isinstance(seeds, Iterable) else range(as_seed(seeds))
        chosen = list(map(as_seed, islice(given, MOST_SAMPLES + 1)))
        if not 0 < len(chosen) <= MOST_SAMPLES:
            raise WigglesError(f"there should be from 1 to {MOST_SAMPLES:,} samples")
        return samples_of(self._cubes, chosen)

    def error(self) -> xr.DataArray:
        """The rms distance of a restored map's samples from it, in each cell, lazily."""
        return error_of(self._cubes)

    def fit_bao(
        self,
        config: ConfigLike,
        *,
        stack: bool = True,
        quadrupole: bool = False,
        k_max: float = 0.3,
    ) -> xr.Dataset:
        """The template fit of `config`'s cosmology, to the mean over `realization` or to each box.

        What the data do not constrain is NaN. A fit is `rejected` if its χ² is far too large.
        """
        config = as_config(config)
        expect(k_max, Real, "k_max", "a number")
        self._check_redshift(config)
        rate = growth_rate(config.cosmology, config.box.scale_factor)
        template = Template(self.grid, linear_spectra(config.cosmology), rate, k_max)
        spectra = self.power()
        boxes = ["realization"] if stack and "realization" in spectra.dims else []
        names = [one.name for one in fields(TemplateFit)]
        fit = map_boxes(
            partial(_fit, template, quadrupole, spectra.k_low.values),
            [spectra[name] for name in MULTIPOLES],
            [*boxes, "k"],
            {"result": len(names)},
        )
        results = fit.assign_coords(result=names).to_dataset("result")
        results.sigma_nl.attrs["units"] = "Mpc/h"
        return results.assign(constrained=results.constrained == 1, rejected=results.rejected == 1)

    def _measure(
        self,
        estimator: Estimator,
        other: xr.DataArray | None,
        edges: ArrayLike | None,
        window: str | None,
        volume: str,
    ) -> xr.Dataset:
        cubes = [self._cubes] if other is None else [self._cubes, self._like(other)]
        measured = _spectra(estimator, cubes, [(0, -1)], edges, window).isel(pair=0)
        first, second = (units_of(cubes[end]) or "" for end in (0, -1))
        first, second = ("" if unit == DIMENSIONLESS else unit for unit in (first, second))
        units = f"{first}^2" if first and first == second else f"{first} {second}"
        for name, array in measured.items():
            array.attrs = {"long_name": LONG_NAMES[str(name)], "units": (units + volume).strip()}
        return measured

    def _against(
        self, truth: xr.DataArray, edges: ArrayLike | None, cylindrical: bool
    ) -> list[xr.DataArray]:
        estimator = cylindrical_power if cylindrical else shell_power
        spectra = _spectra(
            estimator, [self._cubes, self._like(truth)], [(0, 0), (1, 1), (0, 1)], edges, None
        )
        return [spectra.power.isel(pair=pair) for pair in range(3)]

    def _like(self, other: xr.DataArray | np.ndarray) -> xr.DataArray:
        """A plain array of the same shape takes these cubes' coordinates and units."""
        if isinstance(other, np.ndarray) and other.shape == self._cubes.shape:
            return xr.DataArray(
                other, self._cubes.coords, self._cubes.dims, attrs=self._cubes.attrs
            )
        return expect(
            other, xr.DataArray, "the other cube", "a DataArray, or an array of this shape"
        )

    def _telescope(self, config: Config) -> Telescope:
        self._check_redshift(config)
        box = config.box.model_copy(update={"size": config.box.particles * self.grid.cell_size})
        return plan_telescope(config.model_copy(update={"box": box}))

    def _check_redshift(self, config: Config) -> None:
        check_redshift("the array", self._cubes.attrs.get("redshift"), config.box.redshift)


def _filter(
    cubes: xr.DataArray, function: Callable[..., np.ndarray], *more: xr.DataArray
) -> xr.DataArray:
    sizes = dict(zip(DIMENSIONS, grid_of(cubes).shape, strict=True))
    filtered = map_boxes(function, [cubes, *more], DIMENSIONS, sizes, np.float32)
    return cubes.copy(deep=False, data=filtered.transpose(*cubes.dims).data)


def _spectra(
    estimator: Estimator,
    cubes: list[xr.DataArray],
    pairs: list[tuple[int, int]],
    edges: ArrayLike | None,
    window: str | None,
) -> xr.Dataset:
    """The estimate for each `pair` of indices into `cubes`, from one transform of each cube."""
    grid, *_ = [grid_of(cube) for cube in cubes]
    if (window := window and str(window).lower()) not in WINDOW_ORDERS:
        raise WigglesError(f'window should be "ngp", "cic", "tsc" or None, not {window!r}')
    if edges is not None:
        edges = np.asarray(edges)
        is_list = edges.ndim == 1 and len(edges) > 1 and edges.dtype.kind in "fiu"
        if not (is_list and (edges[1:] > edges[:-1]).all()):
            raise WigglesError("edges should be two or more ascending numbers")
    estimate = partial(estimator, grid, edges=edges, window=window)
    # The bins' coordinates depend on the grid alone.
    bins = estimate(fft.zero_modes(grid.shape))
    table = bins.to_dataarray().expand_dims(pair=len(pairs))
    sizes = {str(dimension): size for dimension, size in table.sizes.items()}
    values = map_boxes(partial(_estimate, estimate, pairs), cubes, DIMENSIONS, sizes)
    return values.assign_coords(table.coords).to_dataset("variable")


def _estimate(estimate: Estimator, pairs: list[tuple[int, int]], *cubes: np.ndarray) -> np.ndarray:
    modes = [fft.forward(np.asarray(cube, np.float32)) for cube in cubes]
    return np.array([estimate(modes[a], modes[b]).to_dataarray().values for a, b in pairs])


def _ratio(values: xr.DataArray, name: str, symbol: str) -> xr.DataArray:
    return values.rename(name).drop_attrs(deep=False).assign_attrs(long_name=symbol)


def _observe(telescope: Telescope, cube: np.ndarray, seed: int | None = None) -> np.ndarray:
    return telescope.observe(cube, None if seed is None else as_seed(seed))


def _rescale(grid: Grid, correction: AmplitudeCorrection, cube: np.ndarray) -> np.ndarray:
    kx, ky, kz = grid.wavenumbers()
    across = np.hypot(kx[:, 0], kz[0])

    def rescale(plane: np.ndarray, y: int) -> None:
        plane *= correction(np.hypot(across, ky[0, y]))

    return fft.convolve(np.asarray(cube, np.float32), rescale)


def _fit(
    template: Template, quadrupole: bool, k_low: np.ndarray, *multipoles: np.ndarray
) -> np.ndarray:
    named = zip(MULTIPOLES, np.atleast_2d(*multipoles), strict=True)
    spectra = xr.Dataset({name: (("realization", "k"), values) for name, values in named})
    fit = fit_template(spectra.assign(k_low=("k", k_low)), template, quadrupole)
    return np.array(list((asdict(fit) | {"rejected": bool(fit.rejected)}).values()), float)
