"""N-gram models against KenLM and against the formulas written out."""

import gzip
import math
import random
from collections import Counter

import pytest
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary

from asrlab import AsrlabError
from asrlab.lm.arpa import read_arpa, write_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.lm.matching import match_spelling
from asrlab.lm.model import advance, build_language_model
from asrlab.runtime.tuning import BONUSES, WEIGHTS, climb
from asrlab.text.normalize import TextConfig


def random_text(sentences, words, seed=0):
    draw, names = random.Random(seed), [f"w{i}" for i in range(words)]
    weights = [1 / rank**1.3 for rank in range(1, words + 1)]
    return [draw.choices(names, weights, k=draw.randint(1, 9)) for _ in range(sentences)]


def write(path, text, **settings):
    write_arpa(path, estimate(text, LmConfig(**settings)))
    return path


def load(path):
    return build_language_model(read_arpa(path))


def log_probs(lm, sentence):
    """Of each word and of the end."""
    ids = {word: i for i, word in enumerate(lm.words)}
    state, found = ids["<s>"] + 1, []
    for word in [*sentence, "</s>"]:
        log_prob, state = advance(lm.table, state, ids.get(word, ids["<unk>"]))
        found.append(log_prob)
    return found


CASES = [
    (random_text(800, 300), {"order": 3}),
    (random_text(800, 300), {"order": 5, "prune": [0, 1, 2]}),
    (random_text(40, 6), {"order": 2, "prune": [1]}),
    ([["w0"]], {"order": 4}),
    ([["w0", "w1"]], {"order": 3, "prune": [5]}),
]


@pytest.mark.parametrize(("text", "settings"), CASES)
def test_kenlm_gives_the_same_scores(text, settings, tmp_path):
    path = write(tmp_path / "lm.arpa", text, **settings)
    names = Dictionary([f"w{i}" for i in range(320)])
    ours, theirs = load(path), KenLM(str(path), names)
    for sentence in text[:30] + random_text(60, 320, seed=1):
        state, wanted = theirs.start(False), []
        for word in sentence:
            state, score = theirs.score(state, names.get_index(word))
            wanted.append(score * math.log(10))
        wanted.append(theirs.finish(state)[1] * math.log(10))
        assert log_probs(ours, sentence) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(("text", "settings"), CASES)
def test_each_context_sums_to_one(text, settings, tmp_path):
    lm = load(write(tmp_path / "lm.arpa", text, **settings))
    nodes = range(len(lm.table.suffix))
    for state in {0, *random.Random(0).sample(nodes, min(150, len(nodes)))}:
        total = sum(math.exp(advance(lm.table, state, w)[0]) for w in range(len(lm.words)))
        assert total == pytest.approx(1, abs=1e-5)


def test_it_is_modified_kneser_ney(tmp_path):
    text = [["<s>", *words, "</s>"] for words in random_text(800, 300)]
    seen = Counter(
        tuple(s[i : i + n]) for s in text for n in (1, 2, 3) for i in range(len(s) - n + 1)
    )
    preceded = Counter(gram[1:] for gram in seen)
    counts = {g: c if len(g) == 3 or g[0] == "<s>" else preceded[g] for g, c in seen.items()}
    del counts["<s>",]
    discounts = {}
    for order in (1, 2, 3):
        n = Counter(count for gram, count in counts.items() if len(gram) == order)
        y = n[1] / (n[1] + 2 * n[2])
        discounts[order] = [0, *(k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3))]

    def probability(context, word):
        size = sum(len(gram) == 1 for gram in counts) + 1
        lower = probability(context[1:], word) if context else 1 / size
        after = {g[-1]: count for g, count in counts.items() if g[:-1] == context}
        if not after:
            return lower
        taken = {w: discounts[len(context) + 1][min(count, 3)] for w, count in after.items()}
        own = after.get(word, 0) - taken.get(word, 0)
        return (own + sum(taken.values()) * lower) / sum(after.values())

    lm = load(write(tmp_path / "lm.arpa", random_text(800, 300), order=3))
    for words in random_text(12, 320, seed=2):
        full = ("<s>", *words, "</s>")
        wanted = [probability(full[max(0, i - 2) : i], full[i]) for i in range(1, len(full))]
        assert log_probs(lm, words) == pytest.approx([*map(math.log, wanted)], abs=1e-4)


def test_pruning_drops_rare_ngrams_and_no_word():
    text = [["a", "b"], ["a", "b"], ["a", "c"]]
    arpa = estimate(text, LmConfig(order=2, prune=[1]))
    assert "c" in arpa.words
    pairs = {" ".join(arpa.words[i] for i in row) for row in arpa.orders[1].words}
    assert pairs == {"<s> a", "a b", "b </s>"}


@pytest.fixture
def arpa(tmp_path):
    return write(tmp_path / "lm.arpa", [["go", "left"], ["go", "no\u00a0more", "now"]])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("Made by another tool\n\n" + text.replace("\t", "  ")).encode(),
        lambda text: text.replace("<unk>", "<UNK>").replace("ngram 1=", "ngram  1= ").encode(),
    ],
)
def test_arpa_files_as_other_tools_save_them(arpa, save):
    wanted = log_probs(load(arpa), ["go", "no\u00a0more", "other"])
    arpa.write_bytes(save(arpa.read_text()))
    assert log_probs(load(arpa), ["go", "no\u00a0more", "other"]) == wanted


def test_a_file_cut_anywhere_is_refused(arpa):
    whole = arpa.read_bytes()
    for content in (whole.rstrip(), gzip.compress(whole)):
        for size in range(len(content)):
            arpa.write_bytes(content[:size])
            with pytest.raises(AsrlabError, match=r"lm\.arpa"):
                load(arpa)
    arpa.write_bytes(whole[: whole.index(b"go left") + 4])
    with pytest.raises(AsrlabError, match="is cut short"):
        load(arpa)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ngram 2=6", "ngram 2=7", "promises 7 2-grams, but it has 6"),
        ("\tgo left\t", "\tgo right\t", r"line \d+: 'right' is not among the 1-grams"),
        ("\tgo left\t", "\tgo left x y\t", r"line \d+: expected a log-probability, 2 words"),
        ("\tgo left\t", "\tleft go\t", "'go left </s>' is listed, but not 'go left'"),
        ("\tgo left\t", "\t<s> go\t", "'<s> go' is listed twice"),
        ("\tnow\t", "\tleft\t", "'left' is listed twice"),
        ("-99\t", "nan\t", "NaN"),
    ],
)
def test_a_damaged_file_is_explained(arpa, old, new, message):
    arpa.write_text(arpa.read_text().replace(old, new, 1))
    with pytest.raises(AsrlabError, match=message):
        load(arpa)


def matched(text):
    return match_spelling(estimate([text.split()], LmConfig()), TextConfig(), {*"abcdeft"}).words[
        3:
    ]


def test_another_case_is_converted():
    assert matched("BAD CAFE Bad") == ["bad", "cafe", "Bad"]
    assert matched("A | B") == ["a", "<space>", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\u2581ba d \u2581ca fe", "subword pieces"),
        ("a b c d", "has no <space>"),
        ("打开 关闭 灯", "several Han characters"),
        ("да нет", "another script"),
    ],
)
def test_other_units_are_refused(text, message):
    with pytest.raises(AsrlabError, match=message):
        matched(text)


@pytest.mark.parametrize("best", [(0.0, -4.0), (2.0, 4.5), (0.3, 1.0)])
def test_tuning_finds_the_bottom_of_a_bowl(best):
    found, tried = climb(lambda point: 1 + math.dist(point, best), WEIGHTS, BONUSES)
    assert found == best
    assert (0, 0) in tried
    assert len(tried) < len(WEIGHTS) * len(BONUSES) / 2
