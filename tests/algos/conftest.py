import pytest
import torch


@pytest.fixture(autouse=True)
def no_gpu_unless_marked(request, monkeypatch):
    """Many tests compare weights exactly, and a GPU's sums vary from run to run."""
    if not request.node.get_closest_marker("cuda"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
