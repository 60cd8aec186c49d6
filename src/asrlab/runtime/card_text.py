"""A model card as Markdown, below the front matter that Hugging Face reads."""

import json
import re
from collections.abc import Iterable, Sequence

from asrlab.core.console import escape_controls
from asrlab.runtime.card_facts import BUNDLE_FORM, Card
from asrlab.scoring.intervals import format_estimate
from asrlab.text.language import primary_language

# What could start Markdown's markup, HTML, maths or a link. `_` inside a word starts nothing.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)
_NOT_STATED = "Not stated"
_LIBRARIES = ("transformers", "ctranslate2")  # the forms that Hugging Face knows by these names


def render_card(card: Card) -> str:
    """Return the text of `README.md`."""
    blocks = [
        _front_matter(card),
        f"# Speech recogniser: {_plain(card.family)}",
        _summary(card),
        *_error_rates(card),
        *_sources(card),
        *_lineage(card),
        "<!-- Made from card.json. Edit that file, and run `asrlab card FOLDER`. -->",
    ]
    return "\n\n".join(blocks) + "\n"


def _plain(text: str) -> str:
    """Return a user's text on one line, escaped so that Markdown shows it as it is."""
    return _MARKUP.sub(lambda markup: f"\\{markup[0]}", escape_controls(" ".join(text.split())))


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *([_plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _front_matter(card: Card) -> str:
    library = card.form.partition(" ")[0]
    values = {
        "pipeline_tag": "automatic-speech-recognition",
        "library_name": library if library in _LIBRARIES else None,
        "language": card.language and primary_language(card.language),
        "license": card.licence,
        "base_model": card.base_model,
    }
    # A JSON string is a YAML string. `<` is escaped for readers that take these lines as Markdown.
    lines = [f"{key}: {json.dumps(value)}" for key, value in values.items() if value]
    return "\n".join(["---", *lines, "---"]).replace("<", "\\u003c")


def _summary(card: Card) -> str:
    form = "an asrlab bundle"
    if card.form != BUNDLE_FORM:
        form = f"an export ({_plain(card.form)}) of a model that asrlab has run"
    language = _plain(card.language or "not stated")
    licence = _plain(card.licence or "not stated")
    return (
        f"This folder is {form}. The model reads mono audio at {card.sample_rate:,} Hz.\n\n"
        f"- Language: {language}\n"
        f"- Licence of the model: {licence}"
    )


def _error_rates(card: Card) -> list[str]:
    heading = "## Error rates"
    if not card.figures:
        return [heading, "None has been recorded."]
    columns = ("Set", "Utterances", "Decoder", "Measured on", "WER", "CER", "Resampled", "Note")
    rows = [
        (
            *(figure.set, f"{figure.utterances:,}", figure.decoder, figure.form),
            format_estimate(figure.wer, figure.wer_interval),
            format_estimate(figure.cer, figure.cer_interval),
            *(f"{figure.resampled}s", figure.note),
        )
        for figure in card.figures
    ]
    method = (
        "Word and character error rates are in percent, on normalised text, with 95% bootstrap "
        "intervals. Expect more errors on speech that is unlike these sets."
    )
    return [heading, _table(columns, rows), method]


def _sources(card: Card) -> list[str]:
    heading = "## Data and licences"
    if not card.sources:
        return [heading, "What the model was trained on has not been recorded."]
    rows = [
        (source.use, source.name, source.detail, source.licence or _NOT_STATED)
        for source in card.sources
    ]
    advice = "A source's licence may bind the model too. Check each before you share or sell it."
    return [heading, _table(("Use", "Source", "Detail", "Licence"), rows), advice]


def _lineage(card: Card) -> list[str]:
    steps = [f"{number}. {_plain(step)}" for number, step in enumerate(card.lineage, 1)]
    return ["## Lineage", "\n".join(steps) or "No earlier weights went into this model."]
