"""The settings with which `transcribe`, `align` and `score` read a list that they are given."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from asrlab.core.errors import AsrlabError
from asrlab.core.files import require_encoding
from asrlab.corpora.layouts.config import CustomConfig

T = TypeVar("T")


def read_with_settings(path: Path, encoding: str | None, read: Callable[[CustomConfig], T]) -> T:
    """Call `read` with the settings for the list at `path`. `encoding` comes from a flag.

    In a project, its `corpora.custom` params apply to the lists of its corpus, and to any other
    that cannot be read without them. So a manifest or a file of hypotheses reads the same anywhere.
    """
    override = {"encoding": require_encoding(encoding)} if encoding else {}
    default = CustomConfig().model_copy(update=override)
    project_config, corpus_root = _project_settings()
    project_config = project_config.model_copy(update=override)
    if corpus_root and path.resolve().is_relative_to(corpus_root.resolve()):
        first, second = project_config, default
    else:
        first, second = default, project_config
    try:
        return read(first)
    except AsrlabError as error:
        if first == second:
            raise
        try:
            return read(second)
        except AsrlabError:
            raise error from None


def _project_settings() -> tuple[CustomConfig, Path | None]:
    """Return the `corpora.custom` params of the project here, and the corpus that it names."""
    if not (Path("params.yaml").is_file() and Path("dvc.yaml").is_file()):
        return CustomConfig(), None
    from asrlab.pipeline.project import Project
    from asrlab.stages.params import parse_entry

    try:
        project = Project()
        values = dict(parse_entry(project.params, "corpora", "custom"))
    except AsrlabError:  # faulty params stop a run, but not the use of a model
        return CustomConfig(), None
    config = CustomConfig().model_copy(update=values | {"lists": {}})  # the command names the list
    return config, project.corpus_root if project.corpus_dir else None
