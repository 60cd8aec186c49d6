"""Settings of training, kept free of torch."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from asrlab.core.config import Settings, option

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Beta = Annotated[float, Field(ge=0, lt=1)]


class OptimizerConfig(Settings):
    name: Literal["muon", "novograd", "adam", "adamw", "sgd"] = option(
        "muon", "muon, novograd, adam, adamw, sgd"
    )
    weight_decay: float = option(0.05, ge=0)
    betas: list[Beta] = option([0.9, 0.98], min_length=2, max_length=2)
    epsilon: float = option(1e-8, gt=0)
    momentum: float = option(0.95, "muon and sgd", ge=0, lt=1)
    adamw_fraction: float = option(0.15, "muon: share of lr for all that is not a matrix", gt=0)
    grad_averaging: bool = option(False, "novograd")
    clip_norm: float | None = option(5.0, "of the whole gradient; null: no clipping", gt=0)


class ScheduleConfig(Settings):
    name: Literal[
        "linear", "noam", "warmup", "polynomial", "exponential", "step", "cosine", "constant"
    ] = option("linear", "linear, noam, warmup, polynomial, exponential, step, cosine, constant")
    warmup_steps: int = option(60, ge=0)
    decay_share: float = option(0.7, "linear: the last part of the run, falling to 0", gt=0, le=1)
    width: int = option(256, "noam: the d of d^-0.5", ge=1)
    power: float = option(2.0, "polynomial", gt=0)
    gamma: float = option(0.83, "exponential: factor per epoch", gt=0, le=1)
    milestones: list[PositiveInt] = option([50, 100], "step: after these epochs...")
    factors: list[NonNegativeFloat] = option([0.5, 0.2], "...lr is multiplied by these")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name in ("noam", "warmup") and not self.warmup_steps:
            raise ValueError(f"the {self.name} schedule needs warmup_steps of at least 1")
        if len(self.milestones) != len(self.factors) or self.milestones != sorted(self.milestones):
            raise ValueError("milestones must rise, and factors must have one entry for each")
        return self


class TrainingConfig(Settings):
    nodes: int = option(1, "machines, each with `processes` workers", ge=1, le=4096)
    accumulate: int = option(1, "passes that a worker cuts its share of a batch into", ge=1)
    max_lattice: float | None = option(None, "cut further: clips x seconds x tokens a pass", gt=0)
    recompute: bool = option(False, "activation checkpointing: less memory, more time")
    compile: bool = option(False, "torch.compile")
    strict: bool = option(False, "repeatable on a GPU too, and slower")
    freeze: list[str] = option([], "parts that do not learn, as `asrlab summary` names them")


class SelectionConfig(Settings):
    evaluate: Literal["epoch", "never"] | PositiveInt = option(
        "epoch", "on dev: epoch, never, or every so many steps"
    )
    metric: Literal["wer", "cer", "loss"] = option("wer", "wer, cer, loss: which weights are best")
    average: int = option(0, "take the mean of this many best; 0: the last weights", ge=0)
    ema: float | None = option(None, "judge a moving average with this decay", gt=0, lt=1)
    patience: int | None = option(None, "stop after this many evaluations with no new best", ge=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.evaluate == "never" and (self.average or self.patience):
            raise ValueError("average and patience need dev figures, so evaluate cannot be never")
        return self
