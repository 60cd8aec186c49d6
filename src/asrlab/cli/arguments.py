"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Language = Annotated[str | None, typer.Option(help="The spoken language, such as nl.")]
RecipeArguments = Annotated[list[str] | None, typer.Argument(metavar="[NAME] [KEY=VALUE]...")]
NewFolder = Annotated[Path, typer.Argument(help="The folder to make.")]
