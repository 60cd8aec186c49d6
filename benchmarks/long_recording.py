"""Measure WER, time and memory on long audio, made by joining the clips of a set.

The recording is transcribed once, streamed for ten minutes if the model can stream, and repeated
to make an hour of MP3.

Run in a finished project: python benchmarks/long_recording.py [dev|test]
"""

import json
import math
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
from asrlab.data.clips import load_clip
from asrlab.data.manifest import read_manifest
from asrlab.pipeline.project import Project
from asrlab.scoring.errors import word_errors
from asrlab.stages import paths

RATE = 16000
MP3_RATE = 44100
PACKET_SAMPLES = RATE // 10
# Runs its arguments as a command, and prints that command's peak memory in KiB. A child's peak
# starts at its parent's, so this small process stands between the benchmark and the command.
PEAK_MEMORY_PROGRAM = (
    "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
)


def join_clips(clips: list[Samples], hiss: float) -> Samples:
    """Join clips with pauses of 0.3 to 1 s, filled with noise of standard deviation `hiss`."""
    random = np.random.default_rng(0)
    parts: list[Samples] = []
    for clip in clips:
        pause = random.normal(0, hiss, int(random.uniform(0.3, 1) * RATE))
        parts += [pause.astype(np.float32), clip]
    return np.concatenate(parts[1:], dtype=np.float32)


def measure_hour_of_mp3(
    recognizer: Recognizer, joined: Samples, last_clip: Samples, text: str
) -> None:
    """Run `asrlab transcribe` on an hour of repeats of `joined`, whose transcript is `text`.

    Word times must not drift, so the last word's is compared with its time in `last_clip` alone.
    """
    once = resample(np.pad(joined, (RATE // 2, 0)), RATE, MP3_RATE)
    repeats = math.ceil(3600 * MP3_RATE / len(once))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "hour.mp3")
        with soundfile.SoundFile(path, "w", MP3_RATE, 2) as file:
            for _ in range(repeats):
                file.write(np.stack([once, once], axis=1))
        arguments = ["transcribe", str(paths.BUNDLE), str(path), "--format", "json"]
        command = [sys.executable, "-m", "asrlab", *arguments]
        started = time.monotonic()
        output = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_PROGRAM, *command])
        elapsed = time.monotonic() - started
    result, kilobytes = map(json.loads, output.splitlines())
    seconds = repeats * len(once) / MP3_RATE
    last_words = recognizer.transcribe(last_clip).words
    assert last_words
    expected_start = seconds - len(last_clip) / RATE + last_words[-1].start
    drift = result["words"][-1]["start"] - expected_start
    wer = word_errors([(" ".join([text] * repeats), result["text"])]).rate
    print(
        f"{seconds / 60:.0f} minutes of stereo MP3: {elapsed:.0f} s, "
        f"{kilobytes * 1024 / 1e9:.2f} GB, WER {wer}, last word off by {drift:+.3f} s"
    )


def measure_stream(recognizer: Recognizer, joined: Samples, text: str) -> None:
    """Stream ten minutes of repeats of `joined`, whose transcript is `text`."""
    try:
        stream = recognizer.stream()
    except AsrlabError as error:
        print(error)
        return
    repeats = math.ceil(600 * RATE / len(joined))
    audio = np.tile(np.pad(joined, (0, RATE // 2)), repeats)
    finals = []
    megabytes = []
    started = time.monotonic()
    for first in range(0, len(audio), PACKET_SAMPLES):
        results = stream.feed(audio[first : first + PACKET_SAMPLES])
        finals += [result.text for result in results if result.final]
        if first and first % (60 * RATE) == 0:
            megabytes.append(round(psutil.Process().memory_info().rss / 1e6))
    finals += [result.text for result in stream.finish() if result.final]
    share = (time.monotonic() - started) * RATE / len(audio)
    wer = word_errors([(" ".join([text] * repeats), " ".join(finals))]).rate
    print(f"streamed: WER {wer}, {share:.3f} of real time, MB after each minute {megabytes}")


def main(set_name: str = "dev") -> None:
    root = Project().corpus_root
    recognizer = Recognizer.load(paths.BUNDLE)
    manifest = read_manifest(paths.manifest(set_name))
    clips = [load_clip(root, clip, RATE) for clip in manifest]
    references = [clip.text for clip in manifest]
    hypotheses = [recognizer.transcribe(clip).text for clip in clips]
    wer = word_errors(zip(references, hypotheses, strict=True)).rate
    print(f"{len(clips)} clips one by one: WER {wer}")
    text = " ".join(references)
    for label, hiss in (("digital silence", 0), ("hiss at -70 dB", 10**-3.5)):
        wer = word_errors([(text, recognizer.transcribe(join_clips(clips, hiss)))]).rate
        print(f"joined with {label}: WER {wer}")
    joined = join_clips(clips, 0)
    measure_stream(recognizer, joined, text)
    measure_hour_of_mp3(recognizer, joined, clips[-1], text)


if __name__ == "__main__":
    main(*sys.argv[1:])
