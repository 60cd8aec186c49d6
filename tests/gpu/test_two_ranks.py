"""Two ranks under NCCL take the steps that one GPU takes. Run as a script, this is one of them.

NCCL cannot be simulated. Beside the simulated GPU, the two ranks use gloo on the CPU.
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

import simulated_gpu
from asrlab.core.machine import WORKER_VARIABLE
from asrlab.training.distributed import DistributedContext, init_distributed
from trainers import make_trainer

pytestmark = pytest.mark.slow

NO_NOISE = {"encoder": {"dropout": 0.0, "conv_norm": "layer"}}
RANK_SECONDS = 300  # only a hang takes so long


def exact_trainer(folder, distributed):
    """With SGD, since a normalising optimiser would hide a wrong scale of the gradient."""
    optimizer = {"name": "sgd", "clip_norm": None}
    return make_trainer(folder, "u2", NO_NOISE, distributed, dither=0, lr=3e-4, optimizer=optimizer)


def weights_on_cpu(run):
    return {name: value.cpu().clone() for name, value in run.model.state_dict().items()}


def run_rank(folder, device):
    """Train exactly in fp32, and then as usual in 16 bits. Write the weights and the curves."""
    distributed = init_distributed(device, 2)
    runs = {
        "exact": exact_trainer(folder / "exact", distributed),
        "usual": make_trainer(
            folder / "usual", "conformer_ctc", None, distributed, precision="auto"
        ),
    }
    for name, run in runs.items():
        run.run()
        save_file(weights_on_cpu(run), folder / f"{name}-{distributed.rank}")
        (folder / f"{name}-{distributed.rank}.json").write_text(json.dumps(run.state.curves))
    distributed.barrier()
    torch.distributed.destroy_process_group()


def run_two_ranks(folder, device):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    shared |= {WORKER_VARIABLE: str(folder), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, folder, device]
    ranks = [
        subprocess.Popen(command, env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in "01"
    ]
    try:
        assert [rank.wait(RANK_SECONDS) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def test_two_ranks_agree_with_each_other_and_with_one_gpu(tmp_path):
    if not simulated_gpu.is_installed() and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    run_two_ranks(tmp_path, "cpu" if simulated_gpu.is_installed() else "cuda")
    for name in ("exact", "usual"):
        first, second = (load_file(tmp_path / f"{name}-{rank}") for rank in (0, 1))
        torch.testing.assert_close(first, second, rtol=0, atol=0)

    alone = exact_trainer(tmp_path / "alone", DistributedContext(torch.device("cuda")))
    start = weights_on_cpu(alone)
    alone.run()

    def moved(weights):
        return torch.cat([(weights[name] - value).flatten() for name, value in start.items()])

    expected = moved(weights_on_cpu(alone))
    # Convolutions run in TF32, and with another kernel for another batch size.
    assert (moved(load_file(tmp_path / "exact-0")) - expected).norm() < 0.02 * expected.norm()
    curves = json.loads((tmp_path / "exact-0.json").read_text())
    dev_losses = [row["dev_loss"] for row in alone.state.curves]
    assert [row["dev_loss"] for row in curves] == pytest.approx(dev_losses, rel=0.01)


if __name__ == "__main__":
    run_rank(Path(sys.argv[1]), sys.argv[2])
