"""The command that writes a model as ONNX."""

from pathlib import Path
from typing import Annotated

import typer

from asrlab.cli.speech import Model


def export(
    model: Model,
    out: Annotated[Path, typer.Argument(help="The folder to make.")],
) -> None:
    """Write a bundle as ONNX graphs, checked against PyTorch. `transcribe` takes OUT as MODEL."""
    from asrlab.inference.exported import require_package

    for name in ("onnx", "onnxruntime"):
        require_package(name)
    from asrlab.inference.export.folder import export_bundle

    difference = export_bundle(model, out)
    size = sum(file.stat().st_size for file in out.iterdir()) / 1e6
    print(f"{out} has {size:.1f} MB, and is within {difference:.1e} of PyTorch.")
