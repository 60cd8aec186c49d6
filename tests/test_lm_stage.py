"""The `lm` and `lexicon` stages: fast text handling, the mapped form, interpolation, downloads."""

import gzip
import hashlib
import math
import random
import sys
import threading
import unicodedata
from collections import Counter
from http.server import HTTPServer
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from asrlab import AsrlabError
from asrlab.core.config import parse
from asrlab.core.machine import MachineConfig
from asrlab.data.manifest import Utterance, write_manifest
from asrlab.lm import mapped, sorted_model
from asrlab.lm.arpa import Arpa, Ngrams, read_arpa, write_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate, estimate_each
from asrlab.lm.interpolate import choose_weights, interpolate
from asrlab.lm.model import advance, build_language_model
from asrlab.lm.word_ids import WordIds
from asrlab.runtime.bundle import Bundle, BundleConfig, find_lexicon, read_bundle, write_bundle
from asrlab.runtime.language_model import load_language_model
from asrlab.stages import lexicon, lm, paths
from asrlab.stages.job import Job
from asrlab.text.lexicon import read_lexicon_folder
from asrlab.text.normalize import TextConfig, normalize, normalize_lines, split_words
from test_downloads import Mirror
from test_lm import random_text

OWN = random_text(60, 12, seed=1)
GENERAL = [[f"w{39 - int(word[1:])}" for word in words] for words in random_text(500, 40, seed=2)]
DEV = [*OWN[:5], *random_text(20, 12, seed=3), *GENERAL[:15], ["w1", "unheard", "w2"]]


def write_set(name, sentences):
    clips = [Utterance(str(i), "a.wav", " ".join(words), "") for i, words in enumerate(sentences)]
    write_manifest(paths.manifest(name), clips)


def run(stage, **params):
    stage.run(Job("", {}, {"text": {}, **params}, "", Path(), Path(), Path(), MachineConfig()))


def run_lm(**settings):
    run(lm, lm=settings)
    return paths.LM.read_bytes(), paths.MAPPED_LM.read_bytes()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_set("train", OWN)
    write_set("dev", DEV)
    Path("general.txt").write_text("".join(f"{' '.join(words).upper()}!\n" for words in GENERAL))


def assert_same_model(found, wanted):
    assert found.words == wanted.words
    for ours, theirs in zip(*([*m.table.trie, *m.table[1:]] for m in (found, wanted)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


# Text


@pytest.mark.parametrize(
    "settings", [{}, {"case": "upper", "punctuation": "keep", "numbers": "en"}, {"rules": 1}]
)
def test_lines_are_normalised_together_as_they_are_alone(settings):
    config = TextConfig(**settings)
    plain = [*"aB'' _,.-[]<>7\t\x1c", "<unk>", "[um]"]
    others = [*"\u03a3\u0301\u2019\u00a0\u2028\u00ad\u4e2d\u3002\uff3b\ufb01\u0130"]
    draw = random.Random(0)
    for pieces in [plain, plain + others] * 100:
        lines = ["".join(draw.choices(pieces, k=draw.randint(0, 12))) for _ in range(4)]
        found = [line.split(" ") for line in normalize_lines(lines, config).split("\n")]
        wanted = [split_words(normalize(line, config)) for line in lines]
        assert [list(filter(None, words)) for words in found] == wanted


def test_all_punctuation_and_control_codes_of_unicode_become_spaces():
    characters = [chr(code) for code in range(sys.maxunicode + 1)]
    marks = [c for c in characters if unicodedata.category(c).startswith(("P", "Cc", "Cs"))]
    left = normalize(" ".join(marks), TextConfig(unicode_form="NFC", tags="keep"))
    # What is left is spoken: those four, the section sign, signs of percentage, and primes.
    assert left.replace(" ", "") == "#%&@§؉؊٪‰‱′″‴‵‶‷⁗﹪％"


def test_words_get_their_ids_in_order_while_the_table_grows():
    draw = random.Random(0)
    ids = WordIds()
    wanted_ids = {"<unk>": 0, "<s>": 1, "</s>": 2}
    for size in (1, 3, 500, 2, 3000):
        words = ["".join(draw.choices("ab\u00e9\u4e2d", k=draw.randint(1, 6))) for _ in range(size)]
        wanted = [wanted_ids.setdefault(word, len(wanted_ids)) for word in words]
        tokens = ids.encode(f" \n{'  '.join(words)} </s>\n\n<s> <unk>")
        assert tokens.tolist() == [1, *wanted, 2, 1, 0, 2]
    assert ids.words == list(wanted_ids)


@pytest.mark.parametrize("prune", [[0], [0, 1, 2]])
def test_a_five_gram_lists_the_ngrams_of_its_text(prune):
    config = LmConfig(order=5, prune=prune)
    arpa = estimate(GENERAL, config)
    marked = [("<s>", *words, "</s>") for words in GENERAL]
    for n in range(2, 6):
        counts = Counter(s[i : i + n] for s in marked for i in range(len(s) - n + 1))
        listed = [tuple(arpa.words[i] for i in row) for row in arpa.orders[n - 1].words]
        assert sorted(listed) == sorted(g for g, c in counts.items() if c > config.threshold(n))


def test_numbers_are_written_as_python_writes_them(tmp_path):
    rng = np.random.default_rng(0)
    edges = [0, 1, -99, 0.1, 1e-4, 9.9999999e-5, 9999999, 1e7, 0.99999996, 1234.5625, 3e38, 1e-45]
    scattered = rng.normal(size=3000) * 10.0 ** rng.integers(-12, 12, 3000)
    values = np.array([*edges, *scattered], np.float32)
    unigrams = Ngrams(np.zeros((len(values), 1), np.int32), values, values)
    write_arpa(tmp_path / "lm.arpa", Arpa(["\u00e9"], [unigrams]))
    lines = (tmp_path / "lm.arpa").read_text("utf-8").splitlines()[4:-2]
    assert lines == ["0\t\u00e9", *(f"{v:.7g}\t\u00e9\t{v:.7g}" for v in values[1:].tolist())]


# The memory-mapped form


@pytest.mark.parametrize(
    "settings",
    [
        {"order": 5},
        {"order": 4, "prune": [1, 2], "interpolate": True},
        {"order": 3, "prune": [10_000]},
        {"order": 6, "unit": "char", "interpolate": True},
    ],
)
def test_the_mapped_form_is_the_parsed_arpa_file(project, monkeypatch, settings):
    whole = run_lm(text_files=["general.txt"], **settings)
    monkeypatch.setattr(mapped, "_NODES_PER_BLOCK", 37)
    monkeypatch.setattr(sorted_model, "NGRAMS_PER_BLOCK", 41)
    assert run_lm(text_files=["general.txt"], **settings) == whole
    wanted = build_language_model(read_arpa(paths.LM))
    assert_same_model(mapped.read_mapped(paths.MAPPED_LM, paths.LM), wanted)


def test_an_imported_model_gets_a_mapped_form_too(project):
    text = run_lm()[0].decode().replace("w", "W").replace("<unk>", "<UNK>")
    Path("own.arpa").write_text(text.replace("-99\t", "-0.123456789\t"))
    run_lm(arpa_file="own.arpa")
    wanted = build_language_model(read_arpa(paths.LM))
    assert_same_model(mapped.read_mapped(paths.MAPPED_LM, paths.LM), wanted)


def test_a_damaged_or_cut_mapped_form_is_refused(project):
    _, whole = run_lm()
    for position in [*range(100), *range(100, len(whole), 97), len(whole) - 1]:
        flipped = whole[:position] + bytes([whole[position] ^ 0x40]) + whole[position + 1 :]
        for content in (flipped, whole[:position]):
            paths.MAPPED_LM.write_bytes(content)
            with pytest.raises(AsrlabError, match=r"lm\.ngrams: .*(delete it|upgrade)"):
                load_language_model(paths.LM)


def test_an_arpa_file_that_was_replaced_or_is_alone_is_parsed(project, caplog):
    other, _ = run_lm(text_files=["general.txt"])
    wanted = build_language_model(read_arpa(paths.LM))
    run_lm()
    paths.LM.write_bytes(other)
    assert_same_model(load_language_model(paths.LM), wanted)
    assert "made from another lm.arpa" in caplog.text
    paths.MAPPED_LM.unlink()
    assert_same_model(load_language_model(paths.LM), wanted)


@pytest.mark.parametrize("needs_lexicon", [True, False])
def test_a_bundle_takes_the_mapped_form_and_the_lexicon(project, monkeypatch, needs_lexicon):
    run_lm()
    Path("words.txt").write_text("".join(f"w{i} W N{i}\n" for i in range(12)))
    phones = {"source": "lexicon", "lexicon_file": "words.txt"}
    run(lexicon, phones=phones, needs_lexicon=needs_lexicon)
    (paths.LEXICON / ".snakemake_timestamp").touch()
    stand_in = Path("vocab.txt")
    stand_in.touch()
    parts = Bundle(
        BundleConfig(), stand_in, stand_in, Path(), paths.LM, lexicon=find_lexicon(paths.LEXICON)
    )
    write_bundle(Path("first"), parts)
    write_bundle(Path("second"), read_bundle(Path("first")))  # as an export does
    bundle = read_bundle(Path("second"))
    monkeypatch.setattr("asrlab.runtime.language_model.read_arpa", None)  # nothing is parsed
    assert_same_model(load_language_model(bundle.lm), build_language_model(read_arpa(paths.LM)))
    if needs_lexicon:
        assert read_lexicon_folder(bundle.lexicon, TextConfig()).variants("w3") == [("W", "N3")]
    else:
        assert bundle.lexicon is None


def test_a_lexicon_needs_a_model_over_words(project):
    run_lm(unit="char")
    with pytest.raises(AsrlabError, match=r"Set lm\.unit to word"):
        run(lexicon, phones={}, needs_lexicon=True)


# Interpolation


def kneser_ney(sentences, vocabulary_size, threshold):
    """Return P(word | context) of a text's 3-gram model over a larger vocabulary, written out."""
    marked = [("<s>", *words, "</s>") for words in sentences]
    seen = Counter(s[i : i + n] for s in marked for n in (1, 2, 3) for i in range(len(s) - n + 1))
    preceded = Counter(gram[1:] for gram in seen)
    counts = {g: c if len(g) == 3 or g[0] == "<s>" else preceded[g] for g, c in seen.items()}
    del counts["<s>",]
    discounts = {}
    for order in (1, 2, 3):
        n = Counter(count for gram, count in counts.items() if len(gram) == order)
        discounts[order] = [0.5, 1, 1.5]
        if all(n[k] for k in (1, 2, 3, 4)):
            y = n[1] / (n[1] + 2 * n[2])
            estimated = [k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3)]
            discounts[order] = estimated if min(estimated) > 0 else discounts[order]
    followers = {}
    for gram, count in counts.items():
        followers.setdefault(gram[:-1], {})[gram[-1]] = count

    def probability(context, word):
        lower = probability(context[1:], word) if context else 1 / vocabulary_size
        after = followers.get(context, {})
        shares = {
            w: (count - discounts[len(context) + 1][min(count, 3) - 1]) / sum(after.values())
            for w, count in after.items()
            if not context or seen[(*context, w)] > threshold
        }
        return shares.get(word, 0) + (1 - sum(shares.values())) * lower

    return probability


@pytest.mark.parametrize("threshold", [0, 1])
def test_interpolation_against_brute_force(threshold):
    texts = [OWN, GENERAL, [["w3"], ["rare"]]]
    models = estimate_each([map(" ".join, text) for text in texts], LmConfig(prune=[threshold]))
    words = models[0].words
    oracles = [kneser_ney(text, len(words) - 1, threshold) for text in texts]

    events = []
    for sentence in DEV:
        marked = ("<s>", *sentence, "</s>")
        for i in range(1, len(marked)):
            if marked[i] in words:
                events.append([oracle(marked[max(0, i - 2) : i], marked[i]) for oracle in oracles])
    weights = choose_weights(models, DEV)
    grid = [(a, b, 100 - a - b) for a, b in product(range(101), repeat=2) if a + b <= 100]
    likelihoods = np.log(np.array(events) @ np.array(grid).T / 100).sum(axis=0)
    assert np.log(np.array(events) @ weights).sum() >= likelihoods.max() - 1e-4
    assert weights == pytest.approx(np.array(grid[likelihoods.argmax()]) / 100, abs=0.01)

    arpa = interpolate(models, weights).to_arpa()
    for ngrams in arpa.orders:
        for row, log_prob in zip(ngrams.words, ngrams.log_probs, strict=True):
            *context, word = (words[i] for i in row)
            wanted = weights @ [oracle(tuple(context), word) for oracle in oracles]
            assert 10.0 ** float(log_prob) == pytest.approx(0 if word == "<s>" else wanted, 1e-5)
    table = build_language_model(arpa).table
    for state in range(len(table.suffix) - len(arpa.orders[-1].words)):
        total = sum(math.exp(advance(table, state, word)[0]) for word in range(len(words)))
        assert total == pytest.approx(1, abs=1e-5)


def test_dev_only_chooses_the_weights(project):
    pooled = run_lm(text_files=["general.txt"])
    mixed = run_lm(text_files=["general.txt"], interpolate=True)
    listed = read_arpa(paths.LM)
    write_set("dev", [*GENERAL[:20], ["w0", "w39", "unheard"]])
    assert run_lm(text_files=["general.txt"], interpolate=True) != mixed
    assert run_lm(text_files=["general.txt"]) == pooled
    assert "unheard" not in listed.words
    for ours, theirs in zip(listed.orders, read_arpa(paths.LM).orders, strict=True):
        np.testing.assert_array_equal(ours.words, theirs.words)
    write_set("dev", [["unheard"]])
    with pytest.raises(AsrlabError, match="the dev set: it has no word"):
        run_lm(text_files=["general.txt"], interpolate=True)


# Downloads


@pytest.fixture
def server(project, monkeypatch):
    """A local server with a gzipped model in upper case, as OpenSLR has them."""
    content = gzip.compress(run_lm(text_files=["general.txt"])[0].replace(b"w", b"W"))
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.requests, server.cuts, server.ranges = {"3.gz": content}, [], [], True
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.sha256 = hashlib.sha256(content).hexdigest()
        monkeypatch.delenv("ASRLAB_MIRROR")
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_model_is_downloaded_once_and_only_without_text_files(server):
    served = paths.LM.read_bytes()
    download = {"download_url": f"{server.address}/3.gz", "download_sha256": server.sha256}
    assert run_lm(**download, text_files=["general.txt"], order=2)[0] != served
    assert not server.requests
    server.cuts = [100]
    for _ in range(2):
        assert run_lm(**download)[0] == served
    assert server.requests == [("3.gz", 0), ("3.gz", 100)]


def test_a_bad_download_is_explained_and_fetched_anew(server, monkeypatch):
    url = f"{server.address}/resources/3.gz"
    with pytest.raises(AsrlabError, match=r"cannot download .*404"):
        run_lm(download_url=url)
    monkeypatch.setenv("ASRLAB_MIRROR", server.address)
    good = server.files["3.gz"]
    for sha256, message in [(server.sha256, "its SHA-256 sum is"), (None, "cut short")]:
        server.files["3.gz"] = good[:-200]
        with pytest.raises(AsrlabError, match=message):
            run_lm(download_url=url, download_sha256=sha256)
        server.files["3.gz"] = good
        run_lm(download_url=url, download_sha256=sha256)


@pytest.mark.parametrize("settings", [{"download_url": "lm.arpa"}, {"download_sha256": "abc"}])
def test_bad_download_params_are_refused(settings):
    with pytest.raises(AsrlabError, match=next(iter(settings))):
        parse(LmConfig, settings)
