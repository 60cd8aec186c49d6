"""The parity check: an export must compute what PyTorch does, on sizes that its trace never saw.

The encoder and its streams are compared through the two back ends. The decoder graphs are compared
with the functions that they were traced from, in `decoder_parity.py`.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from asrlab.audio.loading import Samples
from asrlab.export.comparison import Comparison, largest_error
from asrlab.export.decoder_parity import DecoderParity
from asrlab.export.sound import speech_like_sound
from asrlab.export.tracing import Graph
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import read_bundle
from asrlab.search.interface.network import EncodedClip, Floats

# Lengths are in encoder frames: under a window, under a kernel, and several chunks. A batch has
# under `FRAMES_PER_CALL` of them, or the export's back end would split it.
_BATCHES = ([0.0], [0.4], [1.3, 3.1, 2.2], [75.3], [21.6, 0.1, 47.9, 5.5, 34.0])
_PACKETS = (0, 0.01, 0.7, 0, 2.4, 1, 19.3, 0.2, 1, 1, 17.5, 6.1)
_ODD_CHUNK = 3  # frames; tried besides the model's default
_FRAMES_PER_TOKEN = 3  # of the random texts that decoders are given
_STABLE_FRAMES = 10  # on fewer, a large model's output is too unstable to judge its int8 form by


def check_parity(
    source: AcousticModel, graphs: Mapping[str, Graph], folder: Path, chunk: int | None, int8: bool
) -> float:
    """Compare the export in `folder` with `source`, whose `graphs` it was traced from.

    `chunk` is the default of a model that streams. Returns the largest difference in any result, as
    a share of that result's norm, or raises if one is too large.
    """
    export = AcousticModel(read_bundle(folder), "cpu")
    decoders = DecoderParity(graphs, folder, source.capabilities)
    return largest_error(_compare_all(source, export, decoders, chunk), int8)


def _compare_all(
    source: AcousticModel, export: AcousticModel, decoders: DecoderParity, chunk: int | None
) -> Iterator[Comparison]:
    """Yield the results for each batch of `_BATCHES`, and then for streams at three chunk sizes."""
    random = np.random.default_rng(0)
    units = min(len(vocabulary) for vocabulary in source.vocabularies.values())
    chunk_of_batch = {1: chunk, 3: _ODD_CHUNK} if chunk else {}  # the others run offline
    for number, lengths in enumerate(_BATCHES):
        sizes = [round(length * source.frame_samples) + 1 for length in lengths]
        clips = [speech_like_sound(size, source.rate, random) for size in sizes]
        expected = source.encode(clips, chunk_of_batch.get(number))
        actual = export.encode(clips, chunk_of_batch.get(number))
        for index, size in enumerate(sizes):
            subject = f"a clip of {size} samples in a batch of {len(clips)}"
            yield from _compare_clips(subject, source, expected[index], actual[index])
        texts = [
            random.integers(1, units, int(length / _FRAMES_PER_TOKEN)).tolist()
            for length in lengths
        ]
        yield from decoders.compare([clip.frames for clip in expected], texts)
    if not chunk:
        return
    for chunk_size, packet_lengths in (
        (chunk, _PACKETS),
        (_ODD_CHUNK, _PACKETS[:7]),
        (1, (5.2, 0)),
    ):
        edges = (np.cumsum([0, *packet_lengths]) * source.frame_samples).astype(int)
        samples = speech_like_sound(edges[-1], source.rate, random)
        packets = [samples[start:end] for start, end in pairwise(edges)]
        yield from _compare_streams(source, export, packets, chunk_size)


def _compare_streams(
    source: AcousticModel, export: AcousticModel, packets: Sequence[Samples], chunk: int
) -> Iterator[Comparison]:
    """Yield the hidden frames for each packet of a stream, and then what the heads make of them."""
    source_stream = source.backend.start_stream(chunk)
    export_stream = export.backend.start_stream(chunk)
    chunks = []
    for number, packet in enumerate(packets, 1):
        final = number == len(packets)
        expected = source_stream.encode(packet, final)
        actual = export_stream.encode(packet, final)
        yield Comparison(f"packet {number} of a stream with chunk {chunk}", expected, actual)
        if len(expected):
            chunks.append(expected)
    # Both sides read PyTorch's frames from here on, so that only the heads can differ.
    whole = np.concatenate(chunks)
    for hidden in (whole, whole[:1]):
        yield from _compare_clips(
            f"a stream of {len(hidden)} frames",
            source,
            source.backend.read_stream(hidden),
            export.backend.read_stream(hidden),
        )
    yield from _compare_cached_heads(source, export, chunks)


def _compare_cached_heads(
    source: AcousticModel, export: AcousticModel, chunks: Sequence[Floats]
) -> Iterator[Comparison]:
    """Yield what heads with caches give for each chunk of hidden frames, if the model has such."""
    source_heads = source.backend.start_heads()
    export_heads = export.backend.start_heads()
    if source_heads is None or export_heads is None:
        return
    for number, hidden in enumerate(chunks, 1):
        expected = source_heads.read(hidden)
        actual = export_heads.read(hidden)
        subject = f"chunk {number} of a stream"
        yield from _compare_clips(subject, source, expected.settled, actual.settled)
        if _picks_differ(source, expected.settled, actual.settled):
            return  # the caches now hold different frames
        if expected.provisional is not None and actual.provisional is not None:
            subject = f"the look-ahead of {subject}"
            yield from _compare_clips(subject, source, expected.provisional, actual.provisional)


def _compare_clips(
    subject: str, source: AcousticModel, expected: EncodedClip, actual: EncodedClip
) -> Iterator[Comparison]:
    """Yield one clip's encoder frames, and the scores and frame indices of each CTC head."""
    unstable = len(expected.frames) < _STABLE_FRAMES
    yield Comparison(f"frames of {subject}", expected.frames, actual.frames, unstable)
    heads = ["phone"] if _picks_differ(source, expected, actual) else source.ctc_heads
    for head in heads:
        ours = expected.ctc_scores(head)
        theirs = actual.ctc_scores(head)
        yield Comparison(f"{head} sources of {subject}", ours.frames, theirs.frames)
        yield Comparison(f"{head} scores of {subject}", ours.log_probs, theirs.log_probs, unstable)


def _picks_differ(source: AcousticModel, expected: EncodedClip, actual: EncodedClip) -> bool:
    """Return whether the two sides disagree on the frames whose best phone is not the blank.

    A model with two CTC heads may read its text off just those frames. Near a tie, the least
    difference in a phone's score then picks other frames, and the text scores are not comparable.
    """
    if not {"text", "phone"} <= set(source.ctc_heads):
        return False
    blank_id = source.vocabularies["phone"].blank_id
    expected_blanks = expected.ctc_scores("phone").log_probs.argmax(axis=1) == blank_id
    actual_blanks = actual.ctc_scores("phone").log_probs.argmax(axis=1) == blank_id
    return not np.array_equal(expected_blanks, actual_blanks)
