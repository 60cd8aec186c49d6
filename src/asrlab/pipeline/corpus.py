"""The project's corpus before it is read: finding, generating or downloading it, and its digest.

What a corpus's module may offer (`prepare`, `archives`, `files_outside`) is in `corpora/base.py`.
"""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

from asrlab.core import registry
from asrlab.core.config import Settings
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import atomic, digest_value, read_json, write_jsonl
from asrlab.core.locks import wait_for_lock
from asrlab.corpora._download import STATE as DOWNLOADS
from asrlab.corpora._download import Archive, fetch, missing
from asrlab.data.manifest import corpus_root
from asrlab.pipeline.project import PARAMS, STATE, Project
from asrlab.stages import paths
from asrlab.stages.mix_corpora import MixCorpus


def _importer(project: Project) -> ModuleType:
    """Return the module in `corpora/` that the param `corpus` names."""
    return registry.load("corpora", project.params.corpus)


def _settings(project: Project) -> Settings:
    """Return the chosen corpus's section of the params."""
    settings: Settings = project.entry("corpora", project.params.corpus)
    return settings


def check(project: Project) -> None:
    """Refuse a `corpus_dir` that does not suit the chosen corpus, or the lack of one."""
    name = project.params.corpus
    importer = _importer(project)
    is_generated = hasattr(importer, "prepare")
    with blame(f"{PARAMS}: corpus_dir"):
        if project.corpus_dir is None:
            if not is_generated and not hasattr(importer, "archives"):
                raise AsrlabError(f"is not set; name the folder that holds the {name} corpus")
            return
        if is_generated:
            raise AsrlabError(
                f"is set, but corpus {name} makes its own audio. Set corpus to custom, or to the "
                "kind that the folder holds, or corpus_dir to null."
            )
        path = project.corpus_path
        is_list = path.is_file() and hasattr(importer, "files_outside")
        if not path.is_dir() and not is_list:
            raise AsrlabError(f"there is no folder {path}")
        if (project.home / paths.MANIFESTS).resolve().is_relative_to(path.resolve()):
            raise AsrlabError(
                f"{path} holds the pipeline's own outputs; give the corpus a folder of its own"
            )


def _missing_archives(project: Project) -> list[Archive]:
    """Return the archives of the corpus that are still to be downloaded and unpacked."""
    importer = _importer(project)
    if not hasattr(importer, "archives"):
        return []
    return missing(project.corpus_path, importer.archives(_settings(project)))


def is_pending(project: Project) -> bool:
    """Return whether the corpus, or a part of it, is still to be downloaded or generated."""
    return not project.corpus_path.exists() or bool(_missing_archives(project))


def prepare(project: Project) -> None:
    """Download or generate whatever is missing of the corpus."""
    check(project)
    if not is_pending(project):
        return
    name = project.params.corpus
    root = project.corpus_path
    importer = _importer(project)
    # A generated folder appears whole or not at all, so its lock cannot be inside it.
    is_generated = hasattr(importer, "prepare")
    lock = root.with_suffix(".lock") if is_generated else root / DOWNLOADS / "lock"
    with wait_for_lock(lock, f"preparing corpus {name}"):  # a parallel experiment may do it first
        for archive in _missing_archives(project):
            fetch(root, archive)
        if not root.is_dir():
            log.info("preparing corpus %s", name)
            started = time.monotonic()
            with atomic(root) as unfinished:
                importer.prepare(unfinished, _settings(project))
            log.info("made its audio in %.1f s", time.monotonic() - started)


def digest(project: Project, code_digests: object, remember: bool) -> str | None:
    """Digest the corpus's folder or list, and the files outside it that its lists name."""
    importer = _importer(project)
    path = project.corpus_path
    if not hasattr(importer, "files_outside"):
        return project.corpus_files.digest(path)
    settings = _settings(project)
    list_outside = partial(importer.files_outside, path, settings)
    how_read = [settings.model_dump(), code_digests]
    return _digest_with_outside(project, path, list_outside, how_read, "outside.json", remember)


def digest_mixed(project: Project, mixed: MixCorpus, code_digests: object, remember: bool) -> str:
    """Digest a corpus of the param `mix` in the same way."""
    how_read = [mixed.describe(), code_digests]
    saved_name = f"outside-{mixed.name}-{digest_value(how_read)}.json"  # two stages read it
    return _digest_with_outside(
        project, mixed.path, mixed.files_outside, how_read, saved_name, remember
    )


def _digest_with_outside(
    project: Project,
    path: Path,
    list_outside: Callable[[], list[str]],
    how_read: list[object],
    saved_name: str,
    remember: bool,
) -> str:
    """Digest the folder or list at `path`, and the files that `list_outside` names.

    Finding those outside files means reading the lists, so `remember` saves their names. They are
    reused while the corpus and `how_read`, its settings and the code that reads it, hold.
    """
    cache = project.corpus_files
    inside_digest = cache.digest(path)
    root = corpus_root(path)

    def digest_with(outside_names: list[str]) -> str:
        outside = {name: cache.file_digest(f"{root}/{name}") for name in outside_names}
        return digest_value([inside_digest, outside])

    saved_file = project.home / STATE / saved_name
    key = digest_value([inside_digest, *how_read])
    with contextlib.suppress(AsrlabError, KeyError):  # nothing is saved, or it is damaged
        saved = read_json(saved_file)
        # An outside file that changed may be a list, which could now name other files.
        if saved["key"] == key and digest_with(saved["names"]) == saved["digest"]:
            return str(saved["digest"])
    names = list_outside()
    whole_digest = digest_with(names)
    if remember:
        # One line of JSON Lines is JSON too, and that writer copes with names that are not UTF-8.
        write_jsonl(saved_file, [{"key": key, "names": names, "digest": whole_digest}])
    return whole_digest
