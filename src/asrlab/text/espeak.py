"""espeak-ng through ctypes, for pronunciations and for the speech of the synthetic corpus.

The library keeps one global state, so a process has one `Espeak`: get it from `espeak()`.
"""

import ctypes
import functools
import os
import re
from typing import Any

from asrlab.core.errors import AsrlabError

# Constants of espeak-ng's C interface.
_SYNCHRONOUS_OUTPUT = 2
_DEFAULT_BUFFER = 0
_DO_NOT_EXIT = 0x8000  # return an error, rather than end the process, if its data is missing
_UTF8 = 1
_RATE_PARAMETER = 1
_PITCH_PARAMETER = 3
_ABSOLUTE_VALUE = 0
_POSITION_IN_CHARACTERS = 1
_IPA_WITH_SPACES = 0x02 | ord(" ") << 8  # the IPA flag, with the separator in the second byte
_IPA_WITH_UNDERSCORES = 0x02 | ord("_") << 8  # which leaves spaces to separate words
_CONTINUE = 0  # what the callback returns to go on synthesising
_SynthCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)

_BYTES_PER_SAMPLE = 2
STRESS_MARKS = "\u02c8\u02cc"  # IPA's primary and secondary stress, written before the vowel
_LANGUAGE_SWITCH = re.compile(r"\([a-z-]+\)")
_NOT_A_PHONE = re.compile(f"[{STRESS_MARKS}]|{_LANGUAGE_SWITCH.pattern}")


def _short_path(folder: str) -> str:
    """Return a short alias of a folder on Linux, since espeak-ng truncates a long path.

    The alias is an open file descriptor, so it ends with the process and leaves nothing behind.
    """
    if not os.path.isdir("/proc/self/fd"):
        return folder
    return f"/proc/self/fd/{os.open(folder, os.O_RDONLY)}"


class Espeak:
    """The loaded espeak-ng library. `rate` is the sample rate of its speech, in Hz."""

    def __init__(self) -> None:
        import espeakng_loader

        data_path = _short_path(espeakng_loader.get_data_path())
        self._library = ctypes.CDLL(espeakng_loader.get_library_path())
        self._library.espeak_TextToPhonemes.restype = ctypes.c_char_p
        self.rate: int = self._library.espeak_Initialize(
            _SYNCHRONOUS_OUTPUT, _DEFAULT_BUFFER, data_path.encode(), _DO_NOT_EXIT
        )
        self._chunks: list[bytes] = []
        self._callback = _SynthCallback(self._collect)  # kept, or Python would free it
        self._library.espeak_SetSynthCallback(self._callback)
        self._voice: str | None = None

    def _collect(self, address: int | None, sample_count: int, _events: Any) -> int:
        """Copy a chunk of synthesised samples out of the library's buffer."""
        if address:
            self._chunks.append(ctypes.string_at(address, _BYTES_PER_SAMPLE * sample_count))
        return _CONTINUE

    def select(self, voice: str) -> None:
        """Switch to a voice, such as `en-us`, unless it is the current one."""
        if not self.try_select(voice):
            raise AsrlabError(
                f"espeak-ng has no voice '{voice}'; try a code such as en-us or de. For "
                "pronunciations, phones.language sets it."
            )

    def try_select(self, voice: str) -> bool:
        """Switch to a voice if espeak-ng has it, and return whether it has."""
        if voice != self._voice:
            status = self._library.espeak_SetVoiceByName(voice.encode())
            self._voice = None if status else voice
        return self._voice is not None

    def phones(self, word: str, voice: str) -> list[str]:
        """Return the pronunciation of a word as IPA phones, without stress marks."""
        return _NOT_A_PHONE.sub("", self._transcribe(word, voice, _IPA_WITH_SPACES)).split()

    def stressed_phones(self, word: str, voice: str) -> list[str]:
        """Return the phones of a word, with one of `STRESS_MARKS` before each stressed vowel."""
        ipa = _LANGUAGE_SWITCH.sub("", self._transcribe(word, voice, _IPA_WITH_SPACES))
        return [phone for phone in ipa.split() if phone not in STRESS_MARKS]

    def phones_before(self, word: str, next_word: str, voice: str) -> list[str]:
        """Return the phones of a word that `next_word` follows, without stress marks.

        The list is empty if espeak-ng does not say the two as two words.
        """
        ipa = self._transcribe(f"{word} {next_word}", voice, _IPA_WITH_UNDERSCORES)
        spoken = [part.replace("_", " ").split() for part in _NOT_A_PHONE.sub("", ipa).split()]
        words = [phones for phones in spoken if phones]
        return words[0] if len(words) == 2 else []

    def _transcribe(self, text: str, voice: str, mode: int) -> str:
        """Return espeak-ng's phonetic transcription of a text, in the notation of `mode`."""
        self.select(voice)
        remaining = ctypes.c_char_p(text.encode())
        clauses = []
        while remaining.value:  # each call converts one clause, and moves the pointer past it
            clause = self._library.espeak_TextToPhonemes(ctypes.byref(remaining), _UTF8, mode)
            clauses.append((clause or b"").decode())
        return " ".join(clauses)

    def speak(self, text: str, voice: str, words_per_minute: int, pitch: int, seed: int) -> bytes:
        """Synthesise a text as mono 16-bit PCM at `self.rate`. `pitch` is from 0 to 100.

        The samples also depend on what this process has synthesised before.
        """
        self.select(voice)
        self._library.espeak_ng_SetRandSeed(ctypes.c_long(seed))
        self._library.espeak_SetParameter(_RATE_PARAMETER, words_per_minute, _ABSOLUTE_VALUE)
        self._library.espeak_SetParameter(_PITCH_PARAMETER, pitch, _ABSOLUTE_VALUE)
        self._chunks.clear()
        encoded = text.encode()
        size = ctypes.c_size_t(len(encoded) + 1)  # with the closing NUL
        start = end = 0  # the whole text
        status = self._library.espeak_Synth(
            encoded, size, start, _POSITION_IN_CHARACTERS, end, _UTF8, None, None
        )
        if status:
            raise RuntimeError(f"espeak-ng failed with status {status} on {text!r}")
        return b"".join(self._chunks)


@functools.cache
def espeak() -> Espeak:
    """Return this process's one `Espeak`, loading the library at the first call."""
    return Espeak()
