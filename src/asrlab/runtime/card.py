"""The model card of a bundle or an export: what it learnt from, its error rates and its licences.

`card.json` holds the facts, and `README.md` is always made from it. Neither holds a time, a path
or the name of a user's file. `model_card.py` reads the cards of public models.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from asrlab.core.config import parse
from asrlab.core.errors import blame, check_version
from asrlab.core.files import format_json, read_json, write_bytes
from asrlab.runtime.bundle import Bundle, BundleConfig
from asrlab.runtime.card_facts import FORMAT_VERSION, Card, Figure, Source
from asrlab.runtime.card_text import render_card
from asrlab.runtime.model_card import CARD_FILE, read_licence

FACTS_FILE = "card.json"


def describe_model(
    config: BundleConfig, sources: Sequence[Source] = (), figures: Sequence[Figure] = ()
) -> Card:
    """Return the card of a bundle with the settings `config`."""
    base_model = None
    for note in config.lineage:
        match note:
            case {"pretrained": {"id": str(name)}}:
                base_model = name
    return Card(
        family=config.model,
        language=config.language,
        sample_rate=config.sample_rate,
        base_model=base_model,
        lineage=[_describe_step(note) for note in config.lineage],
        sources=list(sources),
        figures=list(figures),
    )


def _describe_step(note: Mapping[str, Any]) -> str:
    """Return a sentence for one entry of a bundle's `lineage`."""
    match note:
        case {"pretrained": {"id": name, "commit": commit}}:
            return f"Started from the checkpoint {name}, at commit {commit}."
        case {"pretrained": {"digest": digest}}:
            return f"Started from a checkpoint in a folder, whose files have the digest {digest}."
        case {"fine_tuned_from": digest}:
            return f"Fine-tuned from a bundle, whose weights' SHA-256 sum starts with {digest}."
        case {"continued_at_step": step, "changed": dict(changed)}:  # the values may be paths
            changes = ", ".join(changed) or "no param"
            return f"Continued from a checkpoint at step {step}, with changes to {changes}."
        case {"checkpoint_at_step": step}:
            return f"Taken from a training checkpoint at step {step}."
    return f"Has a step that this release does not know: {', '.join(note)}."


def checkpoint_source(name: str | None, licence: str | None) -> Source:
    """Return the entry for a pretrained checkpoint. One from a folder has no `name`."""
    return Source(use="Starting weights", name=name or "A checkpoint in a folder", licence=licence)


def read_card(folder: Path) -> Card | None:
    """Read the facts of a folder's card. A folder from an earlier release has none."""
    path = folder / FACTS_FILE
    if not path.is_file():
        return None
    values = read_json(path)
    check_version(values.get("format_version"), FORMAT_VERSION, path)
    with blame(path):
        return parse(Card, values)


def write_card(folder: Path, card: Card) -> None:
    """Write `card.json` and `README.md` into `folder`."""
    texts = {FACTS_FILE: format_json(card.model_dump()), CARD_FILE: render_card(card)}
    for name, text in texts.items():  # an argument that is not UTF-8 holds surrogates
        write_bytes(folder / name, text.encode(errors="replace"))


def write_export_card(folder: Path, bundle: Bundle, form: str, int8: bool = False) -> None:
    """Give the export in `folder` its bundle's card. `form` is the format, such as "onnx"."""
    card = read_card(bundle.weights.parent) or describe_model(bundle.config)
    if bundle.checkpoint and not card.sources:
        source = checkpoint_source(card.base_model, read_licence(bundle.checkpoint))
        card = card.model_copy(update={"sources": [source]})
    write_card(folder, card.model_copy(update={"form": f"{form} int8" if int8 else form}))
