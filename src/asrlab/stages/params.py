"""The schema of `params.yaml`. Its defaults are the committed file."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import PositiveInt

from asrlab.audio.config import AugmentConfig, FeatureConfig, NormalizerConfig
from asrlab.core import registry
from asrlab.core.config import Settings, option, parse
from asrlab.core.errors import AsrlabError, blame, check_version, nearest
from asrlab.data.config import FilterConfig, SamplerConfig
from asrlab.data.splits import SetsConfig
from asrlab.lm.config import LmConfig
from asrlab.report.config import ReportConfig
from asrlab.search.config import DecodingConfig
from asrlab.text.estimate import VocabConfig
from asrlab.text.normalize import TextConfig
from asrlab.text.phones import PhoneConfig
from asrlab.training.config import (
    OptimizerConfig,
    Precision,
    ScheduleConfig,
    SelectionConfig,
    TrainingConfig,
)

FORMAT_VERSION = 1

# Sections with an entry per module, which brings its own `Config`.
REGISTRIES: dict[str, registry.Package] = {
    "corpora": "corpora",
    "models": "models",
    "searches": "search",
}


class Params(Settings):
    seed: int = option(1, ge=0)
    corpus: str = option("synthetic", "one of `corpora` below")
    corpus_dir: str | None = option(
        None, "its folder or list; null downloads a public one", is_path=True
    )
    model: str = option("conformer_ctc", "one of `models` below")
    lr: float = option(0.01, gt=0)
    epochs: int = option(12, ge=0)
    decoders: list[str] = option(
        ["beam", "greedy"], "from `searches`; the first gives the headline figure", min_length=1
    )
    device: Literal["auto", "cpu", "cuda"] = option("auto", "auto, cpu, cuda")
    processes: Literal["auto"] | PositiveInt = option(
        "auto", "that share each batch; auto: one per GPU, else one"
    )
    precision: Precision = option("auto", "fp32, bf16, fp16; auto: fp32 on a CPU, 16 bits on a GPU")
    init_from: str | None = option(None, "a bundle to fine-tune", tracked="bundle")
    continue_from: str | None = option(
        None, "a checkpoint of a run with other params or code", tracked="bundle"
    )
    align: bool = option(False, "force-align the training clips, for splicing or a frame loss")
    sample_rate: int = option(16000, "all audio is resampled to it", ge=4000, le=96000)
    format_version: int = FORMAT_VERSION

    sets: SetsConfig = option(SetsConfig(), "Which clips train, steer and score")
    text: TextConfig = option(TextConfig(), "How transcripts are normalised")
    vocab: VocabConfig = VocabConfig()
    phones: PhoneConfig = option(PhoneConfig(), "For models with a phone head")
    features: FeatureConfig = FeatureConfig()
    normalizer: NormalizerConfig = NormalizerConfig()
    filters: FilterConfig = option(FilterConfig(), "For training clips only; null: no limit")
    batching: SamplerConfig = SamplerConfig()
    augment: AugmentConfig = AugmentConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    training: TrainingConfig = option(TrainingConfig(), "Memory, speed and frozen parts")
    selection: SelectionConfig = option(SelectionConfig(), "Which weights become the model")
    lm: LmConfig = option(LmConfig(), "The n-gram language model of the beam searches")
    decoding: DecodingConfig = DecodingConfig()
    report: ReportConfig = ReportConfig()
    searches: dict[str, Any] = option({})
    corpora: dict[str, Any] = option({})
    models: dict[str, Any] = option({}, "Only the section that `model` names affects a run")


def parse_params(values: Mapping[str, Any]) -> Params:
    """Every check that needs no import of a corpus, model or search, and so no torch."""
    check_version(values.get("format_version", FORMAT_VERSION), FORMAT_VERSION, "params")
    params = parse(Params, values)
    registry.require("corpora", params.corpus, "corpus")
    registry.require("models", params.model, "model")
    for decoder in params.decoders:
        registry.require("search", decoder, "decoders")
    if len(set(params.decoders)) < len(params.decoders):
        raise AsrlabError("decoders: a name is listed twice")
    if params.augment.splice_share and not params.align:
        raise AsrlabError("augment.splice_share: needs word times, so set align to true")
    for section, package in REGISTRIES.items():
        for name in getattr(params, section):
            if name not in (known := registry.names(package)):
                valid = f"{section}.{nearest(name, known)}"
                raise AsrlabError(f"{section}.{name}: unknown key; did you mean '{valid}'?")
    return params


def parse_entries(params: Params) -> dict[str, dict[str, Any]]:
    """The remaining checks. Returns the settings of every corpus, model and search, by section."""
    from asrlab.search.base import check_decoders, stream_chunk

    entries = {
        section: {
            name: parse(
                registry.load(package, name).Config,
                getattr(params, section).get(name, {}),
                f"{section}.{name}",
            )
            for name in registry.names(package)
        }
        for section, package in REGISTRIES.items()
    }
    model = entries["models"][params.model]
    check_decoders(params.decoders, params.model, model, "decoders")
    if params.decoding.stream:
        with blame("decoding.stream"):
            stream_chunk(params.model, model, params.features)
    for name in params.decoders:
        if params.lm.unit == "char" and getattr(entries["searches"][name], "known_words", False):
            raise AsrlabError(f"searches.{name}.known_words: needs lm.unit to be word")
    if model.state_classes() and not params.align:
        raise AsrlabError(f"models.{params.model}: its frame loss needs align to be true")
    if "phone" in model.heads() and params.phones.source == "none":
        raise AsrlabError(
            f"phones.source: is none, but {params.model} has a phone head. "
            "Set it to espeak, pinyin, or lexicon with phones.lexicon_file."
        )
    return entries


def assumed_units(params: Params, head: str) -> tuple[int, str]:
    """The size of a vocabulary that is not built yet, and where that figure comes from."""
    if head == "text" and params.vocab.alphabet:
        return len(params.vocab.alphabet) + 1, "vocab.alphabet"
    if head == "text" and params.vocab.size:
        return params.vocab.size, "vocab.size"
    phones = 228 if params.phones.source == "pinyin" else 50
    return 29 if head == "text" else phones, "assumed; no vocabulary is built yet"


def entries_depend_on(params: Params) -> dict[str, Any]:
    """All that `parse_entries` reads. While it stays the same, that check need not be repeated."""
    keys = {"model", "decoders", "align", "phones", "features", "lm", "decoding", *REGISTRIES}
    return params.model_dump(include=keys)
