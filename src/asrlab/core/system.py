"""The operating system, for the few places where Windows needs something else."""

import os

IS_WINDOWS = os.name == "nt"
