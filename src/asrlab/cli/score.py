"""`asrlab evaluate` and `asrlab score`: the error rates of any model, or of any system's texts."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from asrlab.cli.arguments import (
    CorpusKind,
    CorpusPath,
    Decoder,
    Device,
    Encoding,
    Hotwords,
    Json,
    Language,
    LanguageModelFile,
    Model,
    Precision,
    Vad,
    read_hotwords,
)
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.progress import progress

_EDIT_KINDS = ("substitutions", "deletions", "insertions")

Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write a report, and what `compare` reads.")
]
NormalizerName = Annotated[
    Literal["default", "numbers", "whisper", "exact", "project"],
    typer.Option(
        "--normalizer",
        help="default: no case or punctuation. numbers: digits spelt out too. whisper: as in that "
        "paper. exact: as written. project: the `text` params here.",
    ),
]


def evaluate(
    model: Model,
    path: CorpusPath,
    set_name: Annotated[
        str | None, typer.Option("--set", help="A subset, or dev or test. Default: all clips.")
    ] = None,
    out: Out = None,
    as_json: Json = False,
    language: Language = None,
    normalizer_name: NormalizerName = "default",
    decoder: Decoder = None,
    lm: LanguageModelFile = None,
    hotwords: Hotwords = None,
    audio: Annotated[
        bool, typer.Option("--audio", help="Put the worst clips' sound into the report.")
    ] = False,
    kind: CorpusKind = None,
    encoding: Encoding = None,
    device: Device = "auto",
    precision: Precision = "auto",
    vad: Vad = None,
) -> None:
    """Transcribe a corpus with MODEL, and give the error rates with their 95% intervals."""
    if audio and not out:
        raise AsrlabError("--audio is for the report, which needs --out")
    from asrlab.project.corpus import open_corpus
    from asrlab.project.evaluate import choose_clips, evaluate_model
    from asrlab.project.normalizers import choose_normalizer
    from asrlab.runtime.recognizer import load_engine
    from asrlab.scoring.evaluation import require_evaluation_folder, write_evaluation

    if out:
        require_evaluation_folder(out)
    corpus = open_corpus(path, kind, encoding)
    with progress("loading the model", None):
        engine = load_engine(
            model, device, decoder, lm, read_hotwords(hotwords), precision, language, vad
        )
    normalizer = choose_normalizer(normalizer_name, language or engine.acoustic.config.language)
    with progress("reading the corpus", None):
        clips, left_out = choose_clips(corpus, set_name)
    options = {"model": model, "corpus": str(path), "lm": lm and str(lm), "hotwords": hotwords}
    evaluation = evaluate_model(engine, corpus, clips, normalizer, options)
    faulty = sum(not record.spare for record in left_out)
    _print_figures({**evaluation.figures, "left_out": faulty}, as_json)
    if out:
        write_evaluation(out, evaluation)
        with progress("writing the report", None):
            from asrlab.report.evaluation import PAGE_FILE, embed_worst_clips, write_report

            media = embed_worst_clips(evaluation, corpus.root, clips) if audio else {}
            write_report(out, evaluation, left_out, media)
        log.info("wrote %s", out / PAGE_FILE)


def score(
    ref: Annotated[
        Path,
        typer.Argument(
            help="References: a list, a corpus, Kaldi text, trn, subtitles or plain text."
        ),
    ],
    hyp: Annotated[Path, typer.Argument(help="Hypotheses: the same, or what `transcribe` writes.")],
    out: Out = None,
    as_json: Json = False,
    language: Language = None,
    normalizer_name: NormalizerName = "default",
    exact: Annotated[bool, typer.Option("--exact", help="Count case and punctuation.")] = False,
    form: Annotated[
        Literal["kaldi", "plain"] | None,
        typer.Option("--format", help="Whether lines of text start with an id. Default: tell."),
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Of REF, such as windows-1252.")] = None,
    hyp_encoding: Annotated[str | None, typer.Option(help="Of HYP.")] = None,
) -> None:
    """Word and character error rates of HYP against REF, matched by id or path."""
    if exact and normalizer_name not in ("default", "exact"):
        raise AsrlabError(f"--exact is a normaliser, so it cannot go with {normalizer_name}")
    from asrlab.project.normalizers import choose_normalizer
    from asrlab.project.score import evaluate_files
    from asrlab.scoring.evaluation import MADE_BY, require_evaluation_folder, write_evaluation

    if out:
        require_evaluation_folder(out)
    normalizer = choose_normalizer("exact" if exact else normalizer_name, language)
    params: dict[str, Any] = {
        MADE_BY: "score",
        "model": str(hyp),
        "corpus": str(ref),
        "decoders": ["external"],
    }
    params |= {**normalizer.params, "language": language}
    with progress("reading the transcripts", None):
        evaluation = evaluate_files(
            ref, hyp, normalizer.apply, params, form, (encoding, hyp_encoding)
        )
    _print_figures(evaluation.figures, as_json, with_intervals=out is not None)
    if out:
        write_evaluation(out, evaluation)
        with progress("writing the report", None):
            from asrlab.report.evaluation import PAGE_FILE, write_report

            write_report(out, evaluation)
        log.info("wrote %s", out / PAGE_FILE)


def _print_figures(figures: Mapping[str, Any], as_json: bool, with_intervals: bool = True) -> None:
    if as_json:
        print(json.dumps(figures, indent=2))
        return
    print(_format_rate(figures, "wer", "words", key_prefix=""))
    print(_format_rate(figures, "cer", "characters", key_prefix="character_"))
    if with_intervals:
        print("\n".join(_describe_spread(figures)))


def _format_rate(scores: Mapping[str, Any], rate: str, units: str, key_prefix: str) -> str:
    """Return a line such as "WER 5.00% (1 substitutions, 0 deletions, 0 insertions; 20 words)"."""
    edits = ", ".join(f"{scores[key_prefix + kind]} {kind}" for kind in _EDIT_KINDS)
    return f"{rate.upper()} {scores[rate]:.2f}% ({edits}; {scores[units]} {units})"


def _describe_spread(figures: Mapping[str, Any]) -> Iterator[str]:
    """Yield the WER's confidence interval, and its range over the speakers."""
    utterances = f"{figures['utterances']:,} utterances"
    if figures["wer_interval"]:
        low, high = figures["wer_interval"]
        resampled = f"{utterances}, resampled by {figures['resampled']}"
        yield f"95% interval of the WER: {low:.2f} to {high:.2f} ({resampled})"
    else:
        yield f"The WER has no interval, as {utterances} are too few."
    if figures["speakers"] > 1:
        worst = figures["by_speaker"][0]
        best = figures["by_speaker"][-1]
        yield (
            f"WER of the {figures['speakers']:,} speakers: from {best['wer']:.2f} "
            f"({best['speaker']!r}) to {worst['wer']:.2f} ({worst['speaker']!r})"
        )
