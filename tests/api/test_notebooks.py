import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

# The last needs telescope images, and is tested with those.
NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))[:-1]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_is_stored_clean_and_draws_its_figures(path, tiny_run, tmp_path, monkeypatch):
    notebook = nbformat.read(path, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    imported = re.findall(r"(?m)^(?:from|import) (pipeline\S*)", "\n".join(c.source for c in cells))
    # The docs show the second too.
    assert set(imported) <= {"pipeline", "pipeline.cluster.launch"}

    monkeypatch.setenv("WIGGLES_RUN", str(tiny_run))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    for folder in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(folder, str(tmp_path))
    loopback = Config({"KernelManager": {"ip": "127.0.0.1"}})
    NotebookClient(notebook, config=loopback, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs)
