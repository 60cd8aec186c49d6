"""The project's corpus before it is read: finding, making or fetching it, and its digest."""

import contextlib
import time
from types import ModuleType
from typing import Any

from asrlab.core import registry
from asrlab.core.config import parse
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import atomic, digest_value, read_json, write_jsonl
from asrlab.core.locks import wait_for_lock
from asrlab.corpora._download import STATE as DOWNLOADS
from asrlab.corpora._download import Archive, fetch, missing
from asrlab.pipeline.project import PARAMS, STATE, Project


def _module(project: Project) -> tuple[ModuleType, Any]:
    name = project.params.corpus
    module = registry.load("corpora", name)
    with blame(PARAMS):
        return module, parse(module.Config, project.params.corpora.get(name, {}), f"corpora.{name}")


def check(project: Project) -> None:
    name, path, (module, _) = project.params.corpus, project.corpus_path, _module(project)
    with blame(f"{PARAMS}: corpus_dir"):
        if project.corpus_dir is None:
            if not hasattr(module, "prepare") and not hasattr(module, "archives"):
                raise AsrlabError(f"is not set; name the folder that holds the {name} corpus")
        elif hasattr(module, "prepare"):
            raise AsrlabError(
                f"is set, but corpus {name} makes its own audio. Set corpus to custom, or to the "
                "kind that the folder holds, or corpus_dir to null."
            )
        elif not (path.is_dir() or (path.is_file() and hasattr(module, "files_outside"))):
            raise AsrlabError(f"there is no folder {path}")
        elif (project.home / "data/manifests").resolve().is_relative_to(path.resolve()):
            raise AsrlabError(
                f"{path} holds the pipeline's own outputs; give the corpus a folder of its own"
            )


def _to_fetch(project: Project) -> list[Archive]:
    module, config = _module(project)
    return (
        missing(project.corpus_path, module.archives(config)) if hasattr(module, "archives") else []
    )


def is_pending(project: Project) -> bool:
    """Whether `prepare` has work to do."""
    return not project.corpus_path.exists() or bool(_to_fetch(project))


def prepare(project: Project) -> None:
    check(project)
    if not is_pending(project):
        return
    name, root, (module, config) = project.params.corpus, project.corpus_path, _module(project)
    lock = root.with_suffix(".lock") if hasattr(module, "prepare") else root / DOWNLOADS / "lock"
    with wait_for_lock(lock, f"preparing corpus {name}"):  # a parallel experiment may do it first
        for archive in _to_fetch(project):
            fetch(root, archive)
        if not root.is_dir():
            log.info("preparing corpus %s", name)
            started = time.monotonic()
            with atomic(root) as partial:
                module.prepare(partial, config)
            log.info("made its audio in %.1f s", time.monotonic() - started)


def digest(project: Project, code: object, remember: bool) -> str | None:
    """Of the corpus's folder or list, and of the files outside it that its lists name."""
    cache, (module, config) = project.corpus_files, _module(project)
    own = cache.digest(project.corpus_path)
    if not hasattr(module, "files_outside"):
        return own

    def whole(names: list[str]) -> str:
        outside = {name: cache.file_digest(f"{project.corpus_root}/{name}") for name in names}
        return digest_value([own, outside])

    # Finding those files means reading the lists, so the answer is kept while nothing changes.
    kept = project.home / STATE / "outside.json"
    key = digest_value([own, config.model_dump(), code])
    with contextlib.suppress(AsrlabError, KeyError):
        known = read_json(kept)
        if known["key"] == key and whole(known["names"]) == known["digest"]:
            return str(known["digest"])
    names = module.files_outside(project.corpus_path, config)
    found = whole(names)
    if remember:
        write_jsonl(kept, [{"key": key, "names": names, "digest": found}])
    return found
