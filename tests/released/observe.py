"""What asrlab gives for the pinned files, seen through its public interface alone.

`make_v1.py` records these observations with the released code, and `test_released.py` repeats them.
"""

import io
import json
import runpy
import sys
from contextlib import redirect_stdout
from unittest import mock

import onnx
import soundfile
from ruamel.yaml import YAML

# Sentences that the models learnt, by their files in the corpus.
CLIPS = {"train-0.flac": "Go left.", "train-2.flac": "Call me!", "train-4.flac": "Turn up 2"}
RECORDING = "recording.flac"  # those clips in a row, with pauses that end a stream's utterances
NBEST = 3
PACKET_SAMPLES = 1700
AWKWARD_SENTENCES = [
    "Don\u2019t 'GO', Ann!",
    "[laughs] a <noise> b",
    "42% & 3.5",
    "1st: 1,000",
    "\ufb01n \uff21\uff22 x\u00b2",
    "Cafe\u0301 Stra\u00dfe \u0130",
    "re-do a\u2014b a_b",
    "so\u00adft\u200b\ta\u00a0b",
    "\u4f60 \u597d\uff0cok \u5417",
    "Mr. O'Neil @ #",
    "\u0939\u093f\u0902\u0926\u0940 <UNK>",
]

# The largest accepted difference in a float, by its key: nats for scores, and seconds for times.
TOLERANCES = {"score": 0.01, "nbest": 0.01, "confidence": 0.005, "start": 0.002, "end": 0.002}
OTHER_TOLERANCE = 1e-6


def differences(pinned, found, place="", key=None):
    """List where `found` departs from `pinned`. A mapping may have gained keys."""
    if isinstance(pinned, dict) and isinstance(found, dict):
        lines = []
        for name, value in pinned.items():
            if name in found:
                lines += differences(value, found[name], f"{place}/{name}", name)
            else:
                lines.append(f"{place}/{name}: is missing")
        return lines
    if isinstance(pinned, list) and isinstance(found, list) and len(pinned) == len(found):
        lines = []
        for index, value in enumerate(pinned):
            lines += differences(value, found[index], f"{place}/{index}", key)
        return lines
    if isinstance(pinned, float) and isinstance(found, int | float):
        same = abs(pinned - found) <= TOLERANCES.get(key, OTHER_TOLERANCE)
    else:
        same = pinned == found
    return [] if same else [f"{place}: pinned {pinned!r}, found {found!r}"]


def command(*arguments):
    """Run the `asrlab` command in this process, require status 0, and return its output."""
    words = ["asrlab", *map(str, arguments)]
    output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    with mock.patch.object(sys, "argv", words), redirect_stdout(output):
        try:
            runpy.run_module("asrlab", run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError(f"`{' '.join(words)}` ended with {ending.code}") from None
    output.flush()
    return output.buffer.getvalue().decode()


def read_params(path):
    """Read a params file as a mapping from dotted keys to values."""
    return _flatten(YAML(typ="safe").load(path))


def _flatten(values, prefix=""):
    flat = {}
    for key, value in values.items():
        if isinstance(value, dict) and value:
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def describe(transcript):
    """Return the public attributes of a `Transcript` as JSON values."""
    words = None
    if transcript.words is not None:
        words = [_describe_word(word) for word in transcript.words]
    return {
        "text": transcript.text,
        "phones": transcript.phones,
        "start": float(transcript.start),
        "end": float(transcript.end),
        "words": words,
        "nbest": [{"text": text, "score": round(score, 4)} for text, score in transcript.nbest],
    }


def _describe_word(word):
    return {
        "text": word.text,
        "start": float(word.start),
        "end": float(word.end),
        "confidence": round(float(word.confidence), 4),
    }


def transcripts(recognizer, corpus, nbest=NBEST):
    """Transcribe `CLIPS` in one batch."""
    results = recognizer.transcribe_many([corpus / name for name in CLIPS], nbest=nbest)
    return [describe(result) for result in results]


def stream_finals(recognizer, corpus):
    """Feed `RECORDING` to a stream in packets, and return the final results."""
    samples, rate = soundfile.read(corpus / RECORDING, dtype="float32")
    stream = recognizer.stream(rate)
    results = []
    for start in range(0, len(samples), PACKET_SAMPLES):
        results += stream.feed(samples[start : start + PACKET_SAMPLES])
    results += stream.finish()
    return [describe(result) for result in results if result.final]


def alignments(recognizer, corpus):
    """Align each of `CLIPS` with its sentence."""
    return [describe(recognizer.align(corpus / name, text)) for name, text in CLIPS.items()]


def normalized_sentences(recognizer, corpus):
    """Return what a model's text normaliser makes of each of `AWKWARD_SENTENCES`."""
    return {text: recognizer.align(corpus / RECORDING, text).text for text in AWKWARD_SENTENCES}


def graph_interfaces(export):
    """Return the inputs and outputs of each graph of an export, in order, as `name dtype rank`."""
    interfaces = {}
    for path in sorted(export.glob("*.onnx")):
        graph = onnx.load(path, load_external_data=False).graph
        interfaces[path.name] = {
            "inputs": [_describe_tensor(value) for value in graph.input],
            "outputs": [_describe_tensor(value) for value in graph.output],
        }
    return interfaces


def _describe_tensor(value):
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return f"{value.name} {dtype} {len(tensor.shape.dim)}"


def manifest_transcripts(model, files):
    """Run `asrlab transcribe` on the project's training manifest, and return its JSON lines."""
    manifest = files / "project/data/manifests/train.jsonl"
    options = ["--corpus-dir", files / "corpus", "--format", "json", "--device", "cpu"]
    output = command("transcribe", model, manifest, *options)
    rows = [json.loads(line) for line in output.splitlines()]
    for row in rows:
        del row["path"]  # depends on where the files were unpacked
    return rows


def comparison(*runs):
    """Run `asrlab compare` on folders of results, and return its JSON."""
    return json.loads(command("compare", *runs, "--json"))
