"""The tables of a transducer's beam search, for a back end that takes only numpy arrays."""

from collections.abc import Sequence

import numpy as np

from asrlab.search.interface.network import EncodedClip, Floats, Ids, Network


class ArrayTables:
    """`TransducerTables` of the search interface, on top of a network's `predict` and `join`."""

    def __init__(
        self, network: Network, clips: Sequence[EncodedClip], block_count: int, block_frames: int
    ) -> None:
        width = clips[0].frames.shape[1]
        frames = np.zeros((len(clips), block_count * block_frames, width), np.float32)
        for row, clip in zip(frames, clips, strict=True):
            row[: clip.frame_count] = clip.frames
        self._network = network
        self._blocks = frames.reshape(-1, block_frames, width)

    def load(self, slot_count: int, slots: Ids, predictions: Floats, states: Floats) -> None:
        self._predictions = np.empty((slot_count, *predictions.shape[1:]), np.float32)
        self._states = np.empty((slot_count, *states.shape[1:]), np.float32)
        self._predictions[slots] = predictions
        self._states[slots] = states

    def predict_and_join(self, predictions: Ids, joins: Ids) -> Floats:
        if predictions.size:
            parents, tokens, targets = predictions
            outputs = self._network.predict(tokens, self._states[parents])
            self._predictions[targets], self._states[targets] = outputs
        slots, blocks = joins
        _, block_frames, width = self._blocks.shape
        frames = self._blocks[blocks].reshape(-1, width)
        log_probs = self._network.join(frames, self._predictions[slots.repeat(block_frames)])
        return log_probs.reshape(len(slots), block_frames, -1)

    def read(self, slots: Ids) -> tuple[Floats, Floats]:
        return self._predictions[slots], self._states[slots]
