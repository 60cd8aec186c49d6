"""`asrlab export`: writing a model for another runtime."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from asrlab.cli.arguments import NewFolder
from asrlab.core.progress import progress

Source = Annotated[
    str,
    typer.Argument(
        help="A bundle such as results/model. All formats except onnx also take a public model."
    ),
]
Format = Annotated[
    Literal["onnx", "sherpa", "transformers", "ctranslate2"],
    typer.Option(
        "--format",
        case_sensitive=False,
        help="sherpa: a CTC model for sherpa-onnx. transformers: a tuned Whisper or wav2vec2. "
        "ctranslate2: Whisper for faster-whisper.",
    ),
]


def export(
    model: Source,
    out: NewFolder,
    int8: Annotated[bool, typer.Option("--int8", help="8-bit weights: a smaller folder.")] = False,
    format_name: Format = "onnx",
) -> None:
    """Write a model as ONNX graphs, or for another runtime, checked against PyTorch.

    `transcribe` takes OUT as MODEL, unless it is for sherpa-onnx.
    """
    from asrlab.project.cards import add_run_scores

    with progress("exporting", None):
        difference = _exporter(format_name)(model, out, int8)
        add_run_scores(Path(model), out)
    megabytes = sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6
    print(f"{out} has {megabytes:.1f} MB, and differs from PyTorch by at most {difference:.1e}.")


def _exporter(format_name: str) -> Callable[[str, Path, bool], float]:
    """Import the function that writes a format. Each needs only its own libraries."""
    if format_name == "transformers":
        from asrlab.export.checkpoint import export_transformers

        return export_transformers
    if format_name == "ctranslate2":
        from asrlab.export.ctranslate2 import export_ctranslate2

        return export_ctranslate2
    from asrlab.runtime.onnx_session import require_package

    for name in ("onnx", "onnxruntime"):
        require_package(name)
    from asrlab.export.folder import export_bundle
    from asrlab.export.sherpa import export_sherpa

    if format_name == "sherpa":
        return export_sherpa
    return lambda model, out, int8: export_bundle(Path(model), out, int8)
