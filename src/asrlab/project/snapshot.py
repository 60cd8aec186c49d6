"""`asrlab bundle`: making a training checkpoint into a bundle, outside the pipeline."""

import tempfile
from dataclasses import replace
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import atomic
from asrlab.lm.arpa import read_arpa
from asrlab.runtime.bundle import (
    LM_FILE,
    BundleConfig,
    find_lexicon,
    mapped_lm_path,
    read_bundle,
    require_free,
    write_bundle,
)
from asrlab.runtime.card import describe_model, write_card


def bundle_checkpoint(
    checkpoint: Path, out: Path, lm: Path | None, lexicon: Path | None = None
) -> int:
    """Write the bundle `out`, and return the training step of its weights.

    `checkpoint` is a checkpoint, or a run's folder of them. The weights are their moving average
    if the run keeps one. With `lm`, an ARPA file, the bundle's first decoder is beam search, and
    with a `lexicon`'s folder as well it is the lexicon search.
    """
    from asrlab.models.frame_loss import without_frame_loss
    from asrlab.nn.weights import write_weights
    from asrlab.training.checkpoint import PARTS, Checkpoints, open_checkpoint

    require_free(out)
    state, progress, run_folder = open_checkpoint(checkpoint)
    # Beside its checkpoints, training keeps the config, vocabularies and feature statistics.
    if not (run_folder / PARTS).is_dir():
        raise AsrlabError(f"{checkpoint}: needs the folder `{PARTS}` that training put beside it")
    parts = read_bundle(run_folder / PARTS)
    lineage = [*progress.lineage, {"checkpoint_at_step": progress.step}]
    decoders = _decoders(parts.config, lm, lexicon)
    config = parts.config.model_copy(update={"lineage": lineage, "decoders": decoders})
    with tempfile.TemporaryDirectory(prefix="asrlab-") as temporary:
        weights = Path(temporary, "weights")
        tensors = without_frame_loss(state.get("average", state["model"]))
        write_weights(weights, tensors, Checkpoints(run_folder).fetched)
        arpa = None
        if lm:
            arpa = Path(temporary, LM_FILE)
            _copy_language_model(lm, arpa)
        bundle = replace(parts, config=config, weights=weights, lm=arpa, lexicon=lexicon)
        with atomic(out) as partial:
            write_bundle(partial, bundle)
            write_card(partial, describe_model(config))
    return progress.step


def _decoders(config: BundleConfig, lm: Path | None, lexicon: Path | None) -> list[str]:
    """Return the searches that a bundle with these files offers, the default one first."""
    gives_only_phones = config.vocab_unit == "phone"
    if lexicon:
        if not gives_only_phones and "phone" not in config.heads:
            raise AsrlabError("--lexicon needs a model that gives phones, and this one does not")
        if not find_lexicon(lexicon):
            raise AsrlabError(f"{lexicon}: holds no lexicon. A run writes one to data/lexicon.")
        if not lm:
            raise AsrlabError("--lexicon needs --lm, the language model whose words it pronounces")
    if gives_only_phones:
        if lm and not lexicon:
            raise AsrlabError("a model of phones needs --lexicon to use --lm; name data/lexicon")
        if not lexicon:
            log.warning("without --lm and --lexicon, a model of phones serves only init_from")
        return ["lexicon"]
    if lexicon:
        return ["lexicon", "greedy"]
    return ["beam", "greedy"] if lm else ["greedy"]


def _copy_language_model(source: Path, target: Path) -> None:
    """Check the ARPA file `source`, and put it and its memory-mapped form at `target`."""
    from asrlab.lm.storage import index_as_written, save_imported
    from asrlab.runtime.language_model import open_mapped_form

    if open_mapped_form(source):  # the `lm` stage wrote both
        target.symlink_to(source.resolve())
        mapped_lm_path(target).symlink_to(mapped_lm_path(source).resolve())
        return
    arpa = read_arpa(source)
    with blame(source):
        lm = index_as_written(arpa)
    save_imported(arpa, lm, target, mapped_lm_path(target))
