"""espeak-ng through ctypes: pronunciations, and the voice of the synthetic corpus.

The library keeps one global state, so a process has one `Espeak`.
"""

import ctypes
import functools
import os
import re
from typing import Any

from asrlab.core.errors import AsrlabError

_SYNCHRONOUS = 2
_DO_NOT_EXIT = 0x8000
_UTF8 = 1
_RATE, _PITCH = 1, 3
_IPA_WITH_SPACES = 0x02 | ord(" ") << 8
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
_NOT_A_PHONE = re.compile(r"[\u02c8\u02cc]|\([a-z-]+\)")  # stress marks and language switches


def _short_path(folder: str) -> str:
    """The library truncates a long path. Linux has a short one, which ends with the process."""
    if not os.path.isdir("/proc/self/fd"):
        return folder
    return f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}"


class Espeak:
    def __init__(self) -> None:
        import espeakng_loader

        data = _short_path(espeakng_loader.get_data_path())
        self._library = ctypes.CDLL(espeakng_loader.get_library_path())
        self._library.espeak_TextToPhonemes.restype = ctypes.c_char_p
        self.rate = int(
            self._library.espeak_Initialize(_SYNCHRONOUS, 0, data.encode(), _DO_NOT_EXIT)
        )
        self._chunks: list[bytes] = []
        self._callback = _CALLBACK(self._collect)
        self._library.espeak_SetSynthCallback(self._callback)
        self._voice = ""

    def _collect(self, samples: int | None, count: int, _events: Any) -> int:
        if samples:
            self._chunks.append(ctypes.string_at(samples, 2 * count))
        return 0

    def select(self, voice: str) -> None:
        if voice != self._voice and self._library.espeak_SetVoiceByName(voice.encode()):
            raise AsrlabError(f"espeak-ng has no voice '{voice}'; try a code such as en-us or de")
        self._voice = voice

    def phones(self, word: str, voice: str) -> list[str]:
        """IPA phones without stress."""
        self.select(voice)
        position = ctypes.c_char_p(word.encode())
        clauses = []
        while position.value:
            found = self._library.espeak_TextToPhonemes(
                ctypes.byref(position), _UTF8, _IPA_WITH_SPACES
            )
            clauses.append((found or b"").decode())
        return _NOT_A_PHONE.sub("", " ".join(clauses)).split()

    def speak(self, text: str, voice: str, words_per_minute: int, pitch: int, seed: int) -> bytes:
        """16-bit samples at `self.rate`. They also depend on what this process spoke before."""
        self.select(voice)
        self._library.espeak_ng_SetRandSeed(ctypes.c_long(seed))
        self._library.espeak_SetParameter(_RATE, words_per_minute, 0)
        self._library.espeak_SetParameter(_PITCH, pitch, 0)
        self._chunks.clear()
        encoded = text.encode()
        size = ctypes.c_size_t(len(encoded) + 1)
        if status := self._library.espeak_Synth(encoded, size, 0, 1, 0, _UTF8, None, None):
            raise RuntimeError(f"espeak-ng failed with status {status} on {text!r}")
        return b"".join(self._chunks)


@functools.cache
def espeak() -> Espeak:
    return Espeak()
