"""The stages `tune`, `bundle` and `decode`, run on the trained model of the released project."""

import logging
import tarfile
from pathlib import Path

import pytest

from asrlab.core.console import log
from asrlab.core.files import read_json
from asrlab.core.machine import MachineConfig
from asrlab.search.fusion import tables as fusion_tables
from asrlab.stages import bundle, decode, paths, tune
from asrlab.stages.job import Job

RELEASED_FILES = Path(__file__).parent / "released/v1/files.tar.xz"
PARAMS = {
    "device": "cpu",
    "decoders": ["beam", "greedy"],
    "searches": {"beam": {"lm_weight": 0.4, "word_bonus": 0.5}},
    "decoding": {},
    "decoding.piece_seconds": None,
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
    assert read_json(paths.TUNING) == {}
    assert read_json(paths.BUNDLE / "config.json")["piece_seconds"] == piece_seconds
    assert hypotheses.read_bytes() == released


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
    (summary,) = [line for line in messages if not line.startswith(("tuning", "encoding"))]
    assert f"with lm_weight {best['lm_weight']:g}, word_bonus 0.5, blank_penalty" in summary
