"""The model bundle: a folder with everything that transcribing needs, under relative names."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrlab.audio.config import FeatureConfig
from asrlab.core.config import Settings, option, parse
from asrlab.core.errors import AsrlabError, blame, check_version
from asrlab.core.files import atomic, link_or_copy, read_json, write_json
from asrlab.runtime.checksums import verify_checksums, write_checksums
from asrlab.runtime.weight_references import FETCHED_FOLDER, read_references
from asrlab.text.normalize import TextConfig, as_stored
from asrlab.text.vocab import PHONE_FILE, PIECES_FILE, SUBWORD_UNITS, TEXT_FILE, Unit

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
NORMALIZER_FILE = "mean_std.npz"
LM_FILE = "lm.arpa"
MAPPED_LM_FILE = "lm.ngrams"
LEXICON_FOLDER = "lexicon"
EXPORT_FILE = "export.json"
SHERPA_FILE = "sherpa.json"
CTRANSLATE2_FILE = "model.bin"
CTRANSLATE2_SETTINGS_FILE = "asrlab.json"  # a bundle's config.json; CTranslate2 has its own


class BundleConfig(Settings):
    """A bundle's `config.json`: the params that transcribing needs, as they were in training."""

    format_version: int = FORMAT_VERSION
    model: str = ""
    model_settings: dict[str, Any] = option({})
    heads: list[str] = option(["text"])
    vocab_unit: Unit = "char"
    sample_rate: int = option(16000, ge=4000, le=96000)
    features: FeatureConfig = FeatureConfig()
    text: TextConfig = TextConfig()
    language: str | None = None  # a code such as `nl`; None: not stated
    decoders: list[str] = option(["greedy"], min_length=1)
    searches: dict[str, Any] = option({})
    has_lm: bool = False
    piece_seconds: float = option(15.0, ge=1, le=150)
    vad: bool = True  # the voice detector keeps other sounds from giving words
    lineage: list[dict[str, Any]] = option([])  # the weights and checkpoints that it came from


def parse_bundle_config(values: dict[str, Any]) -> BundleConfig:
    """Validate a stored `config.json`. An older one keeps the normaliser that it was made with."""
    text = values.get("text", {})
    if isinstance(text, dict):
        values = {**values, "text": as_stored(text)}
    return parse(BundleConfig, values)


# The keys that stages after `train` fill in.
DECODING_KEYS = {"decoders", "searches", "has_lm", "piece_seconds", "vad"}


@dataclass(frozen=True)
class Bundle:
    """A model's settings, and where its files are."""

    config: BundleConfig
    weights: Path
    normalizer: Path
    vocab: Path  # a folder
    lm: Path | None = None  # an ARPA file, which may have its memory-mapped form beside it
    export: Path | None = None  # an export's `EXPORT_FILE` or `CTRANSLATE2_FILE`, for `weights`
    lexicon: Path | None = None  # a folder of pronunciations, for the lexicon search
    checkpoint: Path | None = None  # a public model's folder, which takes the place of `weights`
    pretrained: Path | None = None  # the fetched checkpoint's folder, which `weights` may refer to


def mapped_lm_path(arpa_path: Path) -> Path:
    """Return where an ARPA file's memory-mapped form is, if it has one."""
    return arpa_path.with_suffix(Path(MAPPED_LM_FILE).suffix)


def find_lexicon(folder: Path) -> Path | None:
    """Return a lexicon's `folder`, or None if it is absent or empty."""
    if _lexicon_files(folder):
        return folder
    return None


def _lexicon_files(folder: Path) -> list[Path]:
    """Return the files of a lexicon's folder, without the hidden ones that Snakemake leaves."""
    return sorted(folder.glob("[!.]*"))


def write_bundle(folder: Path, bundle: Bundle, with_weights: bool = True) -> None:
    """Copy a bundle's files into `folder`, which is replaced as a whole or not at all.

    `with_weights` is false for a run's folder and for an export, whose weights are in checkpoints
    and in graphs.
    """
    config = bundle.config.model_copy(update={"has_lm": bundle.lm is not None})
    files = {NORMALIZER_FILE: bundle.normalizer, TEXT_FILE: bundle.vocab / TEXT_FILE}
    if "phone" in config.heads:
        files[PHONE_FILE] = bundle.vocab / PHONE_FILE
    if config.vocab_unit in SUBWORD_UNITS:
        files[PIECES_FILE] = bundle.vocab / PIECES_FILE
    if with_weights:
        files[WEIGHTS_FILE] = bundle.weights
    if bundle.lm:
        files[LM_FILE] = bundle.lm
        if mapped_lm_path(bundle.lm).is_file():  # the first release wrote none
            files[MAPPED_LM_FILE] = mapped_lm_path(bundle.lm)
    if bundle.lexicon:
        for path in _lexicon_files(bundle.lexicon):
            files[f"{LEXICON_FOLDER}/{path.name}"] = path
    fetched = _fetched_files(bundle) if with_weights else []
    for path in [*files.values(), *fetched]:
        if not path.is_file():
            raise AsrlabError(f"{path}: is missing, and the bundle needs it")
    with atomic(folder) as partial:
        write_json(partial / CONFIG_FILE, config.model_dump())
        for name, path in files.items():
            (partial / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, partial / name)
        for path in fetched:
            link_or_copy(path, partial / FETCHED_FOLDER / path.name)
        write_checksums(partial)


def _fetched_files(bundle: Bundle) -> list[Path]:
    """Return the files of the fetched checkpoint that hold some of the bundle's weights."""
    if not bundle.pretrained or not bundle.pretrained.is_dir():
        return []
    names = {reference.file for reference in read_references(bundle.weights).values()}
    return [bundle.pretrained / name for name in sorted(names)]


def require_free(folder: Path) -> None:
    """Refuse `folder` as the place for a new bundle, unless it is absent or empty."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise AsrlabError(f"{folder}: exists already; remove it, or name another folder")
    if folder.resolve() == Path.cwd():  # replacing it would leave the shell in a deleted folder
        raise AsrlabError(f"{folder}: is the current folder; name a new one")


def _settings_file(folder: Path) -> Path:
    """Return the file with the `BundleConfig` of a bundle or an export that asrlab runs."""
    if (folder / CTRANSLATE2_SETTINGS_FILE).is_file():
        return folder / CTRANSLATE2_SETTINGS_FILE
    if (folder / CTRANSLATE2_FILE).is_file() and not (folder / WEIGHTS_FILE).exists():
        raise AsrlabError(
            f"{folder}: is a CTranslate2 model without {CTRANSLATE2_SETTINGS_FILE}. Name the "
            "model that it was made from, or give that to `asrlab export --format ctranslate2`."
        )
    if (folder / CONFIG_FILE).is_file():
        return folder / CONFIG_FILE
    if (folder / SHERPA_FILE).is_file():
        raise AsrlabError(
            f"{folder}: is an export for sherpa-onnx, which asrlab does not run. Name the bundle "
            "that it was made from."
        )
    raise AsrlabError(
        f"{folder}: not a model bundle, which is a folder with a {CONFIG_FILE}. "
        "The pipeline writes one to results/model."
    )


def read_bundle(folder: Path, exports: bool = True) -> Bundle:
    """Read a bundle's settings and locate its files. Without `exports`, refuse an export."""
    path = _settings_file(folder)
    values = read_json(path)
    check_version(values.get("format_version"), FORMAT_VERSION, path)
    with blame(path):
        config = parse_bundle_config(values)
    verify_checksums(folder)
    lm = folder / LM_FILE if config.has_lm else None
    export = None
    if path.name == CTRANSLATE2_SETTINGS_FILE:
        export = folder / CTRANSLATE2_FILE
    elif not (folder / WEIGHTS_FILE).exists() and any(folder.glob("*.onnx")):
        export = folder / EXPORT_FILE
    if export and not exports:
        raise AsrlabError(f"{folder}: is an export already; name the bundle that it was made from")
    lexicon = find_lexicon(folder / LEXICON_FOLDER)
    weights = folder / WEIGHTS_FILE
    normalizer = folder / NORMALIZER_FILE
    fetched = folder / FETCHED_FOLDER
    return Bundle(config, weights, normalizer, folder, lm, export, lexicon, pretrained=fetched)
