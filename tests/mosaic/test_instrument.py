"""The mosaic's parts, against other programs and against what can be worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from hera_filters import dspec
from hypothesis import given
from hypothesis import strategies as st
from katbeam import JimBeam

import pipeline
from pipeline.instrument import delay, foregrounds
from pipeline.instrument.aperture import far_sidelobes, point_spread
from pipeline.instrument.beam import beam_power, wavelength
from pipeline.instrument.flags import random_flags
from pipeline.instrument.planning import plan_telescope
from pipeline.instrument.regridding import rebinning
from pipeline.instrument.telescope import Telescope
from pipeline.numerics.streams import frozen_random


def test_the_beam_has_katbeams_form():
    """katbeam's own widths and squints are measured ones, so it is given ours."""
    peer, degrees = JimBeam("MKAT-AA-UHF-JIM-2020"), np.linspace(0, 6, 601)
    peer.fwhmlist[:] = np.degrees(1.15 * wavelength(peer.freqMHzlist) / 13.5)
    peer.squintlist[:] = 0
    for frequency in peer.freqMHzlist[::3]:
        ours = beam_power(np.radians(degrees), frequency, 13.5)
        np.testing.assert_allclose(ours, peer.I(degrees, 0 * degrees, frequency), atol=1e-5)


@pytest.mark.parametrize("share", [0, 0.1, 0.25])
@pytest.mark.parametrize("cut", [0.1, 0.3, 1.0])
@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_the_filter_is_that_of_hera_filters(share, cut):
    flagged = random_flags(128, share, np.random.RandomState(1))
    widths = [cut / (2 * np.pi), delay.SMOOTH_K / (2 * np.pi)]
    factors = [1 / delay.WEDGE_REJECTION, 1 / delay.SMOOTH_REJECTION]
    theirs, _ = dspec.dayenu_filter(
        2.0 * np.arange(128),
        np.eye(128),
        np.tile(1.0 * ~flagged, (128, 1)),
        [1],
        [0, 0],
        widths,
        factors,
    )
    assert np.abs(delay.filter_matrix(flagged, 2.0, cut) - theirs).max() < 1e-6


@given(st.integers(16, 160), st.floats(0, 0.4), st.floats(0.1, 1.5))
def test_the_filter_passes_nothing_faintly_and_no_more_than_the_perfect_mask(
    mosaic, channels, share, cut
):
    """What passes faintly is still there, for a restorer to amplify."""
    flagged = random_flags(channels, share, np.random.RandomState(0))
    matrix = delay.DelayFilter(mosaic.grid((2, 2, channels)), flagged, None).matrix(cut)
    passed = np.linalg.svd(matrix, compute_uv=False)
    assert ((passed > 0.49) | (passed < 1e-6)).all()
    assert np.sum(passed > 0.49) <= channels * (1 - (cut - 0.01) / (np.pi / 2)) + 1


def test_a_dirty_image_is_wscleans(wsclean, observer, tmp_path):
    """Of a source in the beam's flank, with every baseline that the mosaic keeps."""
    mosaic = plan_telescope(pipeline.load_config("survey", {"noise.sample_seconds": 600}))
    reach = mosaic.bin_metres * len(mosaic.baselines) / 2
    uv = observer.baselines(48, lambda u, v: np.maximum(abs(u), abs(v)) < reach)
    sky = np.zeros((64, 64, 2))
    sky[32 + 11, 32 - 7] = 1e3
    seen = observer(sky, channels=2, width=40.0, foregrounds=0, noise=0, uv=uv)
    # Finer than our cells, since WSClean drops the baselines that its pixels do not resolve.
    seen.wsclean(tmp_path, side=96, scale="120asec")

    aperture = replace(mosaic.aperture(2), frequencies=tuple(seen.frequencies), side=96)
    aperture = replace(aperture, pixel=np.radians(120 / 3600))
    # Our x is along u, which is to the east.
    direction = np.radians(179.5 / 3600) * np.array([[-11, -7]])
    ours = aperture.image(direction, np.ones((1, 2)))[:0:-1]
    for channel in range(2):
        theirs = fits.getdata(tmp_path / f"field-000{channel}-dirty.fits")[0, 0].T[1:]
        mine = ours[..., channel]
        assert np.abs(theirs / theirs.max() - mine / mine.max()).max() < 0.01


def test_far_sources_make_a_wedge_that_ends_at_the_horizon(mosaic):
    image = far_sidelobes(mosaic.aperture(128), 15.0, 0)
    window = np.einsum("x,y,z->xyz", *(np.kaiser(n, 8) for n in image.shape))
    power = np.abs(np.fft.rfftn(image * window)) ** 2
    kx, ky, kz = mosaic.grid(image.shape).wavenumbers()
    k_perp, along = np.broadcast_arrays(np.hypot(kx, ky), kz)
    ring, slope = (k_perp > 0.7) & (k_perp < 1.1), along / k_perp.clip(0.1) / mosaic.horizon_slope
    assert (
        power[ring & (slope > 0.5) & (slope < 0.9)].mean()
        > 1e4 * power[ring & (slope > 1.3)].mean()
    )


def test_the_psf_shrinks_with_the_wavelength(mosaic):
    aperture = replace(mosaic.aperture(2), frequencies=(500.0, 1000.0))
    psf, middle = point_spread(aperture), aperture.side // 2
    assert psf[middle, middle] == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(
        psf[middle::2, middle, 0], psf[middle:, middle, 1][: middle // 2], atol=1e-5
    )


def test_diffuse_emission_has_the_published_angular_power():
    pixel, component = 1e-3, foregrounds.DIFFUSE["synchrotron"]
    frequencies = np.linspace(650, 780, 8)
    sky = foregrounds.diffuse_sky(
        component, (256, 256), pixel, frequencies, np.random.RandomState(0)
    )
    power = np.abs(np.fft.fft2(sky, axes=(0, 1), norm="ortho")) ** 2 * pixel**2
    ell = 2 * np.pi * np.hypot(*np.meshgrid(*[np.fft.fftfreq(256, pixel)] * 2))
    scaled = power[ell > 0] * (ell[ell > 0, None] / 1000) ** 2.4
    np.testing.assert_allclose(scaled.mean(axis=0), 700 * (130 / frequencies) ** 5.6, 0.03)


@pytest.mark.parametrize(("share", "gain_error"), [(0, 0), (0.1, 0), (0.25, 0), (0.1, 1e-3)])
def test_a_kelvin_of_foregrounds_leaves_under_a_hundredth_of_the_hydrogen(
    mosaic, hydrogen, share, gain_error
):
    telescope = replace(mosaic, flagged_fraction=share, gain_error=gain_error)
    sky = foregrounds.foreground_sky(
        (64, 64), mosaic.pixel, mosaic.frequencies(64), frozen_random(0, "foregrounds")
    )
    assert sky.std() > 1000
    kept = telescope.filter(hydrogen)
    assert telescope.observe(0 * hydrogen).var() < 0.01 * kept.var()
    assert np.corrcoef(telescope.observe(hydrogen).ravel(), kept.ravel())[0, 1] > 0.97
    # The perfect mask is no match for them.
    assert Telescope.filter(mosaic, sky).var() > 1e3 * kept.var()


def test_gain_errors_would_leak_if_they_were_not_corrected(mosaic, hydrogen, monkeypatch):
    monkeypatch.setattr("pipeline.instrument.mosaic.correct_bandpass", lambda *_: None)
    telescope = replace(mosaic, gain_error=1e-3)
    assert telescope.observe(0 * hydrogen).var() > telescope.filter(hydrogen).var()


def test_nothing_wraps_around_along_frequency(mosaic):
    cube = np.zeros((16, 16, 256), np.float32)
    cube[..., :24] = np.random.default_rng(0).standard_normal((16, 16, 24))
    ours, periodic = (
        np.std(kind.filter(mosaic, cube)[..., -4:]) for kind in (type(mosaic), Telescope)
    )
    # A sharp filter rings along the whole band, so a little reaches the far end.
    assert ours < 0.2 * periodic


@pytest.mark.parametrize("shape", [(64, 64, 64), (40, 100, 32)])
def test_the_noise_map_describes_the_noise(mosaic, shape):
    coverage = mosaic.coverage(shape)
    noise = np.stack([mosaic.filter(mosaic.noise(shape, seed)) for seed in range(4)])
    (expected,), _ = coverage.smoothed_variances([(np.inf, np.inf)])
    assert noise.var() == pytest.approx(expected, 0.1)
    ratio = noise.std(axis=(0, 3)) / coverage.noise_map.mean(axis=2)
    deep = coverage.noise_map.mean(axis=2) < np.median(coverage.noise_map)
    assert ratio[deep].mean() == pytest.approx(ratio[~deep].mean(), 0.04)


def test_a_pointings_centre_has_the_noise_of_the_ideal_telescope(mosaic):
    k = np.hypot(*np.meshgrid(*[2 * np.pi * np.fft.fftfreq(mosaic.tile, 2.0)] * 2))
    ideal = np.sqrt(np.median(mosaic.noise_power[(k > 0.2) & (k < 1)]) / 8)
    assert mosaic.coverage((64, 64, 32)).noise_level == pytest.approx(ideal, 0.1)


@given(st.integers(16, 600), st.floats(0, 0.4), st.floats(0, 0.1))
def test_more_flags_add_to_fewer(channels, share, more):
    few, many = (random_flags(channels, x, np.random.RandomState(3)) for x in (share, share + more))
    assert few.sum() == round(share * channels) and (many >= few).all()


def test_known_and_listed_bands_are_flagged():
    def flagged(**settings):
        changes = {f"telescope.{key}": x for key, x in settings.items()}
        telescope = plan_telescope(pipeline.load_config("survey", changes))
        return telescope.frequencies(512)[telescope.delay_filter((16, 16, 512)).flagged]

    known = flagged()
    assert (((known > 767.7) & (known < 778.3)) | (known > 800.7)).all() and len(known) > 60
    own = flagged(flag_known_bands=False, flagged_bands=[[700, 702]])
    assert np.abs(own - 701).max() < 1.22 and len(own) in (5, 6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"telescope.model": "ideal", "telescope.gain_error": 1e-4}, 'need model = "mosaic"'),
        ({"telescope.flagged_fraction": 10}, "less than or equal to 0.5"),
        ({"telescope.flagged_bands": [700, 702]}, r"list of \[low, high\] in MHz"),
        ({"telescope.flagged_bands": [[7e8, 7.02e8]]}, "in MHz"),
        ({"telescope.flagged_bands": [[600, 730]]}, "at most 60% of them flagged"),
        ({"training.model": "unet"}, "unrolled"),
    ],
)
def test_a_mosaic_that_cannot_be_is_refused(settings, message, tmp_path):
    with pytest.raises(pipeline.WigglesError, match=message):
        pipeline.run(pipeline.load_config("survey", settings), tmp_path / "run")


@given(st.floats(1, 5) | st.floats(5, 200), st.floats(0, 0.3), st.integers(0, 99))
def test_rebinning_keeps_a_foreground_smooth(per_cell, share, seed):
    places = (np.arange(round(64 * per_cell)) + 0.5) / per_cell - 0.5
    places = places[~random_flags(len(places), share, np.random.RandomState(seed))]
    matrix, flagged = rebinning(places, np.full(len(places), 1 / per_cell), 64, 2.0)

    def power_law(place):
        return 1e3 * (1 - 6e-4 * place) ** -2.8

    assert flagged.mean() < 2 * share + 0.05
    np.testing.assert_allclose(
        (power_law(places) @ matrix)[~flagged], power_law(np.arange(64))[~flagged], atol=0.01
    )
