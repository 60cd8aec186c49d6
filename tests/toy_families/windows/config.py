"""The section `models.windows` of the params."""

from asrlab.core.config import option
from asrlab.models.conformer_ctc import config as conformer_ctc


class Config(conformer_ctc.Config):
    packed_seconds: int = option(30, "length of each training window", ge=1)
