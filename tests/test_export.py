"""An export gives what its bundle gives, or is not written at all."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.cli.export import export as export_command
from asrlab.core import registry
from asrlab.export import int8
from asrlab.export.caches import GraphCache
from asrlab.export.folder import export_bundle
from asrlab.models.jasper import model as jasper
from asrlab.nn import decoder as attention_decoder
from asrlab.project.snapshot import bundle_checkpoint
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import read_bundle, write_bundle
from asrlab.runtime.chunks import ChunkEncoder
from asrlab.runtime.engine import Engine
from asrlab.runtime.onnx_backend import FRAMES_PER_CALL
from asrlab.runtime.onnx_session import Session
from forms import FAMILIES, FORMS, SMALL_ZIPFORMER, STREAMING, TINY_ENCODER
from helpers import REPOSITORY, SENTENCES, join_clips, packets, replace_text
from untrained import untrained_bundle

slow = pytest.mark.slow
QUICK = {*FAMILIES, "conformer_ctc-phones", "deepspeech2-forward"} - {"u2", "deepspeech2"}
ONE_LAYER = {"body": [{}], "convolutions": 1}
WIDE = {"encoder": {"width": 128, "feed_forward": 1024}}


@pytest.fixture(scope="module")
def sound(speech):
    return join_clips(speech, pause=0)[0][2500:32000]


@pytest.fixture(scope="session")
def exported(build_once, by_heart):
    return build_once("exported", lambda folder: export_bundle(by_heart, folder))


@pytest.fixture
def small(sound, tmp_path):
    return untrained_bundle("jasper", FeatureConfig(), sound, tmp_path, ONE_LAYER)


@pytest.fixture
def graph_calls(monkeypatch):
    """Lists each call of an ONNX graph, as the shapes of its inputs and outputs by name."""
    calls = []
    run = Session.__call__

    def record(session, **inputs):
        outputs = run(session, **inputs)
        calls.append({name: array.shape for name, array in (inputs | outputs).items()})
        return outputs

    monkeypatch.setattr(Session, "__call__", record)
    return calls


def load(folder):
    return AcousticModel(read_bundle(folder), "cpu")


def assert_same_transcripts(wanted, found):
    """Require equal texts, phones and word times, and n-best scores that are equal to 0.01."""
    assert [(r, r.phones, r.final) for r in found] == [(r, r.phones, r.final) for r in wanted]
    for ours, theirs in zip(wanted, found, strict=True):
        assert [s for _, s in theirs.nbest] == pytest.approx([s for _, s in ours.nbest], abs=0.01)
        times = ([(word.start, word.end) for word in r.words or []] for r in (ours, theirs))
        assert next(times) == next(times)


def assert_same_searches(source, export, clips):
    compared = 0
    for name in registry.names("search"):
        settings = {} if "greedy" in name else {"size": 2}
        try:
            engines = [Engine(side, name, settings=settings) for side in (source, export)]
        except AsrlabError:  # not for this model
            continue
        wanted, found = (e.decode(e.acoustic.encode(clips), clips) for e in engines)
        assert_same_transcripts(wanted, found)
        compared += any(wanted)
    assert compared


def assert_streams_as_offline(source, export, sound):
    for seed, size in enumerate([300, 2561, 5200, 5360, 5520, 5680, 12000]):
        chunk = [source.family.stream_chunk(), 1, 4][seed % 3]
        encoder = ChunkEncoder(export, chunk)
        parts = packets(sound[:size], seed)
        for part in parts[:-1]:
            encoder.add(part)
        wanted = source.encode([sound[:size]], chunk)[0].frames
        found = encoder.finish(parts[-1]).frames
        np.testing.assert_allclose(found, wanted, atol=1e-3, rtol=0, strict=True)


def export_and_compare(bundle, sound):
    export_bundle(bundle, out := bundle.with_name("out"))
    for graph in out.glob("*.onnx"):
        onnx.checker.check_model(graph)
    source, export = load(bundle), load(out)
    assert_same_searches(
        source, export, [sound[:7000], sound[:0], sound[4000:4450], sound[9000:13000]]
    )
    streams = (out / "stream.onnx").exists()
    if streams:
        assert_streams_as_offline(source, export, sound)
    return streams


@pytest.mark.parametrize("form", [f if f in QUICK else pytest.param(f, marks=slow) for f in FORMS])
def test_every_form_gives_the_same_transcripts(form, sound, tmp_path):
    bundle = untrained_bundle(form, FeatureConfig(), sound, tmp_path)
    assert export_and_compare(bundle, sound) == (form in STREAMING)


@slow
@pytest.mark.parametrize(
    ("form", "features", "changes", "rate"),
    [
        ("u2", {"kind": "mel"}, None, 16000),
        ("u2", {"kind": "sherpa"}, None, 16000),
        ("u2", {"kind": "mfcc", "deltas": 2}, {"left_chunks": 1}, 8000),
        ("u2", {"normalize": "utterance_mean"}, {"encoder": {"kernel": 1}}, 16000),
        ("jasper", {"normalize": "utterance"}, {"stride": 2}, 16000),
        ("deepspeech2-forward", {"kind": "spectrogram"}, {"cell": "lstm"}, 22050),
        ("deepspeech2-forward", {}, {"cell": "rnn", "first_kernel": [5, 2]}, 16000),
        ("deepspeech2-forward", {}, {"cell": "standard_gru"}, 16000),
        ("transducer", {}, {"context": 1}, 16000),
        ("conformer_ctc", {}, WIDE, 16000),
        ("chunk_conformer", {}, {"encoder": SMALL_ZIPFORMER}, 16000),
        ("conformer_ctc-phones", {}, {"stream_frames": 3}, 16000),
        ("pretrained", {}, {"architecture": TINY_ENCODER | {"model_type": "hubert"}}, 16000),
        ("pretrained", {}, {"freeze_front": True, "frozen_layers": 1}, 16000),
    ],
)
def test_other_features_and_settings(form, features, changes, rate, sound, tmp_path):
    bundle = untrained_bundle(form, FeatureConfig(**features), sound, tmp_path, changes, rate)
    export_and_compare(bundle, sound)


@pytest.mark.parametrize("decoder", ["beam", "rescore", "attention"])
def test_a_long_recording_with_lm_and_hotwords(by_heart, exported, speech, decoder):
    samples = join_clips(speech, pause=1)[0]
    wanted, found = (
        Recognizer.load(folder, decoder=decoder, hotwords=["hell"], size=4).transcribe(
            samples, nbest=3
        )
        for folder in (by_heart, exported)
    )
    assert len(found.words) >= len(SENTENCES)
    assert_same_transcripts([wanted], [found])


def test_streams_and_alignments_are_the_same(by_heart, exported, speech):
    samples, results = join_clips(speech, pause=1.6)[0][:130_000], []
    for recognizer in map(Recognizer.load, (by_heart, exported)):
        stream = recognizer.stream()
        found = [result for part in packets(samples, 0) for result in stream.feed(part)]
        results.append([*found, *stream.finish(), recognizer.align(samples, "go left stop")])
    assert SENTENCES[1] in results[1]
    assert_same_transcripts(*results)


WITHOUT_TORCH = """
import json, sys
sys.modules["torch"] = None
import soundfile
from asrlab import Recognizer

folder, file = sys.argv[1:]
samples, rate = soundfile.read(file, dtype="float32")
texts = {}
for decoder in ("greedy", "beam", "rescore", "attention"):
    recognizer = Recognizer.load(folder, decoder=decoder)
    stream = recognizer.stream(rate, chunk=100)
    finals = [result for result in stream.feed(samples) + stream.finish() if result.final]
    texts[decoder] = recognizer.transcribe(file)
    texts["streamed " + decoder] = " ".join(finals).strip()
aligned = recognizer.align(file, texts["beam"])
texts["aligned"] = " ".join(word.text for word in aligned.words)
print(json.dumps(texts))
"""


def test_an_export_transcribes_streams_and_aligns_without_torch(exported, speech):
    command = [sys.executable, "-c", WITHOUT_TORCH, exported, speech / "wav/train/m1/m1-0.wav"]
    texts = json.loads(subprocess.check_output(command, text=True))
    assert len(texts) == 9
    assert texts == dict.fromkeys(texts, SENTENCES[0])


@pytest.mark.parametrize("options", [[], ["--stream"]])
def test_the_command_runs_an_export_without_torch(exported, speech, options):
    code = "import sys; sys.modules['torch'] = None; from asrlab.cli import main; main()"
    file = speech / "wav/train/m1/m1-0.wav"
    command = [sys.executable, "-c", code, "transcribe", exported, file, *options]
    assert subprocess.check_output(command, text=True) == f"{file}\t{SENTENCES[0]}\n"


def test_attention_search_runs_one_position_per_token(exported, speech, graph_calls):
    recognizer = Recognizer.load(exported, decoder="attention", size=4)
    assert recognizer.transcribe(speech / "wav/train/m1/m1-0.wav") == SENTENCES[0]
    steps = [call for call in graph_calls if "tokens" in call]
    assert len(steps) > len(SENTENCES[0].split())
    for earlier_tokens, step in enumerate(steps):
        assert len(step["tokens"]) == 1  # one axis: a single token for each hypothesis
        assert step["past"][2] == earlier_tokens
        assert step["next_past"][2] == earlier_tokens + 1
        assert step["memory"][0] == 1  # all hypotheses share the clip's keys and values


def test_without_the_decoder_step_whole_prefixes_give_the_same(exported, speech, tmp_path):
    older = shutil.copytree(
        exported, tmp_path / "older", ignore=shutil.ignore_patterns("decoder_*")
    )
    files = [speech / f"wav/train/m1/m1-{number}.wav" for number in range(3)]
    wanted, found = (
        list(Recognizer.load(folder, decoder="attention", size=3).transcribe_many(files, nbest=3))
        for folder in (exported, older)
    )
    assert found == list(SENTENCES[:3])
    assert_same_transcripts(wanted, found)


def largest_arrays(calls):
    """Return the most values that each input or output of the graphs held in any of the calls."""
    largest = {}
    for call in calls:
        for name, shape in call.items():
            largest[name] = max(largest.get(name, 0), int(np.prod(shape)))
    return largest


@pytest.mark.parametrize(
    ("form", "changes"),
    [("transducer-causal", None), ("chunk_conformer", {"window": 3, "look_ahead": 2})],
)
def test_a_streams_work_per_chunk_is_constant(form, changes, sound, graph_calls, tmp_path):
    """No array that goes into or out of a graph is larger late in an utterance than early on."""
    bundle = untrained_bundle(form, FeatureConfig(), sound, tmp_path, changes)
    export_bundle(bundle, tmp_path / "out")
    stream = Recognizer.load(tmp_path / "out", decoder="greedy").stream(endpoint_seconds=None)
    repeated = np.tile(sound[:25600], 3)  # whole chunks, so that each round is cut alike
    rounds = []
    for _ in range(3):
        graph_calls.clear()
        assert not any(result.final for result in stream.feed(repeated))
        rounds.append(largest_arrays(graph_calls))
    assert rounds[1]["hidden"] <= 5 * 48  # one chunk of frames, at the width of these models
    assert ("cache_model_picks" in rounds[1]) == (form == "chunk_conformer")
    assert rounds[2] == rounds[1]


def test_heads_without_their_cached_graph_give_the_same_final_results(sound, tmp_path):
    bundle = untrained_bundle("chunk_conformer", FeatureConfig(), sound, tmp_path)
    export_bundle(bundle, tmp_path / "out")

    def stream_results(folder):
        stream = Recognizer.load(folder, decoder="greedy").stream()
        return stream.feed(sound) + stream.finish()

    wanted = stream_results(bundle)
    assert any(not result.final for result in wanted)
    assert_same_transcripts(wanted, stream_results(tmp_path / "out"))
    (tmp_path / "out/read_chunk.onnx").unlink()
    found = stream_results(tmp_path / "out")
    assert_same_transcripts([r for r in wanted if r.final], [r for r in found if r.final])


def test_an_export_holds_no_path_and_no_weight_twice(by_heart, exported):
    for file in exported.iterdir():
        places = (REPOSITORY, sys.prefix, exported.parent)
        assert not any(str(place).encode() in file.read_bytes() for place in places)
    own, source = (exported / "weights.bin", by_heart / "model.safetensors")
    assert own.stat().st_size < 1.1 * source.stat().st_size


def test_the_manuals_programs_need_only_onnxruntime(exported, speech, tmp_path):
    programs = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/export.md").read_text(), re.S)
    samples, spans = join_clips(speech, pause=0)
    soundfile.write(tmp_path / "clip.wav", samples[: int(spans[0][1] * 16000)], 16000)
    shutil.copytree(exported, tmp_path / "shipped")
    code = "import sys; sys.modules['torch'] = sys.modules['asrlab'] = None\n" + "".join(programs)
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.splitlines() == [SENTENCES[0]] * 2


def test_int8_is_smaller_and_a_clip_does_not_depend_on_its_batch(sound, tmp_path):
    bundle = untrained_bundle("conformer_ctc", FeatureConfig(), sound, tmp_path, WIDE)
    out = tmp_path / "out"
    assert 1e-4 < export_bundle(bundle, out, int8=True) < 0.05
    assert (out / "weights.bin").stat().st_size < 0.3 * (tmp_path / "weights").stat().st_size
    nodes = onnx.load(out / "encoder.onnx").graph.node
    assert any(node.op_type == "MatMulInteger" for node in nodes)
    export = load(out)
    alone, beside = (export.encode(c)[0].frames for c in ([sound], [sound, sound[::-1] * 9]))
    np.testing.assert_allclose(alone, beside, atol=1e-5, rtol=0, strict=True)


def test_only_short_clips_share_a_call(by_heart, exported, sound, graph_calls):
    source, export = load(by_heart), load(exported)
    export.backend.threads = 1
    long_clip = np.resize(sound, FRAMES_PER_CALL * export.frame_samples)
    clips = [long_clip, sound[:9000], long_clip[5000:], sound[:3000]]
    found = export.encode(clips)
    shapes = [(2, 9000), (1, len(long_clip) - 5000), (1, len(long_clip))]
    assert [call["samples"] for call in graph_calls] == shapes
    for ours, theirs in zip(source.encode(clips), found, strict=True):
        np.testing.assert_allclose(theirs.frames, ours.frames, atol=1e-3, rtol=0, strict=True)


def test_the_parity_check_gives_the_encoder_whole_batches(small, graph_calls, tmp_path):
    export_bundle(small, tmp_path / "out")
    assert {call["samples"][0] for call in graph_calls} == {1, 3, 5}


def test_int8_leaves_the_features_exact(sound, tmp_path):
    features = FeatureConfig(kind="mel", mels=80)
    bundle = untrained_bundle("jasper", features, sound, tmp_path, ONE_LAYER)
    export_bundle(bundle, tmp_path / "out", int8=True)
    graph = onnx.load(tmp_path / "out/encoder.onnx").graph
    shapes = [tuple(t.dims) for t in graph.initializer if t.data_type == onnx.TensorProto.INT8]
    assert shapes and (257, 80) not in shapes


@slow
@pytest.mark.parametrize("form", FORMS)
def test_every_form_has_an_int8_form(form, sound, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "LEAST_STORED", 512)
    monkeypatch.setattr(int8, "LEAST_MULTIPLIED", 3000)
    bundle = untrained_bundle(form, FeatureConfig(), sound, tmp_path)
    assert 1e-4 < export_bundle(bundle, tmp_path / "out", int8=True) < 0.1


@slow
def test_the_commands_export_and_transcribe(by_heart, speech, tmp_path):
    def asrlab(*arguments):
        return subprocess.check_output([sys.executable, "-m", "asrlab", *arguments], text=True)

    assert "differs from PyTorch by" in asrlab("export", by_heart, tmp_path / "made", "--int8")
    (tmp_path / "made").rename(moved := tmp_path / "moved ü")
    file = speech / "wav/train/m1/m1-0.wav"
    for options in ([], ["--stream"]):
        assert asrlab("transcribe", moved, file, *options) == f"{file}\t{SENTENCES[0]}\n"


@pytest.mark.parametrize("axis", [0, 1])
def test_a_size_fixed_by_the_trace_leaves_no_output(small, axis, monkeypatch, tmp_path):
    encode, before = jasper.Model.encode, set(tmp_path.iterdir())

    def fixed(self, features, *rest):
        encoded = encode(self, features, *rest)
        return replace(encoded, frames=encoded.frames + int(features.shape[axis]))

    monkeypatch.setattr(jasper.Model, "encode", fixed)
    with pytest.raises(AsrlabError, match=r"nothing was written: frames of a clip .* differs"):
        export_bundle(small, tmp_path / "out")
    assert set(tmp_path.iterdir()) == before


def test_a_wrong_cache_fails_the_check(sound, monkeypatch, tmp_path):
    bundle = untrained_bundle("deepspeech2-forward", FeatureConfig(), sound, tmp_path)
    put = GraphCache.put
    monkeypatch.setattr(GraphCache, "put", lambda self, key, value: put(self, key, value * 2))
    with pytest.raises(AsrlabError, match="of a stream"):
        export_bundle(bundle, tmp_path / "out")


def test_a_decoder_position_fixed_by_the_trace_fails_the_check(sound, monkeypatch, tmp_path):
    bundle = untrained_bundle("u2-attention", FeatureConfig(), sound, tmp_path)
    sinusoids = attention_decoder.sinusoids
    monkeypatch.setattr(attention_decoder, "sinusoids", lambda x, first=0: sinusoids(x, int(first)))
    with pytest.raises(AsrlabError, match=r"of decoder_step .* differs"):
        export_bundle(bundle, tmp_path / "out")


def test_a_broken_int8_form_leaves_no_output(small, monkeypatch, tmp_path):
    monkeypatch.setattr(int8, "_STEPS", 1000)  # which wraps around
    with pytest.raises(AsrlabError, match="its int8 form failed"):
        export_bundle(small, tmp_path / "out", int8=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("multiplied", "factor"), [(False, 0), (True, 0), (True, 0.95)])
def test_one_wrong_int8_layer_is_refused(multiplied, factor, sound, monkeypatch, tmp_path):
    bundle = untrained_bundle("conformer_ctc", FeatureConfig(), sound, tmp_path, WIDE)
    round_table, factors = int8._round, iter([1, factor])

    def spoil_the_second(weight, axes, steps):
        integers, scale = round_table(weight, axes, steps)
        chosen = multiplied == (steps == int8._PRODUCT_STEPS)
        return integers, scale * (next(factors, 1) if chosen else 1)

    monkeypatch.setattr(int8, "_round", spoil_the_second)
    with pytest.raises(AsrlabError, match=r"int8 form failed.* of its largest weight"):
        export_bundle(bundle, tmp_path / "out", int8=True)


def test_mistakes_are_explained_and_change_nothing(small, exported, tmp_path):
    with pytest.raises(AsrlabError, match="exists already"):
        export_bundle(small, small)
    with pytest.raises(AsrlabError, match="is an export already"):
        export_bundle(exported, tmp_path / "out")
    with pytest.raises(AsrlabError, match="runs on cpu"):
        Recognizer.load(exported, device="cuda")
    assert (small / "model.safetensors").exists() and not (tmp_path / "out").exists()


def test_the_current_folder_is_not_replaced(small, monkeypatch, tmp_path):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    with pytest.raises(AsrlabError, match="is the current folder"):
        export_bundle(small, Path())
    with pytest.raises(AsrlabError, match="is the current folder"):
        bundle_checkpoint(small, Path(), None)


def test_a_missing_extra_is_named(small, exported, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for use in (lambda: export_command(small, tmp_path / "out"), lambda: Recognizer.load(exported)):
        with pytest.raises(AsrlabError, match=r"onnxruntime.*\[export\]"):
            use()


@pytest.mark.parametrize("name", ["export.json", "encoder.onnx", "weights.bin", "vocab.txt"])
def test_a_damaged_export_is_explained(exported, name, tmp_path):
    path = shutil.copytree(exported, tmp_path / "copy") / name
    (path.parent / "SHA256SUMS").unlink()  # as in an export of an earlier release
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(AsrlabError, match=r"not valid JSON|export it again|vocabularies"):
        Recognizer.load(path.parent)
    path.unlink()
    with pytest.raises(AsrlabError, match=name):
        Recognizer.load(path.parent)


def test_an_export_with_zeroed_weights_is_refused_by_checksum(exported, tmp_path):
    path = shutil.copytree(exported, tmp_path / "copy") / "weights.bin"
    weights = path.read_bytes()
    path.write_bytes(weights[: len(weights) // 2].ljust(len(weights), b"\0"))
    with pytest.raises(AsrlabError, match=r"weights\.bin: does not match its checksum"):
        Recognizer.load(path.parent)


def test_an_export_from_a_newer_release_is_refused(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "copy")
    replace_text(folder / "export.json", '"format_version": 1', '"format_version": 2')
    with pytest.raises(AsrlabError, match="upgrade"):
        Recognizer.load(folder)


@pytest.mark.parametrize("name", ["model.safetensors", "vocab.txt"])
def test_no_bundle_is_written_without_a_part(small, name, tmp_path):
    (small / name).unlink()
    with pytest.raises(AsrlabError, match=f"{name}: is missing"):
        write_bundle(tmp_path / "out", read_bundle(small))
    assert not (tmp_path / "out").exists()
