"""Training on phones with no translator, and evaluating on a sample of dev."""

from dataclasses import replace

import pytest

from asrlab import AsrlabError
from asrlab.stages.params import parse_entries, parse_params
from asrlab.text.vocab import BLANK, Vocabulary
from asrlab.training.config import SelectionConfig
from asrlab.training.selection import ranked_steps, sample_dev
from trainers import finish, make_trainer, noise_example

PHONES = [BLANK, "AH", "B", "K", "aɪ", "tʃ", "a1", "S", "T", "U", "V", "Z"]


def test_a_phone_vocabulary_splits_at_spaces_and_joins_with_them():
    vocabulary = Vocabulary("phone", PHONES)
    assert vocabulary.encode("K AH tʃ a1") == [3, 1, 5, 6]
    assert vocabulary.decode([3, 0, 1, 5, 6]) == "K AH tʃ a1"


@pytest.mark.parametrize("form", ["conformer_ctc", "jasper"])
def test_phones_alone_are_judged_and_chosen_by_phone_error(tmp_path, form):
    trainer = make_trainer(tmp_path, form, selection={"average": 1})
    trainer.data.preparer.context.tokenizers["text"] = Vocabulary("phone", PHONES)
    curves = finish(trainer).state.curves
    assert {"dev_per", "dev_wer", "dev_cer"} & set(curves[-1]) == {"dev_per"}
    rates = {1: 9, 2: 3, 3: 5}
    rows = [{"step": step, "dev_loss": step, "dev_per": per} for step, per in rates.items()]
    assert ranked_steps(rows, SelectionConfig()) == [2, 3, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "chunk_conformer"}, "makes text of its own phone head"),
        ({"phones": {"source": "none"}}, "phones.source: is none"),
        ({"vocab": {"unit": "phone", "size": 30}}, "take no size or file"),
    ],
)
def test_params_that_cannot_give_phones_alone_are_refused(changes, message):
    with pytest.raises(AsrlabError, match=message):
        parse_entries(parse_params({"vocab": {"unit": "phone"}, "decoders": ["lexicon"]} | changes))


@pytest.mark.parametrize(
    ("dev_minutes", "train_hours", "clips"),
    [("all", 1, 100), ("auto", 1, 15), ("auto", 10, 30), ("auto", 1000, 100), (2.5, 10, 3)],
)
def test_a_large_dev_set_is_sampled_whatever_its_order(dev_minutes, train_hours, clips):
    examples = [noise_example(number, {}) for number in range(100)]
    dev = [replace(clip, utterance=replace(clip.utterance, duration=60)) for clip in examples]
    config = SelectionConfig(dev_minutes=dev_minutes)
    sample = sample_dev(dev, 3600 * train_hours, config)
    assert len(sample) == clips
    assert sample == sample_dev(dev[::-1], 3600 * train_hours, config)[::-1]
    assert clips == 100 or sample != dev[:clips]
