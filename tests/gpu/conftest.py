"""Settings for the tests that run on a GPU, real or simulated."""

import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_gpu():
    if not torch.cuda.is_available():
        pytest.skip("no GPU; `-p simulated_gpu.plugin` simulates one")
    torch.manual_seed(0)
