"""The batches that the built-in families prepare for themselves."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from asrlab import AsrlabError
from asrlab.data.alignments import Alignment
from asrlab.data.dataset import pad_samples
from asrlab.data.examples import TrainingItem
from asrlab.models.preparation import AudioBatch
from trainers import make_trainer


def prepare(folder, form, changes, **files):
    """Return a model, its preparer in a run that has `files`, and a function that gives audio.

    That function takes rows of a step that has four clips.
    """
    trainer = make_trainer(folder, form, changes)
    data = trainer.data
    preparer = trainer.model.batch_preparer(replace(data.preparer.context, **files))

    def audio(rows, seed=1):
        clips = [data.dev[row] for row in rows]
        items = [TrainingItem([clip], 0, clip.utterance.duration) for clip in clips]
        samples = pad_samples([data.dev_reader.load(clip.utterance) for clip in clips])
        return AudioBatch(items, *samples, seed, rows, 4, samples[1])

    return trainer.model, preparer, audio


def test_sentences_without_audio_follow_the_step_and_not_its_micro_batches(tmp_path):
    sentences = [{"text": [token], "phone": [1]} for token in range(1, 12)]
    _, preparer, audio = prepare(
        tmp_path,
        "chunk_conformer",
        {"text_file": "extra.txt"},
        read_sentences={"extra.txt": sentences}.get,
    )

    def drawn(rows, seed=1):
        return preparer.training_batch(audio(rows, seed)).text_only["text"].ids.flatten().tolist()

    whole = drawn([0, 1, 2, 3])
    assert (drawn([0, 2]), drawn([1, 3])) == (whole[0::2], whole[1::2])
    assert drawn([0, 1, 2, 3], seed=2) != whole


def test_the_frame_loss_counts_in_training_and_not_on_dev(tmp_path):
    alignments = {"0": Alignment([], np.full(60, 7, np.int16))}
    changes = {"frame_weight": 0.5}
    model, preparer, audio = prepare(
        tmp_path, "conformer_ctc", changes, read_alignments=lambda: alignments
    )
    inputs = audio([0, 1])
    batch = preparer.training_batch(inputs)
    assert (batch.states == 7).sum(dim=1).tolist() == [batch.lengths[0], 0]
    losses = model(batch)
    assert losses.parts["frame"] > 0
    torch.testing.assert_close(losses.total, losses.parts["ctc"] + 0.5 * losses.parts["frame"])
    clips = [item.parts[0] for item in inputs.items]
    dev_batch = preparer.evaluation_batch(clips, inputs.samples, inputs.lengths)
    assert list(model(dev_batch).parts) == ["ctc"]

    changes["frame_classes"] = 7
    with pytest.raises(AsrlabError, match=r"^models\.conformer_ctc: frame_classes: is 7.* 8\."):
        prepare(tmp_path, "conformer_ctc", changes, read_alignments=lambda: alignments)
