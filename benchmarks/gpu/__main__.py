"""`python -m gpu [--simulated] [PART...]` prints figures, and writes them to a file in build/."""

import argparse
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asrlab.core.files import write_json
from asrlab.project.recipes import describe_recipes
from gpu.runner import Figure, Part, PartError, Worker

TOTAL_SECONDS = 450  # on a GPU, so that the target ends within 8 minutes
_SIMULATED_PART_SECONDS = 1800  # only a hang takes so long
_MIN_PART_SECONDS = 10

_PUBLISHED = [name for name, text in describe_recipes().items() if "at published size" in text]
# In the order of running. Those with a target come first, in case the time runs out.
PARTS = {
    "matmul": Part("gpu.measuring:matmul_figures"),
    "librispeech_u2": Part("gpu.recipes:figures", ("librispeech_u2", 10_000), seconds=90),
    "step": Part("gpu.plain_loop:figures", seconds=90),
    "decoding": Part("gpu.decoding:ctc_figures"),
    "ctc_loss": Part("gpu.losses:ctc_figures"),
    "transducer_loss": Part("gpu.losses:transducer_figures"),
    "transducer_decoding": Part("gpu.decoding:transducer_figures"),
    "librispeech_zipformer": Part("gpu.recipes:figures", ("librispeech_zipformer",), seconds=120),
}
for recipe in _PUBLISHED:
    PARTS.setdefault(recipe, Part("gpu.recipes:figures", (recipe,), seconds=120))
PARTS["cuda_graphs"] = Part(
    "gpu.recipes:variant_figures", ("librispeech_u2", "training.cuda_graphs=true")
)
PARTS["strict"] = Part(
    "gpu.recipes:variant_figures", ("librispeech_u2", "training.strict=true"), changes_process=True
)
PARTS["compile"] = Part(
    "gpu.recipes:variant_figures",
    ("librispeech_u2", "training.compile=true"),
    180,
    changes_process=True,
)


def _print_figure(part: str, figure: Figure, simulated: bool) -> None:
    note = ""
    if figure.h100_target:
        note = f"H100 target {figure.h100_target:,g}"
    if figure.h100_target and not simulated:
        note += ": reached" if figure.value >= figure.h100_target else ": NOT REACHED"
    if simulated:
        note = f"simulated  {note}"
    value = f"{figure.value:,.0f}" if figure.value >= 1000 else f"{figure.value:.3g}"
    print(f"{part:<25}{figure.name:<44}{value:>9} {figure.unit:<16}{note}".rstrip(), flush=True)


def run_parts(parts: dict[str, Part], worker: Worker, simulated: bool, results: Path) -> list[str]:
    """Run `parts`, and rewrite `results` after each figure. Returns those that fail, by name."""
    records: dict[str, Any] = {}
    report = {"simulated": simulated, "parts": records}
    deadline = time.monotonic() + TOTAL_SECONDS
    for name, part in parts.items():
        started = time.monotonic()
        seconds = min(part.seconds, deadline - started)
        if simulated:
            seconds = _SIMULATED_PART_SECONDS
        record: dict[str, Any] = {"figures": []}
        records[name] = record
        try:
            if deadline - started < _MIN_PART_SECONDS and not simulated:
                raise PartError(f"no time was left; run it with PARTS={name}")
            for figure in worker.run(part, seconds):
                _print_figure(name, figure, simulated)
                record["figures"].append(asdict(figure))
                write_json(results, report)
        except PartError as error:
            record["error"] = str(error)
            print(f"{name:<25}FAILED: {error}", flush=True)
        record["seconds"] = round(time.monotonic() - started, 1)
        write_json(results, report)
    return [name for name, record in records.items() if "error" in record]


def main() -> None:
    """Run the parts that the command line names, or all. Exits with 1 if one of them failed."""
    parser = argparse.ArgumentParser(prog="python -m gpu")
    parser.add_argument("--simulated", action="store_true", help="toy sizes, on the CPU")
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    options = parser.parse_args()
    unknown = set(options.parts) - set(PARTS)
    if unknown:
        parser.error(f"no part {', '.join(unknown)}; there are {', '.join(PARTS)}")
    parts = {name: PARTS[name] for name in options.parts or PARTS}
    name_parts = ["bench-gpu", *options.parts]
    if options.simulated:
        name_parts.append("simulated")
    results = Path("build", "-".join(name_parts) + ".json")
    worker = Worker("gpu.set_up:set_up", options.simulated)
    try:
        failed = run_parts(parts, worker, options.simulated, results)
    finally:
        worker.stop()
    print(f"The figures are in {results}.")
    if failed:
        sys.exit(f"error: these parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
