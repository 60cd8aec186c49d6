"""The base classes of a family's `Config`. This module imports no torch.

A `Config` is the section `models.<name>` of the params. It also answers all that must be known
about a model without building it: its heads, which searches suit it, and what to fetch.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

from asrlab.audio.config import AugmentConfig, FeatureConfig
from asrlab.core import registry
from asrlab.core.config import Settings, option, parse
from asrlab.core.errors import AsrlabError
from asrlab.models.heads import Head, PhoneOnlyHead, SpecialTokens
from asrlab.search.capabilities import Capability, ctc_heads
from asrlab.text.estimate import VocabConfig
from asrlab.text.phones import PhoneConfig
from asrlab.text.tokenizer import Tokenizer
from asrlab.text.vocab import Unit


class RunParams(Protocol):
    """The params outside its own section that a family may check."""

    @property
    def align(self) -> bool: ...

    @property
    def language(self) -> str | None: ...

    @property
    def sample_rate(self) -> int: ...

    @property
    def vocab(self) -> VocabConfig: ...

    @property
    def phones(self) -> PhoneConfig: ...

    @property
    def features(self) -> FeatureConfig: ...

    @property
    def augment(self) -> AugmentConfig: ...


class ModelConfig(Settings):
    """The settings of a family. The defaults describe one CTC head on text, and no streaming."""

    def head_specs(self) -> tuple[Head, ...]:
        """Return the model's heads, `text` first. Any further head must be a CTC head."""
        return (Head(),)

    def heads_with_unit(self, unit: Unit) -> tuple[Head, ...]:
        """Return the model's heads as they are under the param `vocab.unit`."""
        return tuple(head.with_unit(unit) for head in self.head_specs())

    def heads(self) -> tuple[str, ...]:
        """Return the names of the model's heads."""
        return tuple(head.name for head in self.head_specs())

    def ctc_heads(self) -> list[str]:
        """Return the names of the CTC heads. The first reads every frame of the encoder."""
        names = ctc_heads(self.heads(), self.capabilities())
        return sorted(names, key=lambda name: name == Head.name)  # `text` may read picked frames

    def load_tokenizers(self, folder: Path, unit: Unit) -> dict[str, Tokenizer]:
        """Return each head's tokenizer. `folder` is a bundle or the `vocab` stage's output."""
        return {head.name: head.load_tokenizer(folder, unit) for head in self.head_specs()}

    def special_tokens(self, head: str = "text") -> SpecialTokens:
        """Return the blank, start and end ids of a head's tokenizer."""
        heads = {spec.name: spec for spec in self.head_specs()}
        return heads[head].special_tokens()

    def check_params(self, family: str, params: RunParams) -> None:
        """Raise an `AsrlabError` if the other params do not suit these settings.

        `family` is the value of `model`, for the message. This runs before any stage.
        """
        heads = self.heads_with_unit(params.vocab.unit)
        if params.vocab.unit == "phone":
            self._check_phones_alone(family, heads)
        for head in heads:
            head.check_params(family, params.phones)

    def _check_phones_alone(self, family: str, heads: Sequence[Head]) -> None:
        """Refuse `vocab.unit: phone` unless the model's only head can be a CTC head on phones."""
        if len(heads) > 1:
            reason = "makes text of its own phone head"
        elif not isinstance(heads[0], PhoneOnlyHead):
            reason = "has tokens of its own"
        elif Capability.CTC not in self.capabilities():
            reason = "has no CTC head"
        else:
            return
        raise AsrlabError(f"vocab.unit: is phone, but with these settings {family} {reason}")

    def capabilities(self) -> tuple[Capability, ...]:
        """Return the ways in which the model gives text. Greedy search uses the first."""
        return (Capability.CTC,)

    def with_language(self, language: str | None) -> Self:
        """Return the settings for speech in `language`, if the model can be told. None: as now."""
        return self

    def forced_language(self) -> str | None:
        """Return the language that the model is told to write, if it is told any."""
        return None

    def for_inference(self) -> Self:
        """Return the settings without the parts that only training needs, such as adapters."""
        return self

    def window_seconds(self) -> float | None:
        """Return the length of the window that the encoder reads, if every clip must fit one."""
        return None

    def stream_chunk(self) -> int:
        """Return the default chunk of a stream, in encoder frames.

        Raises an `AsrlabError` with the reason if a model with these settings cannot stream.
        """
        raise AsrlabError("this family has no streaming form")

    def reads_frame_by_frame(self) -> bool:
        """Return whether `read_stream` treats each frame alone, so needs only a chunk's frames."""
        return True

    def heads_see_whole_clip(self) -> bool:
        """Return whether the partial results of a stream need all of its frames so far.

        That is so if a CTC head, or a translator, attends to the whole clip. The work for each
        chunk then grows with the utterance, however little context the encoder has.
        """
        return False

    def predictor_context(self) -> int | None:
        """Return how many of the latest tokens a transducer's predictor sees; None is all of them.

        A beam search runs the network once for all texts that end in the same such tokens.
        """
        return None

    def offline_chunk(self) -> int | None:
        """Return the attention chunk that `encode` uses by default; None is the whole clip."""
        return None


class CheckpointConfig(ModelConfig):
    """The settings of a family that starts from a checkpoint in Hugging Face's layout.

    The `fetch` stage copies the files of `source` that match `file_patterns`. A subclass declares
    `source` again, with its own default.
    """

    # Glob patterns. They must match no code and no pickled weights.
    file_patterns: ClassVar[Sequence[str]] = ("config.json", "model.safetensors")
    # The values of `model_type` in config.json that make a public model one of this family.
    model_types: ClassVar[Sequence[str]] = ()
    # The searches of a public model, its default first, and the longest piece that it decodes.
    published_decoders: ClassVar[Sequence[str]] = ("greedy",)
    published_piece_seconds: ClassVar[float] = 30.0

    source: str = option("", "the checkpoint: a Hugging Face id or a folder", is_path=True)
    revision: str = option("main", "the branch, tag or commit of a Hugging Face id")

    def checkpoint_files(self, folder: Path) -> list[Path]:
        """Return the files in `folder` that match `file_patterns`."""
        matches = [path for pattern in self.file_patterns for path in sorted(folder.glob(pattern))]
        return [path for path in matches if path.is_file()]

    def check_checkpoint(self, folder: Path) -> None:
        """Raise an `AsrlabError` if the family cannot use the checkpoint in `folder`.

        It may read only `config.json`, because it first runs before the weights are downloaded.
        """
        if not (folder / "config.json").is_file():
            raise AsrlabError("has no config.json")

    def resolved(self, folder: Path) -> Self:
        """Return the settings that a bundle stores, given the fetched checkpoint in `folder`.

        A subclass adds all that it needs to build the model and its tokenizers, so that a bundle
        needs no checkpoint. The source is cleared, since it may be a path on this machine.
        """
        return self.model_copy(update={"source": "", "revision": ""})

    def as_published(self, folder: Path) -> Self:
        """Return the settings with which the checkpoint in `folder` runs as it is, untrained.

        `load_tokenizers` is then given that folder. Raises an `AsrlabError` if it cannot run so.
        """
        return self.resolved(folder)

    def alphabet(self, folder: Path) -> Sequence[str]:
        """Return the characters that the checkpoint in `folder` writes, if it is limited to any."""
        return ()

    def audio(self, features: FeatureConfig, rate: int) -> tuple[FeatureConfig, int]:
        """Return the features and the sample rate that the model reads, given the params' own."""
        return features, rate

    def require_same_architecture(self, stored: Mapping[str, Any]) -> None:
        """Raise an `AsrlabError` if a bundle with the `stored` settings is no use as `init_from`.

        This is for differences that the names and shapes of the weights do not show.
        """


def family_config(name: str, values: object) -> ModelConfig:
    """Validate `values` as the section `models.<name>`."""
    config: ModelConfig = parse(registry.load("models", name).Config, values, f"models.{name}")
    return config


def resolve_family(
    config: ModelConfig, features: FeatureConfig, rate: int, fetched: Path | None
) -> tuple[ModelConfig, FeatureConfig, int]:
    """Return the settings, the features and the sample rate that a model is built with.

    These are the params' own, unless the family's checkpoint decides them. `fetched` is the
    checkpoint's folder; with None, the family's defaults stand in for the checkpoint.
    """
    if not isinstance(config, CheckpointConfig):
        return config, features, rate
    if fetched is not None:
        config = config.resolved(fetched)
    features, rate = config.audio(features, rate)
    return config, features, rate
