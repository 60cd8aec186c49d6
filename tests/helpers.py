"""Small corpora, projects and oracles that tests share."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asrlab.audio.loading import load_audio
from asrlab.pipeline.template import template_files
from asrlab.project.recipes import apply_recipe
from asrlab.text.espeak import espeak

REPOSITORY = Path(__file__).parents[1]
SENTENCES = ["go left", "stop", "no no", "call me", "open it", "yes", "turn up", "hello"]

SNAKEMAKE = "snakemake --cores all"
DVC = "dvc repro"
either_driver = pytest.mark.parametrize("driver", [SNAKEMAKE, DVC], ids=["snakemake", "dvc"])
# For tests that run most of the pipeline: only `make test-long` repeats them under DVC.
either_driver_dvc_long = pytest.mark.parametrize(
    "driver", [SNAKEMAKE, pytest.param(DVC, marks=pytest.mark.long)], ids=["snakemake", "dvc"]
)

# Trains in a second or two, on the corpus that `write_an4` makes.
TINY = [
    "corpus=an4",
    "corpora.an4.dev_speakers=1",
    "epochs=2",
    "device=cpu",
    "decoders=[greedy]",
    "schedule.warmup_steps=1",
    "models.conformer_ctc.encoder={width: 16, feed_forward: 16, blocks: 1, middle_block: null}",
]


def write_an4(root):
    """Synthetic speech in AN4's layout: three training speakers and a test one, 8 clips each."""
    (root / "etc").mkdir(parents=True)
    for split, voices in {"train": ["m1", "f1", "m3"], "test": ["f3"]}.items():
        files, lines = [], []
        for voice in voices:
            (root / "wav" / split / voice).mkdir(parents=True)
            for number, text in enumerate(SENTENCES):
                files.append(f"{split}/{voice}/{voice}-{number}")
                lines.append(f"<s> {text.upper()} </s> ({voice}-{number})")
                spoken = np.frombuffer(espeak().speak(text, f"en-us+{voice}", 140, 50, 0), np.int16)
                soundfile.write(root / f"wav/{files[-1]}.wav", np.pad(spoken, 2000), espeak().rate)
        (root / f"etc/an4_{split}.fileids").write_text("\n".join(files) + "\n")
        (root / f"etc/an4_{split}.transcription").write_text("\n".join(lines) + "\n")


def join_clips(speech, pause):
    """The clips of m1 at 16 kHz, each followed by `pause` seconds; and their starts and ends."""
    clips = [load_audio(file, 16000) for file in sorted(speech.glob("wav/train/m1/*.wav"))]
    padded = [np.pad(clip, (0, int(pause * 16000))) for clip in clips]
    ends = np.cumsum([len(clip) for clip in padded]) / 16000
    spans = [(end - len(clip) / 16000, end - pause) for clip, end in zip(padded, ends, strict=True)]
    return np.round(np.concatenate(padded) * 32768) / 32768, spans


def packets(samples, seed):
    """Cut `samples` into pieces of random sizes, empty ones too, as a network delivers audio."""
    draw = np.random.default_rng(seed)
    cuts = np.cumsum(draw.choice([0, 1, 159, 700, 5000], len(samples) // 100 + 1))
    return np.split(samples, cuts[cuts < len(samples)])


def replace_text(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")


def same_weights(first, second):
    """Return whether the models of two trainers have equal weights, bit for bit."""
    mine, theirs = (run.model.state_dict() for run in (first, second))
    return all(value.equal(theirs[name]) for name, value in mine.items())


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def sclite(references, hypotheses, folder):
    """Word edits according to NIST's sclite."""
    if not shutil.which("sctk"):
        pytest.skip("needs sclite, from Debian's sctk")
    for name, texts in {"ref": references, "hyp": hypotheses}.items():
        (folder / name).write_text("".join(f"{text} ({key})\n" for key, text in texts.items()))
    command = "sctk sclite -r ref trn -h hyp trn -i rm -o dtl stdout"
    report = subprocess.check_output(command.split(), cwd=folder, text=True)
    labels = {"substitutions": "Substitution", "deletions": "Deletions", "insertions": "Insertions"}
    return {
        name: int(re.search(rf"Percent {label} .*\( *(\d+)\)", report)[1])
        for name, label in labels.items()
    }


@contextmanager
def ending(process):
    """Kills whatever is left of a process that `Checkout.start` began."""
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Checkout:
    """A copy of the project, worked on through the real programs."""

    def __init__(self, path):
        self.path = path

    @classmethod
    def create(cls, path, threads=1):
        """The files of a clean clone, as they stand in the working tree, without any result."""
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(REPOSITORY / "src", path / "src", ignore=ignored)
        for name, content in template_files().items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
        if threads:
            (path / "params.local.yaml").write_text(f"threads: {threads}\n")
        checkout = cls(path)
        checkout.run("git init --quiet")
        return checkout

    def __truediv__(self, name):
        return self.path / name

    def environment(self):
        """Variables that keep the user's git and DVC settings out, and put our programs first."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "DVC_"))}
        environment["PATH"] = os.pathsep.join(
            [str(Path(sys.executable).parent), os.environ["PATH"]]
        )
        environment["DVC_SITE_CACHE_DIR"] = str(self.path.parent / "dvc-site")
        environment.pop("SHELL", None)  # as in a container, where DVC falls back to /bin/sh
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each stage compiles the source anew
        environment["GIT_CONFIG_GLOBAL"] = os.devnull
        for role in ("AUTHOR", "COMMITTER"):
            environment |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.org"}
        return environment

    def start(self, command, *arguments):
        """`command` is split at spaces; `arguments` are not."""
        return subprocess.Popen(
            [*command.split(), *map(str, arguments)],
            cwd=self.path,
            env=self.environment(),
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def run(self, command, *arguments, fails=False):
        """Both output streams, after checking the exit status."""
        process = self.start(command, *arguments)
        output = process.communicate()[0]
        assert bool(process.returncode) == fails, output
        return output

    def executed(self, command, *arguments):
        """The stages that did their work, as opposed to being skipped or restored."""
        before = self.finishes()
        self.run(command, *arguments)
        return {stage for _, stage in self.finishes() - before}

    def finishes(self):
        """The time and the stage of each "finished" line in the stages' logs."""
        logs = "".join(file.read_text() for file in (self / "logs").glob("*.log"))
        return set(re.findall(r"^(\S+ \S+) (\S+): finished in", logs, re.MULTILINE))

    def assert_nothing_to_do(self):
        """Both drivers find every stage up to date."""
        assert set(json.loads(self.run("dvc status --json"))) == {"scan"}
        assert "Nothing to be done" in self.run(SNAKEMAKE)

    def set(self, *overrides):
        """What `asrlab recipe params.yaml ...` does, without the start of a process."""
        with chdir(self.path):
            apply_recipe("params.yaml" if (self / "params.yaml").exists() else "default", overrides)

    def commit(self):
        self.run("git add --all")
        self.run("git commit --quiet --allow-empty --message", "A baseline")

    def json(self, name):
        return json.loads((self / name).read_text(encoding="utf-8"))
