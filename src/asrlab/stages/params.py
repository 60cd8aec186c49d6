"""The schema of `params.yaml`. Its defaults are the values of the repository's own file."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import PositiveInt

from asrlab.audio.config import AugmentConfig, FeatureConfig, NormalizerConfig
from asrlab.core import registry
from asrlab.core.config import Settings, option, parse, unknown_key
from asrlab.core.errors import AsrlabError, blame, check_version
from asrlab.core.limits import MAX_PROCESSES
from asrlab.data.config import FilterConfig, SamplerConfig
from asrlab.data.mixing import LabelConfig, MixEntry
from asrlab.data.splits import SetsConfig
from asrlab.lm.config import LmConfig
from asrlab.report.config import ReportConfig
from asrlab.search.capabilities import Capability
from asrlab.search.config import BeamConfig, DecodingConfig, refuse_lm_settings
from asrlab.text.estimate import VocabConfig
from asrlab.text.language import check_language
from asrlab.text.normalize import TextConfig
from asrlab.text.phones import PhoneConfig
from asrlab.training.config import (
    OptimizerConfig,
    Precision,
    ScheduleConfig,
    SelectionConfig,
    TrainingConfig,
)
from asrlab.training.loss_checks import check_losses

FORMAT_VERSION = 1

# The sections that have an entry for each module of a package, whose `Config` validates the entry.
REGISTRIES: dict[str, registry.Package] = {
    "corpora": "corpora",
    "models": "models",
    "searches": "search",
}


class Params(Settings):
    """All of `params.yaml`. The sections in `REGISTRIES` stay dicts until `parse_entries`."""

    seed: int = option(1, "seed of every random draw", ge=0, unlimited=True)
    corpus: str = option("synthetic", "the speech to use: a name from `corpora` below")
    corpus_dir: str | None = option(
        None, "the corpus's folder or list; null: download or generate it", is_path=True
    )
    mix: list[MixEntry] = option(
        [], "more training corpora, each as {corpus_dir, weight, label_from}"
    )
    language: str | None = option(None, "the language that is spoken, such as nl; null: not stated")
    model: str = option("conformer_ctc", "the model family: a name from `models` below")
    lr: float = option(0.01, "learning rate, which `schedule` scales at each step", gt=0)
    epochs: int = option(12, "passes over the training set", ge=0, le=10**6)
    decoders: list[str] = option(
        ["beam", "greedy"],
        "names from `searches` below; the first gives the main WER",
        min_length=1,
    )
    device: Literal["auto", "cpu", "cuda"] = option(
        "auto", "where to compute: cpu, cuda, or auto (a GPU if there is one)"
    )
    processes: Literal["auto"] | PositiveInt = option(
        "auto", "processes that share each batch; auto: one per GPU, else one"
    )
    precision: Precision = option(
        "auto", "arithmetic: fp32, bf16, fp16; auto: fp32 on a CPU, 16 bits on a GPU"
    )
    init_from: str | None = option(
        None, "a bundle, or Hugging Face id or folder, to fine-tune; null: none", tracked="model"
    )
    continue_from: str | None = option(
        None, "a checkpoint to resume, from a run with other params or code", tracked="bundle"
    )
    align: bool = option(
        False, "force-align the training clips, for cutting, splicing or a frame loss"
    )
    sample_rate: int = option(
        16000, "all audio is resampled to this rate, in Hz", ge=4000, le=96000
    )
    format_version: int = option(FORMAT_VERSION, "version of this file's format; do not edit")

    sets: SetsConfig = option(SetsConfig(), "Which clips form the train, dev and test sets")
    labels: LabelConfig = option(
        LabelConfig(), "How the corpora of `mix` that have `label_from` are labelled"
    )
    text: TextConfig = option(TextConfig(), "How transcripts are normalised")
    vocab: VocabConfig = option(VocabConfig(), "The tokens that the model writes text with")
    phones: PhoneConfig = option(PhoneConfig(), "Pronunciations, for phone heads and alignment")
    features: FeatureConfig = option(FeatureConfig(), "The acoustic features that the model reads")
    normalizer: NormalizerConfig = option(
        NormalizerConfig(), "The mean and variance that normalise the features (CMVN)"
    )
    filters: FilterConfig = option(FilterConfig(), "Which training clips to leave out")
    batching: SamplerConfig = option(SamplerConfig(), "How training clips are put into batches")
    augment: AugmentConfig = option(AugmentConfig(), "Random changes to the training clips")
    optimizer: OptimizerConfig = option(OptimizerConfig(), "How gradients update the weights")
    schedule: ScheduleConfig = option(ScheduleConfig(), "How the learning rate changes over a run")
    training: TrainingConfig = option(
        TrainingConfig(), "Training's memory, speed, frozen parts and added losses"
    )
    selection: SelectionConfig = option(SelectionConfig(), "Which weights become the model")
    lm: LmConfig = option(LmConfig(), "The n-gram language model of the beam searches")
    decoding: DecodingConfig = option(DecodingConfig(), "How the scored sets are decoded")
    report: ReportConfig = option(ReportConfig(), "What results/report.html shows")
    searches: dict[str, Any] = option({}, "Settings of each search; `decoders` says which run")
    corpora: dict[str, Any] = option({}, "Settings of each corpus; `corpus` says which is used")
    models: dict[str, Any] = option({}, "Settings of each family; `model` says which is used")


def parse_params(values: Mapping[str, Any]) -> Params:
    """Validate a params file's values. `parse_entries` checks the sections in `REGISTRIES`."""
    version = values.get("format_version", FORMAT_VERSION)
    check_version(version, FORMAT_VERSION, "params")
    if version < FORMAT_VERSION:
        raise AsrlabError(
            f"format_version: is {version}, from an older asrlab. `asrlab init --update .` "
            "migrates params.yaml, and keeps its values and comments."
        )
    params = parse(Params, values)
    check_language(params.language)
    params.text.for_language(params.language)  # refuses numbers that cannot be spelt out
    if params.processes != "auto" and params.processes > MAX_PROCESSES:
        raise AsrlabError(
            f"processes: {params.processes} is not valid; use at most {MAX_PROCESSES}"
        )
    registry.require("corpora", params.corpus, "corpus")
    registry.require("models", params.model, "model")
    for decoder in params.decoders:
        registry.require("search", decoder, "decoders")
    if len(set(params.decoders)) < len(params.decoders):
        raise AsrlabError("decoders: a name is listed twice")
    for key in ("splice_share", "cut_seconds"):
        if getattr(params.augment, key) and not params.align:
            raise AsrlabError(f"augment.{key}: needs word times, so set align to true")
    _require_known_entries(params)
    return params


def with_language_applied(params: Params) -> Params:
    """Return the params as stages use them, with `language` filled into `text` and `phones`."""
    text = params.text.for_language(params.language)
    phones = params.phones.for_language(params.language)
    return params.model_copy(update={"text": text, "phones": phones})


def _require_known_entries(params: Params) -> None:
    """Refuse settings for a corpus, family or search that does not exist, such as `models.u3`."""
    for section, package in REGISTRIES.items():
        known = registry.names(package)
        for name in getattr(params, section):
            if name not in known:
                raise AsrlabError(unknown_key(f"{section}.", str(name), known))


def parse_entry(params: Params, section: str, name: str) -> Any:
    """Validate one entry of a section in `REGISTRIES`, such as `models.u2`, into its `Config`."""
    schema = registry.load(REGISTRIES[section], name).Config
    return parse(schema, getattr(params, section).get(name, {}), f"{section}.{name}")


def parse_entries(params: Params) -> dict[str, dict[str, Any]]:
    """Validate every corpus, family and search, and that the chosen ones fit the other params.

    Returns each `Config` by section and name, as in `entries["models"]["u2"]`. Imports no torch.
    """
    from asrlab.search.base import check_decoders, stream_chunk

    entries = {}
    for section, package in REGISTRIES.items():
        names = registry.names(package)
        entries[section] = {name: parse_entry(params, section, name) for name in names}
    model_config = entries["models"][params.model]
    check_decoders(params.decoders, params.model, model_config, "decoders", params.vocab.unit)
    if params.decoding.stream:
        with blame("decoding.stream"):
            stream_chunk(params.model, model_config, params.features)
    if "beam" in params.decoders and Capability.MULTITASK in model_config.capabilities():
        refuse_lm_settings(entries["searches"]["beam"])
    for name in params.decoders:
        search_config = entries["searches"][name]
        keeps_to_lm_words = isinstance(search_config, BeamConfig) and search_config.known_words
        if keeps_to_lm_words and params.lm.unit != "word":
            raise AsrlabError(f"searches.{name}.known_words: needs lm.unit to be word")
    model_config.check_params(params.model, params)
    check_losses(params.training, model_config, params.align)
    return entries
