"""With `training.compile`, a run on a GPU takes the steps that it takes without.

torch compiles nothing on the simulated GPU, so there this shows only that such a run goes through.
"""

import pytest
import torch
from torch._dynamo.utils import counters

import simulated_gpu
from asrlab.core.config import merge
from asrlab.training.distributed import DistributedContext
from head_sizes import with_head_size
from trainers import make_trainer

pytestmark = pytest.mark.slow

NO_DROPOUT = {"encoder": {"dropout": 0}}  # compiled code draws other random numbers
JASPER_LAYER = {"kernel": 5, "channels": 32, "dropout": 0}
FORMS = {
    "u2-published": merge(with_head_size("u2-published", 36), NO_DROPOUT),
    "conformer_ctc-zipformer": NO_DROPOUT,
    "jasper-dense": {"prologue": JASPER_LAYER, "body": [JASPER_LAYER], "epilogue": [JASPER_LAYER]},
}


def train(folder, form, compiles):
    """Return the training loss of each of two epochs, whose batches differ in size and length."""
    run = make_trainer(
        folder,
        form,
        FORMS[form],
        DistributedContext(torch.device("cuda")),
        dither=0,
        precision="bf16",
        lr=1e-3,
        optimizer={"name": "adam"},
        training={"compile": compiles},
        selection={"evaluate": "never"},
    )
    run.run()
    assert run.train_step.counters.steps == 6
    return [row["train_loss"] for row in run.state.curves]


@pytest.mark.parametrize("form", FORMS)
def test_a_compiled_run_has_the_losses_of_a_plain_one(tmp_path, form):
    torch.compiler.reset()
    counters.clear()
    plain = train(tmp_path / "plain", form, compiles=False)
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        compiled = train(tmp_path / "compiled", form, compiles=True)
    assert plain[1] < 0.95 * plain[0]
    assert compiled == pytest.approx(plain, rel=0.03)
    if not simulated_gpu.is_installed():
        assert counters["stats"]["unique_graphs"]
