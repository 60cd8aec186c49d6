"""Public models as they are: by id and by folder, in commands, in params and in a run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers

from asrlab import AsrlabError, Recognizer
from asrlab.audio.loading import load_audio
from asrlab.core.files import read_json, write_json
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.export.folder import export_bundle
from asrlab.models.config import family_config
from asrlab.runtime.hub import HubModel, hub_model
from asrlab.runtime.model_card import read_languages
from asrlab.runtime.public import open_model
from asrlab.stages.checkpoint_fit import warn_of_poor_fit
from asrlab.stages.manifests import read_items
from asrlab.stages.params import Params, parse_entries
from asrlab.stages.starting_point import checkpoint_config
from asrlab.text.normalize import TextConfig
from helpers import SENTENCES, join_clips, read_rows
from tiny_ctc import local_hub, write_checkpoint
from tiny_whisper import bursts, write_tiny_whisper

CLIP = "wav/train/m1/m1-0.wav"
ENGLISH_CARD = "---\nlanguage: en\ntags:\n- audio\n---\n# A model\n"


def folder_files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_ctc_folder_gives_the_text_of_transformers(tmp_path, speech):
    model, audio = write_checkpoint(tmp_path)
    with torch.no_grad():
        model.lm_head.bias[:2] = -100  # a trained head gives no <s> and no [UNK]
    model.save_pretrained(tmp_path)
    samples = load_audio(speech / CLIP, 16000)
    samples = samples[: len(samples) // 80 * 80]
    with torch.no_grad():
        logits = model(audio(samples, sampling_rate=16000, return_tensors="pt").input_values).logits
    tokenizer = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json", unk_token="[UNK]")
    wanted = tokenizer.decode(logits[0].argmax(dim=1)).lower().split()
    assert len(wanted) > 1
    recognizer = Recognizer.load(tmp_path)
    assert recognizer.transcribe(samples).split() == wanted
    assert [word.text for word in recognizer.align(samples, "A bee.").words] == ["a", "bee"]


def test_the_blank_is_the_tokenizers_padding(tmp_path, speech):
    write_checkpoint(tmp_path)
    wanted = Recognizer.load(tmp_path).transcribe(speech / CLIP)
    config = json.loads((tmp_path / "config.json").read_text())
    write_json(tmp_path / "config.json", config | {"pad_token_id": 0})
    assert Recognizer.load(tmp_path).transcribe(speech / CLIP) != wanted
    write_json(tmp_path / "tokenizer_config.json", {"pad_token": {"content": "<pad>"}})
    assert Recognizer.load(tmp_path).transcribe(speech / CLIP) == wanted


@pytest.mark.parametrize("write", [write_checkpoint, write_tiny_whisper])
def test_an_id_gives_what_its_folder_gives_and_fetches_no_code(corpus, speech, monkeypatch, write):
    write(corpus)
    wanted = Recognizer.load(corpus, language="en").transcribe(speech / CLIP)
    files = folder_files(corpus) | {"pytorch_model.bin": b"a pickle", "modeling.py": b"code"}
    with local_hub(files, corpus.with_name("cache"), monkeypatch) as fetched:
        assert Recognizer.load("some/model", language="en").transcribe(speech / CLIP) == wanted
    assert {Path(name).suffix for name in fetched} <= {".json", ".txt", ".safetensors"}


def test_only_a_name_of_two_parts_outside_any_folder_is_an_id(corpus):
    corpus.mkdir()
    assert hub_model("openai/whisper-tiny") == HubModel("openai/whisper-tiny", "main")
    assert hub_model("a/b@refs/pr/1") == HubModel("a/b", "refs/pr/1")
    for name in ("corpus/modle", "results/modle", "modle", "./a/b", "a/b/c", "~/a", Path("a/b")):
        assert hub_model(name) is None
        with pytest.raises(AsrlabError, match="there is no such folder"):
            Recognizer.load(name)


def test_a_checkpoint_that_cannot_run_is_refused_with_the_reason(corpus):
    write_checkpoint(corpus)
    write_json(corpus / "tokenizer_config.json", {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"})
    with pytest.raises(AsrlabError, match="gives phones"):
        Recognizer.load(corpus)
    (corpus / "vocab.json").unlink()
    with pytest.raises(AsrlabError, match="no CTC head"):
        Recognizer.load(corpus)
    (corpus / "model.safetensors").rename(corpus / "pytorch_model.bin")
    with pytest.raises(AsrlabError, match="is a pickle"):
        Recognizer.load(corpus)
    write_json(corpus / "config.json", {"model_type": "own", "auto_map": {}})
    with pytest.raises(AsrlabError, match=r"model_type is 'own'.*wav2vec2.*whisper"):
        Recognizer.load(corpus)


def test_damaged_weights_are_named(corpus):
    write_checkpoint(corpus)
    weights = corpus / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(AsrlabError, match="cannot be loaded"):
        Recognizer.load(corpus)


def test_a_vocabulary_that_is_not_the_heads_is_refused(corpus):
    write_checkpoint(corpus)
    write_json(corpus / "vocab.json", {"<pad>": 4, "|": 3, "A": 5, "Z": 70})
    with pytest.raises(AsrlabError, match="does not fit its CTC head"):
        Recognizer.load(corpus)


def test_init_from_takes_the_place_of_the_source(corpus):
    write_checkpoint(corpus)
    by_id = checkpoint_config(Params(model="whisper", init_from="a/b@v2"), Path())
    assert (by_id.source, by_id.revision) == ("a/b", "v2")
    assert (
        checkpoint_config(Params(model="pretrained", init_from="corpus"), Path()).source == "corpus"
    )
    with pytest.raises(AsrlabError, match="do not fit conformer_ctc"):
        checkpoint_config(Params(init_from="a/b"), Path())


def test_an_id_cuts_a_long_recording(corpus, speech, monkeypatch):
    write_checkpoint(corpus.with_name("encoder"))
    corpus.mkdir()
    soundfile.write(corpus / "talk.wav", join_clips(speech, 1.0)[0], 16000)
    (corpus / "talk.txt").write_text(" ".join(SENTENCES))
    aligner = {"model_from": "a/b", "over_seconds": 5.0, "clip_seconds": 5.0, "least_score": 0.0}
    with local_hub(folder_files(corpus.with_name("encoder")), corpus / ".cache", monkeypatch):
        clips = list(
            read_items("custom", corpus, CustomConfig(aligner=aligner), Path(), TextConfig())
        )
    assert " ".join(clip.text for clip in clips) == " ".join(SENTENCES)
    assert np.all(np.diff([clip.offset for clip in clips]) > 0)


@pytest.mark.parametrize(
    ("card", "languages"),
    [
        (ENGLISH_CARD, ["en"]),
        ("---\nlanguage:\n- nl\n- no\n- sv-SE\n---\n", ["nl", "no", "sv"]),
        ("# No metadata\nlanguage: en\n", []),
        ("---\nlanguage: [\n---\n", []),
    ],
)
def test_a_cards_languages(tmp_path, card, languages):
    (tmp_path / "README.md").write_text(card)
    assert read_languages(tmp_path) == languages


@pytest.mark.parametrize(
    ("stated", "language", "text", "warning"),
    [
        (["en"], None, "a bee", None),
        (["en"], "en-GB", "a bee", None),
        (["nld"], "nl", "a bee", None),
        (["en"], "nl", "a bee", "the language is nl, but the card of the checkpoint lists only en"),
        (["en"], None, "a beeba", "only 50% of the corpus's words are in an English dictionary"),
        ([], None, "a bébé", "50% of the corpus's words have letters that the checkpoint lacks: é"),
    ],
)
def test_a_poor_fit_is_warned_of(tmp_path, caplog, stated, language, text, warning):
    write_json(tmp_path / "config.json", {})
    write_json(tmp_path / "vocab.json", {"<pad>": 0, "|": 1, "A": 2, "B": 3, "E": 4})
    write_json(tmp_path / "source.json", {"languages": stated})
    warn_of_poor_fit(family_config("pretrained", {}), tmp_path, language, [text])
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])


@pytest.mark.slow
def test_a_run_scores_a_public_model_on_a_corpus_with_only_a_test_set(fresh, speech):
    write_checkpoint(fresh / "encoder")
    (fresh / "encoder/README.md").write_text(ENGLISH_CARD)
    (fresh / "own/test").mkdir(parents=True)
    for number in range(3):
        shutil.copyfile(speech / f"wav/train/m1/m1-{number}.wav", fresh / f"own/test/{number}.wav")
        (fresh / f"own/test/{number}.txt").write_text(SENTENCES[number])
    fresh.set("corpus=custom", "corpus_dir=own", "language=nl", "epochs=0", "init_from=encoder")
    fresh.set("model=pretrained", "models.pretrained.frozen_layers=1", "decoders=[greedy,beam]")
    assert "Ready to score" in fresh.run("asrlab check own")
    log = fresh.run("snakemake --cores all")
    assert "lists only en" in log
    assert "letters that the checkpoint lacks" in log
    assert list(fresh.json("results/metrics.json")) == ["test"]
    assert "Test errors by duration" in (fresh / "results/report.html").read_text()
    recognizer = Recognizer.load(fresh / "encoder")
    rows = read_rows(fresh / "results/decode/test-greedy/hyp.jsonl")
    wanted = [recognizer.transcribe(fresh / f"own/test/{number}.wav") for number in range(3)]
    assert [row["text"] for row in rows] == wanted
    fresh.set("epochs=1")
    assert "no clips to train on" in fresh.run("snakemake --cores all", fails=True)


def test_a_whisper_checkpoints_own_language_is_the_default(tmp_path):
    write_tiny_whisper(tmp_path, seconds=1)
    generation = read_json(tmp_path / "generation_config.json")
    ids = generation["lang_to_id"]
    english = {"forced_decoder_ids": [[1, ids["<|en|>"]]]}  # as in OpenAI's config.json
    write_json(tmp_path / "config.json", read_json(tmp_path / "config.json") | english)
    for stated, wanted in [
        ({}, None),
        ({"forced_decoder_ids": [[1, None], [2, generation["task_to_id"]["transcribe"]]]}, None),
        ({"language": "klingon"}, None),
        ({"forced_decoder_ids": [[1, ids["<|fr|>"]]]}, "fr"),
        ({"language": "<|fr|>"}, "fr"),
        ({"language": "Dutch", **english}, "nl"),
    ]:
        write_json(tmp_path / "generation_config.json", generation | stated)
        config = open_model(tmp_path).config
        assert config.language == config.model_settings["language"] == wanted
    assert Recognizer.load(tmp_path, language="fr").transcribe(bursts(8000), 16000).language == "fr"


def test_what_whisper_cannot_take_is_named_early(tmp_path):
    folder = write_tiny_whisper(tmp_path / "whisper", seconds=1)
    generation = read_json(folder / "generation_config.json")
    for key in ("suppress_tokens", "begin_suppress_tokens", "max_initial_timestamp_index"):
        write_json(folder / "generation_config.json", generation | {key: -1})
        with pytest.raises(AsrlabError, match=f"generation: {key} must"):
            Recognizer.load(folder, time_tokens="always").transcribe(bursts(8000), 16000)
    with pytest.raises(AsrlabError, match="export needs a bundle"):
        export_bundle(folder, tmp_path / "out")
    searches = {"beam": {"lm_weight": 0.5}}
    parse_entries(Params(model="whisper", decoders=["greedy"], searches=searches))
    with pytest.raises(AsrlabError, match=r"searches\.beam\.lm_weight: this model's decoder"):
        parse_entries(Params(model="whisper", decoders=["beam"], searches=searches))
