"""Restoring the images that an imager wrote."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

import numpy as np
import xarray as xr
from astropy.io import fits

from pipeline import __version__
from pipeline.api.arguments import expect
from pipeline.api.exporting import append_errors, checked_samples, facts_of, writing
from pipeline.api.job import Job, as_attributes
from pipeline.api.posteriors import Posteriors
from pipeline.config.cases import Case
from pipeline.errors import WigglesError
from pipeline.formats.fits import write_restored_image
from pipeline.formats.images import Image, read_images
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.dishes import observing_dishes
from pipeline.instrument.imprint import subtract_if_evident
from pipeline.instrument.layout import Layout, lay_out
from pipeline.instrument.mosaic import MOST_FLAGGED
from pipeline.instrument.planning import horizon_slope, sightline
from pipeline.instrument.pointing import Pointing, read_pointing
from pipeline.instrument.real_survey import Reading, reduce_pointings, with_psfs
from pipeline.instrument.spectrum import Spectrum
from pipeline.learning.blending import Blend
from pipeline.learning.posterior import Posterior
from pipeline.mesh.grid import DIMENSIONS
from pipeline.numerics.constants import REST_FREQUENCY
from pipeline.report.summary import Part, Summary, summary_page
from pipeline.tasks.restoration import ATTRIBUTES

MEERKAT_DIAMETER = 13.5  # Metres.
IN_ASCII = str.maketrans({"∥": "_par", "⊥": "_perp", "·": " "})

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
    images: Images, job: Job, out: Path | None, samples: int, overwrite: bool, progress: Progress
) -> xr.DataArray:
    """With `out`, the errors and so many `samples` are written too, and a summary."""
    if not job.models.config.telescope.is_mosaic:
        raise WigglesError(
            'dirty images need a model for telescope.model = "mosaic": use the model default, '
            "or name an observation that has one"
        )
    if "box.redshift" in job.changes:
        raise WigglesError("the redshift of images follows from their frequencies, so leave it out")
    if out and out.suffix.lower() != ".fits":
        raise WigglesError(f"{out}: restored images are written as FITS, so end the name in .fits")
    samples = checked_samples(samples, out)
    with ExitStack() as stack:
        targets = [out, out.with_suffix(".html")] if out else []
        drafts = [stack.enter_context(writing(target, overwrite))[0] for target in targets]
        restored, summary = _Imaging(images, job).restore(progress)
        if drafts:
            write_restored_image(drafts[0], restored, facts_of(restored))
            error = append_errors(drafts[0], restored, samples)
            drafts[1].write_bytes(summary_page(summary, restored, error).encode())
    return restored


class _Imaging:
    def __init__(self, images: Images, job: Job) -> None:
        self._job, self._noise, survey = job, images.noise, job.survey
        dirty = read_images(images.dirty)
        self._pairs = with_psfs(dirty, read_images(images.psf, is_psf=True))
        _, own = observing_dishes(survey.noise, sightline(survey).frequency)
        usual = MEERKAT_DIAMETER if "meerkat" in dirty[0].telescope.lower() else own
        self._diameter, self._cell_size = images.dish_diameter or usual, survey.box.cell_size
        self._cosmology = survey.telescope_cosmology
        self._whole, self._parts = lay_out(dirty, self._cosmology, self._cell_size, self._diameter)
        self._model = job.models.trained(Case.NOISY)
        self._telescope = job.telescope(self._model, survey)
        for part in self._parts:
            job.doubt(_band(part), self._model.redshift_doubt(part.redshift))

    def restore(self, progress: Progress) -> tuple[xr.DataArray, Summary]:
        found, posteriors = [], []
        for number, part in enumerate(self._parts):
            if reduced := self._reduce(number, progress):
                posterior, facts = self._restore(part, *reduced)
                found.append(facts)
                posteriors.append((part, posterior))
        if not found:
            raise WigglesError(f"over {MOST_FLAGGED:.0%} of the channels are flagged or missing")
        progress("Restored", 1, 1)
        images, job = [dirty for dirty, _ in self._pairs], self._job
        summary = Summary(
            images,
            job.survey,
            job.models.record,
            self._diameter,
            self._noise,
            self._whole,
            len(self._parts),
            found,
        )
        blend = Blend(self._whole, posteriors)
        weights = blend.of(lambda one: _inverse_variance(one.restored.coverage), smooth=False).clip(
            0
        )
        cube = self._labelled(blend.cube(), weights, images[0], summary)
        Posteriors.attach(cube, [blend.prepared])
        return cube, summary

    def _reduce(
        self, number: int, progress: Progress
    ) -> tuple[np.ndarray, Coverage, Reading] | None:
        part, steps = self._parts[number], len(self._pairs) + 1

        def read(index: int) -> Pointing | None:
            progress(f"Reading {_band(part)}", number * steps + index, len(self._parts) * steps)
            return read_pointing(*self._pairs[index], part, self._cell_size, self._diameter)

        here, there = (
            horizon_slope(self._cosmology, one.scale_factor) for one in (part, self._job.survey.box)
        )
        cut = replace(self._telescope, wedge_slope=here / there * self._telescope.wedge_slope)
        pointings, grid = map(read, range(len(self._pairs))), cut.grid(part.shape)
        reduced = reduce_pointings(
            pointings, part, grid, cut.filter_edge, self._diameter, self._noise
        )
        progress(f"Restoring {_band(part)}", (number + 1) * steps - 1, len(self._parts) * steps)
        return reduced

    def _restore(
        self, part: Layout, observed: np.ndarray, coverage: Coverage, reading: Reading
    ) -> tuple[Posterior, Part]:
        spectrum = Spectrum.of(observed, coverage)
        doubt = self._job.doubt(_band(part), self._model.doubt(spectrum))
        restored = self._model.restore(observed, coverage)
        if len(self._pairs) > 1:
            subtract_if_evident(coverage, restored.cube)
        posterior = Posterior(self._model.errors, restored)
        inferred = self._model.inferred(spectrum, posterior)
        flagged = float(coverage.delay.flagged.mean())
        return posterior.fresh(), Part(part, flagged, reading, inferred, doubt)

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
        name = Case.NOISY.variable("restored")
        attributes = {**ATTRIBUTES[name], **as_attributes(summary.inferred())}
        attributes |= {"fits_header": header.tostring(), "redshift": whole.redshift}
        attributes |= {
            "doubts": " ".join(summary.doubts()),
            "cautions": " ".join(summary.cautions()),
        }
        cube = xr.DataArray(restored, coordinates, DIMENSIONS, name, attributes)
        # Only a single part has cells of one size throughout.
        if len(self._parts) == 1:
            cube.coords.update(self._telescope.grid(whole.shape).coordinates())
        return cube


def _band(part: Layout) -> str:
    return f"the band from {part.frequencies[-1]:.0f} to {part.frequencies[0]:.0f} MHz"


def _inverse_variance(coverage: Coverage) -> np.ndarray:
    return coverage.weights() / np.float32(coverage.noise_level**2)
