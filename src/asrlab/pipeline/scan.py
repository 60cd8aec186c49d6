"""The `scan` stage: digests of what DVC does not track itself, in one small file for each stage.

Those are the stage's code, the corpus, the files that its params name, and the params that its
spec asks for. A stage depends on its file in `data/scan/`, not on where anything is, so a corpus
can live outside the repository and move.
"""

import contextlib
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from asrlab.core.config import FieldMetadata, flatten, walk_fields
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import digest_value, format_json, read_json, remove, write_bytes
from asrlab.pipeline import corpus
from asrlab.pipeline.code import SourceTree
from asrlab.pipeline.graph import STAMPS, Stage, is_declared, look_up
from asrlab.pipeline.project import PARAMS, Project
from asrlab.pipeline.selection import select_entries
from asrlab.runtime.hub import hub_model
from asrlab.stages.job import find_bundle, find_input_file
from asrlab.stages.loading import stage_module_name
from asrlab.stages.params import REGISTRIES
from asrlab.stages.spec import ScanContext


def run(project: Project) -> None:
    """Check the params, fetch or generate the corpus, and bring `data/scan/` up to date."""
    project.check_entries()
    corpus.prepare(project)
    for name, content in compute(project, remember=True).items():
        path = Path(name)
        if not path.is_file() or path.read_bytes() != content:
            write_bytes(path, content)
    _remove_outputs_of_former_stages(project)


def compute(project: Project, remember: bool) -> dict[str, bytes]:
    """Return what `run` would write, by path. Only `remember` writes anything: digest caches."""
    corpus.check(project)
    sources = SourceTree(project.files)
    contents = {}
    for stage in project.graph.values():
        if stage.scan_file in stage.deps and stage.scan_file not in contents:
            contents[stage.scan_file] = _scan_stage(project, stage, sources, remember)
    if remember:
        project.corpus_files.save()
        project.files.save()
    return contents


def require_unchanged(project: Project, stage: Stage) -> None:
    """Refuse to run a stage whose scan file no longer holds.

    A stage can start hours after the scan, and its outputs are recorded under that scan's digests.
    """
    current = _scan_stage(project, stage, SourceTree(project.files), remember=False)
    if Path(stage.scan_file).read_bytes() != current:
        raise AsrlabError(
            f"the code or an input file of {stage.name} has changed since this run began, or "
            f"{PARAMS} has. Run again; finished stages are kept."
        )


def job_params(project: Project, stage: Stage) -> dict[str, Any]:
    """Return all params that a stage may read, by dotted key, with defaults filled in.

    Those are the ones in its entry of `dvc.yaml`, and the ones that its spec asks for.
    """
    values = project.params.model_dump()
    declared = {key: look_up(values, key) for key in stage.params}
    return _params_from_spec(project, stage) | declared


def _scan_stage(project: Project, stage: Stage, sources: SourceTree, remember: bool) -> bytes:
    """Return the content of a stage's scan file: JSON with a digest under each label."""
    spec = project.spec(stage)
    digests = _code_digests(project, stage, sources)
    spec_params = dict(flatten(_params_from_spec(project, stage)))
    if spec_params:
        digests["params"] = {key: _digest_param(value) for key, value in spec_params.items()}
    if spec.reads_corpus:
        digests["corpus"] = corpus.digest(project, digests["code"], remember)
    if spec.reads_mix:
        for mixed in spec.reads_mix(_context(project)):
            digests[mixed.name] = corpus.digest_mixed(project, mixed, digests["code"], remember)
    # A corpus that is not there yet may hold files that params name. `run` fetches it first.
    if not corpus.is_pending(project):
        digests |= _tracked_file_digests(project, stage)
        if spec.extra_inputs:
            digests |= spec.extra_inputs(_context(project))
    return format_json(digests).encode()


def _context(project: Project) -> ScanContext:
    """Return what the functions of a stage's spec are handed."""
    return ScanContext(
        params=project.params,
        home=project.home,
        find_file=partial(find_input_file, home=project.home, corpus_root=project.corpus_root),
        digest=lambda path: project.corpus_files.digest(path),  # loads that cache only if called
    )


def _code_digests(project: Project, stage: Stage, sources: SourceTree) -> dict[str, Any]:
    """Digest a stage's code.

    asrlab's files are under "code", by their paths in the package, so it does not matter where
    that is installed. The project's own files are beside "code", by their paths in the project.
    """
    modules = [stage_module_name(stage.rule)]
    extra_modules = project.spec(stage).extra_modules
    if extra_modules:
        modules += [f"asrlab.{name}" for name in extra_modules(_context(project))]
    digests: dict[str, Any] = {"code": {}}
    for file, digest in sources.digests(modules, select_entries(project, stage)).items():
        if file.is_relative_to(sources.package):
            digests["code"][file.relative_to(sources.package).as_posix()] = digest
        else:
            digests[file.as_posix()] = digest
    return digests


def _params_from_spec(project: Project, stage: Stage) -> dict[str, Any]:
    """Return the params that a stage records or derives, which `dvc.yaml` does not list for it."""
    spec = project.spec(stage)
    params = {}
    if spec.records_params:
        values = project.params.model_dump()
        file_order = list(values)
        keys = sorted(project.graph.params_leading_to(stage))
        keys.sort(key=lambda key: file_order.index(key.partition(".")[0]))
        params = {key: look_up(values, key) for key in keys}
    if "text" in stage.params and project.params.text.language:  # `language` may have set it
        params["text.language"] = project.params.text.language
    if "phones" in stage.params and project.params.language:
        params["phones.language"] = project.params.phones.language
    if spec.derived_params:
        params.update(spec.derived_params(_context(project)))
    return params


def _digest_param(value: Any) -> str:
    """Digest a param's value. As to DVC, 25 and 25.0 are one value."""

    def whole_if_possible(text: str) -> float:
        number = float(text)
        return int(number) if number.is_integer() else number

    return digest_value(json.loads(json.dumps(value), parse_float=whole_if_possible))


def _tracked_file_digests(project: Project, stage: Stage) -> dict[str, str | None]:
    """Digest the files and bundles that a stage's `option(tracked=...)` params name, by key."""
    context = _context(project)
    digests: dict[str, str | None] = {}
    for key, value, metadata in _declared_fields(project, stage):
        if not metadata.tracked or not value:
            continue
        if metadata.tracked == "model" and hub_model(value, project.home):
            continue  # the param's value says all that is known of it
        names = value if isinstance(value, list) else [value]
        with blame(f"{PARAMS}: {key}"):
            if metadata.tracked in ("bundle", "model"):
                paths = [find_bundle(name, project.home) for name in names]
            else:
                paths = [context.find_file(name) for name in names]
            digests[key] = " ".join(str(context.digest(path)) for path in paths)
    return digests


def _declared_fields(project: Project, stage: Stage) -> Iterator[tuple[str, Any, FieldMetadata]]:
    """Yield the dotted key, the value and the metadata of each param that a stage declares."""
    fields = list(walk_fields(project.params))
    for section in REGISTRIES:  # `project.params` holds these sections as plain dicts
        for name in getattr(project.params, section):
            entry_key = f"{section}.{name}"
            declares_part = any(is_declared(key, [entry_key]) for key in stage.params)
            if declares_part or section in stage.params:
                fields += walk_fields(project.entry(section, name), f"{entry_key}.")
    for key, value, metadata in fields:
        if is_declared(key, stage.params):
            yield key, value, metadata


def _remove_outputs_of_former_stages(project: Project) -> None:
    """Delete the stamp and the unedited outputs of each stage that the graph no longer has.

    The hypotheses of a decoder that is no longer listed would pass for those of the present model.
    """
    current_stamps = {Path(stage.stamp) for stage in project.graph.values()}
    current_outs = {out for stage in project.graph.values() for out in stage.outs}
    for stamp in set(Path(STAMPS).glob("[!.]*.json")) - current_stamps:
        for out, digest in read_json(stamp)["outs"].items():
            if out not in current_outs and project.files.digest(Path(out)) == digest:
                remove(Path(out))
                with contextlib.suppress(OSError):  # the folder holds something else
                    Path(out).parent.rmdir()
        remove(stamp)
