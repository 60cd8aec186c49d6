"""A project's model in PyTorch, as ONNX and as int8: size, speed, WER and the texts that differ.

Run in a finished project: python benchmarks/export.py SET [--decoder NAME] [--rounds N]
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import torch

from asrlab import Recognizer
from asrlab.data.dataset import load_clip
from asrlab.data.manifest import read_manifest
from asrlab.export.folder import export_bundle
from asrlab.pipeline.project import Project
from asrlab.runtime.bundle import WEIGHTS_FILE
from asrlab.scoring.errors import word_errors
from asrlab.stages import paths
from speed.timing import in_turns


def megabytes(folder: Path) -> float:
    """Of the network alone. The language model and vocabularies are the same in all three."""
    files = [*folder.glob(WEIGHTS_FILE), *folder.glob("*.onnx"), *folder.glob("*.bin")]
    return sum(file.stat().st_size for file in files) / 1e6


def main(name: str, decoder: str | None, rounds: int, checkpoint_dir: Path) -> None:
    root, clips = Project().corpus_root, read_manifest(paths.manifest(name))
    folders = {
        "PyTorch": paths.BUNDLE,
        "ONNX": checkpoint_dir / "onnx",
        "ONNX int8": checkpoint_dir / "int8",
    }
    export_bundle(paths.BUNDLE, folders["ONNX"])
    export_bundle(paths.BUNDLE, folders["ONNX int8"], int8=True)
    models = {k: Recognizer.load(v, device="cpu", decoder=decoder) for k, v in folders.items()}
    audio = [load_clip(root, clip, models["PyTorch"].sample_rate) for clip in clips]
    texts: dict[str, list[str]] = {}

    def transcribe(form: str) -> None:
        texts[form] = [str(result) for result in models[form].transcribe_many(audio)]

    times = in_turns([partial(transcribe, form) for form in models], rounds)
    print(f"{name}: {len(clips)} clips, {torch.get_num_threads()} threads, {rounds} rounds\n")
    print("| Form | MB | Speed | WER | Texts that differ |\n|---|---|---|---|---|")
    for (form, folder), own in zip(folders.items(), times, strict=True):
        speed = statistics.median(a / b for a, b in zip(times[0], own, strict=True))
        wer = word_errors(zip([clip.text for clip in clips], texts[form], strict=True)).rate
        differ = sum(a != b for a, b in zip(texts["PyTorch"], texts[form], strict=True))
        print(f"| {form} | {megabytes(folder):.2f} | {speed:.2f}x | {wer:.2f} | {differ} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", help="such as dev or test")
    parser.add_argument("--decoder", help="default: the bundle's first")
    parser.add_argument("--rounds", type=int, default=5, help="timed, after one that is not")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="asrlab-") as temporary:
        main(arguments.set, arguments.decoder, arguments.rounds, Path(temporary))
