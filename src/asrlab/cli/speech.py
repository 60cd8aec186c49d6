"""The arguments of `transcribe` and `align`. `batch.py` and `live.py` do their work."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from asrlab.cli.arguments import (
    Decoder,
    Device,
    Encoding,
    Hotwords,
    Language,
    LanguageModelFile,
    Model,
    Precision,
    Vad,
    read_hotwords,
)
from asrlab.cli.startup import lasting_objects
from asrlab.core.errors import AsrlabError
from asrlab.core.progress import progress

_STANDARD_INPUT = "-"

FormatName = Annotated[
    Literal["text", "json", "srt", "vtt", "ctm", "textgrid"],
    typer.Option("--format", case_sensitive=False, help="JSON is one object per line."),
]
OutputDir = Annotated[Path | None, typer.Option(help="Write a file per recording to this folder.")]
CorpusDir = Annotated[
    Path | None, typer.Option(help="What a list's paths are relative to, if not to it.")
]


def transcribe(
    model: Model,
    audio: Annotated[
        list[str], typer.Argument(help="Files, folders, and lists that `check` reads.")
    ],
    format_name: FormatName = "text",
    output_dir: OutputDir = None,
    language: Language = None,
    decoder: Decoder = None,
    nbest: Annotated[
        int, typer.Option(min=1, help="Hypotheses to print, up to the beam's size.")
    ] = 1,
    lm: LanguageModelFile = None,
    lm_weight: Annotated[float | None, typer.Option(help="0 turns the LM off.")] = None,
    word_bonus: Annotated[float | None, typer.Option(help="Added for each word.")] = None,
    blank_penalty: Annotated[float | None, typer.Option(help="Taken off CTC's blank.")] = None,
    known_words: Annotated[bool | None, typer.Option(help="Give only the LM's words.")] = None,
    hotwords: Hotwords = None,
    hotword_bonus: Annotated[float | None, typer.Option(help="Per character.")] = None,
    channels: Annotated[Literal["mix", "separate"], typer.Option(help="Of each file.")] = "mix",
    stream: Annotated[
        bool, typer.Option("--stream", help="Decode as if live. AUDIO - is standard input.")
    ] = False,
    chunk: Annotated[int | None, typer.Option(help="Of --stream, in encoder frames.")] = None,
    rate: Annotated[int | None, typer.Option(help="Of bare PCM. Default: the model's.")] = None,
    corpus_dir: CorpusDir = None,
    encoding: Encoding = None,
    device: Device = "auto",
    precision: Precision = "auto",
    vad: Vad = None,
) -> None:
    """Print `path<TAB>text` for each file. A bad file is reported, and the rest are transcribed."""
    reads_standard_input = _STANDARD_INPUT in audio
    if not stream and chunk is not None:
        raise AsrlabError("--chunk needs --stream")
    if reads_standard_input and (len(audio) > 1 or channels == "separate"):
        raise AsrlabError("standard input is one mono stream, and cannot be mixed with files")
    if rate is not None and not reads_standard_input:
        raise AsrlabError("--rate is for standard input; a file says its own")
    with lasting_objects():
        from asrlab.cli import batch, live
        from asrlab.cli.output import Output
        from asrlab.runtime.recognizer import load_engine
        from asrlab.search.base import is_beam_search

    sources = batch.list_sources(audio, corpus_dir, encoding, needs_text=False)
    output = Output(format_name, output_dir, sources)
    search_options = {
        "lm_weight": lm_weight,
        "word_bonus": word_bonus,
        "blank_penalty": blank_penalty,
        "known_words": known_words,
        "hotword_bonus": hotword_bonus,
    }
    given = {key: value for key, value in search_options.items() if value is not None}
    with progress("loading the model", None), lasting_objects():
        phrases = read_hotwords(hotwords)
        engine = load_engine(model, device, decoder, lm, phrases, precision, language, vad, **given)
    if nbest > 1 and not is_beam_search(engine.name):
        raise AsrlabError(f"--nbest needs a beam search, not {engine.name}")
    if reads_standard_input and stream:
        live.transcribe_input(engine, rate, chunk, nbest, output)
    elif reads_standard_input:
        live.transcribe_whole_input(engine, rate, nbest, output)
    else:
        groups = [source.channels() if channels == "separate" else [source] for source in sources]
        batch.transcribe(engine, groups, nbest, stream, chunk, output)
    output.exit_if_failed()


def align(
    model: Model,
    audio: Annotated[str, typer.Argument(help="An audio file, or a list or corpus with texts.")],
    text_file: Annotated[
        Path | None, typer.Argument(help="The transcript of the audio file.")
    ] = None,
    format_name: FormatName = "ctm",
    output_dir: OutputDir = None,
    language: Language = None,
    corpus_dir: CorpusDir = None,
    encoding: Encoding = None,
    device: Device = "auto",
    vad: Vad = None,
) -> None:
    """Find when each word of a known text is spoken. An item that fails does not stop the rest."""
    with lasting_objects():
        from asrlab.cli import batch
        from asrlab.cli.output import Output

    sources = batch.list_sources([audio], corpus_dir, encoding, needs_text=text_file is None)
    output = Output(format_name, output_dir, sources)
    batch.align_all(model, device, language, vad, sources, text_file, encoding, output)
    output.exit_if_failed()
