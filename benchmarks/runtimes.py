"""Compare a bundle's greedy texts with those of its exports in each runtime: WER and changes.

    python benchmarks/runtimes.py BUNDLE MANIFEST RUNTIME... [--root CORPUS] [--clips 100]

MANIFEST is a set of a run, such as data/manifests/dev.jsonl, and CORPUS the folder of its audio.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from asrlab import Recognizer
from asrlab.audio.loading import Samples
from asrlab.data.clips import load_clip
from asrlab.data.manifest import read_manifest
from asrlab.export.checkpoint import export_transformers
from asrlab.export.ctranslate2 import export_ctranslate2
from asrlab.export.folder import export_bundle
from asrlab.export.sherpa import export_sherpa
from asrlab.runtime.bundle import read_bundle
from asrlab.runtime.onnx_session import thread_count
from asrlab.scoring.errors import word_errors
from asrlab.text.normalize import normalize

Transcriber = Callable[[Samples, int], str]  # takes a clip and its sample rate


def load_asrlab(folder: Path) -> Transcriber:
    recognizer = Recognizer.load(folder, device="cpu", decoder="greedy")
    return lambda clip, rate: recognizer.transcribe(clip, rate).text


def load_sherpa(folder: Path) -> Transcriber:
    import sherpa_onnx

    settings = json.loads((folder / "sherpa.json").read_text())
    recognizer = getattr(sherpa_onnx.OfflineRecognizer, settings["loader"])(
        model=str(folder / "model.onnx"), tokens=str(folder / "tokens.txt"), **settings["arguments"]
    )

    def transcribe(clip: Samples, rate: int) -> str:
        stream = recognizer.create_stream()
        stream.accept_waveform(rate, clip)
        recognizer.decode_stream(stream)
        return str(stream.result.text)

    return transcribe


def load_transformers(folder: Path) -> Transcriber:
    import transformers

    pipeline = transformers.pipeline("automatic-speech-recognition", str(folder), device="cpu")
    return lambda clip, rate: str(pipeline({"raw": clip, "sampling_rate": rate})["text"])


def load_faster_whisper(folder: Path, **options: Any) -> Transcriber:
    import faster_whisper

    model = faster_whisper.WhisperModel(str(folder), device="cpu", cpu_threads=thread_count())
    return lambda clip, _: "".join(part.text for part in model.transcribe(clip, **options)[0])


def load_greedy_faster_whisper(folder: Path) -> Transcriber:
    """Load faster-whisper with the options that make its search our greedy one."""
    language = read_bundle(folder).config.language
    return load_faster_whisper(
        folder, language=language, beam_size=1, temperature=0, without_timestamps=True
    )


# For each runtime, the function that exports to it and the one that loads the export.
RUNTIMES: dict[str, tuple[Callable[[Path, Path], float], Callable[[Path], Transcriber]]] = {
    "onnx": (export_bundle, load_asrlab),
    "onnx-int8": (partial(export_bundle, int8=True), load_asrlab),
    "sherpa-onnx": (export_sherpa, load_sherpa),
    "sherpa-onnx-int8": (partial(export_sherpa, int8=True), load_sherpa),
    "transformers": (export_transformers, load_transformers),
    "faster-whisper": (export_ctranslate2, load_greedy_faster_whisper),
    "faster-whisper-defaults": (export_ctranslate2, load_faster_whisper),
    "ctranslate2": (export_ctranslate2, load_asrlab),
    "ctranslate2-int8": (partial(export_ctranslate2, int8=True), load_asrlab),
}


def main(bundle: Path, manifest: Path, runtimes: Sequence[str], root: Path, count: int) -> None:
    """Print a row for the bundle and for each runtime. Texts are compared once normalised."""
    config = read_bundle(bundle).config
    clips = read_manifest(manifest)[:count]
    audio = [load_clip(root, clip, config.sample_rate) for clip in clips]
    references = [normalize(clip.text, config.text) for clip in clips]

    def texts_of(transcribe: Transcriber) -> list[str]:
        return [normalize(transcribe(clip, config.sample_rate), config.text) for clip in audio]

    def print_row(name: str, texts: Sequence[str]) -> None:
        wer = word_errors(zip(references, texts, strict=True)).rate
        differing = sum(a != b for a, b in zip(ours, texts, strict=True))
        print(f"| {name} | {wer:.2f} | {differing} |", flush=True)

    ours = texts_of(load_asrlab(bundle))
    print(f"{len(clips)} clips\n\n| Runtime | WER | Texts that differ |\n|---|---|---|")
    print_row("the bundle", ours)
    for name in runtimes:
        export, load = RUNTIMES[name]
        with tempfile.TemporaryDirectory(prefix="asrlab-") as temporary:
            folder = Path(temporary, "export")
            export(bundle, folder)
            print_row(name, texts_of(load(folder)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("runtimes", nargs="+", choices=RUNTIMES)
    parser.add_argument("--root", type=Path, default=Path(), help="the corpus's folder")
    parser.add_argument("--clips", type=int, default=100, help="from the start of the manifest")
    given = parser.parse_args()
    main(given.bundle, given.manifest, given.runtimes, given.root, given.clips)
