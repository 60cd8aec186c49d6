"""Settings that belong to a machine, not to an experiment. No stage is rerun for them."""

import os

from asrlab.core.config import Settings, option


class RuntimeConfig(Settings):
    threads: int | None = option(None, "CPU threads per stage; null: all cores", ge=1)
    loader_workers: int | None = option(None, "null: none on a CPU, up to 4 beside a GPU", ge=0)
    checkpoint_minutes: float = option(10.0, "besides the end of each epoch", ge=0)
    checkpoint_dir: str = option(".asrlab/checkpoints", "relative to the project")
    cache_audio: bool = option(False, "keep decoded training audio in .asrlab/audio")
    corpus_dirs: dict[str, str] = option({}, "by corpus name; takes the place of corpus_dir")

    def thread_count(self) -> int:
        if self.threads:
            return self.threads
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
