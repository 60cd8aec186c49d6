"""Make the pinned files in `v1/`. This script runs against the code of commit 2b011c5 only.

    PYTHONPATH=RELEASE/src:tests python -m released.make_v1 WORK

RELEASE is a checkout of that commit, and WORK a scratch folder. A second run keeps the models that
WORK already has.
"""

# Ruff sorts imports by the modules of the present code, and these are those of the release.
# ruff: noqa: I001

import inspect
import json
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir
from pathlib import Path
from typing import Literal, get_args, get_origin

import numpy as np
import soundfile
import soxr
import torch
import transformers
import typer

import asrlab
from asrlab import AsrlabError, Recognizer
from asrlab.cli import app
from asrlab.core.runtime import RuntimeConfig
from asrlab.pipeline import launcher
from asrlab.pipeline.project import Project
from asrlab.pipeline.recipes import describe_recipes
from asrlab.text.espeak import espeak
from released import observe
from released.observe import command

COMMIT = "2b011c5"
OUT = Path(__file__).resolve().parent / "v1"
RATE = 16000
SENTENCES = ["Go left.", "Stop", "Call me!", "Open it", "Turn up 2", "Go up"]
VOICES = {"train": ("m1", SENTENCES), "dev": ("m3", SENTENCES[:3]), "test": ("m2", SENTENCES[3:5])}
DECODERS = ["beam", "greedy", "ctc_greedy", "attention", "rescore"]
LEAST_GAP = 0.03  # nats between the scores of two pinned n-best entries

ENCODER = (
    "{width: 24, heads: 2, feed_forward: 48, kernel: 7, blocks: 1, middle_block: null, "
    "dropout: 0.0, subsampling_channels: [8, 20]}"
)
COMMON = [
    "corpus=custom",
    "corpus_dir=../corpus",
    "device=cpu",
    "seed=7",
    "lr=0.02",
    "epochs=150",
    "schedule.warmup_steps=10",
    "selection.evaluate=75",
    "augment={speeds: [1.0], gain_db: 0, freq_masks: 0, time_masks: 0, shift_ms: [-40, 40]}",
    f"models.conformer_ctc={{encoder: {ENCODER}, translator_blocks: 1, frame_classes: 64}}",
    f"models.u2.encoder={ENCODER}",
    f"models.chunk_conformer.encoder={ENCODER}",
    f"models.transducer={{encoder: {ENCODER}, embedding: 8, predictor_width: 16, joint_width: 24}}",
    "models.deepspeech2={conv_channels: 8, recurrent_layers: 1, width: 24}",
    "models.jasper.prologue={kernel: 5, channels: 32}",
    "models.jasper.body=[{kernel: 9, channels: 32}, {kernel: 7, channels: 32}]",
    "models.jasper.epilogue=[{kernel: 1, channels: 32}]",
    "models.pretrained={source: ../encoder, freeze_front: false, frozen_layers: 0}",
    "models.pretrained={cached_variants: 0, encoder_lr: 0.5, dropout: 0.0, mask_share: 0.0}",
    # Tuning on so few clips could turn the language model off.
    "searches.beam={lm_weight: 0.4, word_bonus: 0.5}",
    "searches.rescore={lm_weight: 0.3, word_bonus: 0.25}",
]
PROJECT = ["align=true", "models.conformer_ctc.frame_weight=0.1"]
# The project's own run gives the bundle `conformer_ctc`.
MODELS = {
    "conformer_ctc-phones": ["models.conformer_ctc.ctc_units=phone", "vocab.unit=word"],
    "conformer_ctc-stream": ["models.conformer_ctc.stream_frames=8", "vocab={unit: bpe, size: 26}"],
    "jasper": [
        "sample_rate=8000",
        "features={kind: mel, mels: 32, normalize: utterance}",
        "text={unicode_form: NFC, case: keep, punctuation: keep, tags: keep}",
    ],
    "deepspeech2": ["vocab.unit=word", "features={kind: mfcc, deltas: 2}", "text.case=upper"],
    "deepspeech2-stream": [
        "models.deepspeech2={bidirectional: false, cell: lstm, width: 32}",
        "lm={unit: char, order: 4}",
    ],
    "u2": ["vocab={unit: bpe, size: 26}", "text.numbers=en", "decoders=[rescore, beam]"],
    "transducer": ["models.transducer.predictor=lstm", "vocab={unit: unigram, size: 20}"],
    "transducer-stream": [
        "models.transducer={chunk: 5, left_chunks: 2}",
        "models.transducer.encoder={causal: true, macaron: true, positions: relative}",
    ],
    "chunk_conformer": [],
    "pretrained": [],
}
# Where a user has written in params.yaml: the start of a line, and what takes its place.
USER_EDITS = {
    "seed:": "# Kitchen robot, second attempt: ask Anna before changing the seed.\nseed:",
    "lm:": "# Our commands are short, so a 3-gram is plenty.\nlm:",
    "  u2:": "  # Tried in March; too slow on the robot.\n  u2:",
    "lr: 0.02": "lr: 0.02  # 0.05 diverged",
}


def write_corpus(folder):
    """Speak the sentences with espeak-ng, over faint noise, and list them in a CSV file."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)

    def write(name, samples):
        noisy = samples + random.normal(0, 2, len(samples))
        soundfile.write(folder / name, noisy.clip(-32768, 32767).astype(np.int16), RATE)

    rows = ["path,text,speaker,split"]
    clean = {}
    for split, (voice, sentences) in VOICES.items():
        for number, text in enumerate(sentences):
            spoken = np.frombuffer(espeak().speak(text, f"en-us+{voice}", 150, 50, 0), np.int16)
            name = f"{split}-{number}.flac"
            clean[name] = np.pad(soxr.resample(spoken / 2, espeak().rate, RATE), 2400)
            write(name, clean[name])
            rows.append(f"{name},{text},{voice},{split}")
    (folder / "clips.csv").write_text("\n".join(rows) + "\n")
    with_pauses = [np.pad(clean[name], (0, RATE)) for name in observe.CLIPS]
    write(observe.RECORDING, np.concatenate(with_pauses)[:-RATE])


def write_encoder(folder):
    """Write a tiny wav2vec2 checkpoint with random weights, for the family `pretrained`."""
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(
        hidden_size=32,
        intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=2,
        conv_dim=[16, 16, 16],
        conv_kernel=[80, 5, 5],
        conv_stride=[20, 4, 4],
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=8,
    )
    transformers.Wav2Vec2Model(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(sampling_rate=RATE).save_pretrained(folder)


def start_project(folder, overrides):
    """Make a project with `asrlab init`, and give it tiny params."""
    shutil.rmtree(folder, ignore_errors=True)
    command("init", folder)
    (folder / "params.local.yaml").write_text("checkpoint_epochs: null\nkeep_last: 1\n")
    with chdir(folder):
        command("recipe", *COMMON, *overrides)


def keep_run(project, files, name):
    """Copy a finished run's params, results and bundle into `files`."""
    (files / "results" / name).mkdir(parents=True, exist_ok=True)
    (files / "params").mkdir(exist_ok=True)
    shutil.copy(project / "params.yaml", files / "params" / f"{name}.yaml")
    for result in ("utterances.jsonl", "params.json", "scores.json"):
        shutil.copy(project / "results" / result, files / "results" / name)
    shutil.copytree(project / "results/model", files / "bundles" / name)


def make_project(files):
    """Run a user's project with Snakemake, and keep it and its checkpoint folder."""
    project = files / "project"
    start_project(project, PROJECT)
    text = (project / "params.yaml").read_text()
    for old, new in USER_EDITS.items():
        assert f"\n{old}" in text, old
        text = text.replace(f"\n{old}", f"\n{new}", 1)
    (project / "params.yaml").write_text(text)
    subprocess.run(["snakemake", "--cores", "1"], cwd=project, check=True)
    (checkpoint,) = project.glob(".asrlab/checkpoints/train-*/")
    shutil.copytree(checkpoint, files / "checkpoint")
    for name in (".git", ".asrlab", ".snakemake", "logs"):
        shutil.rmtree(project / name)
    keep_run(project, files, "conformer_ctc")


def make_model(files, name):
    """Run the pipeline's stages for one of `MODELS`, in this process to save their start-up."""
    project = files / "scratch"
    family = name.split("-")[0]
    start_project(project, [f"model={family}", *MODELS[name]])
    with chdir(project):
        stages = [stage for stage in Project().graph if stage != "report"]
        for stage in stages:
            assert launcher.status_of([stage]) == 0, stage
    keep_run(project, files, name)
    shutil.rmtree(project)


def make_files(files):
    """Fill `files` with all that goes into the archive."""
    if not (files / "corpus").exists():
        write_corpus(files / "corpus")
        write_encoder(files / "encoder")
    if not (files / "bundles/conformer_ctc").exists():
        make_project(files)
    for name in MODELS:
        if not (files / "bundles" / name).exists():
            make_model(files, name)
    for bundle in sorted(files.glob("bundles/*")):
        for kind, options in {"exports": [], "exports-int8": ["--int8"]}.items():
            if not (files / kind / bundle.name).exists():
                command("export", bundle, files / kind / bundle.name, *options)


def write_disturbed_corpus(corpus, folder):
    """Copy the clips with noise that is far above the rounding errors of another processor."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(1)
    for name in [*observe.CLIPS, observe.RECORDING]:
        samples, rate = soundfile.read(corpus / name)
        samples *= 1 + random.normal(0, 2e-6, len(samples))
        soundfile.write(folder / name, samples * 1.00002, rate, "FLOAT", format="WAV")


def stable(observation, recognizer, corpus, disturbed):
    """Return an observation's results, once they are known to survive disturbed audio."""
    results = observation(recognizer, corpus)
    changes = observe.differences(results, observation(recognizer, disturbed))
    assert not changes, changes
    texts = {result["text"] for result in results}
    assert len(texts) > 1 and all(texts), texts
    return results


def clear_nbest_size(recognizer, corpus):
    """Return the size of the longest n-best list, up to `NBEST`, that no near tie decides."""
    size = observe.NBEST
    for result in observe.transcripts(recognizer, corpus, observe.NBEST + 1):
        scores = [entry["score"] for entry in result["nbest"]]
        for place in range(len(scores) - 1):
            if scores[place] - scores[place + 1] < LEAST_GAP:
                size = min(size, place)
    assert size, "the best text is near a tie"
    return size


def supports(method, *arguments, **options):
    """Tell whether the release accepts a call."""
    try:
        method(*arguments, **options)
    except AsrlabError:
        return False
    return True


def observe_model(model, corpus, disturbed):
    """Record a bundle's or an export's outputs with each decoder that it can use."""
    found = {"default": observe.transcripts(Recognizer.load(model), corpus, 1), "decoders": {}}
    for decoder in DECODERS:
        if not supports(Recognizer.load, model, decoder=decoder):
            continue
        recognizer = Recognizer.load(model, decoder=decoder)
        size = clear_nbest_size(recognizer, corpus)

        def clips(recognizer, corpus, size=size):
            return observe.transcripts(recognizer, corpus, size)

        outputs = {"nbest_size": size, "clips": stable(clips, recognizer, corpus, disturbed)}
        if supports(recognizer.stream):
            outputs["stream"] = stable(observe.stream_finals, recognizer, corpus, disturbed)
        found["decoders"][decoder] = outputs
    if supports(recognizer.align, corpus / observe.RECORDING, "go"):
        found["align"] = stable(observe.alignments, recognizer, corpus, disturbed)
        found["normalized"] = observe.normalized_sentences(recognizer, corpus)
    return found


def observe_outputs(files, work):
    """Record the outputs of every bundle and export, by its folder."""
    write_disturbed_corpus(files / "corpus", work / "disturbed")
    outputs = {}
    for config in sorted(files.glob("*/*/config.json")):
        if config.parts[-3] in ("bundles", "exports", "exports-int8"):
            name = config.parent.relative_to(files).as_posix()
            print(name, file=sys.stderr)
            outputs[name] = observe_model(config.parent, files / "corpus", work / "disturbed")
    return outputs


def observe_runs(files, work):
    """Record what the commands make of the checkpoint, the manifest, the results and the params."""
    bundle = work / "from-checkpoint"
    shutil.rmtree(bundle, ignore_errors=True)
    command("bundle", files / "checkpoint", bundle, "--lm", files / "project/data/lm/lm.arpa")
    # The size of `pretrained` comes from its checkpoint, not from its params.
    names = sorted(path.name for path in files.glob("results/*") if path.name != "pretrained")
    with chdir(files / "results"):
        two = observe.comparison("conformer_ctc", "u2")
        ranking = observe.comparison("conformer_ctc", "transducer", "chunk_conformer")
    parameters = {}
    start_project(files / "scratch", [])
    with chdir(files / "scratch"):
        for name in names:
            shutil.copy(files / "params" / f"{name}.yaml", "params.yaml")
            summary = json.loads(command("summary", "--json", "--units", 20))
            parameters[name] = summary["parameters"]
    shutil.rmtree(files / "scratch")
    return {
        "checkpoint": observe.transcripts(Recognizer.load(bundle), files / "corpus", 1),
        "manifest": observe.manifest_transcripts(files / "bundles/conformer_ctc", files),
        "compare_two": two,
        "compare_three": ranking,
        "parameters": parameters,
        "user_comments": [new[new.index("#") :].split("\n")[0] for new in USER_EDITS.values()],
    }


def describe_commands():
    """List each command's flags, with the number of values and the choices that they take."""
    commands = {}
    for name, subcommand in typer.main.get_command(app).commands.items():
        commands[name] = {}
        for option in subcommand.params:
            if option.param_type_name == "option":
                values = 0 if option.is_flag else option.nargs
                annotation = option.type_descriptor.annotation
                choices = list(get_args(annotation)) if get_origin(annotation) is Literal else []
                for flag in [*option.opts, *option.secondary_opts]:
                    commands[name][flag] = {"values": values, "choices": choices}
    return commands


def describe_signatures():
    """List the parameters of the public methods."""
    methods = ["load", "transcribe", "transcribe_many", "align", "stream"]
    names = [*(f"Recognizer.{method}" for method in methods), "Stream.feed", "Stream.finish"]
    signatures = {}
    for name in names:
        owner, method = name.split(".")
        signature = inspect.signature(getattr(getattr(asrlab, owner), method))
        signatures[name] = []
        for parameter in signature.parameters.values():
            entry = {"name": parameter.name, "kind": parameter.kind.name}
            if parameter.default is not parameter.empty:
                entry["default"] = parameter.default
            signatures[name].append(entry)
    return signatures


def describe_interface(release):
    """List the released names, signatures, commands, recipes and params keys."""
    return {
        "names": asrlab.__all__,
        "signatures": describe_signatures(),
        "commands": describe_commands(),
        "recipes": list(describe_recipes()),
        "params": observe.read_params(release / "params.yaml"),
        "local_params": RuntimeConfig().model_dump(),
    }


def write_archive(files, path):
    """Pack `files` without owners or times, after checking that none names this machine's paths."""
    places = [files.parent, Path(asrlab.__file__).parent, Path(sys.prefix), Path.home() / ".cache"]
    with (
        lzma.open(path, "wb", preset=9) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        for file in sorted(files.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                content = file.read_bytes()
                assert not any(os.fsencode(place) in content for place in places), file
                member = tarfile.TarInfo(file.relative_to(files).as_posix())
                member.size = len(content)
                with file.open("rb") as source:
                    archive.addfile(member, source)


def format_json(value, indent=""):
    """Format JSON with each small value, such as a transcript, on one line."""
    line = json.dumps(value, ensure_ascii=False)
    is_transcript = isinstance(value, dict) and "words" in value and "text" in value
    if len(line) < 90 or is_transcript or not isinstance(value, dict | list):
        return line
    inner = indent + " "
    if isinstance(value, list):
        items = [inner + format_json(item, inner) for item in value]
    else:
        items = [f"{inner}{json.dumps(key)}: {format_json(value[key], inner)}" for key in value]
    return line[0] + "\n" + ",\n".join(items) + "\n" + indent + line[-1]


def main():
    release = Path(asrlab.__file__).parents[2]
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=release, text=True)
    if not head.startswith(COMMIT):
        sys.exit(f"asrlab comes from {release}, which is not at commit {COMMIT}")
    work = Path(sys.argv[1]).resolve()
    files = work / "files"
    make_files(files)
    exports = sorted(files.glob("exports/*"))
    records = {
        "interface": describe_interface(release),
        "outputs": observe_outputs(files, work),
        "graphs": {path.name: observe.graph_interfaces(path) for path in exports},
        "runs": observe_runs(files, work),
    }
    for name, record in records.items():
        (OUT / f"{name}.json").write_text(format_json(record) + "\n", encoding="utf-8")
    write_archive(files, OUT / "files.tar.xz")


if __name__ == "__main__":
    main()
