"""Settings of training, kept free of torch."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from asrlab.core.config import Settings, option
from asrlab.core.limits import MAX_REPEATS

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Beta = Annotated[float, Field(ge=0, lt=1)]


class OptimizerConfig(Settings):
    """The section `optimizer`."""

    name: Literal["muon", "novograd", "adam", "adamw", "scaled_adam", "sgd"] = option(
        "muon", "the optimiser: muon, novograd, adam, adamw, scaled_adam, sgd"
    )
    weight_decay: float = option(
        0.05, "weight decay; muon applies it to matrices only, scaled_adam to none", ge=0
    )
    betas: list[Beta] = option(
        [0.9, 0.98], "decay of the gradient's first and second moment", min_length=2, max_length=2
    )
    epsilon: float = option(1e-8, "added to the denominator of an adaptive update", gt=0)
    momentum: float = option(0.95, "momentum of muon and sgd", ge=0, lt=1)
    adamw_fraction: float = option(
        0.15, "muon: share of lr for the weights that AdamW trains", gt=0
    )
    grad_averaging: bool = option(False, "novograd: scale each gradient by 1 - the first beta")
    clip_norm: float | None = option(
        5.0, "largest norm of the whole gradient; null: no clipping", gt=0, unlimited=True
    )


class ScheduleConfig(Settings):
    """The section `schedule`: how the learning rate changes over a run."""

    name: Literal[
        "linear",
        "noam",
        "warmup",
        "polynomial",
        "exponential",
        "step",
        "cosine",
        "eden",
        "constant",
    ] = option(
        "linear",
        "schedule: linear, noam, warmup, polynomial, exponential, step, cosine, eden, constant",
    )
    warmup_steps: int = option(60, "steps over which the learning rate rises from 0", ge=0)
    decay_share: float = option(
        0.7, "linear: share of the run, at its end, in which lr falls to 0", gt=0, le=1
    )
    width: int = option(256, "noam: lr is divided by the square root of this model width", ge=1)
    power: float = option(2.0, "polynomial: exponent of the decay", gt=0)
    gamma: float = option(0.83, "exponential: factor on lr per epoch", gt=0, le=1)
    milestones: list[PositiveInt] = option([50, 100], "step: epochs after which lr changes")
    factors: list[NonNegativeFloat] = option(
        [0.5, 0.2], "step: factor on the initial lr after each milestone"
    )
    decay_steps: float = option(7500.0, "eden: steps after which lr falls as 1 / sqrt(step)", ge=1)
    decay_epochs: float = option(
        3.5, "eden: epochs after which lr also falls as 1 / sqrt(epoch)", ge=0.01
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name in ("noam", "warmup") and not self.warmup_steps:
            raise ValueError(f"the {self.name} schedule needs warmup_steps of at least 1")
        if len(self.milestones) != len(self.factors) or self.milestones != sorted(self.milestones):
            raise ValueError("milestones must rise, and factors must have one entry for each")
        return self


class CtcCrfConfig(Settings):
    """The section `training.ctc_crf`: sequence training of a CTC head."""

    enabled: bool = option(False, "train a CTC head over phones or characters with CTC-CRF")
    start: float = option(
        0.5, "share of the run's steps that keep plain CTC; 0: CTC-CRF from the first", ge=0, lt=1
    )
    ctc_weight: float = option(0.05, "weight of the plain CTC that is added to CTC-CRF", ge=0)
    order: int = option(3, "order of the denominator's n-gram of the training targets", ge=2, le=4)
    head: Literal["auto", "text", "phone"] = option(
        "auto", "the head to train: text, phone, or auto (phone if the model has that head)"
    )


class ConsistencyConfig(Settings):
    """The section `training.consistency`: consistency-regularised CTC (CR-CTC)."""

    weight: float = option(
        0.0, "weight of the divergence between two views of a clip, such as 0.2; 0: none", ge=0
    )
    warmup_steps: int = option(2000, "steps over which that weight rises from 0", ge=0)

    def weight_at(self, step: int) -> float:
        """Return the weight at optimiser `step`, from 1."""
        return self.weight * min(1.0, step / max(1, self.warmup_steps))


class TrainingConfig(Settings):
    """The section `training`: memory, speed, frozen parts, and losses that suit any family."""

    nodes: int = option(1, "machines that train, each with `processes` processes", ge=1, le=4096)
    accumulate: int = option(
        1, "micro-batches that each process splits its share of a batch into", ge=1, le=MAX_REPEATS
    )
    max_lattice: float | None = option(
        None, "most clips x seconds x tokens in a micro-batch; null: no limit", gt=0, unlimited=True
    )
    recompute: bool = option(False, "activation checkpointing: less memory, more time")
    compile: bool = option(False, "compile each block of the model with torch.compile")
    cuda_graphs: bool = option(False, "on a GPU, replay the encoder's kernels from CUDA graphs")
    strict: bool = option(False, "deterministic kernels: slower, but a GPU run repeats exactly")
    freeze: list[str] = option([], "parts that do not learn, as `asrlab summary` names them")
    frame_weight: float = option(
        0.0, "weight of a loss on each frame's phone state; needs align; 0: none", ge=0
    )
    ctc_crf: CtcCrfConfig = option(CtcCrfConfig(), "Sequence training with CTC-CRF")
    consistency: ConsistencyConfig = option(ConsistencyConfig(), "Consistency-regularised CTC")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.cuda_graphs and self.recompute:
            raise ValueError("cuda_graphs and recompute rule each other out; set one to false")
        return self


class SelectionConfig(Settings):
    """The section `selection`: when to evaluate, and which weights become the model."""

    evaluate: Literal["epoch", "never"] | PositiveInt = option(
        "epoch", "when to evaluate on dev: epoch, never, or every so many steps"
    )
    dev_minutes: Literal["auto", "all"] | PositiveFloat = option(
        "auto", "size of the dev sample to evaluate on; all; auto: 5% of train, at least 15"
    )
    metric: Literal["wer", "cer", "loss"] = option(
        "wer", "dev figure that ranks the weights: wer, cer, loss"
    )
    average: int = option(0, "average this many best weights; 0: take the last weights", ge=0)
    ema: float | None = option(
        None, "evaluate and keep a moving average of the weights, with this decay", gt=0, lt=1
    )
    patience: int | None = option(None, "stop after this many evaluations with no new best", ge=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.evaluate == "never" and (self.average or self.patience):
            raise ValueError("average and patience need dev figures, so evaluate cannot be never")
        return self
