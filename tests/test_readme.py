"""The commands in the README's `sh` blocks work, in their order, starting in a fresh clone.

`asrlab`, `dvc`, `snakemake`, `git` and `cd` run as written, with these differences:

- Training would take minutes, so each new `params.yaml` gets one epoch of a tiny corpus.
- Tests download nothing, so the corpora and the pretrained models are miniatures on disk.
- `PATH`, `MINI` and `DIR` stand for a corpus, Mini LibriSpeech and a new folder, and each audio
  file is a spoken sentence.

The others would install 6 GB or start the tests again, so they are substituted:

- `make TARGET` must exist, by `make --dry-run`. `make run` then runs its last line, the pipeline.
- `source`, `python -m venv` and `pip install` are left out: this environment is the active one,
  and test_install.py installs.

Any other command fails the test.
"""

import re
import shlex
import shutil

import pytest
import soundfile

from helpers import REPOSITORY, SENTENCES, Checkout, join_clips
from tiny_ctc import write_checkpoint
from tiny_whisper import write_tiny_whisper

AS_WRITTEN = r"(asrlab|dvc|snakemake|git(?! clone)) .+"
LEFT_OUT = r"source \S+/activate|python3? -m venv \S+|pip install .+"
KNOWN = rf"{AS_WRITTEN}|{LEFT_OUT}|make [\w-]+|cd \S+"
SMALL = [
    "epochs=1",
    "device=cpu",
    "decoding.tune_clips=2",
    "corpora.synthetic={train_clips: 16, dev_clips: 2, test_clips: 2}",
    "corpora.an4.dev_speakers=1",
    "models.pretrained.frozen_layers=1",
    "searches.lexicon.size=20",
]


def commands(markdown):
    """The words of each."""
    found = []
    for language, block in re.findall(r"^ *```(\w*)\n(.*?)^ *```", markdown, re.M | re.S):
        assert language not in ("", "bash", "shell", "console"), f"mark commands as sh:\n{block}"
        for line in block.replace("\\\n", " ").splitlines() if language == "sh" else ():
            for words in filter(None, (shlex.split(part, True) for part in parts_of(line))):
                is_plain = {"|", "||", ";", ">", "<", "&"}.isdisjoint(words)
                assert is_plain and re.fullmatch(KNOWN, " ".join(words)), f"cannot run: {line}"
                found.append(words)
    return found


def parts_of(line):
    return re.sub(r"(^|\s)#.*", "", line).split("&&")


def write_mini_librispeech(root, speech):
    """Three voices of `speech` as Mini LibriSpeech's subsets, and a text for the language model."""
    voices = {"train-clean-5": "train/m1", "dev-clean-2": "train/f1", "test-clean": "test/f3"}
    for speaker, (subset, voice) in enumerate(voices.items()):
        chapter = root / f"LibriSpeech/{subset}/{speaker}/1"
        chapter.mkdir(parents=True)
        for number, file in enumerate(sorted((speech / "wav" / voice).iterdir())):
            soundfile.write(chapter / f"{speaker}-1-{number}.flac", *soundfile.read(file))
        lines = [f"{speaker}-1-{n} {text.upper()}\n" for n, text in enumerate(SENTENCES)]
        (chapter / f"{speaker}-1.trans.txt").write_text("".join(lines))
    (root / "books.txt").write_text("It was a dark and stormy night.\n")


class Reader:
    """Someone who types the commands."""

    def __init__(self, top, speech):
        self.top, self.speech = top, shutil.copytree(speech, top / "an4")
        words = sorted({word for text in SENTENCES for word in text.upper().split()})
        (top / "an4/etc/an4.dic").write_text("".join(f"{w} {' '.join(w)}\n" for w in words))
        self.project = Checkout.create(top / "asrlab")
        for name in ("Makefile", "pyproject.toml", "constraints.txt"):
            shutil.copyfile(REPOSITORY / name, self.project / name)
        write_checkpoint(top / "encoder")
        write_tiny_whisper(top / "whisper", seconds=4, max_tokens=40)
        write_mini_librispeech(top / "mini", speech)
        (top / "own").mkdir()
        for split in ("train", "test"):
            for line in (speech / f"etc/an4_{split}.transcription").read_text().splitlines():
                text, key = re.fullmatch(r"<s> (.*) </s> \((.*)\)", line).groups()
                shutil.copy(next(speech.rglob(f"{key}.wav")), top / "own")
                (top / f"own/{key}.txt").write_text(text)
        self.shrink()
        self.project.commit()

    def shrink(self):
        local = f"threads: 1\ncorpus_dirs: {{an4: '{self.speech}'}}\n"
        (self.project / "params.local.yaml").write_text(local)
        self.project.set(*SMALL, f"models.pretrained.source={self.top / 'encoder'}")
        self.project.set(f"models.whisper.source={self.top / 'whisper'}")

    def fill_in(self, word):
        if re.fullmatch(r"[\w-]+\.(wav|mp3|flac|ogg)", word):
            soundfile.write(self.project / word, join_clips(self.speech, 0.5)[0][:48000], 16000)
        word = re.sub(r"\bPATH\b", str(self.top / "own"), word)
        word = re.sub(r"\bMINI\b", str(self.top / "mini"), word)
        return re.sub(r"\bDIR\b", str(self.top / "new"), word)

    def type(self, words):
        if re.fullmatch(LEFT_OUT, " ".join(words)):
            return
        program, *arguments = map(self.fill_in, words)
        if program == "cd":
            self.project = Checkout((self.project / arguments[0]).resolve(strict=True))
            if (self.project / "params.yaml").exists():
                self.shrink()
        elif program == "make":
            recipe = self.project.run("make --dry-run --no-print-directory", *arguments)
            if arguments == ["run"]:
                program, *arguments = shlex.split(recipe.splitlines()[-1])
                self.type([program.rpartition("/")[2], *arguments])
        else:
            output = self.project.run(program, *arguments)
            if words[:2] == ["asrlab", "recipe"]:
                self.shrink()
            if words == ["snakemake", "--cores", "all"]:
                assert "test WER" in output or "Nothing to be done" in output


def test_every_command_is_one_that_can_be_run():
    assert ["make", "run"] in commands((REPOSITORY / "README.md").read_text(encoding="utf-8"))
    for unknown in ("curl localhost", "cd a && rm b", "asrlab status | head"):
        with pytest.raises(AssertionError, match="cannot run"):
            commands(f"```sh\n{unknown}\n```")


@pytest.mark.slow
def test_the_commands_work(tmp_path, speech):
    reader = Reader(tmp_path, speech)
    for words in commands((REPOSITORY / "README.md").read_text(encoding="utf-8")):
        print("$", shlex.join(words))
        reader.type(words)
