"""Restoring what an imager writes."""

import tracemalloc
from pathlib import Path

import nbformat
import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS
from nbclient import NotebookClient
from traitlets.config import Config

import pipeline
from pipeline.analysis.fidelity import correlation_between
from pipeline.mesh.grid import Grid

MIDDLE = (slice(16, 48),) * 2
# The model of these tests is trained for seconds, on four small boxes.
GOOD = 0.6


@pytest.fixture(scope="module")
def restored(mosaic_run, images):
    return pipeline.restore(images[0], mosaic_run, psf=images[1])


@pytest.fixture
def restore_cubes(mosaic_run, tmp_path):
    """Write pairs of dirty and PSF HDUs, and restore them to restored.fits."""

    def restore(*pairs, model=mosaic_run, **options):
        for number, pair in enumerate(pairs):
            for name, cube in zip(("dirty", "psf"), pair, strict=True):
                cube.writeto(tmp_path / f"{number}-{name}.fits", overwrite=True)
        dirty, psf, out = (tmp_path / x for x in ("*-dirty.fits", "*-psf.fits", "restored.fits"))
        return pipeline.restore(dirty, model, psf=psf, out=out, overwrite=True, **options)

    return restore


@pytest.fixture
def r_of_result(at_cells, large_scale_r, hydrogen, tmp_path):
    def measure(truth=hydrogen[MIDDLE]):
        return large_scale_r(at_cells(tmp_path / "restored.fits", truth.shape), truth)

    return measure


@pytest.fixture
def cubes(images):
    return [fits.PrimaryHDU(*fits.getdata(path, header=True, memmap=False)) for path in images]


def test_wscleans_files_with_flagged_channels_are_restored_by_the_command(
    wsclean, observer, hydrogen, mosaic_run, wiggles, r_of_result, tmp_path
):
    dirty, psf = observer(hydrogen).wsclean(tmp_path, flagged=[9, 30, 31, 50])
    out = tmp_path / "restored.fits"
    result = wiggles("restore", mosaic_run, dirty, "--psf", psf, "--out", out)
    assert result.returncode == 0, result.stderr
    assert "Reading the band from 697 to 723 MHz" in result.stdout
    assert r_of_result() > GOOD
    with fits.open(out) as file:
        file.verify("exception")
        assert file[0].header["BUNIT"] == "mK"
        assert np.flatnonzero(~file["WEIGHTS"].data.any(axis=(1, 2))).tolist() == [9, 30, 31, 50]
    assert "<td>6%</td>" in out.with_suffix(".html").read_text()
    assert pipeline.open_cube(out).shape[2] == 64

    # As a shell expands the patterns.
    dirty, psf = (sorted(tmp_path.glob(one.name)) for one in (dirty, psf))
    again = tmp_path / "again.fits"
    assert wiggles("restore", mosaic_run, *dirty, "--psf", *psf, "--out", again).returncode == 0
    np.testing.assert_allclose(fits.getdata(again), fits.getdata(out), atol=1e-4)


def test_the_shipped_model_restores_the_reference_pointing(reference, at_cells, tmp_path):
    folder, out = reference / "wsclean_pointing", tmp_path / "restored.fits"
    pipeline.restore(folder / "*-dirty.fits", "default", psf=folder / "*-psf.fits", out=out)
    truth = np.load(folder / "truth.npy")[8:40, 8:40, ::-1]
    found = correlation_between(
        Grid(truth.shape, 2), at_cells(out, truth.shape), truth, (0, 0.15, 0.3)
    )
    assert (found > [0.85, 0.82]).all()


def test_the_noise_is_measured_as_it_would_be_given(mosaic_run, images, restored):
    told = pipeline.restore(images[0], mosaic_run, psf=images[1], noise=2.4e-6)
    assert np.sqrt(restored.weights.mean() / told.weights.mean()).item() == pytest.approx(1, 0.1)


def as_casa(cube):
    """Stokes before frequency, with all four planes, and the channels in the other order."""
    header = WCS(cube.header).swapaxes(2, 3).to_header()
    header["CRVAL4"] += header["CDELT4"] * (cube.shape[1] - 1)
    header.update(CDELT4=-header["CDELT4"], BUNIT="Jy/beam")
    return fits.PrimaryHDU(
        cube.data.swapaxes(0, 1)[::-1] * np.float32([1, 9, 9, 9])[:, None, None], header
    )


def as_frequency_first(cube):
    header = WCS(cube.header).sub([3, 2, 1]).to_header()
    header["BUNIT"] = "JY/BEAM"
    return fits.PrimaryHDU(cube.data[0].T, header)


def in_kelvin(cube):
    if cube.data.max() == pytest.approx(1, 1e-3):
        return cube
    hertz = cube.header["CRVAL3"] + cube.header["CDELT3"] * np.arange(cube.shape[1])
    kelvin = 1.222e24 / (hertz**2 * 240 * 180)
    cube.header.update(BUNIT="K", BMAJ=240 / 3600, BMIN=180 * units.arcsec.to("deg"))
    return fits.PrimaryHDU(np.float32(cube.data * kelvin[:, None, None]), cube.header)


@pytest.mark.parametrize("change", [as_casa, as_frequency_first, in_kelvin])
def test_other_axis_orders_and_units_give_the_same_map(change, cubes, restore_cubes, restored):
    assert (
        restore_cubes([change(cube) for cube in cubes]) - restored.values
    ).std() < 0.03 * restored.std()


def test_nan_and_zero_both_flag_a_channel_and_a_blank_patch_is_a_hole(
    cubes, restore_cubes, r_of_result
):
    cubes[0].data[0, :, 20:30, 60:70] = np.nan
    found = []
    for blank in (np.nan, 0):
        cubes[0].data[0, [5, 40]] = blank
        found.append(restore_cubes(cubes))
    np.testing.assert_array_equal(*found)
    assert r_of_result() > GOOD
    hole = WCS(cubes[0].header).celestial.wcs_pix2world(65, 25, 0)
    x, y = np.rint(
        WCS(fits.Header.fromstring(found[0].fits_header)).celestial.wcs_world2pix(*hole, 0)
    ).astype(int)
    assert not found[0].weights[x, y].any() and found[0].weights[x - 10, y + 10].any()


@pytest.mark.parametrize("width", [0.422 / 3, 0.26])
def test_finer_channels_and_pixels_are_restored(
    width, observer, hydrogen, restore_cubes, r_of_result
):
    dirty, psf = observer(hydrogen, width=width).cubes(np.radians(100 / 3600), 110)
    dirty.data[0, 7::23] = np.nan
    restore_cubes((dirty, psf), model="default")
    assert r_of_result() > GOOD


def test_a_bad_channel_costs_no_more_than_itself(cubes, restore_cubes, restored, large_scale_r):
    cubes[0].data[0, 20] *= 1.05
    cubes[0].data[0, 33, :50] = cubes[0].data[0, 45, 50:] = np.nan
    found = restore_cubes(cubes)
    assert np.flatnonzero(~found.weights.any(("x", "y"))[::-1]).tolist() == [33, 45]
    assert large_scale_r(found, restored) > 0.9


def test_a_pointing_that_is_left_out_is_cautioned_about(cubes, restore_cubes, restored):
    other = [cube.copy() for cube in cubes]
    for cube in other:
        cube.header["CRVAL2"] += 0.5
    other[0].data[0, 10:] = 0
    with pytest.warns(UserWarning, match="1 of the pointings had too few data"):
        assert restore_cubes(cubes, other).weights.max().item() == pytest.approx(
            restored.weights.max().item(), 0.1
        )


def test_an_odd_number_of_channels_all_come_back(cubes, restore_cubes):
    for cube in cubes:
        cube.data = cube.data[:, :51]
    expected = cubes[0].header["CRVAL3"] / 1e6 + 0.422 * np.arange(51)
    np.testing.assert_allclose(restore_cubes(cubes).frequency[::-1], expected)


def test_several_pointings_cover_more_than_one(observer, hydrogen, restore_cubes, r_of_result):
    pointings = [observer(hydrogen, offset=(x, y)).cubes() for x in (-15, 16) for y in (-14, 17)]
    restore_cubes(pointings[0])
    alone = r_of_result(hydrogen)
    restore_cubes(*pointings)
    assert r_of_result(hydrogen) > max(GOOD, alone + 0.1)


def test_a_wide_band_is_restored_in_parts_at_their_own_distances(
    observer, hydrogen, restore_cubes, r_of_result, tmp_path
):
    deep = np.concatenate(
        [hydrogen, hydrogen[::-1], hydrogen[:, ::-1], hydrogen.swapaxes(0, 1)], axis=2
    )
    restored = restore_cubes(observer(deep, width=0.422 / 1.2).cubes(), model="default")
    assert r_of_result(deep[MIDDLE]) > GOOD
    assert restored.weights.any(("x", "y")).all()
    seen = restored.weights > restored.weights.max() / 4
    distance = ((restored.wiggles.samples(3) - restored) ** 2).mean(
        "sample"
    ) / restored.wiggles.error() ** 2
    np.testing.assert_allclose(
        distance.where(seen).coarsen(z=32, boundary="trim").mean().mean(("x", "y")).dropna("z"),
        1,
        atol=0.3,
    )
    assert (tmp_path / "restored.html").read_text().count("</th><th>") == 3


def test_memory_follows_the_result_and_not_the_input(
    cubes, restore_cubes, mosaic_run, restored, tmp_path
):
    dirty, margin = cubes[0], 900
    dirty.header["CRPIX1"] += margin
    dirty.header["CRPIX2"] += margin
    wide = fits.PrimaryHDU(np.pad(dirty.data, [(0, 0), (0, 0), *[(margin, 0)] * 2]), dirty.header)
    restore_cubes((wide, cubes[1]))
    tracemalloc.start()
    pipeline.restore(tmp_path / "0-dirty.fits", mosaic_run, psf=tmp_path / "0-psf.fits")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < wide.data.nbytes / 2


def scramble(dirty, psf):
    dirty.data *= np.random.default_rng(0).normal(1, 0.3, (64, 1, 1)).astype("f4")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda dirty, psf: dirty.header.update(BUNIT="Jy/pixel"), "should be Jy/beam or K"),
        (lambda dirty, psf: dirty.header.update(BUNIT="K"), "no BMAJ and BMIN"),
        (lambda dirty, psf: dirty.header.update(CDELT1=-0.1, CDELT2=0.1), "pixels of 360″"),
        (lambda dirty, psf: dirty.header.update(CDELT1=-1e-3, CDELT2=1e-3), "should show at least"),
        (lambda dirty, psf: dirty.header.update(CDELT3=1e6), "channels of 1000.0 kHz"),
        (lambda dirty, psf: dirty.header.update(CDELT3=2e4), "should be at least 6.* MHz"),
        (lambda dirty, psf: dirty.header.update(CRVAL3=5.05e8, CDELT3=2e5), "learnt none beyond 1"),
        (lambda dirty, psf: dirty.header.update(CRVAL4=2), "Stokes Q"),
        (lambda dirty, psf: psf.header.update(CRVAL3=7.2e8), "has no PSF for its"),
        (lambda dirty, psf: setattr(psf, "data", dirty.data), "a PSF should peak at 1"),
        (lambda dirty, psf: dirty.data[0, 10:].fill(0), "flagged or missing"),
        (lambda dirty, psf: psf.data.fill(0), "PSF"),
        (lambda dirty, psf: dirty.header.update(OBSRA=0, OBSDEC=0), "the centre of its beam"),
        (scramble, "foregrounds"),
    ],
)
def test_images_that_cannot_be_restored_are_refused(spoil, message, cubes, restore_cubes, tmp_path):
    spoil(*cubes)
    with pytest.raises(pipeline.WigglesError, match=message):
        restore_cubes(cubes)
    assert not list(tmp_path.glob("restored*"))


def test_mistakes_in_the_call_are_named(mosaic_run, tiny_run, images, tmp_path):
    dirty, psf = images
    (tmp_path / "cut.fits").write_bytes(dirty.read_bytes()[:100_000])
    (tmp_path / "old.html").write_text("mine")
    for arguments, options, message in [
        ((dirty, tiny_run), {"psf": psf}, 'need a model for telescope.model = "mosaic"'),
        ((dirty, mosaic_run), {}, "need psf too"),
        ((tmp_path / "no-*.fits", mosaic_run), {"psf": psf}, "there is no file"),
        (([dirty, psf], mosaic_run), {"psf": psf}, "both show"),
        ((tmp_path / "cut.fits", mosaic_run), {"psf": psf}, "truncated"),
        ((dirty, mosaic_run), {"psf": psf, "noise": 2.4e-3}, "its noise is taken to be"),
        ((dirty, mosaic_run), {"psf": psf, "noise": -1}, "noise is -1"),
        ((dirty, mosaic_run), {"psf": psf, "out": tmp_path / "old.fits"}, "old.html exists"),
    ]:
        with pytest.raises(pipeline.WigglesError, match=message):
            pipeline.restore(*arguments, **options)


def test_the_notebook_goes_from_images_to_a_map(images, tmp_path, monkeypatch):
    notebook = nbformat.read(Path(__file__).parents[2] / "notebooks" / "5-images.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    paths = {"WIGGLES_DIRTY": images[0], "WIGGLES_PSF": images[1]}
    for name, path in (paths | dict.fromkeys(("JUPYTER_DATA_DIR", "IPYTHONDIR"), tmp_path)).items():
        monkeypatch.setenv(name, str(path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    loopback = Config({"KernelManager": {"ip": "127.0.0.1"}})
    NotebookClient(notebook, config=loopback, resources={"metadata": {"path": tmp_path}}).execute()
    assert pipeline.open_cube(tmp_path / "restored.fits").std() > 0
