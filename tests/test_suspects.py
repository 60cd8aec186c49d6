"""Wrong transcripts: their ranking, the report's list of them, and leaving them out."""

import random
from itertools import combinations

import pytest

from asrlab.core.files import read_json
from asrlab.scoring.suspects import HeardClip, rank_suspects, worst_stretch
from helpers import SENTENCES
from scored import clip, report_run, score_run

LETTERS = "etaoinshrdlu"


def test_the_worst_stretch_is_that_of_brute_force():
    draw = random.Random(0)
    for _ in range(200):
        flags = bytes(draw.random() < 0.4 for _ in range(draw.randint(1, 20)))
        credit = draw.uniform(0.2, 2)
        stretches = [flags[start:end] for start, end in combinations(range(len(flags) + 1), 2)]
        best = max(run.count(1) - credit * run.count(0) for run in stretches)
        assert worst_stretch(flags, credit) == pytest.approx(max(best, 0))


@pytest.mark.parametrize("error_rate", [0, 0.05, 0.2])
def test_wrong_texts_come_before_a_models_own_errors(error_rate):
    draw = random.Random(1)

    def sentence(least):
        return "".join(draw.choices(LETTERS, k=draw.randint(least, 300)))

    def mishear(said):
        return "".join(draw.choice(LETTERS) if draw.random() < error_rate else c for c in said)

    said = {f"right{n}": sentence(5) for n in range(100)}
    texts = dict(said)
    said |= {name: sentence(100) for name in ("swapped", "halved", "lengthened")}
    texts["swapped"] = sentence(100)
    texts["halved"] = said["halved"][: len(said["halved"]) // 2]
    texts["lengthened"] = said["lengthened"] + sentence(40)[:40]
    heard = [HeardClip(key, "", texts[key], mishear(said[key])) for key in said]
    heard.append(HeardClip("name", "", "bo", "pau"))  # the highest error rate of all
    heard.append(HeardClip("joined", "", "to day", "today"))

    ids = [suspect.id for suspect in rank_suspects(heard)]
    assert set(ids[:3]) == {"swapped", "halved", "lengthened"}
    assert "name" in ids and "joined" not in ids


def test_the_page_shows_suspects_as_text(tmp_path):
    score_run(tmp_path, [(clip("one", "a"), "a")])
    suspect = {"id": "=x", "audio_filepath": "x.wav", "score": 9.5, "text": "<i>", "heard": "&"}
    page = report_run(tmp_path, summary={"clips": 1200, "clips_heard": 7, "suspects": [suspect]})
    assert "7 of its 1,200 training clips" in page
    assert "&lt;i&gt;" in page and "<i>" not in page
    row = (tmp_path / "results/tables/suspects.csv").read_text().splitlines()[1]
    assert row == '''"'=x","x.wav",9.5,"<i>","&"'''


@pytest.mark.slow
def test_a_run_ranks_its_training_clips(finished):
    results = finished().path / "results"
    summary = read_json(results / "train/summary.json")
    assert summary["clips_heard"] == summary["clips"] == 16
    scores = [suspect["score"] for suspect in summary["suspects"]]
    assert scores and scores == sorted(scores, reverse=True)
    for suspect in summary["suspects"]:
        assert suspect["text"] == SENTENCES[int(suspect["id"][-1])]
        assert "wav/train/" in suspect["audio_filepath"]
    assert summary["suspects"][0]["id"] in (results / "report.html").read_text()
