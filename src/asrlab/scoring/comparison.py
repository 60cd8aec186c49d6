"""Comparing two runs, or ranking several, on the utterances that they share.

The results are the JSON of `asrlab compare`. Error rates are in percent, and their differences in
percentage points. With `common`, runs whose sets differ are compared on the shared utterances;
without it, they are refused.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import mean
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few, suggest
from asrlab.scoring.errors import character_errors, word_errors
from asrlab.scoring.evaluation import ALL_CLIPS, MADE_BY
from asrlab.scoring.intervals import ALPHA, estimate_difference, ranking_p_values
from asrlab.scoring.outcomes import RATES, Outcome, column, estimate
from asrlab.text.characters import has_dotless_i

FORMAT_VERSION = 1

_SELECTED_SECTIONS = ("models.", "corpora.")  # a run records only the model and corpus that it uses
_NOT_RECORDED = object()

# For each run, its results on the shared utterances. Every run has them in the same order.
Paired = Sequence[Sequence[Outcome]]


@dataclass(frozen=True)
class Run:
    """The stored results of one run, and which of its decoders to compare."""

    name: str
    params: Mapping[str, Any]  # by dotted key
    outcomes: Mapping[tuple[str, str], Sequence[Outcome]]  # by set and decoder
    decoder: str

    @property
    def is_evaluation(self) -> bool:
        """Whether `evaluate` or `score` made it, and not the pipeline."""
        return MADE_BY in self.params

    def on(self, set_name: str) -> Sequence[Outcome]:
        """Return the chosen decoder's result for each utterance of a set.

        An evaluation of a corpus that names no sets stands for any set.
        """
        sets = [name for name, _ in self.outcomes]
        self._require("decoder", self.decoder, [decoder for _, decoder in self.outcomes])
        if self.is_evaluation and (set_name == ALL_CLIPS or sets == [ALL_CLIPS]):
            return [outcome for group in self.outcomes.values() for outcome in group]
        self._require("set", set_name, sets)
        return self.outcomes.get((set_name, self.decoder), [])

    def _require(self, kind: str, wanted: str, present: list[str]) -> None:
        """Refuse a set or decoder that this run lacks, and name the ones that it has."""
        if wanted not in present:
            choices = list(dict.fromkeys(present))
            raise AsrlabError(f"{self.name}: has no {kind} '{wanted}'; {suggest(wanted, choices)}")


def default_set(runs: Sequence[Run]) -> str:
    """Return the set to compare on if the user names none: dev, or all clips of evaluations."""
    return ALL_CLIPS if all(run.is_evaluation for run in runs) else "dev"


def compare_two(first: Run, second: Run, set_name: str, common: bool, top: int) -> dict[str, Any]:
    """Compare two runs on a set. Each difference is `second` less `first`.

    On dev, and on all clips of evaluations, the `top` utterances that changed most are listed. On
    any other set none are, since studying its errors would let it steer the next experiment.
    """
    runs = [first, second]
    paired = _pair_utterances(runs, set_name, common)
    before, after = paired
    comparison = _summarize_runs(runs, paired, set_name)
    comparison |= _difference(before, after, "wer")
    comparison["cer"] = _difference(before, after, "cer")
    comparison["changed"] = None
    if set_name in ("dev", ALL_CLIPS):
        comparison["changed"] = _changed_utterances(before, after, top)
    return comparison


def rank(runs: Sequence[Run], set_name: str, common: bool) -> dict[str, Any]:
    """Order runs by dev WER, and give their figures on a set, each tested against the first run.

    Evaluations, which need have no dev set, are ordered on the set itself.
    """
    ranked_on = set_name if any(run.is_evaluation for run in runs) else "dev"
    paired = _pair_utterances(runs, ranked_on, common)
    totals = [sum(column(outcomes, "word_errors")) for outcomes in paired]
    best_first = sorted(range(len(runs)), key=lambda index: totals[index])
    runs = [runs[index] for index in best_first]
    if set_name == ranked_on:
        paired = [paired[index] for index in best_first]
    else:
        paired = _pair_utterances(runs, set_name, common)

    ranking = _summarize_runs(runs, paired, set_name)
    errors = [column(outcomes, "word_errors") for outcomes in paired]
    p_values = ranking_p_values(errors, _speakers(paired))
    for entry, outcomes, p_value in zip(ranking["runs"][1:], paired[1:], p_values, strict=True):
        entry |= _difference(paired[0], outcomes, "wer")
        if entry["p_value"] is not None:
            entry["p_adjusted"] = max(p_value, entry["p_value"])  # never below the pair's own
            entry["significant"] = entry["p_adjusted"] < ALPHA
    ranking["ranked_on"] = ranked_on
    ranking["over_seeds"] = _average_over_seeds(ranking["runs"])
    return ranking


def _pair_utterances(runs: Sequence[Run], set_name: str, common: bool) -> Paired:
    """Return each run's results for the utterances whose id and reference all the runs share."""
    _require_same_rules(runs)
    tables = [
        {(outcome.id, outcome.reference): outcome for outcome in run.on(set_name)} for run in runs
    ]
    shared = sorted(set(tables[0]).intersection(*tables[1:]))
    sets = "clips" if set_name == ALL_CLIPS else f"{set_name} sets"
    if not shared:
        raise AsrlabError(
            f"the runs share no {set_name} utterance with the same id and reference. "
            "Compare runs with the same corpus, `sets` and `text` params."
        )
    for run, table in zip(runs[1:], tables[1:], strict=True):
        unshared = table.keys() ^ tables[0].keys()
        if unshared and not common:
            ids = sorted({utterance_id for utterance_id, _ in unshared})
            raise AsrlabError(
                f"{runs[0].name} and {run.name} have different {sets}: {first_few(ids)} "
                f"differ in reference or are in one only. Add --common to use the {len(shared)} "
                "utterances that all runs share."
            )
    by_utterance = [_count_alike([table[key] for table in tables]) for key in shared]
    paired = [list(outcomes) for outcomes in zip(*by_utterance, strict=True)]
    with_audio = [
        outcomes
        for run, outcomes in zip(runs, paired, strict=True)
        if not run.is_evaluation or any(column(outcomes, "audio_digest"))  # `score` may know none
    ]
    _warn_of_other_audio(with_audio, set_name)
    return paired


def _require_same_rules(runs: Sequence[Run]) -> None:
    """Refuse an evaluation whose texts were normalised otherwise than another run's.

    Equal references do not show that, since the rules also change the hypotheses.
    """
    for first, second in combinations(runs, 2):
        if not first.is_evaluation and not second.is_evaluation:
            continue
        names = [str(run.params.get("normalizer", "project")) for run in (first, second)]
        keys = [key for key in first.params if key.startswith("text.") and key in second.params]
        changed = [key for key in keys if _rule(first, key) != _rule(second, key)]
        # Whisper's rules are known by their name alone.
        has_whisper = any(name.startswith("whisper") for name in names)
        if changed or (has_whisper and names[0] != names[1]):
            detail = f" in {first_few(changed)}" if changed else ""
            raise AsrlabError(
                f"{first.name} and {second.name}: their normalisers differ ({', '.join(names)})"
                f"{detail}. Give both the same --normalizer and --language; a pipeline's run has "
                "--normalizer project."
            )


def _rule(run: Run, key: str) -> Any:
    """Return a `text` param. Languages count as one, unless they change letter case differently."""
    value = run.params[key]
    return has_dotless_i(str(value)) if key == "text.language" else value


def _count_alike(versions: Sequence[Outcome]) -> Sequence[Outcome]:
    """Return one utterance's results, counted again if the runs counted it in different units.

    Older results count kana and Thai by word.
    """
    if len({(outcome.words, outcome.characters) for outcome in versions}) == 1:
        return versions
    recounted = []
    for outcome in versions:
        pairs = [(outcome.reference, outcome.hypothesis)]
        words = word_errors(pairs)
        characters = character_errors(pairs)
        outcome = replace(outcome, words=words.reference, word_errors=words.errors)
        recounted.append(
            replace(outcome, characters=characters.reference, character_errors=characters.errors)
        )
    return recounted


def _warn_of_other_audio(paired: Paired, set_name: str) -> None:
    """Warn of utterances with the same id and reference in all runs, but not the same audio."""
    ids = []
    for versions in zip(*paired, strict=True):
        if len(set(column(versions, "audio_digest"))) > 1:
            ids.append(versions[0].id)
    if ids:
        log.warning(
            "the audio of these %s clips differs between runs: %s", set_name, first_few(ids)
        )


def _summarize_runs(runs: Sequence[Run], paired: Paired, set_name: str) -> dict[str, Any]:
    """Describe the shared utterances, and give each run's error rates and distinctive params."""
    varied = _varied_params(runs)
    entries = []
    for run, outcomes in zip(runs, paired, strict=True):
        entry: dict[str, Any] = {"name": run.name, "decoder": run.decoder}
        for rate in RATES:
            result = estimate(outcomes, rate)
            entry[rate] = result.value
            entry[f"{rate}_interval"] = result.interval
        entry["left_out"] = len(run.on(set_name)) - len(outcomes)
        entry["params"] = {key: run.params[key] for key in varied if key in run.params}
        entries.append(entry)
    return {
        "format_version": FORMAT_VERSION,
        "set": set_name,
        "utterances": len(paired[0]),
        "speakers": len(set(column(paired[0], "speaker")) - {""}),
        "resampled": result.resampled,  # the last run's; they differ only if the speakers do
        "changed_params": varied,
        "runs": entries,
    }


def _varied_params(runs: Sequence[Run]) -> list[str]:
    """Return the dotted keys whose values differ between runs, top-level keys first.

    A run that lacks the keys of another run's model or corpus does not differ in them: `model` or
    `corpus` says it all. Nor does an evaluation differ in the params that it lacks.
    """
    has_evaluation = any(run.is_evaluation for run in runs)
    all_keys = dict.fromkeys(key for run in runs for key in run.params)
    varied = []
    for key in all_keys:
        values = [run.params.get(key, _NOT_RECORDED) for run in runs]
        if has_evaluation or key.startswith(_SELECTED_SECTIONS):
            values = [value for value in values if value is not _NOT_RECORDED]
        if any(value != values[0] for value in values):
            varied.append(key)
    return sorted(varied, key=lambda key: "." in key)


def _speakers(paired: Paired) -> list[str]:
    """Return each utterance's speaker. Where runs disagree, their order does not decide."""
    return [max(column(versions, "speaker")) for versions in zip(*paired, strict=True)]


def _difference(before: Sequence[Outcome], after: Sequence[Outcome], rate: str) -> dict[str, Any]:
    """Test the change in an error rate, "wer" or "cer", between two runs' paired results."""
    errors_field, length_field = RATES[rate]
    difference = estimate_difference(
        column(before, errors_field),
        column(after, errors_field),
        column(before, length_field),
        _speakers([before, after]),
    )
    return {
        "difference": difference.value,
        "interval": difference.interval,
        "p_value": difference.p_value,
        "significant": difference.p_value is not None and difference.p_value < ALPHA,
    }


def _changed_utterances(
    before: Sequence[Outcome], after: Sequence[Outcome], top: int
) -> dict[str, Any]:
    """Count the utterances that got better and worse, and list the `top` that changed most."""
    pairs = zip(before, after, strict=True)
    changed = [(old, new) for old, new in pairs if old.word_errors != new.word_errors]
    changed.sort(key=lambda pair: -abs(pair[0].word_errors - pair[1].word_errors))
    better = sum(new.word_errors < old.word_errors for old, new in changed)
    most_changed = [
        {
            "id": old.id,
            "reference": old.reference,
            "hypotheses": [old.hypothesis, new.hypothesis],
            "errors": [old.word_errors, new.word_errors],
        }
        for old, new in changed[:top]
    ]
    return {"better": better, "worse": len(changed) - better, "most": most_changed}


def _average_over_seeds(entries: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Group the runs that differ in `seed` alone, each group with its mean WER.

    `entries` are the runs of `_summarize_runs`. The result is empty if no group has two seeds.
    """
    groups: dict[str, dict[str, Any]] = {}
    for entry in entries:
        params = dict(entry["params"])
        seed = params.pop("seed", None)
        setting = {"decoder": entry["decoder"], "params": params}
        group = groups.setdefault(json.dumps(setting), setting | {"seeds": [], "wers": []})
        # A sweep often repeats its baseline, which must not count twice.
        is_repeat = (seed, entry["wer"]) in zip(group["seeds"], group["wers"], strict=True)
        if not is_repeat:
            group["seeds"].append(seed)
            group["wers"].append(entry["wer"])
    if all(len(set(group["seeds"])) == 1 for group in groups.values()):
        return []
    return [group | {"mean_wer": round(mean(group["wers"]), 2)} for group in groups.values()]
