"""Finding the training clips that share audio with a scored clip of the same file."""

from bisect import bisect_left, insort
from collections import defaultdict

from asrlab.data.manifest import MAX_CLIP_SECONDS, Utterance

_MAX_OVERLAP_SECONDS = 0.1  # that a training clip may share with a scored clip


class ScoredAudio:
    """Where the scored clips lie in their files, which no training clip may share."""

    def __init__(self) -> None:
        self._by_file: defaultdict[str, list[Utterance]] = defaultdict(list)  # sorted by start

    def add(self, clip: Utterance) -> None:
        insort(self._by_file[clip.audio_filepath], clip, key=_start)

    def overlapped_by(self, clip: Utterance) -> Utterance | None:
        """Return a scored clip that shares audio with `clip`, as when speakers talk at once."""
        scored_clips = self._by_file.get(clip.audio_filepath)
        if not scored_clips:
            return None
        first = bisect_left(scored_clips, _start(clip) - MAX_CLIP_SECONDS, key=_start)
        last = bisect_left(scored_clips, _start(clip) + clip.duration, key=_start)
        return next((scored for scored in scored_clips[first:last] if _overlap(clip, scored)), None)


def _start(clip: Utterance) -> float:
    return clip.offset or 0.0


def _overlap(first: Utterance, second: Utterance) -> bool:
    """Tell whether two clips of one file share too much time on a common channel."""
    first_start = first.offset or 0
    second_start = second.offset or 0
    shared_end = min(first_start + first.duration, second_start + second.duration)
    shared_seconds = shared_end - max(first_start, second_start)
    one_is_downmix = first.channel is None or second.channel is None
    shares_channel = one_is_downmix or first.channel == second.channel
    return shares_channel and shared_seconds > _MAX_OVERLAP_SECONDS
