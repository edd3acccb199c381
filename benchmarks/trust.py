"""How often a model's trust check refuses sound cubes, and cubes that are spoilt in known ways.

    python benchmarks/trust.py RUN MODEL [KEY=VALUE ...]

RUN needs only to be simulated, with a suite `drawn` from the prior. Its boxes are observed with its
settings and these changes. For those that pass, the share of the smoothed cells within their 68%
interval is given too.
"""

import sys
from collections import Counter

import numpy as np

import pipeline
from pipeline.analysis.error_tests import LEVELS, measure_errors
from pipeline.config.loading import parse_override, with_overrides

BOXES, SAMPLES = 8, 6


def gaussian_like(cube, random):
    """With the same modulus in each mode."""
    phases = np.fft.rfftn(random.standard_normal(cube.shape))
    return cube.copy(data=np.fft.irfftn(abs(np.fft.rfftn(cube)) * phases / abs(phases)))


def trials(truth, config, random):
    """By name: the true sky, its observed cube, and the hours that are stated."""
    hours, seed = config.noise.hours, int(truth.realization)

    def seen(sky, hours=hours):
        changed = with_overrides(config, {"noise.hours": hours})
        return sky.wiggles.observe(changed, noisy=True, seed=seed)

    sound, clean = seen(truth), truth.wiggles.observe(config)

    def with_foregrounds(sky):
        left = sky.wiggles.observe(config) - (0 * sky).wiggles.observe(config)
        return sound.copy(data=(sound + left * clean.std() / left.std()).values)

    yield "sound", truth, sound, hours
    gaussian = gaussian_like(truth, random)
    yield "Gaussian field", gaussian, seen(gaussian), hours
    yield "3 times the stated noise", truth, seen(truth, hours / 9), hours
    yield "a third of the stated noise", truth, sound, hours / 9

    # Foregrounds are one map on the sky, which some error along the band lets through the filter.
    sky = gaussian_like(truth, random).mean("z")
    ripple = np.cos(random.uniform(0.5, 1.2) * truth.z)
    jitter = truth.z.copy(data=random.standard_normal(len(truth.z)))
    for name, along in (("a ripple", ripple), ("channel errors", jitter)):
        residual = truth.copy(data=(sky * along).values)
        yield f"foregrounds through {name}", truth, with_foregrounds(residual), hours
    yield "foregrounds with the HI's spectrum", truth, with_foregrounds(gaussian), hours

    side = float(truth.x[-1])
    beam = np.exp(-((truth.x - side / 2) ** 2 + (truth.y - side / 2) ** 2) / (2 * (side / 3) ** 2))
    yield "a primary beam", truth, seen(truth.copy(data=(truth * beam).values)), hours
    blurred = truth.pad(x=1, y=1, mode="wrap").rolling(x=3, y=3, center=True).mean()[1:-1, 1:-1]
    yield "a synthesised beam", truth, seen(truth.copy(data=blurred.values)), hours


def main(run, model, *assignments):
    config = pipeline.open_config(run, dict(map(parse_override, assignments)))
    ds, random = pipeline.open(run, "drawn"), np.random.default_rng(0)
    causes, covered = {}, {}
    for seed in ds.realization[:BOXES]:
        box = ds.sel(realization=seed)
        truth = box.delta_tb.compute()
        foreign = box.matter_apparent.values**1.2
        foreign = truth.copy(data=float(box.mean_tb) * (foreign / foreign.mean() - 1))
        of_foreign_form = foreign, foreign.wiggles.observe(config, noisy=True), config.noise.hours
        every = (*trials(truth, config, random), ("HI as a power of the density", *of_foreign_form))
        for name, sky, observed, hours in every:
            causes.setdefault(name, Counter())
            try:
                restored = pipeline.restore(observed, model, overrides={"noise.hours": hours})
            except pipeline.WigglesError as error:
                causes[name][" ".join(str(error).partition(": ")[2].split()[:5])] += 1
                continue
            samples, flagged = restored.wiggles.samples(SAMPLES).values, np.zeros(len(sky.z), bool)
            found = measure_errors(sky.wiggles.grid, sky.values, restored.values, samples, flagged)
            covered.setdefault(name, []).append(found["coverage"][LEVELS.index(0.68)])
    for name, found in causes.items():
        passed = f"; the rest cover {np.mean(covered[name]):.0%}" if name in covered else ""
        print(f"{name}: {found.total()} refused{passed}. {dict(found)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
