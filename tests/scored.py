"""Runs that start from given transcripts, and go through the real `score` and `report`."""

from contextlib import chdir
from pathlib import Path

from asrlab.core.files import write_json, write_jsonl, write_text
from asrlab.core.machine import MachineConfig
from asrlab.data.manifest import Utterance, write_manifest, write_rejected
from asrlab.lm.arpa import write_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.stages import paths, report, score
from asrlab.stages.job import Job


def clip(key, text, speaker="", duration=1.5, **more):
    return Utterance(key, "clip.wav", text, speaker, duration=duration, **more)


def score_run(folder, dev, test=None, **params):
    """`dev` and `test` pair each clip with its hypothesis from `beam`. `greedy` gives none."""
    folder.mkdir(exist_ok=True)
    defaults = {"corpus": "custom", "model": "u2", "decoders": ["beam"], "sets": {}, "text": {}}
    params = defaults | params
    with chdir(folder):
        for name, pairs in {"dev": dev, "test": test or dev[:9]}.items():
            write_manifest(paths.manifest(name), [said for said, _ in pairs])
            for decoder in params["decoders"]:
                rows = ({"id": c.id, "text": text * (decoder == "beam")} for c, text in pairs)
                write_jsonl(paths.hypotheses(name, decoder), rows)
        score.run(_job(params))
    return folder / "results"


def report_run(folder, rejected=(), epochs=3, curves=None, summary=None, **settings):
    """The page, for a folder that `score_run` has filled. Any audio is its `clip.wav`."""
    with chdir(folder):
        write_manifest(paths.manifest("train"), [clip("t", "a b b")])
        write_arpa(paths.LM, estimate([["a", "b", "c"]], LmConfig()))
        write_rejected(paths.REJECTED, rejected)
        write_json(paths.TRAINING_SUMMARY, {"model": "u2", "dropped": [], **(summary or {})})
        rows = (f"{epoch},{epoch % 7}.5,{epoch % 5 or ''}\n" for epoch in range(1, epochs + 1))
        write_text(paths.CURVES, curves or "epoch,train_loss,dev_wer\n" + "".join(rows))
        report.run(_job({"report": settings}))
        return paths.REPORT.read_text(encoding="utf-8")


def _job(params):
    return Job("", {}, params, "", Path(), Path(), Path(), MachineConfig())
