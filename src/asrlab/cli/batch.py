"""Going through many recordings: results to standard output or files, errors to standard error."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_text, write_bytes
from asrlab.pipeline.project import Project
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.align import align, require_ctc
from asrlab.runtime.bundle import read_bundle
from asrlab.runtime.engine import Engine
from asrlab.runtime.formats import FORMATS
from asrlab.runtime.inputs import Source, find_sources
from asrlab.runtime.recordings import transcribe_recordings
from asrlab.runtime.stream import ENDPOINT_SECONDS, Stream, stream_recording
from asrlab.runtime.transcript import Transcript
from asrlab.search.config import DecodingConfig


def list_sources(names: Sequence[str], corpus_dir: Path | None) -> list[Source]:
    @cache
    def project_corpus() -> list[Path]:
        return [Project().corpus_root] if Path("dvc.yaml").is_file() else []

    def find_audio(manifest: Path, name: str) -> Path:
        """Beside the manifest, else from here, else in the corpus of the project that we are in."""
        if corpus_dir:
            return corpus_dir / name
        for folder in (manifest.parent, Path()):
            if os.path.exists(folder / name):
                return folder / name
        places = (folder / name for folder in project_corpus())
        return next((path for path in places if os.path.exists(path)), manifest.parent / name)

    return list(find_sources(names, find_audio))


class Output:
    def __init__(self, name: str, folder: Path | None, sources: Sequence[Source]) -> None:
        self.name = name
        self.folder = folder
        self._format = FORMATS[name]
        self._failed = False
        good = [source for source in sources if not source.error]
        if not folder and not self._format.joins and len(good) > 1:
            raise AsrlabError(f"{name} holds one recording per file, so name an --output-dir")
        owners: dict[Path, Source] = {}
        for source in good if folder or name == "ctm" else ():
            if (other := owners.setdefault(self._file(source), source)) != source:
                raise AsrlabError(
                    f"{other.name} and {source.name} would both be called {source.stem} in the "
                    "output; name a folder that holds both, or give them ids in a manifest"
                )
        if taken := [file for file in owners if folder and os.path.exists(file)]:
            raise AsrlabError(f"{taken[0]}: exists already; remove it, or name another folder")

    def _file(self, source: Source) -> Path:
        """An id cannot lead out of the folder."""
        parts = [re.sub(r"^\.+$|[\0\\]", "_", part) for part in source.stem.split("/")]
        return Path(self.folder or "", "/".join(parts).lstrip("/") + self._format.ending)

    def write(self, sources: Sequence[Source], results: Sequence[Transcript | AsrlabError]) -> None:
        """One recording, or its channels."""
        try:
            for result in results:
                if isinstance(result, AsrlabError):
                    raise result
            pairs = [(s, r) for s, r in zip(sources, results, strict=True) if isinstance(r, str)]
            content = self._format.render(pairs)
            if self.folder:
                write_bytes(self._file(sources[0]), content.encode(errors="surrogateescape"))
        except (AsrlabError, OSError) as error:
            log.error("error: %s", error)
            self._failed = True
        else:
            if not self.folder:
                show(content)

    def exit(self) -> None:
        if self._failed:
            raise SystemExit(2)


def show(text: str) -> None:
    """UTF-8 whatever the locale, and a file's name in the bytes that it came in."""
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()


def transcribe(
    engine: Engine,
    groups: Sequence[Sequence[Source]],
    nbest: int,
    stream: bool,
    chunk: int | None,
    output: Output,
) -> None:
    rate = engine.acoustic.rate
    recordings = (source.read(rate) for group in groups for source in group)

    def streamed() -> Iterator[Transcript | AsrlabError]:
        for blocks in recordings:
            live = Stream(engine, rate, chunk, ENDPOINT_SECONDS)
            try:
                yield stream_recording(live, blocks, nbest)
            except AsrlabError as error:
                yield error

    batched = transcribe_recordings(engine, recordings, DecodingConfig(), nbest)
    results = streamed() if stream else batched
    for group in groups:
        output.write(group, [next(results) for _ in group])


def align_all(
    model: Path, device: str, sources: Sequence[Source], text_file: Path | None, output: Output
) -> None:
    if text_file and len(sources) > 1:
        raise AsrlabError("TEXT_FILE goes with one audio file; a manifest has its own texts")
    given = read_text(text_file) if text_file else None
    acoustic = AcousticModel(read_bundle(model), device)
    require_ctc(acoustic)
    for source in sources:
        try:
            if source.error:
                raise source.error
            if (text := source.text if given is None else given) is None:
                raise AsrlabError(
                    f"{source.name}: has no text; name a TEXT_FILE or a manifest with texts"
                )
            output.write([source], [_align(acoustic, source, text)])
        except AsrlabError as error:
            output.write([source], [error])
    output.exit()


def _align(acoustic: AcousticModel, source: Source, text: str) -> Transcript:
    try:
        return align(acoustic, source.read(acoustic.rate), text)
    except AsrlabError as error:
        message = str(error).removeprefix(f"{source.name}: ")
        raise AsrlabError(f"{source.name}: {message}") from None
