"""The pytest plugin that runs tests on the simulated GPU: `pytest -p simulated_gpu.plugin`."""

import simulated_gpu

simulated_gpu.install()


def pytest_report_header():
    return "device: a simulated GPU, which computes on the CPU"
