"""The commands that work on a project and its files."""

import json
from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RecipeArguments = Annotated[list[str] | None, typer.Argument(metavar="[NAME] [KEY=VALUE]...")]


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is not there.")],
    update: Annotated[
        bool, typer.Option("--update", help="Fit a project to the installed version.")
    ] = False,
) -> None:
    """Make a pipeline project, in a git repository of its own. Never replaces a file of yours."""
    from asrlab.project.init import create_project, update_project

    if not update:
        create_project(folder)
        print(f"{folder} is ready. Run `snakemake --cores all` there.")
    elif names := update_project(folder):
        print(f"Updated {', '.join(names)}.")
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
    changes = apply_recipe(*split_arguments(arguments, "default"))
    for key, values in changes.items():
        old, new = (json.dumps(value, ensure_ascii=False) for value in values)
        print(f"{key}: {old} -> {new}")
    if not changes:
        print("No value in params.yaml changed.")


def status() -> None:
    """Show what would rerun, and why."""
    from asrlab.pipeline import scan
    from asrlab.pipeline.project import Project
    from asrlab.pipeline.stamps import stale_stages

    project = Project()
    project.check_entries(remember=False)
    stale = stale_stages(project, scan.compute(project, remember=False))
    for name, reason in stale.items():
        print(f"{name:<{max(map(len, stale)) + 2}}{reason}")
    if not stale:
        print("Everything is up to date.")


def summary(
    as_json: Json = False,
    units: Annotated[int | None, typer.Option(min=2, help="Size of the text vocabulary.")] = None,
) -> None:
    """Show the layers and parameter count of the configured model. Needs no corpus."""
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
    path: Annotated[Path, typer.Argument(help="A corpus's folder, or one list.")],
    as_json: Json = False,
    corpus: Annotated[
        str | None, typer.Option(help="Its kind. Default: tell from the files.")
    ] = None,
) -> None:
    """Read a corpus as the pipeline would, and report what it holds and what is wrong with it."""
    from asrlab.cli.check_report import format_report
    from asrlab.project.check import check_corpus

    report = check_corpus(path, corpus)
    print(json.dumps(report, indent=2) if as_json else "\n".join(format_report(report)))


def score(
    ref: Annotated[Path, typer.Argument(help="References: JSON lines, Kaldi text or trn.")],
    hyp: Annotated[Path, typer.Argument(help="Hypotheses, in any of those formats.")],
    as_json: Json = False,
    exact: Annotated[bool, typer.Option("--exact", help="Count case and punctuation.")] = False,
) -> None:
    """Word and character error rates of HYP against REF, matched by id."""
    from asrlab.scoring.files import score_files

    found = score_files(ref, hyp, exact)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    for rate, units, prefix in (("wer", "words", ""), ("cer", "characters", "character_")):
        kinds = ("substitutions", "deletions", "insertions")
        edits = ", ".join(f"{found[prefix + kind]} {kind}" for kind in kinds)
        print(f"{rate.upper()} {found[rate]:.2f}% ({edits}; {found[units]} {units})")
