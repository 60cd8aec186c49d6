"""Settings of the optimiser and the schedule, kept free of torch."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from asrlab.core.config import Settings, option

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
