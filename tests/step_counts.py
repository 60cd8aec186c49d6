"""Counting what a training step costs on the simulated GPU."""

from simulated_gpu import counting
from trainers import first_epoch


def count_a_step(run):
    """Count a trainer's second step. The first checks the kernels and makes optimiser state."""
    steps = first_epoch(run)
    run.train_step.step(next(steps), 1)
    with counting() as counts:
        values = run.train_step.step(next(steps), 1)
    assert values["loss"].isfinite()
    return counts
