"""The `kaldi` layout: a data directory with `wav.scp`, `text`, and any `utt2spk` and `segments`."""

import posixpath
from collections.abc import Iterator
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.rows import is_channel_number, make_utterance
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.subsets import subset_in_path


def read_kaldi(folder: CorpusFolder, wav_scp: str) -> Iterator[Utterance | Rejected]:
    """Yield the utterances of the data directory that holds `wav_scp`, and its bad lines."""
    duplicates: list[Rejected] = []
    recordings = _read_id_map(folder, wav_scp, "wav.scp", duplicates)
    texts = _read_id_map(folder, wav_scp, "text", duplicates)
    speakers = _read_id_map(folder, wav_scp, "utt2spk", duplicates)
    segments = _read_id_map(folder, wav_scp, "segments", duplicates)
    yield from duplicates

    # Without `segments`, each recording is one utterance of the same id.
    ids_with_audio = segments or recordings
    # Ids come from either file, so that one without audio or text is rejected, and not lost.
    for utterance_id in dict.fromkeys([*ids_with_audio, *texts]):
        fields: dict[str, Any] = {"id": utterance_id, "text": texts.get(utterance_id)}
        speaker = speakers.get(utterance_id)
        if speaker != utterance_id:  # Kaldi gives the utterance's own id for an unknown speaker
            fields["speaker"] = speaker
        try:
            recording_id = utterance_id
            if segments:
                recording_id, segment_fields = _parse_segment(segments.get(utterance_id, ""))
                fields |= segment_fields
            source = recordings.get(recording_id)
            if not source:
                raise AsrlabError(f"wav.scp has no recording {recording_id}")
            audio_file = _audio_file(folder, wav_scp, source)
            yield make_utterance(audio_file, wav_scp, folder.adapt_row(fields))
        except AsrlabError as error:
            yield Rejected(utterance_id, str(error), split=subset_in_path(wav_scp))


def _read_id_map(
    folder: CorpusFolder, wav_scp: str, file_name: str, duplicates: list[Rejected]
) -> dict[str, str]:
    """Read the `ID VALUE` lines of a file beside `wav_scp`. An absent optional file gives {}.

    The first line of an id counts, and each later one is added to `duplicates`.
    """
    name = posixpath.join(posixpath.dirname(wav_scp), file_name)
    is_required = file_name == "wav.scp" or (file_name == "text" and folder.needs_text)
    if not is_required and not folder.use(name).exists():
        return {}
    values: dict[str, str] = {}
    for line_number, line in folder.read_lines(name):
        key, *rest = line.split(maxsplit=1)
        if key in values:
            reason = f"line {line_number} of {file_name} repeats the id"
            duplicates.append(Rejected(key, reason, split=subset_in_path(wav_scp)))
        else:
            values[key] = "".join(rest)
    return values


def _parse_segment(value: str) -> tuple[str, dict[str, Any]]:
    """Split `RECORDING START END [CHANNEL]` into the recording id and the utterance's fields."""
    match value.split():
        case [recording_id, start, end]:
            return recording_id, {"start": start, "end": end}
        case [recording_id, start, end, channel]:
            fields: dict[str, Any] = {"start": start, "end": end, "channel": channel}
            if is_channel_number(channel):
                fields["channel"] = int(channel)
            return recording_id, fields
    raise AsrlabError("segments does not give its recording, start and end")


def _audio_file(folder: CorpusFolder, wav_scp: str, source: str) -> str:
    """Return the audio file for a value of `wav.scp`: a path, or a command that ends in `|`."""
    if source.endswith("|"):
        return folder.run_command(source.removesuffix("|"))
    return folder.resolve(source, wav_scp)
