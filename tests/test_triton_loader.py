import subprocess
import sys
from importlib.util import find_spec

import pytest

# The window exists before the package is imported, as in napari's console or a plain `napari` command.
SCRIPT = """
import napari
viewer = napari.Viewer()
viewer.screenshot(flash=False)

import torch
from napari_fibercloud.training.optimizers import Muon
Muon([torch.nn.Parameter(torch.ones(4, 4))], 0.1, 0.03, torch.float32).zero_grad()

import triton
viewer.screenshot(flash=False)
viewer.close()
"""


@pytest.mark.skipif(not find_spec("triton"), reason="this torch build does not include triton")
def test_creating_an_optimizer_with_a_window_open_does_not_crash():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
