"""The pytest plugin that runs tests on the simulated GPU: `pytest -p simulated_gpu.plugin`."""

import pytest
import torch

import simulated_gpu

simulated_gpu.install()
torch.set_num_threads(1)  # tests run side by side


def pytest_report_header():
    return "device: a simulated GPU, which computes on the CPU"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
