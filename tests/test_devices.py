"""Which device a setting gives, and what a user is told when a GPU or a worker fails.

The error texts are PyTorch's: from `c10/cuda/CUDAFunctions.cpp` and `torch/cuda/__init__.py`.
"""

import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.core.machine import WORKER_VARIABLE
from asrlab.launch import worker
from asrlab.launch.torchrun import run_job
from asrlab.nn import gpu_faults
from asrlab.nn.devices import choose_device
from asrlab.project.bench import bench_job
from asrlab.stages import bench, decode, train, tune
from asrlab.training.distributed import init_distributed
from untrained import untrained_bundle

OLD_DRIVER = RuntimeError(
    "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU "
    "driver by downloading and installing a new version"
)
CPU_BUILD = AssertionError("Torch not compiled with CUDA enabled")
MISMATCH = RuntimeError(
    "Unexpected error from cudaGetDeviceCount(). Error 803: system has unsupported display driver "
    "/ cuda driver combination"
)
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """`machine(...)` makes torch, /dev and nvidia-smi answer as on a machine with such GPUs."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu_faults, "_DEVICE_FOLDER", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))

    def pretend(error=None, gpus=((9, 0),), built_for=CUDA_13, file="nvidia0", listing=None):
        def init():
            if error:
                raise error

        (tmp_path / file).touch()
        if listing:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: error is None)
        monkeypatch.setattr(torch.cuda, "init", init)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: gpus[index or 0])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Tesla")

    return pretend


@pytest.mark.parametrize("name", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        ({"error": OLD_DRIVER}, r"too old\. It supports CUDA 12\.2.*Update the driver"),
        ({"error": CPU_BUILD}, "CPU-only build.*built for CUDA"),
        ({"error": MISMATCH}, "Error 803.*restart"),
        ({"gpus": [(7, 0)]}, r"sm_70, and torch .* only for sm_75.*CUDA 12\.6"),
        ({"gpus": [(12, 0)], "built_for": ["sm_70", "sm_90"]}, "sm_120.*newer CUDA"),
        ({"error": CPU_BUILD, "file": "dxg", "listing": "GPU 0: NVIDIA RTX"}, "CPU-only"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_with_the_remedy(machine, name, fault, remedy):
    machine(**fault)
    with pytest.raises(AsrlabError, match=f"{remedy}.*set device to cpu"):
        choose_device(name)
    assert choose_device("cpu").type == "cpu"


@pytest.mark.parametrize(
    ("capability", "built_for", "runs"),
    [
        ((8, 9), "sm_86", True),
        ((8, 0), "sm_86", False),
        ((9, 0), "sm_86", False),
        ((12, 0), "compute_90", True),
        ((9, 0), "sm_90a", True),
        ((10, 3), "sm_100a", False),
        ((10, 3), "sm_100f", True),
    ],
)
def test_kernels_run_on_the_gpus_that_cuda_promises(machine, capability, built_for, runs):
    machine(gpus=[capability], built_for=[built_for])
    assert (choose_device("auto", may_fall_back=True).type == "cuda") == runs


@pytest.mark.parametrize("listing", [None, "No devices were found"])
def test_a_machine_or_a_job_without_a_gpu_takes_the_cpu_silently(machine, caplog, listing):
    machine(OLD_DRIVER, file="nvidiactl", listing=listing)
    assert choose_device("auto").type == "cpu"
    assert not caplog.text
    with pytest.raises(AsrlabError, match="finds no GPU"):
        choose_device("cuda")


def test_hiding_the_gpus_is_a_choice_but_naming_an_absent_one_is_a_fault(machine, monkeypatch):
    machine(RuntimeError("No CUDA GPUs are available"))
    for hidden in ("", "-1", "NoDevFiles"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
        assert choose_device("auto").type == "cpu"
        with pytest.raises(AsrlabError, match="unset CUDA_VISIBLE_DEVICES"):
            choose_device("cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    with pytest.raises(AsrlabError, match="CUDA_VISIBLE_DEVICES=7"):
        choose_device("auto")


def test_an_old_second_gpu_stops_only_the_rank_that_gets_it(machine, monkeypatch):
    machine(gpus=[(9, 0), (6, 1)])
    assert init_distributed("auto", 1).device.type == "cuda"
    monkeypatch.setenv(WORKER_VARIABLE, "unused")
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(AsrlabError, match="sm_61"):
        init_distributed("auto", 1)


@pytest.mark.parametrize("stage", [train, tune, decode, bench])
def test_every_stage_on_the_device_stops(machine, stage):
    machine(OLD_DRIVER)
    with pytest.raises(AsrlabError, match="driver is too old"):
        run_job(bench_job(["default", "processes=1"], {}), stage)


@pytest.mark.parametrize("fault", [{"error": OLD_DRIVER}, {"gpus": [(7, 0)]}])
def test_a_recognizer_goes_on_with_the_cpu_and_a_warning(machine, fault, tmp_path, caplog):
    samples = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)
    bundle = untrained_bundle("conformer_ctc", FeatureConfig(), samples, tmp_path)
    expected = Recognizer.load(bundle, device="cpu").transcribe(samples)
    machine(**fault)
    assert Recognizer.load(bundle).transcribe(samples) == expected
    assert "using the CPU, since this machine's GPU cannot be used" in caplog.text
    with pytest.raises(AsrlabError, match="cannot be used"):
        Recognizer.load(bundle, device="cuda")


def test_fit_refuses_a_cpu():
    job = bench_job(["default", "device=cpu"], {"fit": True})
    with pytest.raises(AsrlabError, match="--fit needs a GPU"):
        bench.run(job)


def test_fit_tries_the_longest_clip_that_the_filters_allow():
    job = bench_job(["librispeech_u2"], {"fit": True})
    assert job.param("bench")["seconds"] == (20, 20)
    with pytest.raises(AsrlabError, match="longest clip"):
        bench_job(["default", "filters.max_seconds=null"], {"fit": True})


def failed_status(rank, error, folder, monkeypatch):
    """Run a worker whose stage raises `error`, and return its exit status."""

    def run(job):
        raise error

    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv(WORKER_VARIABLE, str(folder))
    monkeypatch.setattr(worker, "end_with_parent", lambda grace_seconds: None)
    monkeypatch.setattr(worker, "start_logging", lambda file: None)
    monkeypatch.setattr(worker.log, "setLevel", lambda level: None)
    monkeypatch.setattr(worker, "import_stage", lambda rule, threads: SimpleNamespace(run=run))
    job = SimpleNamespace(job=SimpleNamespace(rule="train"), log_file=None)
    return worker.exit_status(lambda: worker._run_rank(job))


def test_the_first_error_of_the_process_group_reaches_the_user(tmp_path, monkeypatch):
    cause = "NCCL error: unhandled system error\nLast error:\nError while creating shared memory"
    errors = {
        2: torch.distributed.DistBackendError(cause),
        1: RuntimeError("[gloo/transport/tcp/pair.cc] Connection closed by peer"),
    }
    statuses = {0: -signal.SIGTERM}
    for rank, error in errors.items():
        statuses[rank] = failed_status(rank, error, tmp_path, monkeypatch)
    message = worker.explain_failure(statuses, tmp_path)
    assert message.startswith("worker 2 lost touch")
    assert message.endswith(cause)

    killed = worker.explain_failure(statuses | {3: -signal.SIGKILL}, tmp_path)
    assert killed.startswith("worker 3 was killed")
    assert worker.explain_failure({0: 1, 1: -signal.SIGKILL}, tmp_path).startswith("worker 1 was")
