"""The benchmark runner: `python -m speed [PART...]` prints a table and writes build/bench.json."""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from asrlab.core.files import parse_json, read_text, write_json
from asrlab.core.machine import MachineConfig
from asrlab.launch.process import import_stage

# Set up threads and the allocator as training does, for the peers too, before torch is imported.
import_stage("train", MachineConfig().thread_count())

from speed import (  # noqa: E402
    basics,
    growth,
    language_model,
    launches,
    lexicon,
    loader,
    networks,
    runs,
    searches,
    server,
    sharing,
    transducer_search,
    whisper,
    whisper_decoding,
)
from speed.timing import Row  # noqa: E402

RESULTS = Path("build/bench.json")


def _generated_beam_rows() -> Iterator[Row]:
    """Time the CTC beam searches on generated log-probabilities over a large vocabulary."""
    with tempfile.TemporaryDirectory() as folder:
        yield from searches.search_rows(searches.generated_task(Path(folder)))


def _an4_rows() -> Iterator[Row]:
    """Train on AN4, time the CTC beam searches on that model, and report its wait for data."""
    project, corpus = runs.train_an4("an4", "an4_conformer_ctc")
    yield from searches.search_rows(searches.an4_task(project, corpus))
    yield from runs.data_wait_rows(project)


def _transducer_beam_rows() -> Iterator[Row]:
    """Train a transducer on AN4 for a few epochs, and time its beam search."""
    project, corpus = runs.train_an4("an4_transducer", "an4_transducer", "epochs=10")
    yield from transducer_search.an4_rows(project, corpus)


def _whisper_rows() -> Iterator[Row]:
    """Time tuning Whisper, and decoding with it."""
    yield from whisper.tuning_rows()
    yield from whisper_decoding.decoding_rows()


PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "u2": networks.u2_rows,
    "transducer": networks.transducer_rows,
    "beam": _generated_beam_rows,
    "an4": _an4_rows,
    "transducer_beam": _transducer_beam_rows,
    "lm": language_model.lm_rows,
    "lexicon": lexicon.lexicon_rows,
    "features": basics.feature_rows,
    "scoring": basics.scoring_rows,
    "overhead": runs.overhead_rows,
    "growth": growth.growth_rows,
    "launches": launches.launch_rows,
    "loader": loader.loader_rows,
    "whisper": _whisper_rows,
    "sharing": sharing.sharing_rows,
    "server": server.server_rows,
}


def _format(value: float) -> str:
    """Write a count in full, and any other figure with three significant digits."""
    if isinstance(value, int):
        return str(value)
    return f"{value:.3g}"


def _print_row(row: Row) -> None:
    spread = "{:.2f} to {:.2f}".format(*row.spread) if row.spread else ""
    relation = "<" if row.at_most else ">="
    target = f"{relation} {row.target:g}"
    verdict = "met" if row.met else "MISSED"
    details = ", ".join(f"{name} {_format(value)}" for name, value in row.details.items())
    figures = f"{_format(row.ratio):>8}{spread:>16}{target:>8}  {verdict:<7}"
    print(f"{row.work:<44}{row.peer:<24}{figures}{details}", flush=True)


def main(names: list[str]) -> None:
    """Run the named parts, and keep the stored results of the others. No names: run all afresh."""
    unknown = set(names) - set(PARTS)
    if unknown:
        raise SystemExit(f"no part {', '.join(unknown)}; there are {', '.join(PARTS)}")
    print(f"{'Work':<44}{'Against':<24}{'Ratio':>8}{'Spread':>16}{'Target':>8}")
    records = {}
    if names and RESULTS.is_file():
        for record in parse_json(read_text(RESULTS), RESULTS):
            records[record["work"], record["peer"]] = record
    logging.getLogger().setLevel(logging.ERROR)  # ESPnet warns of its own defaults
    for name in names or PARTS:
        for row in PARTS[name]():
            _print_row(row)
            records[row.work, row.peer] = asdict(row) | {"met": row.met}
            write_json(RESULTS, list(records.values()))


main(sys.argv[1:])
