"""Public corpora fetch themselves, here from a local server that stands in as their mirror."""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from asrlab import AsrlabError
from asrlab.core.files import digest_file, digest_value
from asrlab.corpora import aishell, an4, librispeech
from asrlab.pipeline import corpus as project_corpus
from asrlab.pipeline import scan
from asrlab.pipeline.project import Project
from asrlab.project.recipes import apply_recipe
from corpus_tools import build
from helpers import REPOSITORY


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        content = server.files.get(self.path[1:])
        start = int(self.headers["Range"][6:-1]) if server.ranges else 0
        server.requests.append((self.path[1:], start))
        if content is None or start >= len(content):
            self.send_error(404 if content is None else 416)
            return
        self.send_response(206 if server.ranges else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(corpus, monkeypatch):
    Path("dvc.yaml").write_bytes((REPOSITORY / "dvc.yaml").read_bytes())
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.requests, server.cuts, server.ranges = {}, [], [], True
        monkeypatch.setenv("ASRLAB_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def pack(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, tuple):  # a link or a special file
                member.type, member.linkname = data
                data = b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


@pytest.fixture
def serve(mirror, monkeypatch):
    """`serve(subset)`: a LibriSpeech archive with the right sum."""

    def add(subset, extra=None):
        files = {f"LibriSpeech/{subset}/1/2/1-2.trans.txt": bytes(range(256)), **(extra or {})}
        content = mirror.files[f"{subset}.tar.gz"] = pack(files)
        monkeypatch.setitem(librispeech.MD5, subset, hashlib.md5(content).hexdigest())

    return add


def fetch(*overrides):
    apply_recipe("default", overrides)
    project_corpus.prepare(project := Project())
    return project.corpus_root


ONE = ("corpus=librispeech", "corpora.librispeech.subsets=[dev-clean]")


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes_and_only_new_subsets_are_fetched(mirror, serve, ranges):
    serve("dev-clean")
    serve("test-clean")
    mirror.ranges, mirror.cuts = ranges, [100, 200, 200, 200, 200]
    with pytest.raises(AsrlabError, match="Run again to resume"):
        fetch(*ONE)
    root = fetch(*ONE)
    assert mirror.requests[-1] == ("dev-clean.tar.gz", 200 if ranges else 0)
    assert (root / "LibriSpeech/dev-clean/1/2/1-2.trans.txt").read_bytes() == bytes(range(256))
    mirror.requests.clear()
    fetch("corpus=librispeech", "corpora.librispeech.subsets=[dev-clean, test-clean]")
    assert mirror.requests == [("test-clean.tar.gz", 0)]
    assert not list(root.rglob("*.gz"))


def test_wrong_content_is_deleted(mirror, serve):
    serve("dev-clean")
    mirror.files["dev-clean.tar.gz"] = b"<html>Please log in</html>"
    with pytest.raises(AsrlabError, match="its MD5 sum is"):
        fetch(*ONE)
    serve("dev-clean")
    assert (fetch(*ONE) / "LibriSpeech/dev-clean").is_dir()


@pytest.mark.parametrize(
    "name", ["../../../escaped", "a/../../escaped", "absolute", "link", "inner", "hard", "pipe"]
)
def test_an_archive_cannot_write_outside_its_folder(serve, tmp_path, name):
    members = {
        "absolute": {str(tmp_path / "escaped"): b"x"},
        "link": {"a": (tarfile.SYMTYPE, ".."), "a/escaped": b"x"},
        "inner": {"escaped": (tarfile.SYMTYPE, "LibriSpeech")},
        "hard": {"a": b"x", "escaped": (tarfile.LNKTYPE, "a")},
        "pipe": {"escaped": (tarfile.FIFOTYPE, "")},
    }
    serve("dev-clean", members.get(name, {name: b"x"}))
    with pytest.raises(AsrlabError, match="a link, or a path that leads out"):
        fetch(*ONE)
    assert not [*tmp_path.rglob("escaped"), *tmp_path.rglob("LibriSpeech")]
    assert not list(tmp_path.rglob("*.tar.gz"))


def test_a_path_that_leaves_and_returns_creates_nothing_outside(serve, tmp_path):
    serve("dev-clean", {"../escaped/../unpacked/a": b"x"})
    assert (fetch(*ONE) / "LibriSpeech/dev-clean").is_dir()
    assert not list(tmp_path.rglob("escaped"))


def test_only_an_empty_folder_is_filled(mirror, serve, corpus):
    serve("dev-clean")
    corpus.mkdir()
    (corpus / "mine.txt").touch()
    fetch(*ONE, "corpus_dir=corpus")
    assert not mirror.requests
    (corpus / "mine.txt").unlink()
    assert (fetch(*ONE, "corpus_dir=corpus") / "LibriSpeech/dev-clean").is_dir()


def test_an4_is_verified_by_its_files(mirror, speech, monkeypatch):
    (archive,) = an4.archives(an4.Config())
    files = {f.relative_to(speech).as_posix(): f for f in speech.rglob("*.*")}
    contents = {name: file.read_bytes() for name, file in files.items()} | {"LICENSE": b"x"}
    top = "an4-" + archive.name.removesuffix(".tar.gz")
    mirror.files[archive.name] = pack({f"{top}/{name}": data for name, data in contents.items()})
    overrides = ("corpus=an4", "lm.text_files=[etc/an4_train.transcription]")
    with pytest.raises(AsrlabError, match="its files are not those of AN4"):
        fetch(*overrides)
    before = scan.compute(Project(), remember=False)
    monkeypatch.setattr(
        an4, "CONTENT_DIGEST", digest_value({n: digest_file(f) for n, f in files.items()})
    )
    assert build("an4", fetch(*overrides), dev_speakers=1) == build("an4", speech, dev_speakers=1)
    assert scan.compute(Project(), remember=False) != before


def test_aishell_unpacks_its_speakers(mirror, monkeypatch):
    files = {"data_aishell/wav/S1.tar.gz": pack({"train/S1/a.wav": b"x"})}
    content = mirror.files["data_aishell.tgz"] = pack(files)
    monkeypatch.setattr(aishell, "MD5", hashlib.md5(content).hexdigest())
    root = fetch("corpus=aishell")
    assert [f.relative_to(root).as_posix() for f in root.glob("data_aishell/**/*.*")] == [
        "data_aishell/wav/train/S1/a.wav"
    ]


def test_the_mini_recipe_fetches_its_two_subsets_and_test_clean(mirror, serve, monkeypatch):
    for subset in ["train-clean-5", "dev-clean-2"]:
        content = pack({f"LibriSpeech/{subset}/1/2/1-2.trans.txt": b""})
        mirror.files[f"{subset}.tar.gz"] = content
        monkeypatch.setitem(librispeech.MINI_MD5, subset, hashlib.md5(content).hexdigest())
    serve("test-clean")
    apply_recipe("mini_librispeech", [])
    project_corpus.prepare(project := Project())
    subsets = {folder.name for folder in (project.corpus_root / "LibriSpeech").iterdir()}
    assert subsets == {"train-clean-5", "dev-clean-2", "test-clean"}
    assert len(mirror.requests) == 3
    urls = [archive.url for archive in librispeech.archives(librispeech.Config(mini=True))]
    assert [url.split("/")[-2] for url in urls] == ["12", "31", "31"]
