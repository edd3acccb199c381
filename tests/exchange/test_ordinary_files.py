"""Files in other programs' layouts, and what they say about themselves."""

import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

import pipeline
from pipeline import WigglesError
from pipeline.api.exporting import save_cube
from pipeline.formats.sources import open_snapshot, read_halos_of

pytestmark = pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
LBAND = r"z = 0\.400 .* 0\.157\d × 0\.157\d × 0\.696\d Mpc/h"


@pytest.fixture(scope="module")
def inputs(reference):
    return reference.parent / "inputs"


@pytest.fixture(scope="module")
def control(inputs, tiny_config):
    return open_snapshot(inputs / "control.hdf5", None, None, tiny_config())


@pytest.fixture
def imported(tmp_path, tiny_config):
    def make(files, suite="x", **options):
        pipeline.import_suite(files, tmp_path / "new", suite, config=tiny_config(), **options)
        return pipeline.open(tmp_path / "new", suite).isel(realization=0)

    return make


@pytest.mark.parametrize("name", ["blosc.hdf5", "g4_format1", "g4_ids48.hdf5"])
def test_every_snapshot_is_the_box(inputs, control, tiny_config, name):
    found, expected = open_snapshot(inputs / name, None, None, tiny_config()).read(), control.read()
    assert (len(found.position), found.box_size, found.redshift) == (32_768, 64, 1)
    assert found.particle_mass == pytest.approx(6.907e11, rel=1e-4)
    np.testing.assert_allclose(found.position, expected.position, atol=1e-4)
    np.testing.assert_allclose(found.velocity, expected.velocity, atol=1e-3)


@pytest.mark.parametrize("name", ["out_200b.list", "hlist_0.50000.list", "fastpm_two/LL-0.200"])
def test_every_catalogue_has_its_halos(inputs, control, name):
    found, expected = (read_halos_of(control, inputs / each) for each in (name, "out_vir.list"))
    assert found.sizes["halo"] == 45 and found.scale_factor == 0.5
    assert found.mass.sum() == pytest.approx(1.2191e15, rel=1e-4)
    np.testing.assert_array_equal(found.n_particles, expected.n_particles)
    np.testing.assert_allclose(found.position, expected.position, atol=1e-4)


def test_the_advice_on_fastpms_two_catalogues_works(inputs, imported, tmp_path):
    with pytest.raises(WigglesError, match=r"give \S*fastpm_two/LL-0\.200 or \S*fastpm_two/RFOF"):
        imported(inputs / "fastpm_two", halos=inputs / "fastpm_two")
    imported(inputs / "fastpm_two", halos=inputs / "fastpm_two" / "LL-0.200")
    assert pipeline.open_halos(tmp_path / "new", 200001, "x").sizes["halo"] == 45


def test_a_fits_cube_must_be_where_the_run_is(inputs, imported, tiny_run):
    with pytest.raises(WigglesError, match=LBAND):
        imported(inputs / "lband.fits")
    with pytest.raises(WigglesError, match=LBAND):
        pipeline.restore(pipeline.open_cube(inputs / "lband.fits"), tiny_run, mask=True)
    with pytest.raises(WigglesError, match=LBAND + ", not the stated 2"):
        pipeline.open_cube(inputs / "lband.fits", cell_size=2)
    expected = 1000 * fits.getdata(inputs / "control_z1.fits")[0, ::-1].T
    found = imported(inputs / "control_z1.fits").delta_tb
    np.testing.assert_allclose(found, expected - expected.mean(), atol=1e-6)


@pytest.mark.parametrize(
    ("key", "cells"), [("CDELT1", r"2\.10\d × 2\.00\d × 2\.00\d"), ("CDELT3", r"× 2\.10\d Mpc")]
)
def test_other_cells_at_the_right_redshift(inputs, imported, tiny_run, tmp_path, key, cells):
    values, header = fits.getdata(inputs / "control_z1.fits", header=True)
    header[key] *= 1.05
    fits.writeto(tmp_path / "a.fits", values, header)
    with pytest.raises(WigglesError, match=cells):
        imported(tmp_path / "a.fits")
    with pytest.raises(WigglesError, match=cells):
        pipeline.restore(pipeline.open_cube(tmp_path / "a.fits"), tiny_run, mask=True)


def test_our_keyword_must_agree_with_the_wcs(tiny_run, tiny_config, imported, tmp_path):
    box = pipeline.open(tiny_run).delta_tb.isel(realization=0)
    save_cube(path := tmp_path / "a.fits", box, tiny_config(**{"cosmology.omega_m": 0.22}))
    np.testing.assert_allclose(pipeline.open_cube(path).x, box.x)
    with pytest.raises(WigglesError, match=r"--set cosmology\.omega_m=0\.22"):
        imported(path)
    fits.setval(path, "CELLSIZE", value=2.2)
    with pytest.raises(WigglesError, match=r"2\.000 Mpc/h, not the stated 2\.2"):
        pipeline.open_cube(path)


def test_restore_writes_on_the_inputs_sky(inputs, tiny_run, tmp_path, wiggles):
    source, target = inputs / "control_z1.fits", tmp_path / "out.fits"
    # Its hydrogen has no line widths, unlike the model's.
    result = wiggles("restore", tiny_run, source, "--mask", "--force", "--out", target)
    assert result.returncode == 0, result.stderr
    values, header = fits.getdata(target, header=True)
    assert WCS(header).wcs.compare(WCS(fits.getheader(source)).wcs)
    expected = pipeline.restore(pipeline.open_cube(source), tiny_run, mask=True, force=True)
    np.testing.assert_allclose(values[0, ::-1].T, expected, atol=1e-5)
    np.testing.assert_allclose(pipeline.open_cube(target), expected, atol=1e-5)


@pytest.mark.parametrize("offset", [0, 1])
def test_an_overdensity_is_not_taken_for_millikelvin(reference, imported, tmp_path, offset):
    mesh = pipeline.open_cube(reference / "nbodykit" / "mesh_real.bigfile").values
    np.save(tmp_path / "a.npy", mesh - 1 + offset)
    with pytest.raises(WigglesError, match=r"looks like δ or 1 \+ δ.*--mean-tb"):
        imported(tmp_path / "a.npy")
    found = imported(tmp_path / "a.npy", mean_tb=0.2).delta_tb
    np.testing.assert_allclose(found, 0.2 * (mesh - 1), atol=1e-5)


def test_a_faint_overdensity_that_says_what_it_is(imported, tmp_path):
    values = np.random.default_rng(0).normal(0, 0.05, (32, 32, 32))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("cube", data=values).attrs["units"] = "1"
    assert pipeline.open_cube(tmp_path / "a.h5").units == "1"
    with pytest.raises(WigglesError, match="--mean-tb"):
        imported(tmp_path / "a.h5")


@pytest.mark.parametrize("name", ["delta", "delta_HI", "density_weighted/tb"])
def test_a_name_says_nothing_of_units(tiny_run, imported, tmp_path, name):
    box = pipeline.open(tiny_run, "wiggle").isel(realization=0)
    for variable in ("observed", "delta_tb"):
        with h5py.File(tmp_path / f"{variable}.h5", "w") as file:
            file[name] = box[variable].values
    restored = pipeline.restore(pipeline.open_cube(tmp_path / "observed.h5"), tiny_run)
    np.testing.assert_allclose(restored, box.restored, atol=1e-4)
    np.testing.assert_allclose(imported(tmp_path / "delta_tb.h5").delta_tb, box.delta_tb, atol=1e-5)


@pytest.mark.parametrize(("mean_tb", "option"), [(0.75, None), (0.95, None), (1, 1)])
def test_a_bright_temperature_is_millikelvin(reference, imported, tmp_path, mean_tb, option):
    mesh = pipeline.open_cube(reference / "nbodykit" / "mesh_real.bigfile").values
    np.save(path := tmp_path / "a.npy", mean_tb * (mesh - 1))
    assert pipeline.open_cube(path).units == "mK"
    np.testing.assert_allclose(imported(path, mean_tb=option).delta_tb, np.load(path), atol=1e-5)


def test_unlabelled_temperatures_are_still_millikelvin(tiny_run, imported, tmp_path):
    box = pipeline.open(tiny_run).isel(realization=0).compute()
    cubes = [box.delta_tb, box.delta_tb + box.mean_tb, *(n * box.observed for n in range(1, 9))]
    for number, cube in enumerate(cubes):
        np.save(tmp_path / f"{number}.npy", cube)
        assert pipeline.open_cube(tmp_path / f"{number}.npy").units == "mK"
    np.testing.assert_allclose(imported(tmp_path / "1.npy").delta_tb, box.delta_tb, atol=1e-5)


def test_a_temperature_is_not_scaled_again(inputs, imported):
    with pytest.raises(WigglesError, match="says that it is a temperature"):
        imported(inputs / "control_z1.fits", mean_tb=0.2)


def simulation_cube(path, names, unit, step):
    values = np.random.default_rng(0).normal(0, 0.1, (32, 32, 32))
    header = fits.Header()
    for axis, name in enumerate(names, start=1):
        header.update({f"CTYPE{axis}": name, f"CUNIT{axis}": unit, f"CDELT{axis}": step})
    fits.writeto(path, values.T, header)
    return values - values.mean()


@pytest.mark.parametrize(("unit", "step"), [("Mpc/h", 2), ("Mpc", 2 / 0.6766), ("", 2)])
def test_a_simulations_fits_cube_is_imported(imported, tmp_path, unit, step):
    expected = simulation_cube(tmp_path / "a.fits", "XYZ", unit, step)
    np.testing.assert_allclose(imported(tmp_path / "a.fits").delta_tb, expected, atol=1e-6)


@pytest.mark.parametrize("names", ["XYZ", ["LINEAR"] * 3])
@pytest.mark.parametrize(("unit", "cause"), [("Mpc/h", r"0\.2"), ("Mpc", r"0\.1353 .*has no h")])
def test_a_simulations_other_cells_are_refused(imported, tiny_run, tmp_path, names, unit, cause):
    simulation_cube(tmp_path / "a.fits", names, unit, 0.2)
    with pytest.raises(WigglesError, match=f"cells of {cause}"):
        imported(tmp_path / "a.fits")
    with pytest.raises(WigglesError, match=f"cells of {cause}"):
        pipeline.restore(pipeline.open_cube(tmp_path / "a.fits"), tiny_run, mask=True)


def test_unnamed_pixels_are_measured_too(inputs, imported, tmp_path):
    values, header = fits.getdata(inputs / "control_z1.fits", header=True)
    for axis in "12":
        del header[f"CTYPE{axis}"]
        header[f"CDELT{axis}"] /= 6
    fits.writeto(tmp_path / "a.fits", values, header)
    with pytest.raises(WigglesError, match=r"cells of 0\.33\d+ × 0\.33\d+ × 2\.00"):
        imported(tmp_path / "a.fits")


def test_numbers_written_as_text(inputs, tmp_path):
    values, header = fits.getdata(inputs / "control_z1.fits", header=True)
    header.update(OMEGA_M="0.31", REDSHIFT="1.0", CELLSIZE="2")
    fits.writeto(tmp_path / "a.fits", values, header)
    cube = pipeline.open_cube(tmp_path / "a.fits")
    assert (cube.redshift, cube.wiggles.grid.cell_size) == (1, 2)


@pytest.mark.parametrize("cell_size", [-2, 0, np.nan, np.inf, True, "2"])
def test_a_cell_size_must_be_a_length(inputs, cell_size):
    with pytest.raises(WigglesError, match="cell_size should be"):
        pipeline.open_cube(inputs / "control_z1.fits", cell_size=cell_size)


def test_a_cell_size_in_the_datasets_place(inputs):
    with pytest.raises(WigglesError, match="dataset should be the name"):
        pipeline.open_cube(inputs / "control_z1.fits", 2.0)
