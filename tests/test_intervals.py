"""Intervals and p-values keep their promise on simulated sets, where the truth is known.

`pytest -s -m slow tests/test_intervals.py` prints the table in docs/experiments.md.
"""

import numpy as np
import pytest

from asrlab.scoring.intervals import estimate_difference, estimate_rate, ranking_p_values


def simulate(rng, speakers, rate, spread=0.5, uneven=0.0, systems=(1, 1, 1.5)):
    """Words, speakers and the errors of `systems`, each at that multiple of `rate`.

    Speakers differ by a log-normal factor of width `spread`, and each suits one system more than
    another. A hard utterance is hard for all. With no speakers, 130 utterances stand alone.
    """

    def factors(width):
        return rng.lognormal(-(width**2) / 2, width, len(clips))[who]

    clips = np.ceil(13 * rng.lognormal(0, uneven, speakers)) if speakers else np.ones(130)
    who = np.repeat(np.arange(len(clips)), clips.astype(int))
    words = 1 + rng.poisson(5, len(who))
    expected = rate * words * factors(spread) * rng.exponential(size=len(who))
    errors = [rng.poisson(times * expected * factors(0.25)) for times in systems]
    return words, [str(w) if speakers else "" for w in who.tolist()], *errors


def measure(trials, speakers, rate=0.07, **shape):
    """In percent of trials: the rate is covered, the difference is, and equals are told apart."""
    rng, outcomes = np.random.default_rng(speakers), []
    for _ in range(trials):
        words, who, first, equal, worse = simulate(rng, speakers, rate, **shape)
        low, high = estimate_rate(first, words, who).interval
        least, most = estimate_difference(first, worse, words, who).interval
        alarm = estimate_difference(first, equal, words, who).p_value < 0.05
        outcomes.append([low <= 100 * rate <= high, least <= 50 * rate <= most, alarm])
    return 100 * np.mean(outcomes, axis=0)


@pytest.mark.parametrize("speakers", [8, 10, 20])
def test_coverage_and_false_alarms(speakers):
    rate, difference, alarms = measure(800, speakers)
    assert 92.5 <= rate <= 97.5
    assert 92.5 <= difference <= 97.5
    assert 2.5 <= alarms <= 7


@pytest.mark.long
@pytest.mark.parametrize(
    "case",
    [
        *({"speakers": count} for count in (5, 8, 10, 40, 0)),
        {"speakers": 10, "rate": 0.015},
        {"speakers": 8, "uneven": 0.8},
        {"speakers": 8, "spread": 0.9},
    ],
    ids=str,
)
def test_coverage_on_harder_sets(case):
    rate, difference, alarms = measure(3000, **case)
    print(f"\n{case}: covered {rate:.1f} and {difference:.1f}, false alarms {alarms:.1f}")
    assert 90 <= rate <= 98
    assert 90 <= difference <= 98
    assert 2.5 <= alarms <= 6.5


@pytest.mark.parametrize(
    ("trials", "speakers", "runs"),
    [
        (300, 20, 6),
        *(pytest.param(1000, 8, runs, marks=pytest.mark.long) for runs in (3, 12)),
    ],
)
def test_the_first_of_equal_runs_seldom_seems_better(trials, speakers, runs):
    rng, alarms = np.random.default_rng(speakers), []
    for _ in range(trials):
        _, who, *errors = simulate(rng, speakers, 0.07, systems=[1] * runs)
        alarms.append(min(ranking_p_values(sorted(errors, key=sum), who)) < 0.05)
    print(f"\n{runs} runs on {speakers} speakers: false alarms {100 * np.mean(alarms):.1f}")
    assert 2 <= 100 * np.mean(alarms) <= 7


def test_a_failed_run_hides_no_difference_in_a_ranking():
    _, who, *errors = simulate(np.random.default_rng(0), 20, 0.07, systems=(1, 1, 2, 14))
    assert [p < 0.05 for p in ranking_p_values(errors, who)] == [False, True, True]


def test_a_real_difference_is_found_and_the_interval_agrees():
    rng, found = np.random.default_rng(0), 0
    for _ in range(100):
        words, who, first, _, worse = simulate(rng, 20, 0.07)
        result = estimate_difference(first, worse, words, who)
        low, high = result.interval
        assert low >= 0 or high <= 0 if result.p_value < 0.05 else low <= 0 <= high
        found += result.p_value < 0.05 and result.value > 0
    assert found >= 60


def test_p_values_by_hand():
    who = list("abcdefgh")
    # Of 256 patterns, swapping none and swapping all are as extreme as the data, and count half.
    assert estimate_difference([0] * 8, range(1, 9), [10] * 8, who).p_value == 1 / 256
    assert estimate_difference([0] * 8, [9] + [0] * 7, [10] * 8, who).p_value == 0.5
    same = estimate_difference(range(8), range(8), [10] * 8, who)
    assert (same.value, same.interval, same.p_value) == (0, (0, 0), 1)
    # Each of three speakers gives its error to one of three systems: all to the same, 3 in 27.
    found = ranking_p_values([[0] * 3, [1] * 3, [0] * 3], who[:3])
    assert found == pytest.approx([1 / 9, 1], abs=0.015)


def test_a_large_set_agrees_with_the_normal_formula():
    rng = np.random.default_rng(0)
    first, second = rng.poisson(1, (2, 100_000))
    words, who = np.full(100_000, 10), [""] * 100_000
    reach = 1.96 * 10 / 100_000**0.5
    assert np.ptp(estimate_rate(first, words, who).interval) == pytest.approx(2 * reach, rel=0.15)
    width = np.ptp(estimate_difference(first, second, words, who).interval)
    assert width == pytest.approx(2 * reach * 2**0.5, rel=0.15)


@pytest.mark.parametrize(("speakers", "unit"), [(1, "utterance"), (4, "utterance"), (5, "speaker")])
def test_too_few_speakers_are_resampled_by_utterance(speakers, unit):
    words, who, errors, *_ = simulate(np.random.default_rng(0), speakers, 0.2)
    found = estimate_rate(errors, words, who)
    assert found.resampled == unit
    assert (found == estimate_rate(errors, words, [""] * len(who))) == (unit == "utterance")


def test_sets_with_little_to_go_on():
    who = list("abcdefghij")
    assert estimate_rate([0] * 10, [100] * 10, who).interval == (0, 0.37)
    low, high = estimate_rate([7] * 10, [7] * 10, who).interval
    assert 90 < low < high == 100
    for errors in ([1] + [0] * 9, [5] * 10, [100] * 9 + [300]):
        found = estimate_rate(errors, [100] * 10, who)
        assert 0 <= found.interval[0] < found.value < found.interval[1] <= 300
    for words in ([], [5] * 4, [0] * 10):
        ones, names = [1] * len(words), who[: len(words)]
        assert estimate_rate(ones, words, names).interval is None
        assert estimate_difference(ones, words, words, names).p_value is None
