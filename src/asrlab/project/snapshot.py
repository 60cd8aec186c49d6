"""A bundle from one checkpoint, outside the pipeline."""

import tempfile
from dataclasses import replace
from pathlib import Path

from asrlab.core.errors import AsrlabError
from asrlab.lm.arpa import read_arpa, write_arpa
from asrlab.nn.weights import write_weights
from asrlab.runtime.bundle import read_bundle, require_free, write_bundle
from asrlab.training.checkpoint import PARTS, open_checkpoint


def bundle_checkpoint(checkpoint: Path, out: Path, lm: Path | None) -> int:
    """Takes the moving average of the weights if the run keeps one. Returns the step."""
    require_free(out)
    state, progress, folder = open_checkpoint(checkpoint)
    if not (folder / PARTS).is_dir():
        raise AsrlabError(f"{checkpoint}: needs the folder `{PARTS}` that training put beside it")
    parts = read_bundle(folder / PARTS)
    lineage = [*progress.lineage, {"checkpoint_at_step": progress.step}]
    decoders = ["beam", "greedy"] if lm else ["greedy"]
    config = parts.config.model_copy(update={"lineage": lineage, "decoders": decoders})
    with tempfile.TemporaryDirectory(prefix="asrlab-") as temporary:
        weights, arpa = Path(temporary, "weights"), Path(temporary, "lm")
        write_weights(weights, state.get("average", state["model"]))
        if lm:
            write_arpa(arpa, read_arpa(lm))
        write_bundle(out, replace(parts, config=config, weights=weights, lm=arpa if lm else None))
    return progress.step
