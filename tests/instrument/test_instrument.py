import numpy as np
import pytest

import pipeline
from pipeline.instrument.dishes import SKA_MID
from pipeline.instrument.planning import plan_telescope, sightline
from pipeline.instrument.spectrum import Spectrum
from pipeline.learning.trust import shows_other_noise


def telescope(**overrides):
    return plan_telescope(pipeline.load_config("demo", overrides))


def tile_power(noise, tile):
    """P_N in each uv cell of 2 Mpc/h tiles."""
    across = len(noise) // tile
    modes = np.fft.fft2(noise.reshape(across, tile, across, tile, -1), axes=(1, 3), norm="ortho")
    return 8 * np.mean(np.abs(modes) ** 2, axis=(0, 2, 4))


@pytest.mark.parametrize(
    ("array", "count"), [("AA4", 4_915_430), ("AA*", 1_930_690), ("MeerKAT", 665_227)]
)
def test_visibility_counts(array, count):
    # As they were tabulated.
    settings = {"noise.array": array, "noise.dish_diameter": 15}
    assert telescope(**settings).visibilities.sum() == pytest.approx(count, 0.01)


def test_the_fiducial_survey():
    fiducial = telescope()
    assert fiducial.tile == 32
    assert np.argwhere(fiducial.visibilities == 0).tolist() == [[0, 0]]
    assert np.median(fiducial.visibilities) == pytest.approx(4313, 0.01)
    assert fiducial.system_temperature == pytest.approx(26.2, abs=0.05)
    assert fiducial.wedge_slope == pytest.approx(0.683, abs=1e-3)
    assert fiducial.kept_modes((256,) * 3).mean() == pytest.approx(0.415, abs=0.003)
    assert sightline(pipeline.load_config()).channel_width == pytest.approx(0.422, abs=1e-3)


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [("paper", [5.28, 4.33, 3.88, 2.65, 1.69]), ("physical", [1.04, 1.26, 1.40, 2.06, 3.27])],
)
def test_measured_noise_spectra(recipe, expected):
    power = tile_power(telescope(**{"noise.recipe": recipe}).noise((128,) * 3, 1), 32)
    k = 2 * np.pi * np.fft.fftfreq(32, 2.0)
    k_perp = np.hypot(k[:, None], k)
    measured = [power[abs(k_perp - at) < 0.05].mean() for at in (0.2, 0.3, 0.5, 1.0, 1.5)]
    # The table was made with 26 K and 426.5 kHz, which give 2.5% less power.
    np.testing.assert_allclose(measured, 1.025 * np.array(expected), rtol=0.05)
    assert power[0, 0] > 0.9 * np.sort(power.ravel())[1]


def test_tiles_channels_and_seeds_are_independent():
    noise, other = (telescope().noise((64,) * 3, seed) for seed in (1, 2))
    tiles = [noise[x : x + 32, y : y + 32] for x in (0, 32) for y in (0, 32)]
    series = [part.ravel() for part in (*tiles, other[:32, :32], np.roll(tiles[0], 1, 2))]
    assert np.abs(np.corrcoef(series) - np.eye(6)).max() < 0.02


def test_tiles_that_overhang_the_box_are_cut():
    fiducial = telescope()
    np.testing.assert_allclose(
        fiducial.noise((50,) * 3, 1), fiducial.noise((64,) * 3, 1)[:50, :50, :50], atol=1e-5
    )


def test_noise_of_three_lengths_is_a_corner_of_a_cubes():
    fiducial = telescope()
    block = fiducial.noise((70, 20, 36), 1)
    np.testing.assert_allclose(block, fiducial.noise((70,) * 3, 1)[:, :20, :36], atol=1e-5)
    assert fiducial.pointings(block.shape) == 3


def test_noise_follows_the_radiometer_equation():
    quiet = telescope(
        **{"noise.hours": 1600, "noise.system_temperature": 3 * telescope().system_temperature}
    )
    np.testing.assert_allclose(quiet.noise_power, 9 / 4 * telescope().noise_power)


def test_the_mask_removes_just_the_wedge_and_the_large_scales():
    narrow = telescope(**{"foreground.wedge_angle": 30, "foreground.buffer": 0.2})
    cube = np.random.default_rng(0).normal(size=(30, 30, 30)).astype(np.float32)
    k = 2 * np.pi * np.fft.fftfreq(30, 2.0)
    kx, ky, kz = np.meshgrid(k, k, k, indexing="ij")
    kept = (abs(kz) > 0.68311 / 2 * np.hypot(kx, ky) + 0.2) & (kx**2 + ky**2 + kz**2 >= 0.09)
    np.testing.assert_allclose(
        narrow.observe(cube), np.fft.ifftn(kept * np.fft.fftn(cube)).real, atol=1e-5
    )


def test_physical_masks_what_a_sparse_array_never_samples():
    snapshot = {"noise.array": "meerkat", "noise.track_hours": 0.1}
    physical, paper = telescope(**snapshot), telescope(**snapshot, **{"noise.recipe": "paper"})
    assert (
        physical.kept_modes((physical.tile,) * 3).sum()
        < 0.95 * paper.kept_modes((physical.tile,) * 3).sum()
    )
    assert not physical.kept_modes((physical.tile,) * 3)[~physical.sampled].any()
    assert np.isfinite(physical.noise_power).all()


def test_a_users_table_gives_the_same_survey():
    np.testing.assert_array_equal(
        telescope(**{"noise.dish_table": SKA_MID}).noise_power, telescope().noise_power
    )


def test_dishes_have_their_own_size(reference):
    table = reference.parent / "inputs" / "dishes_13m5.txt"
    for settings in ({"noise.array": "meerkat"}, {"noise.dish_table": table}):
        own = telescope(**settings)
        assert (own.tile, telescope(**settings, **{"noise.dish_diameter": 15}).tile) == (36, 32)
        stated = telescope(**settings, **{"noise.dish_diameter": 13.5})
        np.testing.assert_array_equal(own.noise_power, stated.noise_power)


def test_meerkats_dishes_stop_at_580_mhz(tmp_path):
    lines = SKA_MID.read_text().splitlines()
    (tmp_path / "ska.csv").write_text("\n".join(line for line in lines if line[:2] != "M0"))
    for redshift, is_same in ((1.44, False), (1.46, True)):
        whole, listed, without = (
            telescope(**{"box.redshift": redshift, "noise.dish_table": table}).noise_power
            for table in (None, SKA_MID, tmp_path / "ska.csv")
        )
        np.testing.assert_array_equal(whole, listed)
        assert np.array_equal(whole, without) == is_same
    with pytest.raises(pipeline.WigglesError, match="do not observe below 580 MHz"):
        telescope(**{"box.redshift": 2, "noise.array": "meerkat"})


@pytest.mark.parametrize("seconds", [100, 250, 600])
def test_the_noise_follows_the_time_on_the_sky_however_it_is_sampled(seconds):
    short = {"noise.track_hours": 0.1, "noise.recipe": "paper"}
    fine, coarse = (telescope(**short, **{"noise.sample_seconds": s}) for s in (10, seconds))
    assert coarse.noise_power.mean() == pytest.approx(fine.noise_power.mean(), 0.01)


@pytest.mark.parametrize("recipe", ["physical", "paper"])
def test_noise_is_told_from_the_sky(recipe):
    seen_by = telescope(**{"noise.recipe": recipe})
    for seed in range(5):
        # About as bright and as spiky as the hydrogen.
        sky = 0.15 * np.random.default_rng(seed).lognormal(0, 1.2, (96, 96, 64)).astype("f4")
        coverage = seen_by.coverage(sky.shape)
        noisy, clean = (Spectrum.of(seen_by.observe(sky, x), coverage) for x in (seed, None))
        assert shows_other_noise(noisy, 0, 0.15) and not shows_other_noise(clean, 0, 0.15)
        assert not shows_other_noise(noisy, coverage.noise_level, 0.15)


@pytest.mark.parametrize(("redshift", "tile", "slope"), [(0.4, 11, 0.324), (3.06, 126, 1.68)])
def test_the_tile_and_the_wedge_follow_the_redshift(redshift, tile, slope):
    moved = telescope(**{"box.redshift": redshift})
    assert (moved.tile, moved.wedge_slope) == pytest.approx((tile, slope), 0.02)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("box.redshift", 3.2, "below SKA-Mid's bands"),
        ("box.redshift", 0, "less than 4 cells"),
        ("noise.declination", 60, "elevation"),
        ("noise.track_hours", 12, "elevation"),
    ],
)
def test_what_the_array_cannot_observe_is_refused(key, value, message):
    with pytest.raises(pipeline.WigglesError, match=message):
        telescope(**{key: value})
