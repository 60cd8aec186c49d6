"""The `lm` stage against KenLM's `lmplz`: time, perplexity and memory, and opening the result.

`LM_TEXT` names a large text, with a sentence on each line, and `lmplz` must be on the PATH. Each
side runs once for each order, in a process of its own. The stage gets the raw text and writes both
forms of the model. `lmplz` gets the text normalised already, and writes only the ARPA file.
"""

import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from asrlab.core.files import read_lines
from asrlab.core.machine import MachineConfig
from asrlab.data.manifest import Utterance, write_manifest
from asrlab.lm.config import LmConfig
from asrlab.stages import lm, paths
from asrlab.stages.job import Job
from asrlab.text.normalize import TextConfig, normalize_lines
from speed.timing import Row, seconds

ORDERS = (3, 5)
PERPLEXITY_ORDER = 3  # KenLM takes a minute to load a larger model
HELD_OUT_STRIDE = 500  # one line in this many is kept for measuring perplexity
LMPLZ_MEMORY = "4G"  # its sorting buffers
LINES_PER_BLOCK = 1000

RAW_TEXT = "raw.txt"
NORMALIZED_TEXT = "normalized.txt"
PEER_ARPA = "lmplz.arpa"

Sentences = list[list[str]]


def lm_rows() -> Iterator[Row]:
    """Yield the part's rows, or say what it needs and yield none."""
    text = os.environ.get("LM_TEXT", "")
    if not os.path.isfile(text):
        print("lm: skipped; set LM_TEXT to a large text file, with a sentence on each line")
        return
    if not shutil.which("lmplz"):
        print("lm: skipped; put KenLM's lmplz on the PATH, as docs/language-models.md describes")
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        held_out = _write_inputs(Path(text), folder)
        _run_stage_process(folder, 2, with_text=False)  # so that compiling is not counted
        for order in ORDERS:
            yield from _order_rows(folder, order, held_out)


def _write_inputs(text: Path, folder: Path) -> Sentences:
    """Write each side's training text into `folder`, and return the sentences that are held out."""
    transcript = "hello"  # the stage needs one, so `lmplz` gets it too
    write_manifest(folder / paths.manifest("train"), [Utterance("0", "0.wav", transcript, "")])
    held_out = []
    numbered_lines = read_lines(text)
    with (
        (folder / RAW_TEXT).open("w", encoding="utf-8") as raw,
        (folder / NORMALIZED_TEXT).open("w", encoding="utf-8") as normalized,
    ):
        print(transcript, file=normalized)
        while block := dict(islice(numbered_lines, LINES_PER_BLOCK)):
            sentences = normalize_lines(list(block.values()), TextConfig()).split("\n")
            for (number, line), sentence in zip(block.items(), sentences, strict=True):
                words = sentence.split()
                if number % HELD_OUT_STRIDE == 0:
                    held_out.append(words)
                elif words:
                    raw.write(f"{line}\n")
                    normalized.write(f"{' '.join(words)}\n")
    return held_out


def _order_rows(folder: Path, order: int, held_out: Sentences) -> Iterator[Row]:
    """Estimate a model of `order` with each side, and yield the comparisons."""
    from asrlab.runtime.language_model import load_language_model

    our_seconds, our_gigabytes = _run_stage_process(folder, order)
    open_seconds = seconds(lambda: load_language_model(folder / paths.LM))
    options = ["--order", str(order), "--memory", LMPLZ_MEMORY, "--temp_prefix", f"{folder}/"]
    files = ["--text", NORMALIZED_TEXT, "--arpa", PEER_ARPA]
    peer_seconds, peer_gigabytes = _run_process(["lmplz", *options, *files], folder)

    work = f"{order}-gram LM"
    times = {"seconds": our_seconds, "peer_seconds": peer_seconds}
    yield Row(f"{work}: time", "lmplz", our_seconds / peer_seconds, 2, at_most=True, details=times)
    details = {"peer_gigabytes": peer_gigabytes}
    yield Row(f"{work}: peak memory", "1 GB", our_gigabytes, 2, at_most=True, details=details)
    details = {"gigabytes": (folder / paths.MAPPED_LM).stat().st_size / 1e9}
    yield Row(f"{work}: opening", "1 s", open_seconds, 1, at_most=True, details=details)
    if order == PERPLEXITY_ORDER:
        ours = _our_perplexity(folder / paths.LM, held_out)
        theirs = _kenlm_perplexity(folder / PEER_ARPA, held_out)
        percent = 100 * abs(ours / theirs - 1)
        details = {"perplexity": ours, "peer_perplexity": theirs}
        yield Row(f"{work}: perplexity, % apart", "lmplz", percent, 1, True, details=details)


def _run_stage_process(folder: Path, order: int, with_text: bool = True) -> tuple[float, float]:
    """Run the `lm` stage in `folder`, and return what `_run_process` does."""
    text_files = [RAW_TEXT] if with_text else []
    return _run_process([sys.executable, "-m", __name__, str(order), *text_files], folder)


def _run_process(command: list[str], folder: Path) -> tuple[float, float]:
    """Run a command in `folder`, and return its seconds and its peak resident memory in GB."""
    log_path = folder / "log"
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    environment = os.environ | {"PYTHONPATH": search_path}
    started = time.perf_counter()
    with log_path.open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    elapsed = time.perf_counter() - started
    if status:
        raise SystemExit(f"{command[0]} failed:\n{log_path.read_text()}")
    return elapsed, usage.ru_maxrss * 1024 / 1e9


def _our_perplexity(arpa: Path, sentences: Sentences) -> float:
    """Return the perplexity of the memory-mapped model, with sentence ends and unknown words."""
    from asrlab.lm.model import advance
    from asrlab.runtime.language_model import load_language_model

    model = load_language_model(arpa)
    ids = {word: i for i, word in enumerate(model.words)}
    log_probs = []
    for words in sentences:
        state = ids["<s>"] + 1
        for word in [*words, "</s>"]:
            log_prob, state = advance(model.table, state, ids.get(word, ids["<unk>"]))
            log_probs.append(log_prob)
    return math.exp(-sum(log_probs) / len(log_probs))


def _kenlm_perplexity(arpa: Path, sentences: Sentences) -> float:
    """Return the same figure for an ARPA file, as KenLM computes it."""
    import kenlm  # type: ignore[import-not-found]

    config = kenlm.Config()
    config.show_progress = False
    model = kenlm.Model(str(arpa), config)
    log10_prob = sum(model.score(" ".join(words)) for words in sentences)
    return float(10 ** (-log10_prob / sum(len(words) + 1 for words in sentences)))


def _run_stage(order: int, text_files: list[str]) -> None:
    """Run the `lm` stage in the working folder, as the pipeline's launcher does."""
    config = LmConfig(order=order, text_files=text_files)
    params = {"lm": config.model_dump(), "text": TextConfig().model_dump()}
    lm.run(Job("lm", {}, params, "", Path(), Path(), Path(), MachineConfig()))


if __name__ == "__main__":
    _run_stage(int(sys.argv[1]), sys.argv[2:])
