"""`asrlab export`: writing a model as ONNX."""

from pathlib import Path
from typing import Annotated

import typer

from asrlab.cli.arguments import NewFolder
from asrlab.core.progress import progress


def export(
    model: Annotated[Path, typer.Argument(help="A bundle, such as results/model.")],
    out: NewFolder,
    int8: Annotated[bool, typer.Option("--int8", help="8-bit weights: a smaller folder.")] = False,
) -> None:
    """Write a bundle as ONNX graphs, checked against PyTorch. `transcribe` takes OUT as MODEL."""
    from asrlab.runtime.onnx_session import require_package

    for name in ("onnx", "onnxruntime"):
        require_package(name)
    with progress("exporting", None):
        from asrlab.export.folder import export_bundle
        from asrlab.project.cards import add_run_scores

        difference = export_bundle(model, out, int8)
        add_run_scores(model, out)
    megabytes = sum(file.stat().st_size for file in out.iterdir()) / 1e6
    print(f"{out} has {megabytes:.1f} MB, and differs from PyTorch by at most {difference:.1e}.")
