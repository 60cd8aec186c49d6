"""What `asrlab compare` found, as lines of text.

A `comparison` is the JSON that `--json` prints, from `scoring.comparison`. Rates are in percent.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from asrlab.core.errors import first_few
from asrlab.scoring.intervals import format_estimate

_PARAMS_SHOWN = 4  # in one cell of a ranking


def format_pair(comparison: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines for two runs, A and B: their rates, the difference and what changed."""
    yield from _describe_set(comparison)
    run_a, run_b = comparison["runs"]
    rows = [["", "run", "decoder", "WER % (95% interval)", "CER %"]]
    for letter, run in (("A", run_a), ("B", run_b)):
        rows.append([letter, run["name"], run["decoder"], _rate(run, "wer"), _rate(run, "cer")])
    yield from _align_columns(rows)
    yield ""
    for label, test in (("WER", comparison), ("CER", comparison["cer"])):
        yield f"{label}, B - A: {_difference(test)}, p = {_p_value(test['p_value'])}"
    yield _verdict(comparison)
    yield ""
    yield "Changed params:" if comparison["changed_params"] else "The params are the same."
    for key in comparison["changed_params"]:
        yield f"  {key}: {_param_value(run_a, key)} -> {_param_value(run_b, key)}"
    yield ""
    yield from _describe_utterances(comparison["changed"])


def _verdict(comparison: Mapping[str, Any]) -> str:
    """Say whether the WERs of two runs differ significantly. The difference is B's less A's."""
    if comparison["significant"]:
        winner = "B" if comparison["difference"] < 0 else "A"
        return f"{winner} has the lower WER, by more than chance."
    if comparison["p_value"] is None:
        return "There are too few utterances to tell."
    return "The WER difference could be chance."


def _describe_utterances(changed: Mapping[str, Any] | None) -> Iterator[str]:
    """Yield the utterances whose errors changed most. `changed` is None for any set but dev."""
    if not changed:
        yield "Utterances are listed for dev only, so that no other set steers your choices."
        return
    yield f"Utterances: B is better on {changed['better']}, and worse on {changed['worse']}."
    for utterance in changed["most"]:
        errors_a, errors_b = utterance["errors"]
        hypothesis_a, hypothesis_b = utterance["hypotheses"]
        yield f"  {utterance['id']}: errors {errors_a} -> {errors_b}"
        yield f"    ref  {utterance['reference']}"
        yield f"    A    {hypothesis_a}"
        yield f"    B    {hypothesis_b}"


def format_ranking(comparison: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines for three runs or more, each tested against the one that is best on dev."""
    yield from _describe_set(comparison)
    best, *others = comparison["runs"]
    rows = [
        ["", "run", "decoder", "WER % (95% interval)", "less the first", "adjusted p", "params"]
    ]
    for place, run in enumerate(comparison["runs"], 1):
        against_best = ["", ""]
        if place > 1:
            against_best = [_difference(run), _p_value(run.get("p_adjusted"))]
        wer = _rate(run, "wer")
        rows.append([str(place), run["name"], run["decoder"], wer, *against_best, _params(run)])
    yield from _align_columns(rows)
    tied = [run["name"] for run in others if not run["significant"]]
    verdict = f"Within chance of the first: {first_few(tied)}" if tied else "All differ from it"
    yield ""
    yield f"Ranked on {comparison['ranked_on']}. {best['name']} is first. {verdict}."
    yield from _describe_seed_groups(comparison)


def _describe_seed_groups(comparison: Mapping[str, Any]) -> Iterator[str]:
    """Yield the mean WER of each group of runs that differ only in their seed."""
    groups = comparison["over_seeds"]
    if not groups:
        return
    if comparison["set"] == comparison["ranked_on"]:  # no other set may decide an order
        groups = sorted(groups, key=lambda group: group["mean_wer"])
    rows = [["mean WER %", "of seeds", "decoder", "params"]]
    for group in groups:
        wers = ", ".join(f"{wer:.2f}" for wer in group["wers"])
        rows.append([f"{group['mean_wer']:.2f}", wers, group["decoder"], _params(group)])
    yield ""
    yield from _align_columns(rows)


def _describe_set(comparison: Mapping[str, Any]) -> Iterator[str]:
    """Yield the heading: the set's size, the bootstrap's unit, and utterances that are left out."""
    count = comparison["speakers"]
    speakers = {0: "unknown speakers", 1: "1 speaker"}.get(count, f"{count:,} speakers")
    yield (
        f"{comparison['set']}: {comparison['utterances']:,} utterances, {speakers}, "
        f"resampled by {comparison['resampled']}"
    )
    if comparison["resampled"] == "utterance":
        yield "Too few speakers are known, so the intervals do not allow for new voices."
    cut_runs = [run for run in comparison["runs"] if run["left_out"]]
    if cut_runs:
        counts = [f"{run['left_out']:,} of {run['name']}" for run in cut_runs]
        yield f"Not shared, and left out: {first_few(counts)}."
    yield ""


def _align_columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yield a line for each row, with its cells padded to the width of their columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        yield "  ".join(cells).rstrip()


def _rate(run: Mapping[str, Any], rate: str) -> str:
    """Format a run's "wer" or "cer" with its confidence interval."""
    return format_estimate(run[rate], run[f"{rate}_interval"])


def _difference(test: Mapping[str, Any]) -> str:
    """Format the difference between two rates with its sign and its confidence interval."""
    return format_estimate(test["difference"], test["interval"], "+")


def _p_value(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.2g}"


def _param_value(run: Mapping[str, Any], key: str) -> str:
    """Format a run's value of a param: text as it is, and anything else as JSON."""
    value = run["params"].get(key, "(not set)")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _params(run: Mapping[str, Any]) -> str:
    """Format the first few params in which the runs differ, as `key=value`."""
    return first_few([f"{key}={_param_value(run, key)}" for key in run["params"]], _PARAMS_SHOWN)
