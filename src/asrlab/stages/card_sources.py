"""What went into a run's model, as its card lists it.

No user's file or folder is named, so renaming or moving one changes no bundle.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from asrlab.core import registry
from asrlab.core.errors import blame
from asrlab.core.files import read_json
from asrlab.data.manifest import SetSize, iter_manifest
from asrlab.data.mixing import name_entries
from asrlab.lm.config import LmConfig
from asrlab.models.fetching import RECORD_FILE
from asrlab.runtime.bundle import Bundle
from asrlab.runtime.card import checkpoint_source, read_card
from asrlab.runtime.card_facts import Source
from asrlab.runtime.hub import hub_model
from asrlab.stages import paths
from asrlab.stages.job import input_path
from asrlab.stages.mix_corpora import find_corpora
from asrlab.stages.spec import ScanContext
from asrlab.stages.starting_point import is_public_model

_MAIN = "main"  # the corpus of a clip that is from no entry of `mix`
_ESPEAK = ("espeak-ng", "GPL-3.0-or-later, for the program and its rules")
_PINYIN = ("pypinyin", "MIT")
_CMUDICT = ("CMUdict", "BSD-2-Clause")
# By `phones.source`: the name and the licence of all that may give pronunciations.
_PRONUNCIATIONS: dict[str, list[tuple[str, str | None]]] = {
    "auto": [_ESPEAK, _PINYIN],
    "espeak": [_ESPEAK],
    "pinyin": [_PINYIN],
    "cmudict": [_CMUDICT, _ESPEAK],
}


def card_params(context: ScanContext) -> dict[str, Any]:
    """Return what the params say of a model's sources, as the derived param `card`."""
    params = context.params
    subsets = ", ".join(params.sets.train)
    corpora = {_MAIN: _corpus(params.corpus, [f"subsets {subsets}"] if subsets else [])}
    entries = name_entries(params.mix)
    for mixed in find_corpora(params.mix, context.home):
        entry = entries[mixed.name]
        details = [f"mixed in with weight {entry.weight:g}"]
        if entry.label_from:
            is_public = hub_model(entry.label_from, context.home)
            details.append(
                f"model-labelled by {entry.label_from if is_public else 'a local model'}"
            )
        corpora[mixed.name] = _corpus(mixed.kind, details)
    pronunciations = list(_PRONUNCIATIONS.get(params.phones.source, []))
    if params.phones.lexicon_file:
        pronunciations.append(("A lexicon of the maker's", None))
    if params.phones.espeak_fallback and _ESPEAK not in pronunciations:
        pronunciations.append(_ESPEAK)
    card = {
        "corpora": corpora,
        "pronunciations": pronunciations,
        "language_model": _language_model(params.lm).model_dump(),
        "inherited": [source.model_dump() for source in _inherited_sources(context)],
    }
    return {"card": card}


def _corpus(kind: str, details: list[str]) -> dict[str, Any]:
    importer = registry.load("corpora", kind)
    return {
        "name": getattr(importer, "TITLE", "A corpus of the maker's"),
        "licence": getattr(importer, "LICENCE", None),
        "details": details,
    }


def _language_model(config: LmConfig) -> Source:
    use = "Language model"
    if config.arpa_file or (config.download_url and not config.text_files):
        return Source(use=use, name="An imported n-gram model")
    detail = f"{config.unit} {config.order}-grams, which give away phrases of that text"
    if config.text_files:
        return Source(use=use, name="The training transcripts, and further text", detail=detail)
    return Source(use=use, name="The training transcripts", detail=detail, licence="As the audio")


def _inherited_sources(context: ScanContext) -> Iterator[Source]:
    """Yield the sources of the bundle that `init_from` names, whose licences carry over."""
    name = context.params.init_from
    if not name or is_public_model(name, context.home):
        return
    with blame("params.yaml: init_from"):
        earlier = read_card(input_path(name, context.home))
    licence = earlier.licence if earlier else None
    yield Source(use="Starting weights", name="An earlier bundle", licence=licence)
    prefix = "In an earlier bundle: "
    for source in earlier.sources if earlier else ():
        use = source.use.removeprefix(prefix).lower()
        yield source.model_copy(update={"use": prefix + use})


def list_sources(card: Mapping[str, Any], bundle: Bundle) -> list[Source]:
    """Return the sources of the run's `bundle`. `card` is the derived param of `card_params`."""
    sources = list(_training_audio(card["corpora"]))
    fetched = read_json(paths.PRETRAINED / RECORD_FILE)
    if "digest" in fetched:
        sources.append(checkpoint_source(fetched.get("id"), fetched.get("licence")))
    if bundle.lm:
        sources.append(Source(**card["language_model"]))
    if bundle.lexicon or "phone" in bundle.config.heads:
        for name, licence in card["pronunciations"]:
            sources.append(Source(use="Pronunciations", name=name, licence=licence))
    return sources + [Source(**source) for source in card["inherited"]]


def _training_audio(corpora: Mapping[str, Any]) -> Iterator[Source]:
    """Yield each corpus that has clips in the training manifest, with their size."""
    sizes: defaultdict[str, SetSize] = defaultdict(SetSize)
    for clip in iter_manifest(paths.manifest("train")):
        sizes[clip.corpus or _MAIN].add(clip)
    for key, corpus in corpora.items():
        if key not in sizes:
            continue
        size = sizes[key]
        details = [f"{size.clips:,} clips", f"{size.hours:,.2f} hours"]
        if size.speakers:
            details.append(f"{len(size.speakers):,} speakers")
        detail = ", ".join([*details, *corpus["details"]])
        yield Source(
            use="Training audio", name=corpus["name"], detail=detail, licence=corpus["licence"]
        )
