"""Compare a project's model in PyTorch, as ONNX and as int8: size, speed, WER and changed texts.

Run in a finished project: python benchmarks/export.py SET [--decoder NAME] [--rounds N]
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import torch

from asrlab import AsrlabError, Recognizer
from asrlab.data.clips import load_clip
from asrlab.data.manifest import read_manifest
from asrlab.export.folder import export_bundle
from asrlab.pipeline.project import Project
from asrlab.runtime.bundle import WEIGHTS_FILE
from asrlab.scoring.errors import word_errors
from asrlab.stages import paths
from speed.timing import in_turns


def network_megabytes(folder: Path) -> float:
    """Return the size of a bundle's or export's network, without its LM and vocabularies."""
    files = [*folder.glob(WEIGHTS_FILE), *folder.glob("*.onnx"), *folder.glob("*.bin")]
    return sum(file.stat().st_size for file in files) / 1e6


def main(set_name: str, decoder: str | None, rounds: int, work_dir: Path) -> None:
    """Export into `work_dir`, and print a table. Speed is a multiple of PyTorch's in each round."""
    folders = {"PyTorch": paths.BUNDLE, "ONNX": work_dir / "onnx", "ONNX int8": work_dir / "int8"}
    export_bundle(paths.BUNDLE, folders["ONNX"])
    export_bundle(paths.BUNDLE, folders["ONNX int8"], int8=True)
    recognizers = {
        form: Recognizer.load(folder, device="cpu", decoder=decoder)
        for form, folder in folders.items()
    }
    root = Project().corpus_root
    clips = read_manifest(paths.manifest(set_name))
    references = [clip.text for clip in clips]
    audio = [load_clip(root, clip, recognizers["PyTorch"].sample_rate) for clip in clips]
    texts: dict[str, list[str]] = {}

    def transcribe(form: str) -> None:
        texts[form] = []
        for result in recognizers[form].transcribe_many(audio):
            if isinstance(result, AsrlabError):
                raise result
            texts[form].append(result.text)

    times = in_turns([partial(transcribe, form) for form in folders], rounds)
    print(f"{set_name}: {len(clips)} clips, {torch.get_num_threads()} threads, {rounds} rounds\n")
    print("| Form | MB | Speed | WER | Texts that differ |\n|---|---|---|---|---|")
    for (form, folder), form_times in zip(folders.items(), times, strict=True):
        megabytes = network_megabytes(folder)
        speed = statistics.median(a / b for a, b in zip(times[0], form_times, strict=True))
        wer = word_errors(zip(references, texts[form], strict=True)).rate
        differing = sum(a != b for a, b in zip(texts["PyTorch"], texts[form], strict=True))
        print(f"| {form} | {megabytes:.2f} | {speed:.2f}x | {wer:.2f} | {differing} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", help="such as dev or test")
    parser.add_argument("--decoder", help="default: the bundle's first")
    parser.add_argument("--rounds", type=int, default=5, help="timed, after one that is not")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="asrlab-") as temporary:
        main(arguments.set, arguments.decoder, arguments.rounds, Path(temporary))
