"""Settings for all tests, and the corpora, bundles and projects that they share."""

import os
import shutil

import pytest
import torch
from hypothesis import settings

from asrlab.core.console import log
from asrlab.core.locks import wait_for_lock
from families import train_bundle
from helpers import TINY, Checkout, write_an4

collect_ignore = ["gpu", "launches"]  # each runs in a process of its own: see its pytest.ini

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["ASRLAB_MIRROR"] = "file:///nowhere"  # so that no test reaches a corpus's own address
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # also where a test imports onnxruntime itself
torch.set_num_threads(1)  # tests run side by side


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _log_to_pytest(monkeypatch):
    """Undoes `start_logging`, which a test that ran a command here may have called."""
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """Where to write a corpus, in a working folder that can take its manifests."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "corpus"


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """`build_once(name, build)`: a folder that the first worker to ask for it fills for all."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared

    def get(name, build):
        with wait_for_lock(shared / f"{name}.lock", f"building {name}"):
            if not (shared / f"{name}.done").exists():
                shutil.rmtree(shared / name, ignore_errors=True)
                build(shared / name)
                (shared / f"{name}.done").touch()
        return shared / name

    return get


@pytest.fixture(scope="session")
def speech(build_once):
    """A corpus to read, not to change."""
    return build_once("speech", write_an4)


@pytest.fixture(scope="session")
def by_heart(build_once, speech):
    """The bundle of a streaming model that knows `SENTENCES` in the voice m1."""
    return (
        build_once("by-heart", lambda folder: train_bundle("u2", speech, folder, shifted=True))
        / "bundle"
    )


@pytest.fixture(scope="session")
def clone(speech):
    """`clone(folder)`: a clean, committed project with tiny params, beside a corpus of its own."""

    def make(folder):
        shutil.copytree(speech, folder / "corpus")
        checkout = Checkout.create(folder / "my project")
        checkout.set(*TINY, "corpus_dir=../corpus")
        checkout.commit()
        return checkout

    return make


@pytest.fixture
def fresh(clone, tmp_path):
    return clone(tmp_path)


@pytest.fixture
def finished(build_once, clone, tmp_path):
    """`finished(command)`: a copy of a project that `command` has run to the end."""

    def copy(command="snakemake --cores all"):
        source = build_once(command.split()[0], lambda folder: clone(folder).run(command))
        shutil.copytree(source, tmp_path / source.name, symlinks=True)
        return Checkout(tmp_path / source.name / "my project")

    return copy
