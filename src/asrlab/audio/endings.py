"""Which of a folder's files are recordings. Their format is then told from their content."""

import posixpath
from collections import Counter
from collections.abc import Sequence

# Telephone codecs are stored with no header, so only a file's ending can name FFmpeg's demuxer.
HEADERLESS = {".g722": "g722", ".722": "g722", ".gsm": "gsm"}
_SOUND_ENDINGS = {
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff", ".au", ".caf"),
    *(".m4a", ".m4b", ".aac", ".wma", ".amr", ".awb", ".3ga", ".weba", ".mka", ".ac3", ".mp2"),
    *(".aifc", ".w64", ".rf64", ".spx", ".wv", ".ape", ".shn", ".dss", *HEADERLESS),
}
_VIDEO_ENDINGS = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".3gp", ".3g2"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".ogv", ".mxf"),
}
AUDIO_ENDINGS = _SOUND_ENDINGS | _VIDEO_ENDINGS


def select_recordings(names: Sequence[str]) -> list[str]:
    """Return the recordings among a corpus's file `names`, which have `/` between folders.

    A video is left out if its sound has been extracted, so that no speech counts twice. That is so
    if a sound file beside it has its name. In a folder of nothing but videos, it is also so if just
    one other recording has its name, and that is a sound file.
    """
    recordings = [name for name in names if _ending(name) in AUDIO_ENDINGS]
    videos = {name for name in recordings if _ending(name) in _VIDEO_ENDINGS}
    if not videos:
        return recordings
    sound_paths = {posixpath.splitext(name)[0] for name in recordings if name not in videos}
    sound_stems = {posixpath.basename(path) for path in sound_paths}
    uses = Counter(_stem(name) for name in recordings)
    mixed_folders = {posixpath.dirname(name) for name in names if name not in videos}

    def is_extracted(video: str) -> bool:
        if posixpath.splitext(video)[0] in sound_paths:
            return True
        has_one_twin = _stem(video) in sound_stems and uses[_stem(video)] == 2
        return has_one_twin and posixpath.dirname(video) not in mixed_folders

    return [name for name in recordings if name not in videos or not is_extracted(name)]


def _ending(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]
