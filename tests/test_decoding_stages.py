"""The stages `tune`, `bundle` and `decode`, run on the trained model of the released project."""

import logging
import tarfile
from pathlib import Path

import jiwer
import pytest

from asrlab.core.console import log
from asrlab.core.files import read_json
from asrlab.core.machine import MachineConfig
from asrlab.search.fusion import tables as fusion_tables
from asrlab.stages import bundle, decode, paths, tune
from asrlab.stages.card_sources import card_params
from asrlab.stages.job import Job
from asrlab.stages.params import Params
from asrlab.stages.spec import ScanContext
from helpers import read_rows, replace_text

RELEASED_FILES = Path(__file__).parent / "released/v1/files.tar.xz"
PARAMS = {
    "device": "cpu",
    "decoders": ["beam", "greedy"],
    "searches": {"beam": {"lm_weight": 0.4, "word_bonus": 0.5}},
    "decoding": {},
    "decoding.piece_seconds": None,
    **card_params(ScanContext(Params(), Path(), Path, str)),
}


@pytest.fixture
def run_stage(tmp_path, monkeypatch):
    """`run_stage(module, item, **params)` runs a stage in the project, the working folder."""
    with tarfile.open(RELEASED_FILES) as archive:
        members = [member for member in archive if member.name.startswith(("project/", "corpus/"))]
        archive.extractall(tmp_path, members, filter="data")
    project = tmp_path / "project"
    monkeypatch.chdir(project)

    def run(stage, item=None, **params):
        job = Job(
            name=stage.__name__.rpartition(".")[2],
            item=item or {},
            params=PARAMS | params,
            key="",
            home=project,
            corpus_root=tmp_path / "corpus",
            checkpoint_dir=tmp_path / "checkpoints",
            machine=MachineConfig(),
        )
        stage.run(job)

    return run


@pytest.fixture
def messages(monkeypatch):
    """Lists what the package logs for the terminal."""
    printed = []
    handler = logging.Handler(logging.INFO)
    handler.emit = lambda record: printed.append(record.getMessage())
    monkeypatch.setattr(log, "handlers", [handler])
    level = log.level
    log.setLevel(logging.INFO)
    yield printed
    log.setLevel(level)


@pytest.mark.parametrize("decoder", ["beam", "greedy"])
def test_the_stages_repeat_the_released_hypotheses(run_stage, decoder):
    hypotheses = paths.hypotheses("test", decoder)
    released = hypotheses.read_bytes()
    piece_seconds = read_json(paths.BUNDLE / "config.json")["piece_seconds"]
    hypotheses.unlink()
    run_stage(tune)
    run_stage(bundle)
    run_stage(decode, {"set": "test", "decoder": decoder})
    assert list(read_json(paths.TUNING)) == ["dev"]
    assert read_json(paths.BUNDLE / "config.json")["piece_seconds"] == piece_seconds
    assert hypotheses.read_bytes() == released


@pytest.mark.parametrize("decoders", [["beam", "greedy"], ["greedy", "beam"]])
def test_the_card_has_the_training_data_and_the_dev_wer_of_the_bundle(run_stage, decoders):
    params = {"decoders": decoders, "searches": {"beam": {"lm_weight": None}}}
    replace_text(paths.manifest("dev"), '"text": "', '"text": "unsaid ')  # so that there are errors
    run_stage(tune, **params)
    run_stage(bundle, **params)
    run_stage(decode, {"set": "dev", "decoder": decoders[0]})
    references = [row["text"] for row in read_rows(paths.manifest("dev"))]
    hypotheses = [row["text"] for row in read_rows(paths.hypotheses("dev", decoders[0]))]

    card = read_json(paths.BUNDLE / "card.json")
    (figure,) = card["figures"]
    assert (figure["set"], figure["decoder"], figure["utterances"]) == ("dev", decoders[0], 3)
    assert 0 < figure["wer"] == round(100 * jiwer.wer(references, hypotheses), 2)
    audio, language_model = card["sources"]
    assert audio["detail"].startswith(f"{len(read_rows(paths.manifest('train')))} clips, ")
    assert language_model["use"] == "Language model"
    assert f"| {figure['wer']:.2f} (" in (paths.BUNDLE / "README.md").read_text()


def test_tuning_builds_one_lexicon_and_prints_one_line(run_stage, messages, monkeypatch):
    builds = []
    build_tables = fusion_tables.build_tables

    def count_builds(*arguments):
        builds.append(arguments)
        return build_tables(*arguments)

    monkeypatch.setattr(fusion_tables, "build_tables", count_builds)
    searches = {"beam": {"lm_weight": None, "word_bonus": 0.5}}
    run_stage(tune, searches=searches)
    run_stage(bundle, searches=searches)

    result = read_json(paths.TUNING)["beam"]
    assert len(result["tried"]) > 1
    assert len(builds) == 1
    assert {point["word_bonus"] for point in result["tried"]} == {0.5}
    best = min(result["tried"], key=lambda point: point["wer"])
    stored = read_json(paths.BUNDLE / "config.json")["searches"]["beam"]
    assert stored | {"wer": best["wer"]} == best
    progress = ("tuning", "encoding", "decoding")
    (summary,) = [line for line in messages if not line.startswith(progress)]
    assert f"with lm_weight {best['lm_weight']:g}, word_bonus 0.5, blank_penalty" in summary
