"""`asrlab card`: adding scores and a licence to a model card."""

from pathlib import Path
from typing import Annotated

import typer


def card(
    model: Annotated[Path, typer.Argument(help="An export, or a copy of a bundle.")],
    scores: Annotated[
        Path | None, typer.Option(help="This model's results, or the --out folder of evaluate.")
    ] = None,
    licence: Annotated[str | None, typer.Option(help="The model's own, such as mit.")] = None,
) -> None:
    """Write a model's card, README.md, again from its card.json, with any scores and licence."""
    from asrlab.project.cards import update_card

    update_card(model, scores, licence)
    print(f"{model / 'README.md'} is up to date.")
