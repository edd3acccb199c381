"""An observer who shares no code with the telescope under test: sums over real baselines."""

import shutil
import subprocess
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from scipy.ndimage import map_coordinates

import pipeline
from pipeline.instrument.dishes import SKA_MID
from pipeline.instrument.planning import plan_telescope
from pipeline.numerics.threads import use_threads

MOSAIC = {
    "box.particles": 64,
    "box.size": 128,
    "realizations.train": 4,
    "realizations.test": 1,
    "telescope.model": "mosaic",
    "telescope.flagged_fraction": 0.1,
    "training.steps": 400,
    "training.mocks": 160,
    "training.rounds": 6,
    "training.crop": 36,
}
LIGHT, BOLTZMANN = 299.792458, 1380.649  # m·MHz, and Jy·m²/K
RA, DEC = 150.119, 2.2058
PIXEL, CHANNEL, CENTRE = np.radians(179.5 / 3600), 0.422, 710.2  # Of 2 Mpc/h at z = 1.


@pytest.fixture(autouse=True)
def one_thread():
    with use_threads(1):
        yield


@pytest.fixture(scope="session")
def mosaic():
    return plan_telescope(pipeline.load_config("demo", {"telescope.model": "mosaic"}))


@pytest.fixture(scope="session")
def mosaic_config(tiny_config):
    return lambda **changes: tiny_config(**MOSAIC | changes)


@pytest.fixture(scope="session")
def mosaic_run(tmp_path_factory, mosaic_config, run_here):
    """Small, but trained well enough to restore something. Tests must not change it."""
    return run_here(mosaic_config(), tmp_path_factory.mktemp("mosaic"), report=True)


@pytest.fixture(scope="session")
def hydrogen(mosaic_run):
    """A box with wiggles, in mK."""
    return pipeline.open(mosaic_run, "wiggle").delta_tb[0].values


def baselines(times, longest):
    """(u, v) in metres, over a track of 8 hours."""
    dishes = np.loadtxt(SKA_MID, delimiter=",", comments=("#", "name"), usecols=(1, 2, 3))
    first, second = np.triu_indices(len(dishes), 1)
    x, y, z = (dishes[first] - dishes[second]).T
    hours = (np.arange(times)[:, None] + 0.5) / times * 8 - 4
    angle, dec = hours * np.pi / 12 - np.arctan2(*dishes.mean(axis=0)[1::-1]), np.radians(DEC)
    u = np.sin(angle) * x + np.cos(angle) * y
    v = np.cos(dec) * z - np.sin(dec) * (np.cos(angle) * x - np.sin(angle) * y)
    return np.column_stack([u.ravel(), v.ravel()])[longest(u, v).ravel()]


@dataclass
class Observer:
    """`sky` is (west, north, falling frequency) in mK, and its middle cell is at (RA, DEC)."""

    sky: np.ndarray
    frequencies: np.ndarray
    """MHz. Each channel sees the cell that it lies in."""
    offset: tuple = (0, 0)
    """Of the pointing, in cells."""
    foregrounds: float = 1000
    """mK rms."""
    noise: float = 2.4e-6
    """Jy/beam, in a channel as wide as a cell. That is about 400 h."""
    uv: np.ndarray = field(default_factory=lambda: baselines(4, lambda u, v: np.hypot(u, v) < 300))

    @property
    def width(self):
        return abs(self.frequencies[1] - self.frequencies[0])

    @property
    def centre(self):
        return self.wcs(PIXEL, 0, (RA, DEC)).wcs_pix2world(*self.offset, 0)

    def wcs(self, pixel, side, centre):
        wcs = WCS(naxis=2)
        wcs.wcs.ctype, wcs.wcs.crval = ["RA---SIN", "DEC--SIN"], centre
        wcs.wcs.cdelt, wcs.wcs.crpix = np.degrees([-pixel, pixel]), [side // 2 + 1] * 2
        return wcs

    def waves(self, frequency, west, north):
        u, v = self.uv.T * frequency / LIGHT
        waves = []
        for along, angles in ((-u, west), (v, north)):
            # The angles are evenly spaced, and products are far quicker than exponentials.
            first, step = np.exp(2j * np.pi * np.outer([angles[0], angles[1] - angles[0]], along))
            powers = accumulate([step] * (len(angles) - 1), np.multiply, initial=first)
            waves.append(np.array(list(powers), np.complex64).T)
        return waves

    def visibilities(self):
        """(channel, baseline), in Jy."""
        nx, ny, nz = self.sky.shape
        smooth = self.foregrounds * np.random.default_rng(0).standard_normal((2, nx, ny))
        west, north = (
            PIXEL * (np.arange(n) - n // 2 - at)
            for n, at in zip((nx, ny), self.offset, strict=True)
        )
        random = np.random.default_rng(np.abs(self.offset))
        rms = self.noise * np.sqrt(len(self.uv) * CHANNEL / self.width)
        for frequency in self.frequencies:
            cell = min(max(round((CENTRE - frequency) / CHANNEL + (nz - 1) / 2), 0), nz - 1)
            colour = (frequency / CENTRE) ** np.array([-2.8, -2.1]) / np.sqrt(2)
            kelvin = (self.sky[..., cell] + np.tensordot(colour, smooth, 1)) / 1000
            x = 1.18896 * np.hypot(west[:, None], north) / (1.15 * LIGHT / frequency / 15)
            beam = (np.cos(np.pi * x) / (1 - 4 * x**2)) ** 2
            flux = 2 * BOLTZMANN * kelvin * beam * (PIXEL * frequency / LIGHT) ** 2
            along_u, along_v = self.waves(frequency, west, north)
            seen = np.einsum("bx,bx->b", along_u, along_v @ flux.T.astype(np.complex64))
            yield seen + rms * random.standard_normal((len(seen), 2)) @ [1, 1j]

    def cubes(self, pixel=PIXEL / 1.25, side=88):
        """The dirty image and the PSF, as FITS HDUs with the axes RA, Dec, frequency and Stokes."""
        angles, planes = pixel * (np.arange(side) - side // 2), []
        for frequency, seen in zip(self.frequencies, self.visibilities(), strict=True):
            along_u, along_v = (one.conj() for one in self.waves(frequency, angles, angles))
            planes.append([(along_v.T * np.complex64(x) @ along_u).real for x in (seen, 1)])
        header = self.wcs(pixel, side, self.centre).to_header()
        header.update(WCSAXES=4, BUNIT="Jy/beam", CTYPE4="STOKES", CRVAL4=1, CRPIX4=1, CDELT4=1)
        header.update(CTYPE3="FREQ", CUNIT3="Hz", CRPIX3=1, CRVAL3=1e6 * self.frequencies[0])
        header.update(CDELT3=1e6 * (self.frequencies[1] - self.frequencies[0]))
        cubes = np.swapaxes(planes, 0, 1) / np.float32(len(self.uv))
        return [fits.PrimaryHDU(cube[None], header) for cube in cubes]

    def wsclean(self, folder, flagged=(), side=96, scale="120asec"):
        """Write a measurement set, and have WSClean image it into a file for each channel."""
        from casacore import tables

        data = np.array(list(self.visibilities()), np.complex64).T[..., None].repeat(2, axis=2)
        flags = np.zeros(data.shape, bool)
        flags[:, list(flagged)], data[:, list(flagged)] = True, 100
        name, rows, channels = str(folder / "field.ms"), len(data), len(self.frequencies)
        column = tables.makearrcoldesc("DATA", 0j, shape=data.shape[1:], valuetype="complex")
        direction = np.radians([self.centre], dtype=float)[None]
        contents = {
            "": {
                "UVW": np.column_stack([self.uv, np.zeros(rows)]),
                "DATA": data,
                "FLAG": flags,
                "WEIGHT": np.ones((rows, 2), "f4"),
                "SIGMA": np.ones((rows, 2), "f4"),
                "ANTENNA2": np.ones(rows, "i4"),
                "TIME": 5e9 + np.arange(rows, dtype=float),
            },
            "/SPECTRAL_WINDOW": {
                "NUM_CHAN": np.array([channels], "i4"),
                "CHAN_FREQ": 1e6 * self.frequencies[None],
                "CHAN_WIDTH": np.full((1, channels), 1e6 * self.width),
                "REF_FREQUENCY": np.array([1e6 * CENTRE]),
            },
            "/POLARIZATION": {
                "NUM_CORR": np.array([2], "i4"),
                "CORR_TYPE": np.array([[9, 12]], "i4"),
            },
            "/DATA_DESCRIPTION": {"SPECTRAL_WINDOW_ID": np.zeros(1, "i4")},
            "/FIELD": dict.fromkeys(("PHASE_DIR", "DELAY_DIR", "REFERENCE_DIR"), direction),
            "/ANTENNA": {"POSITION": np.array([[5109e3, 2007e3, -3239e3]] * 2)},
            "/OBSERVATION": {"TELESCOPE_NAME": ["SKA-Mid"]},
        }
        tables.default_ms(name, tables.maketabdesc(column)).close()
        for part, columns in contents.items():
            with tables.table(name + part, readonly=False, ack=False) as table:
                table.addrows(len(next(iter(columns.values()))))
                for key, values in columns.items():
                    table.putcol(key, values)
        options = f"-j 1 -quiet -name field -size {side} {side} -scale {scale} -niter 0 -make-psf "
        options += f"-channels-out {channels} -weight natural -no-mf-weighting -use-wgridder "
        options += "-wgridder-accuracy 1e-6 -pol I -data-column DATA field.ms"
        subprocess.run(["wsclean", *options.split()], cwd=folder, check=True)
        return folder / "field-*-dirty.fits", folder / "field-*-psf.fits"


@pytest.fixture(scope="session")
def observer():
    def make(sky, channels=None, width=CHANNEL, **options):
        count = channels or round(sky.shape[2] * CHANNEL / width)
        return Observer(sky, CENTRE + width * (np.arange(count) - (count - 1) / 2), **options)

    make.baselines = baselines
    return make


@pytest.fixture(scope="session")
def wsclean(require):
    require(shutil.which("wsclean"), "WSClean")


@pytest.fixture(scope="session")
def images(tmp_path_factory, observer, hydrogen):
    """One pointing's dirty and PSF cubes."""
    folder = tmp_path_factory.mktemp("images")
    for name, cube in zip(("dirty", "psf"), observer(hydrogen).cubes(), strict=True):
        cube.writeto(folder / f"{name}.fits")
    return folder / "dirty.fits", folder / "psf.fits"


@pytest.fixture(scope="session")
def large_scale_r():
    """Of two blocks of 2 Mpc/h cells, over their modes in a range of k."""

    def measure(one, other, low=0.0, high=0.3):
        x, y, z = (2 * np.pi * np.fft.fftfreq(side, 2.0) for side in np.shape(one))
        k = np.sqrt(x[:, None, None] ** 2 + y[:, None] ** 2 + z**2)
        a, b = (np.fft.fftn(np.asarray(cube))[(k > low) & (k < high)] for cube in (one, other))
        return np.vdot(a, b).real / np.linalg.norm(a) / np.linalg.norm(b)

    return measure


@pytest.fixture(scope="session")
def at_cells():
    """A restored FITS file's values at the middle cells of an observer's sky, by its own WCS."""

    def sample(path, shape):
        offsets = np.meshgrid(*(np.arange(n) - n // 2 for n in shape[:2]), indexing="ij")
        ra, dec = Observer.wcs(None, PIXEL, 0, (RA, DEC)).wcs_pix2world(*offsets, 0)
        hertz = 1e6 * (CENTRE - CHANNEL * (np.arange(shape[2]) - (shape[2] - 1) / 2))
        with fits.open(path) as file:
            places = WCS(file[0].header).wcs_world2pix(ra[..., None], dec[..., None], hertz, 0)
            return map_coordinates(file[0].data.T.astype(float), places, order=1, mode="nearest")

    return sample
