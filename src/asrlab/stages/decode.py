"""The `decode` stage: transcribe one set with one decoder, through the bundle, as a user would."""

from asrlab.core.files import write_jsonl
from asrlab.data.manifest import read_manifest
from asrlab.search.config import DecodingConfig
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

SPEC = StageSpec(uses_torch=True, uses_device=True, processes="at_most")


def run(job: Job) -> None:
    """Decode this rank's share of the clips. Rank 0 writes the hypotheses of all ranks."""
    from asrlab.runtime.decode_set import decode_set
    from asrlab.runtime.recognizer import load_engine
    from asrlab.training.distributed import init_distributed

    set_name = job.item["set"]
    decoder = job.item["decoder"]
    config = job.settings("decoding", DecodingConfig)
    distributed = init_distributed(job.param("device"), job.machine.timeout_minutes)
    engine = load_engine(paths.BUNDLE, job.param("device"), decoder, precision=config.precision)
    clips = distributed.share(read_manifest(paths.manifest(set_name)))
    rows = distributed.collect(decode_set(engine, job.corpus_root, clips, config, set_name))
    if distributed.is_rank_zero:
        write_jsonl(paths.hypotheses(set_name, decoder), rows)
