"""Two runs side by side, or several in order, on the utterances that they share."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few, suggest
from asrlab.scoring.intervals import ALPHA, estimate_difference, ranking_p_values
from asrlab.scoring.outcomes import RATES, Outcome, column, estimate

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Run:
    name: str
    params: Mapping[str, Any]  # by dotted key
    outcomes: Mapping[tuple[str, str], Sequence[Outcome]]  # by set and decoder
    decoder: str

    def on(self, name: str) -> Sequence[Outcome]:
        sets, decoders = ([*dict.fromkeys(key[i] for key in self.outcomes)] for i in (0, 1))
        for kind, wanted, known in (("set", name, sets), ("decoder", self.decoder, decoders)):
            if wanted not in known:
                raise AsrlabError(
                    f"{self.name}: has no {kind} '{wanted}'; {suggest(wanted, known)}"
                )
        return self.outcomes.get((name, self.decoder), [])


def compare_two(first: Run, second: Run, name: str, common: bool, top: int) -> dict[str, Any]:
    """On the set `name`. Differences are `second` less `first`, in points."""
    runs = [first, second]
    before, after = paired = _shared(runs, name, common)
    return _describe(runs, paired, name) | {
        **_difference(before, after, "wer"),
        "cer": _difference(before, after, "cer"),
        # Studying the errors of any other set would let it steer the next experiment.
        "changed": _changed(before, after, top) if name == "dev" else None,
    }


def rank(runs: Sequence[Run], name: str, common: bool) -> dict[str, Any]:
    """In the order of dev WER, whatever set the figures are of. Each is held against the first."""
    paired = _shared(runs, "dev", common)
    order = sorted(range(len(runs)), key=lambda i: sum(column(paired[i], "word_errors")))
    runs = [runs[i] for i in order]
    paired = [paired[i] for i in order] if name == "dev" else _shared(runs, name, common)
    found = _describe(runs, paired, name)
    errors = [column(outcomes, "word_errors") for outcomes in paired]
    p_values = ranking_p_values(errors, _speakers(*paired))
    for entry, outcomes, p_value in zip(found["runs"][1:], paired[1:], p_values, strict=True):
        entry |= _difference(paired[0], outcomes, "wer")
        if entry["p_value"] is not None:
            adjusted = max(p_value, entry["p_value"])  # never surer than of the pair alone
            entry |= {"p_adjusted": adjusted, "significant": adjusted < ALPHA}
    return found | {"ranked_on": "dev", "over_seeds": _over_seeds(found["runs"])}


def _shared(runs: Sequence[Run], name: str, common: bool) -> list[list[Outcome]]:
    """Each run's outcomes for the same ids and references, in one order."""
    indexed = [{(o.id, o.reference): o for o in run.on(name)} for run in runs]
    keys = sorted(set(indexed[0]).intersection(*indexed[1:]))
    if not keys:
        raise AsrlabError(
            f"the runs share no {name} utterance with the same id and reference. "
            "Compare runs with the same corpus, `sets` and `text` params."
        )
    for run, own in zip(runs[1:], indexed[1:], strict=True):
        if not common and (odd := sorted({key for key, _ in own.keys() ^ indexed[0].keys()})):
            raise AsrlabError(
                f"{runs[0].name} and {run.name} have different {name} sets: {first_few(odd)} "
                f"differ in reference or are in one only. Add --common to use the {len(keys)} "
                "utterances that all runs share."
            )
    if odd := [key[0] for key in keys if len({own[key].audio_digest for own in indexed}) > 1]:
        log.warning("the audio of these %s clips differs between runs: %s", name, first_few(odd))
    return [[own[key] for key in keys] for own in indexed]


def _describe(
    runs: Sequence[Run], paired: Sequence[Sequence[Outcome]], name: str
) -> dict[str, Any]:
    varied, entries = _varied_params(runs), []
    for run, outcomes in zip(runs, paired, strict=True):
        entry: dict[str, Any] = {"name": run.name, "decoder": run.decoder}
        for rate in RATES:
            found = estimate(outcomes, rate)
            entry |= {rate: found.value, f"{rate}_interval": found.interval}
        entry["left_out"] = len(run.on(name)) - len(outcomes)
        entry["params"] = {key: run.params[key] for key in varied if key in run.params}
        entries.append(entry)
    return {
        "format_version": FORMAT_VERSION,
        "set": name,
        "utterances": len(paired[0]),
        "speakers": len(set(column(paired[0], "speaker")) - {""}),
        "resampled": found.resampled,
        "changed_params": varied,
        "runs": entries,
    }


def _varied_params(runs: Sequence[Run]) -> list[str]:
    """Top-level keys first. Having another model's or corpus's keys is not a change of its own."""

    def varies(key: str) -> bool:
        optional = key.startswith(("models.", "corpora."))
        values = [run.params.get(key, ...) for run in runs if key in run.params or not optional]
        return any(value != values[0] for value in values)

    keys = dict.fromkeys(key for run in runs for key in run.params)
    return sorted(filter(varies, keys), key=lambda key: "." in key)


def _speakers(*paired: Sequence[Outcome]) -> list[str]:
    """Taken from all runs, so that their order cannot change a result."""
    return [max(column(same, "speaker")) for same in zip(*paired, strict=True)]


def _difference(before: Sequence[Outcome], after: Sequence[Outcome], rate: str) -> dict[str, Any]:
    errors, size = RATES[rate]
    speakers = _speakers(before, after)
    found = estimate_difference(
        column(before, errors), column(after, errors), column(before, size), speakers
    )
    return {
        "difference": found.value,
        "interval": found.interval,
        "p_value": found.p_value,
        "significant": found.p_value is not None and found.p_value < ALPHA,
    }


def _changed(before: Sequence[Outcome], after: Sequence[Outcome], top: int) -> dict[str, Any]:
    pairs = [(a, b) for a, b in zip(before, after, strict=True) if a.word_errors != b.word_errors]
    pairs.sort(key=lambda pair: -abs(pair[0].word_errors - pair[1].word_errors))
    better = sum(b.word_errors < a.word_errors for a, b in pairs)
    most = [
        {
            "id": a.id,
            "reference": a.reference,
            "hypotheses": [a.hypothesis, b.hypothesis],
            "errors": [a.word_errors, b.word_errors],
        }
        for a, b in pairs[:top]
    ]
    return {"better": better, "worse": len(pairs) - better, "most": most}


def _over_seeds(entries: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Mean WER of the runs that differ in `seed` alone. Empty if no two do."""
    groups: dict[str, dict[str, Any]] = {}
    for entry in entries:
        params = {key: value for key, value in entry["params"].items() if key != "seed"}
        setting = {"decoder": entry["decoder"], "params": params}
        group = groups.setdefault(json.dumps(setting), setting | {"seeds": [], "wers": []})
        seed = entry["params"].get("seed")
        # A sweep often repeats its baseline, which must not count twice.
        if (seed, entry["wer"]) not in zip(group["seeds"], group["wers"], strict=True):
            group["seeds"].append(seed)
            group["wers"].append(entry["wer"])
    if all(len(set(group["seeds"])) == 1 for group in groups.values()):
        return []
    return [group | {"mean_wer": round(mean(group["wers"]), 2)} for group in groups.values()]
