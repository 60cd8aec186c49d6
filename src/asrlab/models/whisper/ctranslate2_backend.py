"""The back end for a CTranslate2 export of Whisper. It imports neither torch nor `transformers`.

CTranslate2 runs the encoder, the search and the alignment. The guard against loops, the no-speech
rule and all that follows are those of the PyTorch back end.
"""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from asrlab.audio.loading import Samples
from asrlab.core.errors import AsrlabError
from asrlab.models.whisper.config import SAMPLE_RATE, Config
from asrlab.models.whisper.loops import cut_short
from asrlab.models.whisper.results import Path, hypotheses, window_result
from asrlab.models.whisper.tokenizer import FRAME_SECONDS
from asrlab.models.whisper.words import (
    MEDIAN_FRAMES,
    TokenWord,
    group_words,
    spell_words,
    timed_words,
)
from asrlab.runtime.bundle import Bundle
from asrlab.runtime.onnx_session import thread_count
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.network import CtcScores, Floats
from asrlab.search.interface.windows import WindowOptions, WindowWord
from asrlab.text.tokenizer import Tokenizer

try:
    import ctranslate2
    from faster_whisper.feature_extractor import FeatureExtractor
except ImportError:
    raise AsrlabError("a CTranslate2 export needs a package: pip install faster-whisper") from None

_FEATURE_FRAMES = 2  # to an encoder frame


def load_backend(
    bundle: Bundle,
    family: Config,
    tokenizers: Mapping[str, Tokenizer],
    device: str,
    precision: str,
) -> "Ctranslate2Backend":
    """Load the export's network. `precision` is unused, since it applies only to a GPU."""
    assert bundle.export
    if device not in ("auto", "cpu"):
        raise AsrlabError(f"device: an export runs on cpu, not {device!r}; use auto or cpu")
    threads = thread_count()
    try:
        model = ctranslate2.models.Whisper(str(bundle.export.parent), intra_threads=threads)
    except (RuntimeError, ValueError) as error:
        raise AsrlabError(f"{bundle.export}: cannot be loaded ({error}); export it again") from None
    return Ctranslate2Backend(model, family, threads)


@dataclass(frozen=True)
class EncodedWindow:
    """An `EncodedClip` with the frames of its whole window, all of which the decoder reads."""

    window: Floats  # (frames of a window, width)
    frame_count: int  # of those that hold the clip

    @property
    def frames(self) -> Floats:
        return self.window[: self.frame_count]

    def ctc_scores(self, head: str) -> CtcScores:
        raise KeyError(head)  # Whisper has no CTC head


class Ctranslate2Backend:
    """A `WindowNetwork`, with the parts of `Backend` that a model without streams needs."""

    on_gpu = False
    frame_samples = round(FRAME_SECONDS * SAMPLE_RATE)

    def __init__(self, model: Any, config: Config, threads: int) -> None:
        self.threads = threads
        self._model = model
        self._config = config
        self._tokenizer = config.tokenizer()
        architecture = config.full_architecture()
        self._window_frames: int = architecture["max_source_positions"]
        self._positions: int = architecture["max_target_positions"]
        self._max_tokens = self._positions // 2  # CTranslate2 keeps the other half for a prompt
        self._log_mel = FeatureExtractor(feature_size=architecture["num_mel_bins"])

    def with_language(self, language: str) -> Self:
        backend = copy(self)
        backend._tokenizer = self._config.with_language(language).tokenizer()
        return backend

    def encode(self, clips: Sequence[Samples], chunk: int | None = None) -> list[EncodedWindow]:
        """Encode each clip as a window, in which silence follows it. `chunk` is unused."""
        size = self._window_frames * self.frame_samples
        features = [self._log_mel(clip[:size], padding=max(0, size - len(clip))) for clip in clips]
        windows = np.array(self._model.encode(_as_storage(features)))
        reach = self._log_mel.n_fft // 2  # of the last feature frame, back into the clip
        counts = [-(-(len(clip) + reach) // self.frame_samples) for clip in clips]
        return [
            EncodedWindow(window, min(count, self._window_frames))
            for window, count in zip(windows, counts, strict=True)
        ]

    def fetch_scores(
        self, clips: Sequence[EncodedWindow], heads: Collection[str]
    ) -> Sequence[EncodedWindow]:
        return clips

    def search_windows(
        self, clips: Sequence[EncodedWindow], options: WindowOptions
    ) -> list[list[Hypothesis]]:
        """Return each window's hypotheses, best first. Their tokens include any time tokens."""
        languages = self._languages(clips)
        results = self._generate(clips, languages, options)
        nbest_lists = []
        for clip, language, generated in zip(clips, languages, results, strict=True):
            paths = self._paths(generated, clip, options.loop_guard)
            threshold = options.no_speech_threshold
            may_be_noise = threshold is not None and generated.no_speech_prob > threshold
            if may_be_noise and (paths[0].is_unlikely or self._would_end(clip, language)):
                paths = [Path([], 0.0)]
            result = None
            if options.word_times:
                text = group_words(self._tokenizer, paths[0].tokens)
                words = self._time_words(clip, language, text)
                result = window_result(self._tokenizer, paths[0], words, language)
            nbest_lists.append(hypotheses(paths, options, result))
        return nbest_lists

    def align_window(self, clip: EncodedWindow, words: Sequence[str]) -> list[WindowWord] | None:
        """Time a clip's known words, or return None if they are too many for it."""
        text = spell_words(self._tokenizer, words)
        room = self._positions - len(self._tokenizer.prompt_ids) - 2  # the start and end tokens
        if sum(len(word.tokens) for word in text) > min(room, clip.frame_count):
            return None
        (language,) = self._languages([clip])
        return self._time_words(clip, language, text)

    def _languages(self, clips: Sequence[EncodedWindow]) -> list[str]:
        """Return the code of each window's language, which is detected unless it is forced."""
        if self._tokenizer.language or not self._tokenizer.language_ids:
            return [self._tokenizer.language or "en"] * len(clips)
        if not self._model.is_multilingual:
            raise AsrlabError("language: CTranslate2 cannot detect it with this model; state it")
        rankings = self._model.detect_language(_as_storage([clip.window for clip in clips]))
        return [ranking[0][0].strip("<|>") for ranking in rankings]

    def _prompt(self, language: str, with_times: bool) -> list[int]:
        return [self._tokenizer.start_id, *self._tokenizer.prompt(with_times, language)]

    def _generate(
        self, clips: Sequence[EncodedWindow], languages: Sequence[str], options: WindowOptions
    ) -> Any:
        """Run CTranslate2's search, and return its result for each window."""
        if options.beam and options.beam.hotwords:
            raise AsrlabError("hotwords: CTranslate2's search takes none; use the bundle itself")
        tokenizer = self._tokenizer
        beam_size = options.beam.size if options.beam else 1
        specials_end = tokenizer.first_time_id if options.time_tokens else len(tokenizer)
        specials = range(tokenizer.end_id + 1, specials_end)
        return self._model.generate(
            _as_storage([clip.window for clip in clips]),
            [self._prompt(language, options.time_tokens) for language in languages],
            beam_size=beam_size,
            num_hypotheses=beam_size,
            max_length=self._positions,
            max_initial_timestamp_index=self._config.latest_first_time(),
            suppress_tokens=[*self._config.suppressed("suppress_tokens"), *specials],
            return_scores=True,
            return_no_speech_prob=True,
        )

    def _paths(self, generated: Any, clip: EncodedWindow, guards_loops: bool) -> list[Path]:
        """Return a window's paths, each cut where the search in PyTorch would have stopped it."""
        seconds = clip.frame_count * FRAME_SECONDS if guards_loops else None
        first_time_id = self._tokenizer.first_time_id
        paths = []
        for tokens, mean_log_prob in zip(generated.sequences_ids, generated.scores, strict=True):
            prefixes = (tokens[: end + 1] for end in range(len(tokens)))
            cuts = (cut_short(part, self._max_tokens, seconds, first_time_id) for part in prefixes)
            kept = next((cut for cut in cuts if cut is not None), None)
            log_prob = mean_log_prob * len(tokens) if tokens else 0.0
            paths.append(Path(kept or tokens, log_prob, is_cut=kept is not None))
        return sorted(paths, key=lambda path: -path.score)

    def _would_end(self, clip: EncodedWindow, language: str) -> bool:
        """Return whether the decoder would end the text at once, if no rule forbade that."""
        prompt = self._prompt(language, with_times=False)
        (generated,) = self._model.generate(
            _as_storage([clip.window]),
            [prompt],
            beam_size=1,
            max_length=len(prompt) + 1,
            suppress_blank=False,
            suppress_tokens=[],
        )
        return not generated.sequences_ids[0]

    def _time_words(
        self, clip: EncodedWindow, language: str, words: Sequence[TokenWord]
    ) -> list[WindowWord]:
        """Time a window's words by the decoder's attention to the audio."""
        if not words:
            return []
        (aligned,) = self._model.align(
            _as_storage([clip.window]),
            self._prompt(language, with_times=True),  # it adds <|notimestamps|> itself
            [[token for word in words for token in word.tokens]],
            _FEATURE_FRAMES * max(clip.frame_count, MEDIAN_FRAMES),
            median_filter_width=MEDIAN_FRAMES,
        )
        tokens, frames = np.array(aligned.alignments).T  # the cells of a monotonic path
        _, first_cells = np.unique(tokens, return_index=True)
        probabilities = np.array(aligned.text_token_probs, np.float32)
        return timed_words(words, probabilities, frames[first_cells].clip(min=0).astype(np.float64))


def _as_storage(rows: Sequence[Floats]) -> Any:
    """Return arrays of one shape as a batch in CTranslate2's own type."""
    return ctranslate2.StorageView.from_array(np.ascontiguousarray(rows, np.float32))
