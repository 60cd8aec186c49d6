"""Adding to a model card what was not known when it was written: scores, and a licence."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import digest_file, read_json
from asrlab.pipeline.digests import FileCache
from asrlab.pipeline.graph import STAMPS
from asrlab.runtime.bundle import CTRANSLATE2_FILE, read_bundle
from asrlab.runtime.card import FACTS_FILE, describe_model, read_card, write_card
from asrlab.runtime.card_facts import BUNDLE_FORM, Card, Figure, as_figure
from asrlab.runtime.model_card import CARD_FILE
from asrlab.scoring.evaluation import MADE_BY, SCORES_FILE
from asrlab.scoring.outcomes import PARAMS_FILE, read_params
from asrlab.stages import paths


def update_card(model: Path, scores: Path | None, licence: str | None) -> None:
    """Write the card of the bundle or export `model` again.

    `scores` is a run's `results`, or the `--out` folder of `evaluate`. That it belongs to this
    model is the caller's word.
    """
    if _project_of(model):
        raise AsrlabError(
            f"{model}: is the pipeline's output, and the next run would undo the change. Copy it "
            "out of results/ first."
        )
    card = read_card(model)
    if card is None:
        card = _first_card(model)
    if scores:
        card = _with_figures(card, _read_figures(scores, card.form))
    if licence is not None:
        card = card.model_copy(update={"licence": licence.strip() or None})
    write_card(model, card)


def add_run_scores(model: Path, export: Path) -> None:
    """If `model` is a project's bundle and the run has scored it, put those scores on `export`."""
    project = _project_of(model)
    if project is None:
        return
    if _scores_are_current(project):
        update_card(export, project / paths.SCORES.parent, None)
    else:
        log.warning("the run has not scored this bundle yet, so the card has no test figures")


def _first_card(model: Path) -> Card:
    """Return a card for a bundle or an ONNX export from a release that wrote none."""
    bundle = read_bundle(model)
    if bundle.export and bundle.export.name == CTRANSLATE2_FILE:
        raise AsrlabError(f"{model}: has lost its {FACTS_FILE}; export the model again")
    if (model / CARD_FILE).exists():
        raise AsrlabError(f"{model / CARD_FILE}: is not asrlab's, and would be replaced; move it")
    card = describe_model(bundle.config)
    if bundle.export:
        form = "onnx int8" if read_json(bundle.export).get("int8") else "onnx"
        card = card.model_copy(update={"form": form})
    return card


def _project_of(model: Path) -> Path | None:
    """Return the project whose `bundle` stage wrote the folder `model`, if there is one."""
    folder = Path(os.path.realpath(model))
    project = folder.parent.parent
    if folder == project / paths.BUNDLE and (project / STAMPS / "bundle.json").is_file():
        return project
    return None


def _scores_are_current(project: Path) -> bool:
    """Tell by the stages' stamps whether `scores.json` follows from the bundle as it is now."""
    score_stamp = project / STAMPS / "score.json"
    scores = project / paths.SCORES
    if not (score_stamp.is_file() and scores.is_file()):
        return False
    scored = read_json(score_stamp)
    if scored["outs"].get(paths.SCORES.as_posix()) != digest_file(scores):
        return False
    bundle_digest = FileCache(Path(os.devnull)).digest(project / paths.BUNDLE)
    decoded = set()  # the path and the digest of each file of this bundle's hypotheses
    for path in (project / STAMPS).glob("decode@*.json"):
        stamp = read_json(path)
        if stamp["deps"].get(paths.BUNDLE.as_posix()) == bundle_digest:
            decoded.update(stamp["outs"].items())
    return all(item in decoded for item in scored["deps"].items() if "/decode/" in item[0])


def _read_figures(folder: Path, form: str) -> list[Figure]:
    """Read the scores in `folder`. An evaluation is taken to have measured the model's `form`."""
    if not (folder / SCORES_FILE).is_file():
        raise AsrlabError(
            f"--scores: {folder} has no {SCORES_FILE}; name a run's results, or the --out folder "
            "of evaluate"
        )
    params = read_params(folder / PARAMS_FILE)
    figures = []
    for set_name, by_decoder in read_json(folder / SCORES_FILE).items():
        labels = {"set": set_name, "form": BUNDLE_FORM}
        if MADE_BY in params:  # its one set has no name
            labels = {"set": folder.resolve().name, "form": form, "note": _describe_options(params)}
        elif set_name == "dev":
            labels["note"] = "Chose the weights and the search's settings"
        with blame(folder / SCORES_FILE):
            figures += _figures_of_set(by_decoder, labels)
    return figures


def _describe_options(params: Mapping[str, Any]) -> str:
    """Say which options of `evaluate` made its figures other than those of the model as it is."""
    changes = {
        "another language model": params.get("lm"),
        "hotwords": params.get("hotwords"),
        "another text normaliser": params.get("normalizer", "default") != "default",
    }
    used = [name for name, is_used in changes.items() if is_used]
    return f"With {', '.join(used)}" if used else ""


def _figures_of_set(by_decoder: object, labels: dict[str, str]) -> list[Figure]:
    if not isinstance(by_decoder, dict) or not all(type(v) is dict for v in by_decoder.values()):
        raise AsrlabError("is damaged; score again")
    return [as_figure(scores, decoder=name, **labels) for name, scores in by_decoder.items()]


def _with_figures(card: Card, figures: list[Figure]) -> Card:
    """Return `card` with more figures, which replace those of the same set, decoder and form."""
    both = [*card.figures, *figures]
    latest = {(figure.set, figure.decoder, figure.form): figure for figure in both}
    return card.model_copy(update={"figures": list(latest.values())})
