"""The params that, with the model and the data, decide the weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from asrlab.audio.augment import Augmentation
from asrlab.audio.config import AugmentConfig
from asrlab.data.config import SamplerConfig
from asrlab.training.config import (
    OptimizerConfig,
    Precision,
    ScheduleConfig,
    SelectionConfig,
    TrainingConfig,
)


@dataclass(frozen=True)
class TrainingSettings:
    """The parsed params of the training loop, under their keys in `params.yaml`."""

    seed: int
    lr: float
    epochs: int
    batching: SamplerConfig = field(default_factory=SamplerConfig)
    augment: Augmentation = field(default_factory=lambda: Augmentation(AugmentConfig()))
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)
    selection: SelectionConfig = field(default_factory=SelectionConfig)
    precision: Precision = "fp32"
    # Times that an epoch has each clip of a corpus of `mix`, by `Utterance.corpus`; 1 if absent.
    corpus_weights: Mapping[str, float] = field(default_factory=dict)
