"""The `scan` stage: digests of what DVC does not track itself, one small file per stage.

Those are the corpus, each stage's code, and files that params name. Stages depend on the digests,
not on where anything is, so a corpus can live outside the repository and move.
"""

import contextlib
from functools import partial
from pathlib import Path
from typing import Any

from asrlab.core import registry
from asrlab.core.config import flatten
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import digest_value, format_json, read_json, remove, write_bytes
from asrlab.data.augmentation import files_behind
from asrlab.pipeline import corpus
from asrlab.pipeline.code import code_digests, package_folder
from asrlab.pipeline.graph import STAMPS, Stage
from asrlab.pipeline.project import PARAMS, Project
from asrlab.stages.job import find_input_file, input_path

_ALIGNER = "corpora.custom.aligner.model_from"


def run(project: Project) -> None:
    project.check_entries()
    corpus.prepare(project)
    for name, content in compute(project, remember=True).items():
        if not Path(name).is_file() or Path(name).read_bytes() != content:
            write_bytes(Path(name), content)
    _remove_leftovers(project)


def compute(project: Project, remember: bool) -> dict[str, bytes]:
    """What `run` would write, by path. Writes nothing but, with `remember`, the digest caches."""
    corpus.check(project)
    contents = {}
    for path in project.graph.scan_files():
        stage = next(stage for stage in project.graph.values() if path in stage.deps)
        contents[path] = _describe(project, stage, remember)
    if remember:
        project.corpus_files.save()
        project.files.save()
    return contents


def require_unchanged(project: Project, stage: Stage) -> None:
    """A stage can start hours after the scan, and must not be filed under what was there then."""
    for path in set(stage.deps) & set(project.graph.scan_files()):
        if Path(path).read_bytes() != _describe(project, stage, remember=False):
            raise AsrlabError(
                f"the code or an input file of {stage.name} has changed since this run began. "
                "Run again; finished stages are kept."
            )


def _describe(project: Project, stage: Stage, remember: bool) -> bytes:
    code = code_digests(package_folder(Path.cwd()), _modules(project, stage), project.files)
    facts: dict[str, Any] = {"code": code}
    if stage.rule == "manifests":
        facts["corpus"] = corpus.digest(project, code, remember)
    if not corpus.is_pending(project):  # it may hold files that params name; `run` will look again
        facts |= _named_files(project, stage)
    return format_json(facts).encode()


def _modules(project: Project, stage: Stage) -> list[str]:
    """Its own, and those that the params select, which no import statement names."""
    params = project.params
    searching = [f"models.{params.model}.model", *(f"search.{name}" for name in params.decoders)]
    selected = {
        "manifests": [f"corpora.{params.corpus}"],
        "train": [f"models.{params.model}.model"],
        "tune": searching,
        "decode": searching,
    }
    if stage.rule == "manifests" and dict(flatten(project.declared(stage))).get(_ALIGNER):
        families = [f"models.{name}.model" for name in registry.names("models")]
        selected["manifests"] += ["stages.segments", *families]
    return [f"stages.{stage.rule}", *selected.get(stage.rule, [])]


def _named_files(project: Project, stage: Stage) -> dict[str, str | None]:
    """Digests of the user's files that the stage's params lead to."""
    declared, digest = project.declared(stage), project.corpus_files.digest
    find = partial(find_input_file, home=project.home, corpus_root=project.corpus_root)
    facts: dict[str, str | None] = {}
    for key, value in flatten(declared):
        with blame(f"{PARAMS}: {key}"):
            if key.endswith(("_file", "_files")) and value:
                names = value if isinstance(value, list) else [value]
                facts[key] = " ".join(str(digest(find(name))) for name in names)
            elif key.endswith("_from") and value:
                facts[key] = _digest_source(project, value)
    if "augment" in stage.params and (files := files_behind(project.params.augment, find)):
        facts["augment sounds"] = digest_value([*map(digest, files)])
    return facts


def _digest_source(project: Project, name: str) -> str | None:
    """Of a bundle or a checkpoint that a run starts from."""
    path = input_path(name, project.home)
    if not path.exists():
        raise AsrlabError(f"there is no file or folder {name}")
    if path.resolve().is_relative_to((project.home / "results").resolve()):
        raise AsrlabError(f"this run would replace {name}; copy it out of results/ first")
    return project.corpus_files.digest(path)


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
