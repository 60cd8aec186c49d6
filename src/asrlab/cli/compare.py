"""`asrlab compare`: telling whether runs differ. `compare_report.py` words the result."""

import json
from typing import Annotated

import typer

from asrlab.cli.arguments import Json
from asrlab.core.console import escape_controls
from asrlab.core.errors import AsrlabError
from asrlab.core.progress import progress


def compare(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="DVC experiments, git revisions, `workspace`, or folders of results or of --out.",
        ),
    ],
    set_name: Annotated[
        str | None,
        typer.Option("--set", help="Default: dev, or all clips of evaluations. Look at test last."),
    ] = None,
    decoder: Annotated[
        list[str] | None, typer.Option(help="Once, or once per run. Default: each run's first.")
    ] = None,
    common: Annotated[
        bool, typer.Option("--common", help="If the sets differ, use the utterances they share.")
    ] = False,
    top: Annotated[int, typer.Option(min=0, help="Changed utterances to list.")] = 5,
    as_json: Json = False,
) -> None:
    """Tell whether two runs differ by more than chance, or rank more than two on dev."""
    if len(names) < 2:
        raise AsrlabError("name two runs or more, such as: asrlab compare HEAD workspace")
    if decoder and len(decoder) not in (1, len(names)):
        raise AsrlabError(f"give --decoder once, or once for each of the {len(names)} runs")
    from asrlab.cli.compare_report import format_pair, format_ranking
    from asrlab.project.runs import load_run
    from asrlab.scoring.comparison import compare_two, default_set, rank

    runs = []
    with progress("reading the runs", len(names)) as report:
        for index, name in enumerate(names):
            run_decoder = decoder[index % len(decoder)] if decoder else None
            runs.append(load_run(name, run_decoder))
            report(index + 1)
    set_name = set_name or default_set(runs)
    with progress("resampling the errors", None):
        if len(runs) == 2:
            comparison = compare_two(runs[0], runs[1], set_name, common, top)
            lines = format_pair(comparison)
        else:
            comparison = rank(runs, set_name, common)
            lines = format_ranking(comparison)
    if as_json:
        print(json.dumps(comparison, indent=2))
    else:
        print(escape_controls("\n".join(lines)))
