"""Exports for `transformers` and CTranslate2 give our text there, and when asrlab runs them."""

import json
import shutil
import subprocess
import sys

import faster_whisper
import numpy as np
import pytest
import soundfile
import torch
import transformers

from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.cli.export import export
from asrlab.models.whisper import model as whisper
from asrlab.project.cards import update_card
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.public import open_model
from asrlab.search.interface.windows import WindowBeam, WindowOptions
from tiny_whisper import bursts, load_whisper, write_tiny_whisper, write_whisper_bundle
from untrained import small_vocabulary, untrained_bundle

slow = pytest.mark.slow
SECONDS = 4  # of a window
CLIPS = [bursts(length) for length in (32000, 9600, 52000)]
MAX_TOKENS = 12  # of a text in CTranslate2, which keeps half of the positions for a prompt
PLAIN = WindowOptions(no_speech_threshold=None, loop_guard=False)


def tuned_bundle(folder, multilingual=True, **settings):
    """Write a tiny Whisper whose weights, or whose adapters, have moved from the checkpoint's."""
    checkpoint = write_tiny_whisper(
        folder / "checkpoint", SECONDS, 32, multilingual, init_std=0.3, max_tokens=2 * MAX_TOKENS
    )
    model = load_whisper(checkpoint, **settings)
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn(weight.shape, generator=generator)
    (folder / "bundle").mkdir()
    return write_whisper_bundle(model, folder / "bundle")


def exported(model, out, format_name, int8=False):
    export(str(model), out, int8, format_name)
    return out


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return tuned_bundle(tmp_path_factory.mktemp("tuned"), language="nl", lora={"rank": 4})


@pytest.fixture(scope="module")
def converted(bundle):
    return exported(bundle, bundle.with_name("converted"), "ctranslate2")


def search(model, options=PLAIN, language=None):
    """Return the n-best lists of `CLIPS`."""
    acoustic = AcousticModel(open_model(model, language), "cpu")
    return acoustic.backend.search_windows(acoustic.encode(CLIPS), options)


def best_tokens(*arguments, **options):
    return [nbest[0].tokens[:MAX_TOKENS] for nbest in search(*arguments, **options)]


def their_tokens(folder):
    """Return what `generate` gives with no settings but the folder's."""
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    inputs = processor(CLIPS, sampling_rate=16000, return_tensors="pt")
    # Our search never lets a special token into a text, which a random model would choose.
    specials = list(range(processor.tokenizer.eos_token_id + 1, model.config.vocab_size))
    suppressed = model.generation_config.suppress_tokens + specials
    return model.generate(**inputs, suppress_tokens=suppressed)[:, :MAX_TOKENS].tolist()


def test_transformers_gives_the_tokens_of_adapters_in_their_language(bundle, tmp_path):
    out = exported(bundle, tmp_path / "out", "transformers")
    wanted = best_tokens(bundle)
    assert their_tokens(out) == wanted == best_tokens(out)
    assert wanted != best_tokens(bundle, language="fr")
    assert wanted != best_tokens(bundle.with_name("checkpoint"), language="nl")
    ours = AcousticModel(open_model(bundle), "cpu").vocab
    theirs = transformers.AutoTokenizer.from_pretrained(out)
    assert theirs.convert_ids_to_tokens(list(range(len(theirs)))) == ours.tokens
    assert theirs.encode(" go left é", add_special_tokens=False) == ours.encode("go left é")
    timed = [ours.time_id(0), *ours.encode("go"), ours.time_id(1.5)]
    assert theirs.decode(timed, decode_with_timestamps=True) == "<|0.00|> go<|1.50|>"


@pytest.mark.parametrize("multilingual", [True, False])
def test_transformers_gives_the_tokens_of_full_tuning_with_no_language(multilingual, tmp_path):
    tuned = tuned_bundle(tmp_path, multilingual)
    assert their_tokens(exported(tuned, tmp_path / "out", "transformers")) == best_tokens(tuned)


@pytest.mark.parametrize(
    ("form", "changes", "vocabulary"),
    [
        ("pretrained", {"layers": 1}, small_vocabulary("char")),
        ("pretrained", {"architecture": {"model_type": "hubert"}}, small_vocabulary("word")),
        ("pretrained-wavlm", {"layers": 1}, small_vocabulary("bpe")),
    ],
)
def test_a_pipeline_gives_the_text_of_a_ctc_model(form, changes, vocabulary, tmp_path):
    tuned = untrained_bundle(form, FeatureConfig(), CLIPS[0], tmp_path, changes, 16000, vocabulary)
    out = exported(tuned, tmp_path / "out", "transformers")
    wanted = Recognizer.load(tuned).transcribe(CLIPS[0])
    assert len(set(wanted)) > 2
    pipeline = transformers.pipeline("automatic-speech-recognition", str(out), device="cpu")
    assert pipeline(CLIPS[0])["text"].split() == wanted.split()
    assert Recognizer.load(out, vad=False).transcribe(CLIPS[0]) == str(wanted)


def test_a_token_that_transformers_reads_as_a_space_is_refused(tmp_path):
    tokens = small_vocabulary("char", "a|b a")
    tuned = untrained_bundle("pretrained", FeatureConfig(), CLIPS[0], tmp_path, vocabulary=tokens)
    with pytest.raises(AsrlabError, match=r"nothing was written: .* the token \|"):
        exported(tuned, tmp_path / "out", "transformers")


def test_faster_whisper_gives_our_tokens_and_knows_only_our_language(bundle, converted):
    model = faster_whisper.WhisperModel(str(converted), device="cpu", cpu_threads=1)
    ours = AcousticModel(open_model(bundle), "cpu").vocab
    assert model.hf_tokenizer.token_to_id("<|notimestamps|>") == ours.no_times_id
    assert model.feature_extractor.chunk_length == SECONDS
    config = json.loads((converted / "config.json").read_text())
    assert config["lang_ids"] == [ours.language_ids["nl"]]
    size = model.feature_extractor.n_samples
    features = np.stack([model.feature_extractor(clip, size - len(clip)) for clip in CLIPS])
    results = model.model.generate(
        model.encode(features),
        [[ours.start_id, *ours.prompt_ids]] * len(CLIPS),
        beam_size=1,
        max_length=2 * MAX_TOKENS,
        suppress_tokens=[-1, *range(ours.end_id + 1, len(ours))],
    )
    assert [result.sequences_ids[0][:MAX_TOKENS] for result in results] == best_tokens(bundle)


@pytest.mark.parametrize("time_tokens", [False, True])
@pytest.mark.parametrize("language", [None, "fr"])
def test_the_two_back_ends_find_the_same_tokens(bundle, converted, time_tokens, language):
    options = PLAIN._replace(time_tokens=time_tokens)
    assert best_tokens(converted, options, language) == best_tokens(bundle, options, language)


def test_a_beam_search_gives_distinct_texts_best_first(converted):
    for nbest in search(converted, PLAIN._replace(beam=WindowBeam(3, 15.0))):
        assert len({tuple(hypothesis.tokens) for hypothesis in nbest}) == 3
        assert 0 > nbest[0].score >= nbest[1].score >= nbest[2].score


def test_the_no_speech_rule_applies(converted):
    assert best_tokens(converted, PLAIN._replace(no_speech_threshold=0.0)) == [[]] * len(CLIPS)


@pytest.mark.parametrize("length", [1, 500, 30000, 200000])
def test_transcribe_and_align_time_words_within_any_recording(converted, length):
    recognizer = Recognizer.load(converted, vad=False, no_speech_threshold=None)
    clip = bursts(max(length, 2000))[:length]
    result = recognizer.transcribe(clip)
    words = list(result.words)
    if length >= 30000:
        assert words
        assert result.language == "nl"
    if length == 30000:
        words = recognizer.align(clip, "go left").words
        assert [word.text for word in words] == ["go", "left"]
    times = [time for word in words for time in (word.start, word.end)]
    assert times == sorted(times)
    assert all(0 <= time <= length / 16000 + 0.001 for time in times)


@slow
def test_an_int8_export_runs_without_torch(bundle, tmp_path):
    out = exported(bundle, tmp_path / "out", "ctranslate2", int8=True)
    assert (out / "model.bin").stat().st_size < (bundle / "model.safetensors").stat().st_size / 2
    program = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None\n"
        "from asrlab import Recognizer\n"
        "model = Recognizer.load(sys.argv[1], vad=False, no_speech_threshold=None)\n"
        "assert model.transcribe(sys.argv[2]).words"
    )
    soundfile.write(clip := tmp_path / "clip.wav", CLIPS[0], 16000)
    subprocess.run([sys.executable, "-c", program, out, clip], check=True)


def test_what_a_ctranslate2_export_cannot_do_is_refused(converted, tmp_path):
    with pytest.raises(AsrlabError, match="hotwords: CTranslate2"):
        Recognizer.load(converted, decoder="beam", hotwords=["go"]).transcribe(CLIPS[0])
    with pytest.raises(AsrlabError, match="runs on cpu"):
        Recognizer.load(converted, device="cuda")
    for format_name in ("onnx", "sherpa", "transformers", "ctranslate2"):
        with pytest.raises(AsrlabError, match="is an export already"):
            exported(converted, tmp_path / "out", format_name)
    copy = shutil.copytree(converted, tmp_path / "copy")
    (copy / "card.json").unlink()
    with pytest.raises(AsrlabError, match=r"has lost its card\.json"):
        update_card(copy, None, "MIT")
    (copy / "model.bin").write_bytes((copy / "model.bin").read_bytes()[:1000])
    for file, cause in [("SHA256SUMS", "checksum"), ("asrlab.json", "cannot be loaded")]:
        with pytest.raises(AsrlabError, match=cause):
            Recognizer.load(copy)
        (copy / file).unlink()
    with pytest.raises(AsrlabError, match=r"without asrlab\.json"):
        Recognizer.load(copy)


def test_a_format_that_does_not_fit_the_model_is_refused(bundle, tmp_path):
    jasper = untrained_bundle("jasper", FeatureConfig(), CLIPS[0], tmp_path)
    for model, format_name, int8, cause in [
        (jasper, "transformers", False, "transformers has no jasper model"),
        (jasper, "ctranslate2", False, "is for Whisper"),
        (bundle, "transformers", True, "float weights only"),
        (bundle, "sherpa", False, "features.kind: sherpa.*--format ctranslate2"),
        (bundle, "onnx", False, "--format ctranslate2"),
        (bundle.with_name("checkpoint"), "onnx", False, "public model.*--format ctranslate2"),
        ("some/whisper", "onnx", False, "public model.*--format ctranslate2"),
    ]:
        with pytest.raises(AsrlabError, match=cause):
            exported(model, tmp_path / "out", format_name, int8)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("format_name", ["transformers", "ctranslate2"])
def test_a_wrong_decoder_leaves_no_output(bundle, format_name, tmp_path, monkeypatch):
    def save_with_a_fault(folder, config, weights):
        name = "model.decoder.layers.0.fc1.weight"
        save(folder, config, weights | {name: weights[name].flip(0)})

    save = whisper.save_whisper
    monkeypatch.setattr(whisper, "save_whisper", save_with_a_fault)
    with pytest.raises(AsrlabError, match=r"nothing was written.*scores.*differs from PyTorch"):
        exported(bundle, tmp_path / "out", format_name)
    assert not list(tmp_path.iterdir())
