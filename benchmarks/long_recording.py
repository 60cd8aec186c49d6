"""Join a set's clips into one recording, and that into an hour of MP3; stream it if the model can.

Run in a finished project: python benchmarks/long_recording.py [dev|test]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile

from asrlab import AsrlabError, Recognizer
from asrlab.audio.loading import Samples, resample
from asrlab.data.dataset import load_clip
from asrlab.data.manifest import read_manifest
from asrlab.pipeline.project import Project
from asrlab.scoring.errors import word_errors
from asrlab.stages import paths

RATE, MP3_RATE = 16000, 44100


def join(clips: list[Samples], hiss: float) -> Samples:
    """With pauses of 0.3 to 1 s between the clips."""
    draw = np.random.default_rng(0)
    pauses = (draw.normal(0, hiss, int(draw.uniform(0.3, 1) * RATE)) for _ in clips)
    parts = [part for pair in zip(pauses, clips, strict=True) for part in pair]
    return np.concatenate(parts[1:], dtype=np.float32)


def an_hour(recognizer: Recognizer, joined: Samples, last: Samples, text: str) -> None:
    once = resample(np.pad(joined, (RATE // 2, 0)), RATE, MP3_RATE)
    repeats = -(-3600 * MP3_RATE // len(once))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "hour.mp3")
        with soundfile.SoundFile(path, "w", MP3_RATE, 2) as file:
            for _ in range(repeats):
                file.write(np.stack([once, once], axis=1))
        # A child's peak memory starts at its parent's, so a small process stands in between.
        code = (
            "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
            "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        )
        command = ["-m", "asrlab", "transcribe", str(paths.BUNDLE), str(path), "--format", "json"]
        started = time.monotonic()
        output = subprocess.check_output([sys.executable, "-c", code, sys.executable, *command])
    result, kilobytes = map(json.loads, output.splitlines())
    seconds, alone = repeats * len(once) / MP3_RATE, recognizer.transcribe(last).words
    assert alone
    drift = result["words"][-1]["start"] - (seconds - len(last) / RATE + alone[-1].start)
    wer = word_errors([(" ".join([text] * repeats), result["text"])]).rate
    print(
        f"{seconds / 60:.0f} minutes of stereo MP3: {time.monotonic() - started:.0f} s, "
        f"{kilobytes * 1024 / 1e9:.2f} GB, WER {wer}, last word off by {drift:+.3f} s"
    )


def ten_minutes_live(recognizer: Recognizer, joined: Samples, text: str) -> None:
    try:
        stream = recognizer.stream()
    except AsrlabError as error:
        print(error)
        return
    repeats = -(-600 * RATE // len(joined))
    audio, finals, started = np.tile(np.pad(joined, (0, RATE // 2)), repeats), [], time.monotonic()
    sizes = []
    for first in range(0, len(audio), RATE // 10):
        finals += [r.text for r in stream.feed(audio[first : first + RATE // 10]) if r.final]
        if first and first % (60 * RATE) == 0:
            sizes.append(round(psutil.Process().memory_info().rss / 1e6))
    finals += [r.text for r in stream.finish() if r.final]
    wer = word_errors([(" ".join([text] * repeats), " ".join(finals))]).rate
    share = (time.monotonic() - started) * RATE / len(audio)
    print(f"streamed: WER {wer}, {share:.3f} of real time, MB after each minute {sizes}")


def main(name: str = "dev") -> None:
    root, recognizer = Project().corpus_root, Recognizer.load(paths.BUNDLE)
    manifest = read_manifest(paths.manifest(name))
    clips, texts = [load_clip(root, clip, RATE) for clip in manifest], [c.text for c in manifest]
    alone = [str(found) for found in recognizer.transcribe_many(clips)]
    print(f"{len(clips)} clips one by one: WER {word_errors(zip(texts, alone, strict=True)).rate}")
    text = " ".join(texts)
    for label, hiss in (("digital silence", 0), ("hiss at -70 dB", 10**-3.5)):
        wer = word_errors([(text, recognizer.transcribe(join(clips, hiss)))]).rate
        print(f"joined with {label}: WER {wer}")
    ten_minutes_live(recognizer, join(clips, 0), text)
    an_hour(recognizer, join(clips, 0), clips[-1], text)


if __name__ == "__main__":
    main(*sys.argv[1:])
