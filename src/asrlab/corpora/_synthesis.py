"""Making the synthetic corpus's audio with espeak-ng, the same bytes on any number of cores.

Libraries are imported where they are used, since checking the params imports this module.
"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from asrlab.core.progress import progress
from asrlab.core.seeds import derive_seed
from asrlab.data.manifest import Utterance

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

SAMPLE_RATE = 16000

_CLIPS_PER_PROCESS = 400
_SEED_LIMIT = 2**31  # espeak-ng's seed must fit a C integer
_SILENCE_SAMPLES_RANGE = (SAMPLE_RATE // 20, SAMPLE_RATE // 6)  # 50 to 167 ms, at each end
_PEAK_RANGE = (0.3, 0.8)  # of full scale
_SNR_DB_RANGE = (25, 45)


class ClipPlan(NamedTuple):
    """An utterance to synthesise, and how espeak-ng is to speak it."""

    utterance: Utterance
    voice: str  # ACCENT+VARIANT, such as en-us+m1
    words_per_minute: int
    pitch: int  # 0 to 100


def synthesise_corpus(root: Path, plans: list[ClipPlan], language: str) -> None:
    """Write a WAV file under `root` for each plan, on all cores, showing progress.

    espeak-ng carries state from one clip to the next. The clips are therefore cut into chunks of a
    fixed size, and each chunk gets a new process.
    """
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    chunk_starts = range(0, len(plans), _CLIPS_PER_PROCESS)
    chunks = [plans[start : start + _CLIPS_PER_PROCESS] for start in chunk_starts]
    synthesise = partial(synthesise_chunk, root, language=language)
    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(mp_context=context, max_tasks_per_child=1) as pool,
        progress("synthesising clips", len(plans)) as report,
    ):
        clips_done = 0
        for clip_count in pool.map(synthesise, chunks):
            clips_done += clip_count
            report(clips_done)


def synthesise_chunk(root: Path, plans: list[ClipPlan], language: str) -> int:
    """Speak the plans in order, write each as a 16-bit WAV file, and return their number."""
    import numpy as np
    import soundfile

    from asrlab.audio.loading import resample
    from asrlab.text.espeak import Espeak

    espeak = Espeak()
    for plan in plans:
        seed = derive_seed("synthetic", plan.utterance.id) % _SEED_LIMIT
        text = plan.utterance.text
        if language == "zh":
            text = _to_pinyin(text)
        pcm = espeak.speak(text, plan.voice, plan.words_per_minute, plan.pitch, seed)
        speech = np.frombuffer(pcm, np.int16).astype(np.float32)
        speech = resample(speech, espeak.rate, SAMPLE_RATE)
        samples = _imitate_recording(speech, np.random.default_rng(seed))

        path = root / plan.utterance.audio_filepath
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, samples, SAMPLE_RATE, "PCM_16")
    return len(plans)


def _imitate_recording(
    speech: "NDArray[np.float32]", rng: "np.random.Generator"
) -> "NDArray[np.float64]":
    """Give `speech`, shape (samples,), silence at both ends, a random level and white noise."""
    import numpy as np

    silence_lengths = rng.integers(*_SILENCE_SAMPLES_RANGE, size=2)
    samples = np.pad(speech, silence_lengths)
    peak = rng.uniform(*_PEAK_RANGE)
    samples *= peak / np.abs(samples).max()
    snr_db = rng.uniform(*_SNR_DB_RANGE)
    noise_std = samples.std() * 10 ** (-snr_db / 20)
    return samples + rng.normal(0, noise_std, len(samples))


def _to_pinyin(text: str) -> str:
    """Spell Mandarin as pinyin with tone numbers, which espeak-ng's pinyin voice reads."""
    from pypinyin import Style, lazy_pinyin

    return " ".join(lazy_pinyin(text, style=Style.TONE3, neutral_tone_with_five=True))
