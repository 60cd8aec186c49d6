"""The commands around a training run."""

from pathlib import Path
from typing import Annotated

import typer

from asrlab.cli.project import Json, RecipeArguments
from asrlab.core.errors import AsrlabError


def bench(
    arguments: RecipeArguments = None,
    steps: Annotated[int, typer.Option(min=1, max=10_000, help="Timed after a warm-up.")] = 10,
    seconds: Annotated[tuple[float, float], typer.Option(help="Shortest, longest clip.")] = (2, 8),
    as_json: Json = False,
) -> None:
    """Time training steps on generated batches. Needs no corpus, and changes no file.

    NAME is a recipe or a file; without one, params.yaml if it is here. For example:
    asrlab bench aishell_u2 precision=bf16 processes=4
    """
    from asrlab.project.bench import run_bench

    if not 0.1 <= seconds[0] <= seconds[1] <= 300:
        raise AsrlabError("--seconds takes the shortest clip and then the longest, from 0.1 to 300")
    run_bench(arguments or [], {"steps": steps, "seconds": seconds, "json": as_json})


def bundle(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint, or a run's folder of them.")],
    out: Annotated[Path, typer.Argument(help="The folder to make.")],
    lm: Annotated[Path | None, typer.Option(help="An ARPA file; adds beam search.")] = None,
) -> None:
    """Make a checkpoint into a bundle that transcribes. Training can go on meanwhile."""
    from asrlab.project.snapshot import bundle_checkpoint

    step = bundle_checkpoint(checkpoint, out, lm)
    print(f"{out} has the weights of step {step}.")


def join() -> None:
    """Be one more node of this project's run with training.nodes above 1."""
    from asrlab.launch import torchrun
    from asrlab.pipeline.project import require_project

    require_project()
    torchrun.join(Path.cwd())
