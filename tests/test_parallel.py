"""Several processes, or several micro-batches, take the same steps as one.

Run as a script, this file is one of the two ranks that the tests compare.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from asrlab.core.machine import WORKER_VARIABLE
from asrlab.training.distributed import init_distributed
from forms import FAMILIES
from trainers import (
    first_epoch,
    first_micro_batches,
    make_trainer,
    with_nan_features,
)

NO_NOISE = {"encoder": {"dropout": 0.0, "conv_norm": "layer"}}
EXACT = ["u2", "transducer", "conformer_ctc-phones", "chunk_conformer"]  # can do without batch norm


def exact_run(folder, form, distributed=None, **training):
    """With SGD, since a normalising optimiser would hide a wrong scale of the gradient."""
    optimizer = {"name": "sgd", "clip_norm": None}
    settings = {"dither": 0, "lr": 3e-4, "optimizer": optimizer, "training": training}
    run = make_trainer(folder, form, NO_NOISE, distributed, **settings)
    run.run()
    return run


def run_rank(folder):
    """Train as one of two ranks, and write the weights and other facts to `folder`."""
    torch.set_num_threads(1)
    distributed = init_distributed("cpu", 1)
    runs = {}
    for form in EXACT:
        accumulate = 2 if form == "u2" else 1
        runs[f"exact-{form}"] = exact_run(folder / form, form, distributed, accumulate=accumulate)
    for name in FAMILIES:
        runs[name] = make_trainer(folder / f"usual-{name}", name, distributed=distributed)
        runs[name].run()
    facts = step_with_a_bad_share(folder, distributed)
    for name, run in runs.items():
        save_file(run.model.state_dict(), folder / f"{name}-{distributed.rank}")
        facts[name] = run.state.curves
    (folder / f"facts-{distributed.rank}").write_text(json.dumps(facts))
    distributed.barrier()


def step_with_a_bad_share(folder, distributed):
    """Take a step of three clips, in which the features of rank 1 are NaN. Return what happened."""
    run = make_trainer(folder, "conformer_ctc", distributed=distributed, training={"accumulate": 2})
    reductions = []

    def counting_hook(state, bucket):
        reductions.append(bucket.index())
        return allreduce_hook(state, bucket)

    run.train_step._network.register_comm_hook(None, counting_hook)
    before = {name: value.clone() for name, value in run.model.state_dict().items()}
    work = max(first_epoch(run), key=lambda work: work.clips)
    if distributed.rank == 1:
        work = with_nan_features(work)
    run.train_step.step(work, 1)
    after = run.model.state_dict()
    return {
        "micro_batches": len(work.batches),
        "reductions": len(reductions),
        "unchanged": all(value.equal(before[name]) for name, value in after.items()),
    }


@pytest.fixture(scope="session")
def pair(build_once):
    def build(folder):
        folder.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
        shared |= {WORKER_VARIABLE: str(folder), "PYTHONPATH": os.pathsep.join(sys.path)}
        ranks = [
            subprocess.Popen(
                [sys.executable, __file__, folder], env=os.environ | shared | {"RANK": r}
            )
            for r in "01"
        ]
        assert [rank.wait() for rank in ranks] == [0, 0]

    return build_once("pair", build)


def facts(pair, rank=0):
    return json.loads((pair / f"facts-{rank}").read_text())


@pytest.mark.parametrize("form", EXACT)
def test_two_processes_and_two_micro_batches_match_one(pair, form, tmp_path):
    one = exact_run(tmp_path / "one", form)
    start = make_trainer(tmp_path, form, NO_NOISE).model

    def moved(weights):
        return torch.cat(
            [(weights[n] - value).flatten() for n, value in start.state_dict().items()]
        )

    accumulating = exact_run(tmp_path / "accumulating", form, accumulate=2)
    assert len(first_micro_batches(accumulating).batches) == min(
        2, first_micro_batches(accumulating).clips
    )
    wanted = moved(one.model.state_dict())
    for weights in (load_file(pair / f"exact-{form}-0"), accumulating.model.state_dict()):
        assert (moved(weights) - wanted).norm() < 1e-3 * wanted.norm()
    for two_ranks, one_rank in zip(facts(pair)[f"exact-{form}"], one.state.curves, strict=True):
        assert two_ranks == pytest.approx(one_rank, rel=1e-4)  # so each dev clip counted once


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_trains_with_two_processes_on_seven_clips(pair, name):
    first, second = (load_file(pair / f"{name}-{rank}") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    curves = facts(pair)[name]
    assert curves == facts(pair, 1)[name]
    assert [row["step"] for row in curves] == [3, 6]
    assert curves[1]["train_loss"] < curves[0]["train_loss"]


def test_one_bad_share_is_skipped_by_all_and_micro_batches_synchronise_once(pair):
    assert [facts(pair, rank)["micro_batches"] for rank in (0, 1)] == [2, 1]
    for rank in (0, 1):
        assert facts(pair, rank)["unchanged"]
        assert facts(pair, rank)["reductions"] == 1


if __name__ == "__main__":
    run_rank(Path(sys.argv[1]))
