"""The `scan` stage: digests of what DVC does not track itself, one small file per stage.

Those are the corpus, each stage's code, and files that params name. Stages depend on the digests,
not on where anything is, so a corpus can live outside the repository and move.
"""

import contextlib
from pathlib import Path
from typing import Any

from asrlab.core import registry
from asrlab.core.config import flatten, parse
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import atomic, format_json, read_json, remove, write_bytes
from asrlab.core.locks import wait_for_lock
from asrlab.pipeline.code import code_digests, package_folder
from asrlab.pipeline.graph import STAMPS, Stage
from asrlab.pipeline.project import PARAMS, Project
from asrlab.stages.job import find_input_file


def run(project: Project) -> None:
    project.check_entries()
    _prepare_corpus(project)
    for name, content in compute(project, remember=True).items():
        if not Path(name).is_file() or Path(name).read_bytes() != content:
            write_bytes(Path(name), content)
    _remove_leftovers(project)


def compute(project: Project, remember: bool) -> dict[str, bytes]:
    """What `run` would write, by path. Writes nothing but, with `remember`, the digest caches."""
    _check_corpus(project)
    contents = {}
    for path in project.graph.scan_files():
        stage = next(stage for stage in project.graph.values() if path in stage.deps)
        contents[path] = _describe(project, stage)
    if remember:
        project.corpus_files.save()
        project.files.save()
    return contents


def require_unchanged(project: Project, stage: Stage) -> None:
    """A stage can start hours after the scan, and must not be filed under what was there then."""
    for path in set(stage.deps) & set(project.graph.scan_files()):
        if Path(path).read_bytes() != _describe(project, stage):
            raise AsrlabError(
                f"the code or an input file of {stage.name} has changed since this run began. "
                "Run again; finished stages are kept."
            )


def _describe(project: Project, stage: Stage) -> bytes:
    params = project.params
    searching = [f"models.{params.model}", *(f"decoding.{name}" for name in params.decoders)]
    selected = {
        "manifests": [f"corpora.{params.corpus}"],
        "train": [f"models.{params.model}"],
        "tune": searching,
        "decode": searching,
    }
    modules = [f"stages.{stage.rule}", *selected.get(stage.rule, [])]
    code = code_digests(package_folder(Path.cwd()), modules, project.files)
    facts: dict[str, Any] = {"code": code}
    if stage.rule == "manifests":
        facts["corpus"] = project.corpus_files.digest(project.corpus_root)
    for key, value in flatten(project.declared(stage)):
        if key.endswith(("_file", "_files")) and value:
            names = value if isinstance(value, list) else [value]
            with blame(f"{PARAMS}: {key}"):
                files = [find_input_file(n, project.home, project.corpus_root) for n in names]
            facts[key] = " ".join(str(project.corpus_files.digest(file)) for file in files)
    return format_json(facts).encode()


def _check_corpus(project: Project) -> None:
    name, root = project.params.corpus, project.corpus_root
    if project.corpus_dir is None:
        if not root.is_dir() and not hasattr(registry.load("corpora", name), "prepare"):
            raise AsrlabError(
                f"{PARAMS}: corpus_dir: is not set; name the folder that holds {name}"
            )
    elif getattr(registry.load("corpora", name), "GENERATED", False):
        raise AsrlabError(
            f"{PARAMS}: corpus_dir: is set, but corpus {name} makes its own audio. "
            "Set corpus to the kind that the folder holds, or corpus_dir to null."
        )
    elif not root.is_dir():
        raise AsrlabError(f"{PARAMS}: corpus_dir: there is no folder {root}")
    elif (project.home / "data/manifests").resolve().is_relative_to(root.resolve()):
        raise AsrlabError(
            f"{PARAMS}: corpus_dir: {root} holds the pipeline's own outputs; "
            "give the corpus a folder of its own"
        )


def _prepare_corpus(project: Project) -> None:
    _check_corpus(project)
    name, root = project.params.corpus, project.corpus_root
    if root.is_dir():
        return
    corpus = registry.load("corpora", name)
    config = parse(corpus.Config, project.params.corpora[name])
    with wait_for_lock(root.with_suffix(".lock"), f"preparing corpus {name}"):
        if not root.is_dir():  # or a parallel experiment has just made it
            log.info("preparing corpus %s", name)
            with atomic(root) as partial:
                corpus.prepare(partial, config)


def _remove_leftovers(project: Project) -> None:
    """Outputs of a decoder that is no longer listed would pass for results of the present model."""
    current = {Path(stage.stamp) for stage in project.graph.values()}
    wanted = {out for stage in project.graph.values() for out in stage.outs}
    for stamp in set(Path(STAMPS).glob("[!.]*.json")) - current:
        for out, digest in read_json(stamp)["outs"].items():
            if out not in wanted and project.files.digest(Path(out)) == digest:
                remove(Path(out))
                with contextlib.suppress(OSError):
                    Path(out).parent.rmdir()
        remove(stamp)
