"""One loader core against Lhotse: FLAC files to padded batches, with the same augmentation."""

import os
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import soundfile
import soxr
import torch

from asrlab.audio import augment
from asrlab.audio.augment import Augmentation, Sound
from asrlab.audio.config import AugmentConfig, Chances
from asrlab.data.clip_checks import measure_clip
from asrlab.data.dataset import AudioReader, AudioRequest
from asrlab.data.manifest import Utterance
from asrlab.training.device_effects import finish_on_device
from speed.timing import Row, in_turns, require

_RATE = 16000
_CLIPS = 96
_BATCH_CLIPS = 16
_ROUNDS = 5
_TARGET = 2
_NOISE_SECONDS = 60
_ROOM_SECONDS = 0.5
_MAX_DIFFERENCE_DB = -20  # from Lhotse's audio, whose resampling filter is much shorter


def loader_rows() -> Iterator[Row]:
    """Yield the ratios to Lhotse with speed perturbation, and with noise and rooms too."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        requests = _requests(_speech_files(folder))
        config = AugmentConfig(chances=Chances(gain=0))
        yield from _compare("speeds", requests, Augmentation(config))
        noisy = Augmentation(config, _write_noises(folder), _write_rooms(folder))
        yield from _compare("noise and rooms", requests, noisy)
    torch.set_num_threads(threads)


def _compare(name: str, requests: list[AudioRequest], augmentation: Augmentation) -> Iterator[Row]:
    """Time Lhotse, all of asrlab's work on the core, and the part that stays there beside a GPU."""
    from lhotse import CutSet, set_current_audio_backend
    from lhotse.dataset.collation import collate_audio

    set_current_audio_backend("LibsndfileBackend")
    reader = AudioReader(Path(), _RATE)
    batches = []
    for request in requests:
        cuts = CutSet([_lhotse_cut(parts[0], seed, augmentation) for parts, seed in request])
        _require_same_audio(reader, request, augmentation, collate_audio(cuts))
        batches.append(cuts)

    def theirs() -> None:
        for cuts in batches:
            collate_audio(cuts)

    def all_work() -> None:
        for request in requests:
            reader.read_batch(request, augmentation)

    def host_share() -> None:
        for request in requests:
            reader.read_batch_deferring(request, augmentation)

    audio_seconds = sum(cut.duration for cuts in batches for cut in cuts)
    peer_times, *our_times = in_turns([theirs, all_work, host_share], _ROUNDS)
    for share, times in zip(["all work", "host's share"], our_times, strict=True):
        ratios = [peer / ours for peer, ours in zip(peer_times, times, strict=True)]
        details = {
            "audio_seconds_per_second": audio_seconds / statistics.median(times),
            "peer_audio_seconds_per_second": audio_seconds / statistics.median(peer_times),
        }
        work = f"Loader, {name}, {share}"
        ratio = statistics.median(ratios)
        spread = min(ratios), max(ratios)
        yield Row(work, "Lhotse", ratio, _TARGET, spread=spread, details=details)


def _lhotse_cut(clip: Any, seed: int, augmentation: Augmentation) -> Any:
    """Return Lhotse's cut of a clip, with the speed, room and noise that asrlab draws for it."""
    from lhotse import Recording

    cut = Recording.from_file(clip.audio_filepath).to_cut()
    with mock.patch.object(augment, "load_audio", wraps=vars(augment)["load_audio"]) as load:
        effects = augment.draw_effects(cut.num_samples, _RATE, augmentation, seed)
    if effects.speed != 1:
        cut = cut.perturb_speed(effects.speed)
    if effects.response is not None:
        room_file = load.call_args_list[0].args[0]
        cut = cut.reverb_rir(Recording.from_file(room_file))
    if effects.noise is not None:
        noise_file, _, offset, _ = load.call_args_list[-1].args
        noise = Recording.from_file(noise_file).to_cut()
        noise = noise.truncate(offset=round(offset * _RATE) / _RATE, duration=cut.duration)
        cut = cut.mix(noise, snr=effects.snr_db)
    return cut


def _require_same_audio(
    reader: AudioReader, request: AudioRequest, augmentation: Augmentation, peer_batch: Any
) -> None:
    """Check each row against Lhotse's, and against the host's share once the rest is applied."""
    samples, lengths, _ = reader.read_batch(request, augmentation)
    deferred = reader.read_batch_deferring(request, augmentation)
    finished, _ = finish_on_device(deferred, _RATE, torch.device("cpu"))
    require(torch.allclose(finished, samples, atol=1e-4), "the deferred effects")

    peer_samples, peer_lengths = peer_batch
    require(bool((lengths - peer_lengths).abs().max() <= 1), "the clips' lengths")
    width = min(samples.shape[1], peer_samples.shape[1])
    difference = (samples[:, :width] - peer_samples[:, :width]).square().sum(dim=1)
    difference_db = float(10 * (difference / samples.square().sum(dim=1)).log10().max())
    require(difference_db < _MAX_DIFFERENCE_DB, f"the audio, by {difference_db:.0f} dB")


def _requests(files: Sequence[Path]) -> list[AudioRequest]:
    """Return batches of clips of like length, with the digests that the reader checks."""
    clips = [measure_clip(Path(), Utterance(file.stem, str(file), "", "")).clip for file in files]
    clips.sort(key=lambda clip: clip.duration)
    rows = [([clip], seed) for seed, clip in enumerate(clips)]
    return [rows[first : first + _BATCH_CLIPS] for first in range(0, len(rows), _BATCH_CLIPS)]


def _speech_files(folder: Path) -> list[Path]:
    """Return 16 kHz FLAC files from `FLAC_DIR`, or else write some of 4 to 16 s into `folder`."""
    if os.environ.get("FLAC_DIR"):
        files = sorted(Path(os.environ["FLAC_DIR"]).rglob("*.flac"))
        if not files:
            raise SystemExit("FLAC_DIR has no FLAC files")
        return files[:: max(1, len(files) // _CLIPS)][:_CLIPS]
    rng = np.random.default_rng(0)
    files = []
    for number in range(_CLIPS):
        # Low-pitched noise in syllables over a noise floor, which compresses about as speech does.
        voice = soxr.resample(rng.normal(0, 0.1, rng.integers(4 * 4000, 16 * 4000)), 4000, _RATE)
        syllables = np.sin(np.arange(len(voice)) * 10 / _RATE) ** 2
        samples = voice * syllables + rng.normal(0, 0.001, len(voice))
        files.append(folder / f"speech-{number}.flac")
        soundfile.write(files[-1], samples, _RATE)
    return files


def _write_noises(folder: Path) -> list[Sound]:
    rng = np.random.default_rng(1)
    noises = [Sound(folder / f"noise-{number}.wav", 0, _NOISE_SECONDS) for number in range(8)]
    for noise in noises:
        soundfile.write(noise.path, rng.normal(0, 0.1, _NOISE_SECONDS * _RATE), _RATE)
    return noises


def _write_rooms(folder: Path) -> list[Sound]:
    rng = np.random.default_rng(2)
    rooms = [Sound(folder / f"room-{number}.wav", 0, _ROOM_SECONDS) for number in range(8)]
    for room in rooms:
        decay = np.geomspace(1, 0.001, round(_ROOM_SECONDS * _RATE))
        response = rng.normal(0, 0.05, len(decay)) * decay
        response[40] = 0.9  # the direct path
        soundfile.write(room.path, response, _RATE)
    return rooms
