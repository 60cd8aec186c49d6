"""python -m speed [PART...] prints the table and writes build/bench.json."""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from asrlab.core.files import parse_json, read_text, write_json
from asrlab.core.machine import MachineConfig
from asrlab.launch.process import import_stage

import_stage("train", MachineConfig().thread_count())  # threads and allocator, for both sides

from speed import basics, growth, networks, runs, searches  # noqa: E402
from speed.timing import Row  # noqa: E402

RESULTS = Path("build/bench.json")


def _generated() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from searches.search_rows(searches.generated_task(Path(folder)))


def _an4() -> Iterator[Row]:
    project, corpus = runs.train_an4()
    yield from searches.search_rows(searches.an4_task(project, corpus))
    yield from runs.data_wait_rows(project)


PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "u2": networks.u2_rows,
    "transducer": networks.transducer_rows,
    "beam": _generated,
    "an4": _an4,
    "features": basics.feature_rows,
    "scoring": basics.scoring_rows,
    "overhead": runs.overhead_rows,
    "growth": growth.growth_rows,
}


def _show(row: Row) -> None:
    spread = "{:.2f} to {:.2f}".format(*row.spread) if row.spread else ""
    target = f"{'<' if row.at_most else '>='} {row.target:g}"
    details = ", ".join(f"{name} {value:.3g}" for name, value in row.details.items())
    figures = f"{row.ratio:>8.3g}{spread:>16}{target:>8}  {'met' if row.met else 'MISSED':<7}"
    print(f"{row.work:<44}{row.peer:<24}{figures}{details}", flush=True)


def main(names: list[str]) -> None:
    if unknown := set(names) - set(PARTS):
        raise SystemExit(f"no part {', '.join(unknown)}; there are {', '.join(PARTS)}")
    print(f"{'MicroBatches':<44}{'Against':<24}{'Ratio':>8}{'Spread':>16}{'Target':>8}")
    earlier = parse_json(read_text(RESULTS), RESULTS) if names and RESULTS.is_file() else []
    rows = {(row["work"], row["peer"]): row for row in earlier}
    logging.getLogger().setLevel(logging.ERROR)  # ESPnet warns of its own defaults
    for name in names or PARTS:
        for row in PARTS[name]():
            _show(row)
            rows[row.work, row.peer] = asdict(row) | {"met": row.met}
            write_json(RESULTS, list(rows.values()))


main(sys.argv[1:])
