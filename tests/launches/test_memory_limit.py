"""On a simulated GPU with little memory: `asrlab bench --fit`, and the probe before training."""

import gc
import json
from dataclasses import replace

import pytest
import torch

from asrlab.core.errors import AsrlabError
from asrlab.project.bench import bench_job
from asrlab.stages import bench
from asrlab.training.distributed import DistributedContext
from asrlab.training.fitting import largest_that_fits
from simulated_gpu.counts import limited_memory
from trainers import make_trainer

GPU = DistributedContext(torch.device("cuda"))
TINY = [
    "default",
    "model=conformer_ctc",
    "align=false",
    "augment={splice_share: 0, speeds: [0.9]}",
    "optimizer.name=adam",
    "models.conformer_ctc={frame_weight: 0, encoder: {width: 16, blocks: 1, middle_block: null}}",
]


def run_bench(capsys, free_bytes, *overrides, fit):
    """Return what `asrlab bench` prints for clips of half a second, with so much free memory."""
    options = {"steps": 1, "seconds": (0.5, 0.5), "fit": fit, "json": True}
    job = bench_job([*TINY, *overrides], options)
    gc.collect()
    with limited_memory(free_bytes):
        bench.run(job)
    return json.loads(capsys.readouterr().out)


def test_the_fitted_size_trains_and_a_larger_one_does_not(capsys):
    free_bytes = 6 * 10**6
    figures = run_bench(capsys, free_bytes, fit=True)
    size = figures["largest_batching_size"]
    assert (figures["batching_unit"], figures["limited_by"]) == ("seconds", "the device")
    advised = figures["advised_batching_size"]
    assert 1 < advised <= size
    assert not run_bench(capsys, free_bytes, f"batching.size={advised}", fit=False)["skipped_steps"]
    with pytest.raises(AsrlabError, match="out of memory"):
        run_bench(capsys, free_bytes, f"batching.size={size + 2}", fit=False)


def test_fit_says_so_if_one_clip_is_too_much(capsys):
    with pytest.raises(AsrlabError, match=r"does not hold one clip of 0\.5 s"):
        run_bench(capsys, 10**6 // 2, fit=True)


@pytest.mark.parametrize("largest", [0, 1, 2, 7, 48, 777, 999, 1000, 5000])
def test_the_search_ends_within_two_percent_and_below_its_limit(largest):
    tried = []

    def fits(count):
        tried.append(count)
        return count <= largest

    found = largest_that_fits(fits, 1000)
    assert 0.98 * min(largest, 1000) <= found <= min(largest, 1000)
    assert (found == 1000) == (largest >= 1000)
    assert max(tried) <= 1000
    assert len(tried) <= 17


def test_a_dev_clip_that_does_not_fit_stops_the_run_before_its_first_step(tmp_path):
    run = make_trainer(tmp_path, "conformer_ctc", distributed=GPU, precision="bf16", epochs=1)
    first, *others = run.data.dev
    long_clip = replace(first, utterance=replace(first.utterance, duration=120))
    run.data = replace(run.data, dev=[long_clip, *others])
    gc.collect()
    message = r"out of memory in validation.* lasts 120\.0 s"
    with limited_memory(20 * 10**6), pytest.raises(AsrlabError, match=message):
        run.run()
    assert run.state.step == 0
