import importlib
import shutil
import sys

import numpy as np
import pytest

import pipeline
from pipeline.learning.source import source_checksum

NETWORK = """
import torch
from edited_parts import shape

GAIN = torch.tensor(1.0)
ACTIVATION = torch.nn.Identity


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, observed, modes):
        assert modes.kept.shape == (*modes.k_perp.shape, len(modes.k_par))
        return observed + GAIN * self.weight * ACTIVATION()(shape(observed))
"""
PARTS = "from torch import tanh as bend\ndef shape(cube):\n    return bend(cube)**2\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Save the user's files, and have them imported afresh as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def save(network=NETWORK, parts=PARTS):
        for name, text in (("edited_network", network), ("edited_parts", parts)):
            (tmp_path / f"{name}.py").write_text(text)
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return source_checksum("training.model", "edited_network:Net")

    return save


def test_only_edits_that_the_network_reaches_count(write):
    first = write()
    assert (
        write(
            "# Mine.\n"
            + NETWORK.replace(" + ", "+")
            + "\nimport math\nX = math.pi\nclass Other(Net): ...\n"
        )
        == first
    )
    edited = [
        write(NETWORK.replace("observed +", "observed -")),
        write(NETWORK.replace("1.0", "2.25")),
        write(parts=PARTS.replace("**2", ".abs()")),
        write(NETWORK.replace("Identity", "ReLU")),
        write(NETWORK + "GAIN.mul_(2)"),
        write(parts=PARTS.replace("tanh", "sin")),
    ]
    assert len({first, *edited}) == 7


def test_an_edited_network_is_trained_anew_and_never_gets_the_old_weights(
    write, tiny_run, tiny_config, run_here, tmp_path
):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    own = {"training.model": "edited_network:Net"}
    write()
    run_here(tiny_config(**own, **{"observation.name": "mine"}), folder)
    box = pipeline.open(folder, "wiggle", "mine").isel(realization=0)

    write(parts=PARTS.replace("**2", ".abs() * 100"))
    with pytest.raises(pipeline.WigglesError, match="has changed since it was trained"):
        pipeline.restore(box.observed, folder, observation="mine")
    with pytest.raises(pipeline.WigglesError, match=r"other settings \(training\.code was"):
        run_here(tiny_config(**own, **{"observation.name": "mine"}), folder)
    run_here(tiny_config(**own, **{"observation.name": "edited"}), folder)
    again = pipeline.open(folder, "wiggle", "edited").restored[0]
    assert not np.allclose(again, box.restored, atol=1e-3)

    write()
    restored = pipeline.restore(box.observed, folder, observation="mine")
    np.testing.assert_allclose(restored, box.restored, atol=1e-4)
