"""The commands that work on a project: `init`, `recipe`, `status`, `summary` and `check`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from asrlab.cli.arguments import (
    CorpusKind,
    CorpusPath,
    Decoder,
    Device,
    Encoding,
    Json,
    Language,
    RecipeArguments,
)
from asrlab.core.console import escape_controls
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.progress import progress


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is not there.")],
    update: Annotated[
        bool,
        typer.Option(
            "--update", help="Fit a project, or a checkout's params.yaml, to this version."
        ),
    ] = False,
) -> None:
    """Make a pipeline project, in a git repository of its own. Never replaces a file of yours."""
    from asrlab.project.init import create_project, update_project

    if not update:
        create_project(folder)
        print(f"{folder} is ready. Run `snakemake --cores all` there.")
        return
    changed_files = update_project(folder)
    if changed_files:
        print(f"Updated {', '.join(changed_files)}.")
    else:
        print(f"{folder} is up to date.")


def recipe(arguments: RecipeArguments = None) -> None:
    """List recipes, or rewrite params.yaml from the defaults, a recipe and overrides.

    NAME is a built-in recipe or a YAML file. To keep your present settings and change a few,
    name params.yaml itself.
    """
    from asrlab.project.recipes import apply_recipe, describe_recipes, split_arguments

    if not arguments:
        for name, description in describe_recipes().items():
            print(f"{name:<26}{description}")
        return
    name, overrides = split_arguments(arguments, "default")
    changes = apply_recipe(name, overrides)
    for key, (old, new) in changes.items():
        old_text = json.dumps(old, ensure_ascii=False)
        new_text = json.dumps(new, ensure_ascii=False)
        print(f"{key}: {old_text} -> {new_text}")
    if not changes:
        print("No value in params.yaml changed.")


def status() -> None:
    """Show what would rerun, and why."""
    from asrlab.pipeline import scan
    from asrlab.pipeline.project import Project
    from asrlab.pipeline.stamps import stale_stages, unrecorded_stages

    project = Project()
    project.check_entries()
    with progress("looking for changes", None):
        scanned = scan.compute(project, remember=False)
        stale = stale_stages(project, scanned)
        unrecorded = unrecorded_stages(project, scanned)
    for name, reason in stale.items():
        print(f"{name:<{max(map(len, stale)) + 2}}{reason}")
    if unrecorded:
        print(
            f"dvc.lock is behind the results of {first_few(unrecorded)}. Before you commit or "
            "push, run `snakemake --cores all`, which records them."
        )
    if not stale and not unrecorded:
        print("Everything is up to date.")


def summary(
    as_json: Json = False,
    units: Annotated[int | None, typer.Option(min=2, help="Size of the text vocabulary.")] = None,
) -> None:
    """Show the layers and parameter count of the configured model. Needs no corpus."""
    with progress("building the model", None):
        from asrlab.pipeline.project import Project
        from asrlab.project.summary import summarize

        found = summarize(Project(), units)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    print(f"{found['model']}, on {found['feature_dim']} features per frame")
    for head, size in found["units"].items():
        print(f"{head} units: {size['size']:,} ({size['from']})")
    for layer in found["layers"]:
        print(f"  {layer['name']:<30}{layer['type']:<20}{layer['parameters']:>14,}")
    print(f"{'parameters':<52}{found['parameters']:>14,}")


def check(
    path: CorpusPath,
    as_json: Json = False,
    corpus: CorpusKind = None,
    encoding: Encoding = None,
    model: Annotated[
        str | None, typer.Option(help="Transcribe with it, and rank the transcripts that differ.")
    ] = None,
    decoder: Decoder = None,
    language: Language = None,
    device: Device = "auto",
) -> None:
    """Read a corpus as the pipeline would, and report what it holds and what is wrong with it."""
    from asrlab.cli.check_report import format_report
    from asrlab.project.check import check_corpus

    engine = None
    if model:
        from asrlab.runtime.recognizer import load_engine

        with progress("loading the model", None):
            engine = load_engine(model, device, decoder, language=language)
    elif decoder or language:
        raise AsrlabError("--decoder and --language are for --model")
    with progress("reading the corpus", None):
        report = check_corpus(path, corpus, encoding, engine)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print(escape_controls("\n".join(format_report(report))))
