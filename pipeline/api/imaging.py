"""Restoring the images that an imager wrote."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from astropy.io import fits

from pipeline import __version__
from pipeline.api.arguments import expect
from pipeline.api.exporting import writing
from pipeline.config import Config
from pipeline.config.cases import Case
from pipeline.errors import WigglesError
from pipeline.formats.fits import write_restored_image
from pipeline.formats.images import Image, read_images
from pipeline.hydrogen.halo_model import temperature_per_omega
from pipeline.instrument.imprint import subtract_if_evident
from pipeline.instrument.layout import Layout, lay_out
from pipeline.instrument.mosaic import MOST_FLAGGED, Mosaic
from pipeline.instrument.planning import horizon_slope
from pipeline.instrument.pointing import Pointing, read_pointing
from pipeline.instrument.real_survey import Reduced, reduce_pointings, with_psfs
from pipeline.instrument.reduction import FADE
from pipeline.instrument.users_cube import checked_signal
from pipeline.mesh.grid import DIMENSIONS
from pipeline.numerics.constants import REST_FREQUENCY
from pipeline.report.summary import Part, Summary, summary_page
from pipeline.store.manifest import load_manifest
from pipeline.store.paths import RunFolder
from pipeline.tasks.model import Model
from pipeline.tasks.telescope import TelescopeTable

if TYPE_CHECKING:
    from pipeline.learning.checkpoint import Checkpoint

MEERKAT_DIAMETER = 13.5  # Metres.
IN_ASCII = str.maketrans({"∥": "_par", "⊥": "_perp", "·": " "})
FURTHEST_REDSHIFT = 0.75  # From the model's.

Progress = Callable[[str, int, int], None]
"""Is told what is being done, and how many of how many steps have been."""


@dataclass(frozen=True)
class Images:
    dirty: Sequence[Path]
    psf: Sequence[Path]
    noise: float | None = None
    """The rms of one channel, in Jy/beam."""
    dish_diameter: float | None = None

    def __post_init__(self) -> None:
        if not (self.dirty and self.psf):
            raise WigglesError("there should be at least one dirty image and one PSF")
        for name, most, unit in (("noise", 1, "Jy/beam"), ("dish_diameter", 100, "m")):
            value = expect(getattr(self, name), Real | None, name, "a number")
            if value is not None and not 0 < value <= most:
                raise WigglesError(
                    f"{name} is {value:g}, and should be above 0 and up to {most} {unit}"
                )


def restore_images(
    images: Images,
    directory: str | Path,
    observation: str | None,
    out: Path | None,
    overwrite: bool,
    progress: Progress,
) -> xr.DataArray:
    """The observation gives the model and the cut. With `out`, a summary is written too."""
    folder = RunFolder.at(directory)
    seen_by = load_manifest(folder).observation(observation)
    if not isinstance(telescope := TelescopeTable(folder, seen_by).load(), Mosaic):
        raise WigglesError(
            f'dirty images need a model for telescope.model = "mosaic", which the observation '
            f"{seen_by.name} lacks: name another, or run the preset survey"
        )
    model, config = Model(folder, seen_by, Case.NOISY).load(), seen_by.config
    if out and out.suffix.lower() != ".fits":
        raise WigglesError(f"{out}: restored images are written as FITS, so end the name in .fits")
    with ExitStack() as stack:
        targets = [out, out.with_suffix(".html")] if out else []
        drafts = [stack.enter_context(writing(target, overwrite))[0] for target in targets]
        restored, summary = _Job(images, model, config, telescope).restore(progress)
        if drafts:
            write_restored_image(drafts[0], restored)
            drafts[1].write_bytes(summary_page(summary, restored).encode())
    return restored


class _Job:
    def __init__(
        self, images: Images, model: "Checkpoint", config: Config, telescope: Mosaic
    ) -> None:
        self._model, self._config, self._telescope = model, config, telescope
        self._noise, self._cell_size = images.noise, telescope.cell_size
        dirty = read_images(images.dirty)
        self._pairs = with_psfs(dirty, read_images(images.psf, is_psf=True))
        usual = MEERKAT_DIAMETER if "meerkat" in dirty[0].telescope.lower() else None
        self._diameter = images.dish_diameter or usual or telescope.dish_diameter
        self._cosmology = config.telescope_cosmology
        self._whole, self._parts = lay_out(dirty, self._cosmology, self._cell_size, self._diameter)
        for part in self._parts:
            if (
                abs((redshift := 1 / part.scale_factor - 1) - config.box.redshift)
                > FURTHEST_REDSHIFT
            ):
                raise WigglesError(
                    f"the images reach z = {redshift:.2f}, over {FURTHEST_REDSHIFT} from the "
                    f"model's {config.box.redshift:g}: leave those channels out, or train for them"
                )

    def restore(self, progress: Progress) -> tuple[xr.DataArray, Summary]:
        whole, found = self._whole, []
        restored, weights = np.zeros((2, *whole.shape), np.float32)
        shares = np.zeros(whole.shape[2], np.float32)
        for number, part in enumerate(self._parts):
            if reduced := self._reduce(number, progress):
                cube, facts = self._restore(part, reduced)
                found.append(facts)
                cube, channels = part.resampled(cube, whole)
                # Each part counts least at its ends, where the filter takes most.
                fade = np.hanning(cube.shape[2] + 2)[1:-1].astype(np.float32)
                restored[..., channels] += cube * fade
                weight = part.resampled(reduced.coverage.weights(), whole, smooth=False)[0].clip(0)
                weights[..., channels] += weight * fade / facts.noise**2
                shares[channels] += fade
        if not found:
            raise WigglesError(f"over {MOST_FLAGGED:.0%} of the channels are flagged or missing")
        for total in (restored, weights):
            np.divide(total, shares, out=total, where=shares > 0)
        progress("Restored", 1, 1)
        images = [dirty for dirty, _ in self._pairs]
        summary = Summary(
            images, self._config, self._diameter, self._noise, whole, len(self._parts), found
        )
        return self._labelled(restored, weights, images[0], summary), summary

    def _reduce(self, number: int, progress: Progress) -> Reduced | None:
        part, steps = self._parts[number], len(self._pairs) + 1
        band = f"{part.frequencies[-1]:.0f} to {part.frequencies[0]:.0f} MHz"

        def read(index: int) -> Pointing | None:
            progress(f"Reading {band}", number * steps + index, len(self._parts) * steps)
            return read_pointing(*self._pairs[index], part, self._cell_size, self._diameter)

        steeper = horizon_slope(self._cosmology, part.scale_factor) / self._telescope.horizon_slope
        cut = replace(self._telescope, wedge_slope=steeper * self._telescope.wedge_slope)
        pointings, grid = map(read, range(len(self._pairs))), cut.grid(part.shape)
        reduced = reduce_pointings(
            pointings, part, grid, cut.filter_edge, self._diameter, self._noise
        )
        progress(f"Restoring {band}", (number + 1) * steps - 1, len(self._parts) * steps)
        return reduced

    def _restore(self, part: Layout, reduced: Reduced) -> tuple[np.ndarray, Part]:
        from pipeline.learning.restoration import infer_and_restore

        observed, coverage = reduced.cube, reduced.coverage
        # The same hydrogen is brighter at a higher redshift.
        here, there = (
            temperature_per_omega(self._cosmology, a)
            for a in (part.scale_factor, self._config.box.scale_factor)
        )
        brighter = np.float32(here / there)
        mean_tb = float(self._model.mean_tb * brighter)
        signal = checked_signal(observed, coverage, mean_tb)
        scaled = replace(coverage, noise_level=float(coverage.noise_level / brighter))
        device = self._config.training.restoring_device
        cube, hydrogen = infer_and_restore(self._model, observed / brighter, scaled, device)
        # Training asks nothing of cells that are hardly seen.
        cube *= brighter * np.minimum(coverage.gain / FADE, 1)
        if len(self._pairs) > 1:
            subtract_if_evident(coverage, cube)
        return cube, Part(
            part,
            float(coverage.delay.flagged.mean()),
            coverage.noise_level,
            self._telescope.hours_to_reach(scaled.noise_level),
            signal,
            mean_tb,
            reduced.pointings,
            reduced.corrected,
            reduced.depth_ratio,
            reduced.janskys,
            hydrogen.estimates() if hydrogen else {},
        )

    def _labelled(
        self, restored: np.ndarray, weights: np.ndarray, image: Image, summary: Summary
    ) -> xr.DataArray:
        whole = self._whole
        header = fits.Header(
            [("NAXIS", 3), *((f"NAXIS{i + 1}", n) for i, n in enumerate(whole.shape))]
        )
        header += whole.sky.to_header()
        highest, lowest = image.channels[0], image.channels[-1]
        input_falls = highest.path == lowest.path and highest.plane < lowest.plane
        start, sign = (0, -1) if input_falls else (-1, 1)
        hertz, step = 1e6 * whole.frequencies[start], 1e6 * sign * whole.channel_width
        header.update(WCSAXES=3, CTYPE3="FREQ", CUNIT3="Hz", CRPIX3=1, CRVAL3=hertz, CDELT3=step)
        header.update(SPECSYS=image.frame, RESTFRQ=1e6 * REST_FREQUENCY)
        kept = self._telescope.describe_filter()
        header.update(TELESCOP=image.telescope, ORIGIN=f"wiggles {__version__}")
        header.add_history(f"Restored from the modes with {kept.translate(IN_ASCII)}")
        coordinates = {
            "frequency": ("z", whole.frequencies, {"units": "MHz"}),
            "weights": (
                DIMENSIONS,
                weights,
                {"long_name": "inverse noise variance", "units": "mK-2"},
            ),
        }
        attributes = {"long_name": "restored ΔT_b", "units": "mK", "fits_header": header.tostring()}
        attributes |= {
            "redshift": 1 / whole.scale_factor - 1,
            "cautions": " ".join(summary.cautions()),
        }
        cube = xr.DataArray(restored, coordinates, DIMENSIONS, "restored_noisy", attributes)
        # Only a single part has cells of one size throughout.
        if len(self._parts) == 1:
            cube.coords.update(self._telescope.grid(whole.shape).coordinates())
        return cube
