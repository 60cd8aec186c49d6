"""The section `models.two_views` of the params."""

from asrlab.core.config import option
from asrlab.core.errors import AsrlabError
from asrlab.models.conformer_ctc import config as conformer_ctc


class Config(conformer_ctc.Config):
    consistency_weight: float = option(
        0.2, "weight of the distance between a clip's two views", ge=0, may_change_on_resume=True
    )

    def check_params(self, family, params):
        super().check_params(family, params)
        if params.augment.speeds != [1.0]:
            raise AsrlabError(f"augment.speeds: {family} compares views frame by frame; use [1.0]")
