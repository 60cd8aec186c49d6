"""Compare a project's model in PyTorch, as ONNX and as int8: size, speed, WER and changed texts.

Run in a finished project: python benchmarks/export.py SET [--model BUNDLE] [--clips N] [--singly]

`avx2_only.c` says how to measure as on a processor without VNNI.
"""

import argparse
import random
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
    files = [*folder.rglob(WEIGHTS_FILE), *folder.glob("*.onnx"), *folder.glob("*.bin")]
    return sum(file.stat().st_size for file in files) / 1e6


def main(options: argparse.Namespace, work_dir: Path) -> None:
    """Export into `work_dir`, and print a table. Speed is a multiple of PyTorch's in each round."""
    folders = {"PyTorch": options.model, "ONNX": work_dir / "onnx", "ONNX int8": work_dir / "int8"}
    export_bundle(options.model, folders["ONNX"])
    export_bundle(options.model, folders["ONNX int8"], int8=True)
    recognizers = {
        form: Recognizer.load(folder, device="cpu", decoder=options.decoder)
        for form, folder in folders.items()
    }
    root = Project().corpus_root
    clips = read_manifest(paths.manifest(options.set))
    clips = random.Random(0).sample(clips, min(options.clips or len(clips), len(clips)))
    references = [clip.text for clip in clips]
    audio = [load_clip(root, clip, recognizers["PyTorch"].sample_rate) for clip in clips]
    texts: dict[str, list[str]] = {}

    def transcribe(form: str) -> None:
        texts[form] = []
        recognizer = recognizers[form]
        singly = map(recognizer.transcribe, audio)
        for result in singly if options.singly else recognizer.transcribe_many(audio):
            if isinstance(result, AsrlabError):
                raise result
            texts[form].append(result.text)

    times = in_turns([partial(transcribe, form) for form in folders], options.rounds)
    kernels = torch.backends.cpu.get_cpu_capability()
    print(f"{options.set}: {len(clips)} clips, {torch.get_num_threads()} threads, {kernels}\n")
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
    parser.add_argument("--model", type=Path, default=paths.BUNDLE, help="another bundle")
    parser.add_argument("--clips", type=int, help="a sample of the set; default: all of it")
    parser.add_argument("--singly", action="store_true", help="one call for each clip")
    parser.add_argument("--decoder", help="default: the bundle's first")
    parser.add_argument("--rounds", type=int, default=5, help="timed, after one that is not")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="asrlab-") as temporary:
        main(arguments, Path(temporary))
