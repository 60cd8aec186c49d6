"""The best path of the text CTC head, also where that head is only an auxiliary one."""

from asrlab.core.config import Settings
from asrlab.search.capabilities import Capability

REQUIRES = ((Capability.CTC,),)


class Config(Settings):
    pass
