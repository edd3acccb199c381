"""The power of the restorations' error at the pointings' wavenumber, over its neighbours'.

python benchmarks/imprint.py RUN [OBSERVATION]
"""

import sys

import numpy as np

import pipeline
from pipeline.instrument.planning import plan_telescope

run, observation = sys.argv[1], next(iter(sys.argv[2:]), None)
boxes = pipeline.open(run, "wiggle", observation)
errors = (boxes.restored_noisy - boxes.delta_tb).mean("z").dropna("realization").values
power = np.mean(np.abs(np.fft.fft2(errors)) ** 2, axis=0)

side = len(power)
tile = plan_telescope(pipeline.open_config(run, observation=observation)).tile
x, y = np.meshgrid(*[np.fft.fftfreq(side, 1 / side)] * 2)
ring = np.abs(np.hypot(x, y) - side / tile) < 0.75
lattice = ring & (x * y == 0)
excess = power[lattice].mean() / power[ring & ~lattice].mean()
# Each box has two independent complex modes there.
print(f"{excess:.2f} ± {excess / np.sqrt(2 * len(errors)):.2f} from {len(errors)} boxes")
