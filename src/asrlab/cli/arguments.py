"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Model = Annotated[
    str,
    typer.Argument(
        help="A bundle such as results/model, an export, or a Hugging Face id or folder."
    ),
]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
Language = Annotated[str | None, typer.Option(help="The spoken language, such as nl.")]
RecipeArguments = Annotated[list[str] | None, typer.Argument(metavar="[NAME] [KEY=VALUE]...")]
NewFolder = Annotated[Path, typer.Argument(help="The folder to make.")]
