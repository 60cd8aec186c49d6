"""The commands around a training run: `bench`, `bundle` and `join`."""

from pathlib import Path
from typing import Annotated

import typer

from asrlab.cli.arguments import Json, NewFolder, RecipeArguments
from asrlab.core.errors import AsrlabError
from asrlab.core.progress import progress

_MIN_CLIP_SECONDS = 0.1
_MAX_CLIP_SECONDS = 300


def bench(
    arguments: RecipeArguments = None,
    steps: Annotated[int, typer.Option(min=1, max=10_000, help="Timed after a warm-up.")] = 10,
    seconds: Annotated[
        tuple[float, float] | None,
        typer.Option(help="Shortest, longest clip. Default: 2 8; to fit, the longest allowed."),
    ] = None,
    fit: Annotated[
        bool, typer.Option("--fit", help="Find the largest batching.size that the GPUs hold.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Time training steps on generated batches. Needs no corpus, and changes no file.

    NAME is a recipe or a file; without one, params.yaml if it is here. For example:
    asrlab bench aishell_u2 precision=bf16 processes=4
    """
    from asrlab.project.bench import run_bench

    if seconds and not _MIN_CLIP_SECONDS <= seconds[0] <= seconds[1] <= _MAX_CLIP_SECONDS:
        raise AsrlabError(
            "--seconds takes the shortest clip and then the longest, "
            f"from {_MIN_CLIP_SECONDS} to {_MAX_CLIP_SECONDS}"
        )
    run_bench(arguments or [], {"steps": steps, "seconds": seconds, "fit": fit, "json": as_json})


def bundle(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint, or a run's folder of them.")],
    out: NewFolder,
    lm: Annotated[Path | None, typer.Option(help="An ARPA file; adds beam search.")] = None,
    lexicon: Annotated[
        Path | None, typer.Option(help="A folder such as data/lexicon; adds lexicon search.")
    ] = None,
) -> None:
    """Make a checkpoint into a bundle that transcribes. Training can go on meanwhile."""
    with progress("writing the bundle", None):
        from asrlab.project.snapshot import bundle_checkpoint

        step = bundle_checkpoint(checkpoint, out, lm, lexicon)
    print(f"{out} has the weights of step {step}.")


def join() -> None:
    """Be one more node of this project's run with training.nodes above 1."""
    from asrlab.launch import torchrun
    from asrlab.pipeline.project import require_project

    require_project()
    torchrun.join(Path.cwd())
