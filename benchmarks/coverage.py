"""Whether a model's errors hold on boxes that it has never seen, as a user would find out.

    python benchmarks/coverage.py RUN MODEL [KEY=VALUE ...]

RUN needs only to be simulated, with a suite `drawn` from the prior. Its boxes are observed with its
settings and these changes, and restored with MODEL, which is told only what the cubes show.
"""

import sys

import numpy as np

import pipeline
from pipeline.analysis.error_tests import measure_errors
from pipeline.analysis.validation.errors import check_errors, check_refusals
from pipeline.config.loading import parse_override

SAMPLES = 12


def main(run, model, *assignments):
    config = pipeline.open_config(run, dict(map(parse_override, assignments)))
    boxes, measured, refused = pipeline.open(run, "drawn").delta_tb, [], []
    for box, seen in zip(boxes, boxes.wiggles.observe(config, noisy=True), strict=True):
        truth, observed = box.compute(), seen.compute()
        array = {"noise.array": config.noise.array}
        restored = pipeline.restore(observed, model, overrides=array, force=True)
        refused.append(bool(restored.doubts))
        flagged = (observed == 0).all(("x", "y")).values
        samples = restored.wiggles.samples(SAMPLES).values
        measured.append(
            measure_errors(truth.wiggles.grid, truth.values, restored.values, samples, flagged)
        )
        print(int(truth.realization), f"{measured[-1]['coverage'][6]:.3f}", restored.doubts)
    for check in (*check_errors(measured, are_typical=True), check_refusals(refused)):
        print(*check.row(), sep=" | ")
    for name in ("coverage_by_fifth", "mode_variance_ratio", "power_ratio"):
        values = np.array([box[name] for box in measured])
        mean = np.exp(np.log(values).mean(axis=0)) if name == "power_ratio" else values.mean(axis=0)
        print(name, mean.round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
