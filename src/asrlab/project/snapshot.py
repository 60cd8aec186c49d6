"""`asrlab bundle`: making a training checkpoint into a bundle, outside the pipeline."""

import tempfile
from dataclasses import replace
from pathlib import Path

from asrlab.core.errors import AsrlabError
from asrlab.lm.arpa import read_arpa, write_arpa
from asrlab.runtime.bundle import read_bundle, require_free, write_bundle


def bundle_checkpoint(checkpoint: Path, out: Path, lm: Path | None) -> int:
    """Write the bundle `out`, and return the training step of its weights.

    `checkpoint` is a checkpoint, or a run's folder of them. The weights are their moving average
    if the run keeps one. With `lm`, an ARPA file, the bundle's first decoder is beam search.
    """
    from asrlab.nn.weights import write_weights
    from asrlab.training.checkpoint import PARTS, open_checkpoint

    require_free(out)
    state, progress, run_folder = open_checkpoint(checkpoint)
    # Beside its checkpoints, training keeps the config, vocabularies and feature statistics.
    if not (run_folder / PARTS).is_dir():
        raise AsrlabError(f"{checkpoint}: needs the folder `{PARTS}` that training put beside it")
    parts = read_bundle(run_folder / PARTS)
    lineage = [*progress.lineage, {"checkpoint_at_step": progress.step}]
    decoders = ["beam", "greedy"] if lm else ["greedy"]
    config = parts.config.model_copy(update={"lineage": lineage, "decoders": decoders})
    with tempfile.TemporaryDirectory(prefix="asrlab-") as temporary:
        weights = Path(temporary, "weights")
        write_weights(weights, state.get("average", state["model"]))
        arpa = None
        if lm:
            arpa = Path(temporary, "lm")
            write_arpa(arpa, read_arpa(lm))  # checks the file, and puts it in the bundle's form
        write_bundle(out, replace(parts, config=config, weights=weights, lm=arpa))
    return progress.step
