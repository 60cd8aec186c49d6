"""Statistics and vocabularies from other toolkits."""

import json
from pathlib import Path

import numpy as np
import pytest

from asrlab import AsrlabError
from asrlab.audio.config import FeatureConfig
from asrlab.audio.normalizer import Normalizer
from asrlab.core.machine import MachineConfig
from asrlab.stages import normalizer, paths
from asrlab.stages.job import Job
from asrlab.stages.vocab import text_vocabulary
from asrlab.text.estimate import VocabConfig, estimate_vocabulary
from corpus_tools import build
from helpers import SENTENCES


@pytest.fixture
def statistics(speech, corpus):
    build("an4", speech, dev_speakers=1)

    def run(name=None):
        params = {"features": {}, "sample_rate": 16000, "normalizer": {"statistics_file": name}}
        params["init_from"] = None
        normalizer.run(Job("normalizer", {}, params, "", Path(), speech, Path(), MachineConfig()))
        return Normalizer.load(paths.NORMALIZER, FeatureConfig(), 16000)

    return run


def test_three_forms_of_statistics(statistics):
    own = statistics()
    mean, std = own.mean + 1, own.std * 2
    sums, squares = (500 * mean).tolist(), (500 * (std**2 + mean**2)).tolist()
    np.savez("a.npz", mean=mean[:, None], std=std[:, None])
    Path("a.json").write_text(
        json.dumps({"mean_stat": sums, "var_stat": squares, "frame_num": 500})
    )
    Path("cmvn").write_text(
        f" [\n {' '.join(map(str, sums))} 500\n {' '.join(map(str, squares))} 0 ]\n"
    )
    for name in ("a.npz", "a.json", "cmvn"):
        found = statistics(name)
        np.testing.assert_allclose([found.mean, found.std], [mean, std])


def test_statistics_that_do_not_fit_are_refused(statistics):
    np.savez("size.npz", mean=np.zeros(161), std=np.ones(161))
    np.savez("scale.npz", mean=np.full(40, -60), std=np.ones(40))
    np.savez("pickle.npz", mean=np.array([{}]), std=np.ones(40))
    Path("binary").write_bytes(b"\0BDM ")
    Path("empty.json").write_text('{"mean_stat": [1], "var_stat": [1], "frame_num": 0}')
    messages = {
        "size.npz": "is for 161 features",
        "scale.npz": "other `features`",
        "pickle.npz": "expected an .npz",
        "binary": "binary form",
        "empty.json": "expected",
    }
    for name, message in messages.items():
        with pytest.raises(AsrlabError, match=message):
            statistics(name)


def vocabulary(tmp_path, content, texts=("a b'",), **settings):
    (tmp_path / "v").write_text(content)
    return text_vocabulary(list(texts), VocabConfig(vocab_file="v", **settings), tmp_path.joinpath)


@pytest.mark.parametrize(
    "content",
    [
        "'\n \na\nb\n",
        "<blank>\n<unk>\n'\n<space>\na\nb\n<eos>\n",
        "<blank> 0\n<unk> 1\n<sos/eos> 2\nb 6\n' 3\n\u2581 4\na 5\n",
        "# letters\n<S>\n</S>\n'\n[SPACE]\n[UNK]\na\nb\n",
    ],
    ids=["paddle-old", "paddle", "wenet", "tensorflowasr"],
)
def test_vocabulary_files(tmp_path, content):
    assert vocabulary(tmp_path, content).tokens == ["<blank>", "<unk>", "'", "<space>", "a", "b"]


def test_pieces_come_with_their_model(tmp_path):
    own = estimate_vocabulary(SENTENCES, VocabConfig(unit="bpe", size=30))
    own.save(tmp_path / "vocab.txt")
    units = "".join(f"{token} {i}\n" for i, token in enumerate(sorted(own.tokens)))
    found = vocabulary(tmp_path, units, SENTENCES, unit="bpe", pieces_file="sentencepiece.model")
    assert [found.decode(found.encode(text)) for text in SENTENCES] == SENTENCES
    with pytest.raises(AsrlabError, match=r"vocab\.unit cannot be char"):
        vocabulary(tmp_path, units)
    with pytest.raises(AsrlabError, match=r"lacks 50% .* text\.case"):
        vocabulary(tmp_path, "A\nB\n'\n<space>\n")
