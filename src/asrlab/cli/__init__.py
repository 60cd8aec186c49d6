"""The `asrlab` command: arguments, output and exit codes.

Each command imports the code that does its work inside its body, so that `--help` and the quick
commands do not wait for torch, pandas or DVC.
"""

import io
import sys

import typer

from asrlab.cli import card, compare, export, project, score, serve, speech, training
from asrlab.core.console import plain_errors, start_logging
from asrlab.core.light_install import explain_missing_packages
from asrlab.core.threads import limit_spinning

app = typer.Typer(
    help="Train, score and use speech recognisers. `snakemake --cores all` runs the pipeline.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    project.init,
    project.check,
    project.recipe,
    project.status,
    project.summary,
    speech.transcribe,
    speech.align,
    serve.serve,
    score.evaluate,
    score.score,
    compare.compare,
    training.bench,
    training.bundle,
    export.export,
    card.card,
    training.join,
):
    app.command()(command)


def main() -> None:
    """Run the command that `sys.argv` names. A user's mistake ends it with status 2."""
    limit_spinning()
    start_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):  # transcripts are not ASCII, but a locale can be
        sys.stdout.reconfigure(errors="backslashreplace")
    with plain_errors(), explain_missing_packages("this"):
        app(prog_name="asrlab")
