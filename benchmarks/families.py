"""Train each family and encoder on Mini LibriSpeech, and print the table of docs/comparison.md.

    python benchmarks/families.py OUT [KEY=VALUE ...] [--rows NAME ...] [--test]

KEY=VALUE changes a param in every run, as `corpus_dir=DIR` does. The runs take turns in one
project, OUT/project, on one thread. A finished run is kept as OUT/NAME, which `asrlab compare`
reads, and is not made again.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

from asrlab.scoring.intervals import format_estimate
from speed.runs import stage_seconds

CONFORMER = ["mini_librispeech_conformer_ctc"]
ZIPFORMER = [
    *CONFORMER,
    "models.conformer_ctc.encoder.kind=zipformer",
    "models.conformer_ctc.encoder.width=118",  # as many parameters as the Conformer has
]
# A step sees two views of each clip, so the batch is halved.
CONSISTENCY = [
    "training.consistency.weight=0.2",
    "training.consistency.warmup_steps=300",
    "augment.time_masks=8",
    "batching.size=30",
]
FAMILIES = ["conformer_ctc", "jasper", "deepspeech2", "u2", "transducer", "chunk_conformer"]
# Each row's arguments of `asrlab recipe`. The last four rows train for about equally long.
ROWS = {family: [f"mini_librispeech_{family}"] for family in FAMILIES} | {
    "zipformer": ZIPFORMER,
    "zipformer-consistency": [*ZIPFORMER, *CONSISTENCY, "epochs=2"],
    "conformer": [*CONFORMER, "epochs=5"],
    "conformer-consistency": [*CONFORMER, *CONSISTENCY, "epochs=3"],
}
DECODER = "lexicon"
DEV_HOURS = 2.04  # of dev-clean-2
KEPT_FILES = ["scores.json", "params.json", "utterances.jsonl", "tune.json", "train/summary.json"]


def run(folder: Path, module: str, *arguments: str) -> None:
    """Run `python -m MODULE` in a folder, and stop if it fails."""
    if subprocess.run([sys.executable, "-m", module, *arguments], cwd=folder).returncode:
        raise SystemExit(f"{module} failed in {folder}")


def make_row(out_dir: Path, name: str, changes: list[str]) -> None:
    """Run a row's pipeline, and keep its results with the seconds that each stage took."""
    project = out_dir / "project"
    if not project.exists():
        run(out_dir, "asrlab", "init", project.name)
        (project / "params.local.yaml").write_text("threads: 1\n")
    run(project, "asrlab", "recipe", *ROWS[name], *changes)
    # A training that is resumed or restored would not be timed whole.
    shutil.rmtree(project / ".asrlab/checkpoints", ignore_errors=True)
    run(project, "snakemake", "--cores", "1", "--forcerun", "train", "--", "all")
    unfinished = out_dir / f"{name}.partial"
    unfinished.mkdir(exist_ok=True)
    for file in KEPT_FILES:
        shutil.copy(project / "results" / file, unfinished)
    (unfinished / "seconds.json").write_text(json.dumps(stage_seconds(project), indent=2))
    unfinished.rename(out_dir / name)


def describe_row(folder: Path, sets: list[str]) -> list[str]:
    """Return a kept run's cells. Its speed is dev's audio over the time of its `decode` stage."""
    summary = json.loads((folder / "summary.json").read_text())
    scores = json.loads((folder / "scores.json").read_text())
    seconds = json.loads((folder / "seconds.json").read_text())
    figures = [scores[name][DECODER] for name in sets]
    return [
        folder.name,
        f"{summary['parameters']:,}",
        str(summary["epochs"]),
        f"{seconds['train'] / 60:.1f}",
        f"{sum(seconds.values()) / 60:.1f}",
        *(format_estimate(each["wer"], each["wer_interval"]) for each in figures),
        f"{DEV_HOURS * 3600 / seconds[f'decode@dev-{DECODER}']:.0f}",
    ]


def print_table(folders: list[Path], sets: list[str]) -> None:
    """Print a Markdown table with a row for each kept run."""
    rates = [f"{name.capitalize()} WER" for name in sets]
    header = ["Run", "Parameters", "Epochs", "Minutes: training", "All", *rates, "Decoding speed"]
    rows = [describe_row(folder, sets) for folder in folders]
    for cells in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("changes", nargs="*", metavar="KEY=VALUE", help="give paths in full")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--test", action="store_true", help="also print the test WER")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    for row in given.rows:
        if not (given.out / row).exists():
            make_row(given.out, row, given.changes)
    print_table([given.out / row for row in given.rows], ["dev", "test"] if given.test else ["dev"])
