"""Beam search on the left-to-right attention decoder alone."""

from asrlab.search.capabilities import Capability
from asrlab.search.config import BeamConfig

REQUIRES = ((Capability.ATTENTION,),)


class Config(BeamConfig):
    pass
