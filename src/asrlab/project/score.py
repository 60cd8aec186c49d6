"""`asrlab score`: the error rates of a file of hypotheses against a file of references."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.core.files import files_under
from asrlab.corpora.layouts.folder import is_audio
from asrlab.corpora.layouts.texts.entries import Entry, Texts, utterance_entry
from asrlab.corpora.layouts.texts.files import read_texts
from asrlab.corpora.layouts.texts.pairs import pair_texts
from asrlab.data.manifest import Rejected, Utterance
from asrlab.project.list_settings import read_with_settings
from asrlab.scoring.alternatives import Slots, choose_readings, parse_alternatives
from asrlab.scoring.evaluation import Evaluation, Reference, evaluate_texts

# The details of a reference that are kept beside its text, and the types that they may have.
_DETAILS: dict[str, Any] = {"set": str, "speaker": str, "duration": float, "audio_digest": str}
_ENCODING_ADVICE = "--encoding or corpora.custom.encoding"


def evaluate_files(
    reference: Path,
    hypothesis: Path,
    normalize: Callable[[str], str],
    params: Mapping[str, Any],
    form: str | None = None,
    encodings: tuple[str | None, str | None] = (None, None),
) -> Evaluation:
    """Score two files or folders of transcripts. `params` are to be recorded with the result.

    `form` is as for `read_texts`. `encodings` are the reference's and the hypothesis's.
    """
    reference_texts = _read_references(reference, form, encodings[0])
    try:
        hypothesis_texts = _read(hypothesis, form, encodings[1])
    except AsrlabError as error:
        raise AsrlabError(str(error).replace(_ENCODING_ADVICE, "--hyp-encoding")) from None

    references = []
    hypotheses = {}
    missing = []
    for entry, paired in pair_texts(reference_texts, hypothesis_texts, form):
        reference_slots = _slots(entry, reference)
        hypothesis_slots = _slots(paired, hypothesis) if paired else [[""]]
        with blame(f"{hypothesis}, {entry.id}"):
            text, hypothesis_text = choose_readings(reference_slots, hypothesis_slots, normalize)
        references.append(_reference(entry, text))
        if paired:
            hypotheses[entry.id] = hypothesis_text
        else:
            missing.append(entry.id)
    if missing:
        log.warning("%s lacks %s; their words count as deleted", hypothesis, first_few(missing))
    return evaluate_texts(references, hypotheses, normalize, params)


def _read(path: Path, form: str | None, encoding: str | None) -> Texts:
    return read_with_settings(path, encoding, lambda config: read_texts(path, config, form))


def _read_references(path: Path, form: str | None, encoding: str | None) -> Texts:
    """Read the references. A folder with audio, or a Kaldi directory, is a corpus."""
    is_corpus = path.is_dir() and any(
        is_audio(name) or name.endswith(("/wav.scp", ".parquet", ".tar", ".tar.gz"))
        for name in files_under(str(path))
    )
    if not is_corpus:
        return _read(path, form, encoding)
    from asrlab.project.corpus import open_corpus

    items = list(open_corpus(path, None, encoding).read())
    entries = [utterance_entry(item, True) for item in items if isinstance(item, Utterance)]
    rejected = [item for item in items if isinstance(item, Rejected)]
    if rejected:
        examples = first_few([f"{item.id} ({item.reason})" for item in rejected], limit=3)
        log.warning("%d clips of %s are left out: %s", len(rejected), path, examples)
    left_out = [item.audio_filepath for item in rejected if item.audio_filepath]
    return Texts(path, _with_distinct_ids(entries), left_out=left_out)


def _with_distinct_ids(entries: list[Entry]) -> list[Entry]:
    """Put its set's name before an id that an earlier set of a corpus has too."""
    seen = set()
    distinct = []
    for entry in entries:
        if entry.id in seen and "set" in entry.details:
            entry = replace(entry, id=f"{entry.details['set']}/{entry.id}")
        seen.add(entry.id)
        distinct.append(entry)
    return distinct


def _slots(entry: Entry, path: Path) -> Slots:
    """Return an entry's text with its alternatives, if its format has any."""
    if not entry.has_alternatives:
        return [[entry.text]]
    with blame(f"{path}, {entry.id}"):
        return parse_alternatives(entry.text)


def _reference(entry: Entry, text: str) -> Reference:
    """Return a transcript with those details of its entry that have a usable value."""
    details = {}
    for name, kind in _DETAILS.items():
        value = entry.details.get(name)
        if isinstance(value, kind) or (type(value) is int and abs(value) < 2**63):
            details[name] = kind(value)
    return Reference(entry.id, text, **details)
