"""Arguments and options that several commands take."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from asrlab.runtime.hotword_lists import read_hotword_file, split_phrases

_LOOKS_LIKE_A_PATH = re.compile(r"/|\.\w{2,4}$")  # has a folder or a file ending

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Model = Annotated[
    str,
    typer.Argument(
        help="A bundle such as results/model, an export, or a Hugging Face id or folder."
    ),
]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
Language = Annotated[str | None, typer.Option(help="The spoken language, such as nl.")]
Decoder = Annotated[str | None, typer.Option(help="Default: the bundle's first.")]
LanguageModelFile = Annotated[
    Path | None, typer.Option(help="An ARPA file, in place of the bundle's.")
]
Hotwords = Annotated[
    str | None, typer.Option(help="A file with a phrase per line, or phrases with commas.")
]
Precision = Annotated[
    Literal["auto", "fp32", "bf16", "fp16"], typer.Option(help="Of the encoder on a GPU.")
]
Vad = Annotated[
    bool | None, typer.Option(help="Leave out audio in which the detector finds no speech.")
]
CorpusPath = Annotated[Path, typer.Argument(help="A corpus's folder, or one list.")]
CorpusKind = Annotated[
    str | None, typer.Option("--corpus", help="Its kind. Default: tell from the files.")
]
Encoding = Annotated[
    str | None,
    typer.Option(help="Of transcripts without a byte-order mark, such as windows-1252."),
]
RecipeArguments = Annotated[list[str] | None, typer.Argument(metavar="[NAME] [KEY=VALUE]...")]
NewFolder = Annotated[Path, typer.Argument(help="The folder to make.")]


def read_hotwords(value: str | None) -> list[str]:
    """Return the phrases of `--hotwords`: those of a file, or the parts between commas.

    A value that looks like a path is read as one, so that a mistyped name is an error.
    """
    if not value:
        return []
    looks_like_a_path = "," not in value and _LOOKS_LIKE_A_PATH.search(value)
    if os.path.isfile(value) or looks_like_a_path:
        return read_hotword_file(Path(value))
    return split_phrases(value)
