"""With `training.cuda_graphs`, a run takes the steps that it takes without, dropout included."""

import pytest
import torch

import simulated_gpu
from asrlab.data.config import SamplerConfig
from asrlab.training.cuda_graphs import GraphedEncode
from asrlab.training.distributed import DistributedContext
from forms import FORMS, build
from trainers import finish, first_micro_batches, make_trainer

GPU = DistributedContext(torch.device("cuda"))
GRAPHED = [form for form in FORMS if build(form).encodes_in_graphs()]
EPOCHS = 2
if simulated_gpu.is_installed():  # it takes seconds for each step
    GRAPHED = ["conformer_ctc-blocks"]
    EPOCHS = 1


@pytest.fixture(autouse=True)
def _restore_algorithms():
    yield
    torch.use_deterministic_algorithms(False)


def trainer(folder, form, cuda_graphs, training=None, changes=None, **settings):
    training = {"strict": True, "cuda_graphs": cuda_graphs} | (training or {})
    if form.startswith("u2"):
        changes = {"dynamic_chunks": False} | (changes or {})
    settings = {"precision": "bf16", "selection": {"evaluate": "never"}} | settings
    return make_trainer(folder, form, changes, GPU, training=training, **settings)


def as_vector(tensors):
    return torch.cat([tensor.detach().float().flatten().cpu() for tensor in tensors.values()])


def check_equal_steps(folder, form, training=None, **settings):
    """Train with and without graphs, and compare how far weights and statistics have moved."""
    settings |= {"lr": 1e-4, "optimizer": {"name": "sgd"}}
    moves = []
    for cuda_graphs in (False, True):
        run = trainer(folder / str(cuda_graphs), form, cuda_graphs, training, **settings)
        assert isinstance(run.model.encode, GraphedEncode) == cuda_graphs
        parts = [dict(run.model.named_parameters()), run.model.state_dict()]
        before = [as_vector(part) for part in parts]
        run.run()
        assert run.train_step.counters.steps == run.total_steps
        moves.append([as_vector(part) - old for part, old in zip(parts, before, strict=True)])
    for plain, graphed in zip(*moves, strict=True):
        assert (graphed - plain).norm() < 0.02 * plain.norm()


@pytest.mark.slow
@pytest.mark.parametrize("form", GRAPHED)
def test_a_run_with_graphs_takes_the_steps_of_a_plain_one(tmp_path, form):
    check_equal_steps(tmp_path, form, epochs=EPOCHS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "training",
    [{"accumulate": 2, "freeze": ["encoder.blocks.0"]}, {"freeze": ["encoder"]}],
    ids=["micro-batches and a frozen block", "a frozen encoder"],
)
def test_graphs_go_with_other_settings(tmp_path, training):
    check_equal_steps(tmp_path, "conformer_ctc", training, precision="fp32", epochs=1)


@pytest.mark.slow
def test_graphs_follow_the_schedule_of_a_zipformers_skipping(tmp_path):
    """Each of the 7 clips is in the one batch, so the second step replays the first's graphs."""
    settings = {
        "changes": {"encoder": {"skip_steps": 1}},
        "batching": SamplerConfig(size=7, unit="utterances"),
    }
    training = {"consistency": {"weight": 0.2, "warmup_steps": 2}}
    check_equal_steps(tmp_path, "conformer_ctc-zipformer", training, **settings)


@pytest.mark.slow
def test_a_strict_run_with_graphs_resumes_byte_for_byte(tmp_path):
    first = finish(trainer(tmp_path, "deepspeech2-rnn", True))
    first.checkpoints.remove_except("step", {first.total_steps - 3})  # the last epoch's start
    resumed = finish(trainer(tmp_path, "deepspeech2-rnn", True))
    assert as_vector(resumed.model.state_dict()).equal(as_vector(first.model.state_dict()))


def test_a_second_call_before_the_backward_pass_is_refused(tmp_path):
    run = trainer(tmp_path, "deepspeech2-rnn", True)
    batch, _ = first_micro_batches(run).batches[0]
    first = run.model.train().encode_batch(batch)
    run.model.encode_batch(batch)
    with pytest.raises(RuntimeError, match="only once"):
        first.frames.sum().backward()
