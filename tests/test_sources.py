"""The loop trains from any `ClipSource`: here a weighted mix of endless, shuffled shards."""

import random

import pytest
import torch

from asrlab.audio.config import AugmentConfig
from asrlab.core.seeds import derive_seed
from asrlab.data.examples import make_item
from asrlab.data.source import SourcePosition, split_batch
from trainers import finish, make_trainer, noise_example, stop_at

SHARD_WEIGHTS = [3, 1]
SHARD_STRIDE = 10**6  # clip n of shard s has the number s * SHARD_STRIDE + n
BUFFER_CLIPS = 5
BATCH_CLIPS = 3
EPOCH_STEPS = 4


class MixedShards:
    """A source that reads each shard once, in order, through a shuffle buffer.

    It has no list of clips, and cannot tell from a step's number which clips that step has.
    """

    def __init__(self, clips, reader, preparer, settings, distributed, checkpoint_dir):
        self.reader = reader
        self._tokenizers = preparer.context.tokenizers
        self._settings = settings
        self._distributed = distributed

    def steps_in_epoch(self, epoch):
        return EPOCH_STEPS

    def steps(self, position):
        cursor = position.cursor or {"offsets": [0] * len(SHARD_WEIGHTS), "buffer": []}
        offsets = list(cursor["offsets"])
        buffer = list(cursor["buffer"])
        while True:
            rng = random.Random(derive_seed(self._settings.seed, *offsets))
            while len(buffer) < BUFFER_CLIPS:
                (shard,) = rng.choices(range(len(offsets)), SHARD_WEIGHTS)
                buffer.append(shard * SHARD_STRIDE + offsets[shard])
                offsets[shard] += 1
            numbers = [buffer.pop(rng.randrange(len(buffer))) for _ in range(BATCH_CLIPS)]
            yield self._step(numbers, {"offsets": list(offsets), "buffer": list(buffer)})

    def largest_steps(self):
        longest_clip = 6
        return [self._step([longest_clip] * BATCH_CLIPS, None)]

    def _step(self, numbers, cursor):
        augment = self._settings.augment.config
        items = [make_item([noise_example(n, self._tokenizers)], n, augment) for n in numbers]
        return split_batch(items, self._distributed.rank, self._distributed.size, cursor)


def streaming_trainer(folder, trained, **settings):
    """Return a trainer on `MixedShards`, which adds each step's clip ids to the list `trained`."""
    trainer = make_trainer(folder, "conformer_ctc", make_source=MixedShards, **settings)
    preparer = trainer.data.preparer
    usual_batch = preparer.training_batch

    def recording_batch(audio):
        ids = [item.parts[0].utterance.id for item in audio.items]
        is_memory_probe = len(set(ids)) == 1
        if not is_memory_probe:
            trained.extend(ids)
        return usual_batch(audio)

    preparer.training_batch = recording_batch
    return trainer


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_resumes_exactly_although_the_loader_reads_ahead(tmp_path, workers):
    unbroken_clips = []
    unbroken = finish(streaming_trainer(tmp_path / "unbroken", unbroken_clips, epochs=3))
    assert len(set(unbroken_clips)) == len(unbroken_clips) == 3 * EPOCH_STEPS * BATCH_CLIPS

    clips = []
    for step in (2, EPOCH_STEPS, 7):  # within an epoch, at its end, and within the next
        trainer = streaming_trainer(tmp_path, clips, epochs=3, workers=workers)
        trainer.resume()
        stop_at(trainer, step)
    resumed = finish(streaming_trainer(tmp_path, clips, epochs=3, workers=workers))
    assert clips == unbroken_clips
    assert resumed.state == unbroken.state
    torch.testing.assert_close(
        resumed.train_step.state(), unbroken.train_step.state(), rtol=0, atol=0
    )


def test_continuing_for_more_epochs_goes_on_in_the_stream(tmp_path):
    clips = []
    finish(streaming_trainer(tmp_path / "short", clips, epochs=1))
    continued = streaming_trainer(tmp_path / "more", clips, epochs=2)
    continued.continue_from(tmp_path / "short")
    continued.run()
    longer_clips = []
    finish(streaming_trainer(tmp_path / "long", longer_clips, epochs=2))
    assert clips == longer_clips


def test_a_source_that_ends_within_an_epoch_stops_the_run(tmp_path):
    trainer = streaming_trainer(tmp_path, [])
    source = trainer.data.source
    only_step = next(source.steps(SourcePosition()))
    source.steps = lambda position: [only_step]
    with pytest.raises(RuntimeError, match="ended in the middle of epoch 0"):
        trainer.run()


def test_ranks_share_each_row_once_and_a_rank_without_one_has_no_weight():
    items = [make_item([noise_example(n, {})], n, AugmentConfig()) for n in range(3)]
    shares = [split_batch(items, rank, 4) for rank in range(4)]
    assert [list(share.rows) for share in shares] == [[0], [1], [2], [0]]
    assert [share.item_weight for share in shares] == [1 / 3, 1 / 3, 1 / 3, 0]
    assert {share.global_items for share in shares} == {3}
