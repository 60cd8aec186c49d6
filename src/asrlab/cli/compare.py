"""`asrlab compare`: its arguments, and the text that it prints."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import typer

from asrlab.cli.project import Json
from asrlab.core.errors import AsrlabError, first_few


def compare(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...", help="DVC experiments, git revisions, results folders or `workspace`."
        ),
    ],
    set_name: Annotated[
        str, typer.Option("--set", help="Choose on dev, and look at test once you have.")
    ] = "dev",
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
    from asrlab.project.runs import load_run
    from asrlab.scoring.comparison import compare_two, rank

    runs = [
        load_run(name, decoder[index % len(decoder)] if decoder else None)
        for index, name in enumerate(names)
    ]
    if len(runs) == 2:
        found, describe = compare_two(runs[0], runs[1], set_name, common, top), _describe_two
    else:
        found, describe = rank(runs, set_name, common), _describe_ranking
    print(json.dumps(found, indent=2) if as_json else "\n".join(describe(found)))


def _describe_two(found: Mapping[str, Any]) -> Iterator[str]:
    yield from _describe_set(found)
    runs = first, second = found["runs"]
    yield from _table(
        ["", "run", "decoder", "WER % (95% interval)", "CER %"],
        *(
            [letter, run["name"], run["decoder"], _rate(run, "wer"), _rate(run, "cer")]
            for letter, run in zip("AB", runs, strict=True)
        ),
    )
    yield ""
    for label, figures in (("WER", found), ("CER", found["cer"])):
        yield f"{label}, B - A: {_difference(figures)}, p = {_p(figures['p_value'])}"
    if found["significant"]:
        yield f"{'B' if found['difference'] < 0 else 'A'} has the lower WER, by more than chance."
    elif found["p_value"] is None:
        yield "There are too few utterances to tell."
    else:
        yield "The WER difference could be chance."
    yield "\nChanged params:" if found["changed_params"] else "\nThe params are the same."
    for key in found["changed_params"]:
        yield f"  {key}: {_value(first, key)} -> {_value(second, key)}"
    if changed := found["changed"]:
        yield f"\nUtterances: B is better on {changed['better']}, and worse on {changed['worse']}."
        for item in changed["most"]:
            yield f"  {item['id']}: errors {item['errors'][0]} -> {item['errors'][1]}"
            texts = zip(("ref", "A", "B"), (item["reference"], *item["hypotheses"]), strict=True)
            yield from (f"    {label:<5}{text}" for label, text in texts)
    else:
        yield "\nUtterances are listed for dev only, so that no other set steers your choices."


def _describe_ranking(found: Mapping[str, Any]) -> Iterator[str]:
    yield from _describe_set(found)
    rows = [
        ["", "run", "decoder", "WER % (95% interval)", "less the first", "adjusted p", "params"]
    ]
    for place, run in enumerate(found["runs"], 1):
        against = [_difference(run), _p(run.get("p_adjusted"))] if place > 1 else ["", ""]
        rows.append(
            [str(place), run["name"], run["decoder"], _rate(run, "wer"), *against, _params(run)]
        )
    yield from _table(*rows)
    close = [run["name"] for run in found["runs"][1:] if not run["significant"]]
    verdict = f"Within chance of the first: {first_few(close)}" if close else "All differ from it"
    yield f"\nRanked on dev. {found['runs'][0]['name']} is first. {verdict}."
    if groups := found["over_seeds"]:
        yield ""
        if found["set"] == "dev":
            groups = sorted(groups, key=lambda group: group["mean_wer"])
        rows = [["mean WER %", "of seeds", "decoder", "params"]]
        for group in groups:
            each = ", ".join(f"{wer:.2f}" for wer in group["wers"])
            rows.append([f"{group['mean_wer']:.2f}", each, group["decoder"], _params(group)])
        yield from _table(*rows)


def _describe_set(found: Mapping[str, Any]) -> Iterator[str]:
    count = found["speakers"]
    speakers = {0: "unknown speakers", 1: "1 speaker"}.get(count, f"{count:,} speakers")
    yield (
        f"{found['set']}: {found['utterances']:,} utterances, {speakers}, "
        f"resampled by {found['resampled']}"
    )
    if found["resampled"] == "utterance":
        yield "Too few speakers are known, so the intervals do not allow for new voices."
    if lost := [
        f"{run['left_out']:,} of {run['name']}" for run in found["runs"] if run["left_out"]
    ]:
        yield f"Not shared, and left out: {first_few(lost)}."
    yield ""


def _table(*rows: Sequence[str]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _rate(run: Mapping[str, Any], rate: str) -> str:
    from asrlab.scoring.intervals import format_estimate

    return format_estimate(run[rate], run[f"{rate}_interval"])


def _difference(figures: Mapping[str, Any]) -> str:
    from asrlab.scoring.intervals import format_estimate

    return format_estimate(figures["difference"], figures["interval"], "+")


def _p(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.2g}"


def _value(run: Mapping[str, Any], key: str) -> str:
    value = run["params"].get(key, "(not set)")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _params(run: Mapping[str, Any]) -> str:
    return first_few([f"{key}={_value(run, key)}" for key in run["params"]], 4)
