"""The segment that every timed transcript is read into, and turning it into an utterance."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.rows import make_utterance
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.subsets import subset_in_path


class Segment(NamedTuple):
    """A stretch of one recording with its text: a subtitle cue, a tier's interval or a label."""

    where: str  # its place in its file, such as "line 7"
    start: float  # seconds
    end: float
    text: str
    speaker: str = ""
    fault: str = ""  # why it gives no utterance
    spare: bool = False  # the `fault` is a rule's, as for `Rejected`


def segment_utterances(
    segments: Iterable[Segment], transcript_file: str, audio_file: str
) -> Iterator[Utterance | Rejected]:
    """Yield an utterance for each segment of `audio_file`, or the reason why it gives none."""
    subset = subset_in_path(audio_file)
    count_by_id: dict[str, int] = {}
    for segment in segments:
        where = f"{transcript_file}, {segment.where}"
        if segment.fault:
            yield Rejected(where, segment.fault, audio_file, subset, segment.spare)
            continue
        fields = segment._asdict()
        try:
            utterance = make_utterance(audio_file, "", fields)
        except AsrlabError as error:
            yield Rejected(where, str(error), audio_file, subset)
            continue
        count = count_by_id[utterance.id] = count_by_id.get(utterance.id, 0) + 1
        if count > 1:  # two speakers start at once
            utterance = make_utterance(audio_file, "", fields | {"id": f"{utterance.id}-{count}"})
        yield utterance
