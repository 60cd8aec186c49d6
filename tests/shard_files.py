"""Writing clips as shards, with the libraries that publish them and with plain `tarfile`.

A clip is a dict of `id`, `text`, `speaker` and `path`, which is that of its audio file.
"""

import io
import tarfile

import numpy as np
import soundfile


def batches(clips, size):
    return [clips[start : start + size] for start in range(0, len(clips), size)]


def write_tar(path, members, **options):
    """Write pairs of a name and its bytes or text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w", **options) as tar:
        for name, content in members:
            content = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


def write_wenet(root, subset, clips, size):
    """WeNet's shards have no speakers, and are listed by absolute paths in `data.list`."""
    listed = ""
    for number, batch in enumerate(batches(clips, size)):
        members = []
        for clip in batch:
            members.append((f"{clip['id']}.txt", clip["text"]))
            members.append((clip["id"] + clip["path"].suffix, clip["path"].read_bytes()))
        path = root / subset / f"shards_{number:09}.tar"
        write_tar(path, members)
        listed += f"{path}\n"
    (root / subset / "data.list").write_text(listed)


def write_webdataset(root, subset, clips, size, ending="tar"):
    import webdataset

    root.mkdir(parents=True, exist_ok=True)
    pattern = str(root / f"{subset}-%06d.{ending}")
    with webdataset.ShardWriter(pattern, maxcount=size, verbose=0) as writer:
        for clip in clips:
            audio = {clip["path"].suffix[1:]: clip["path"].read_bytes()}
            facts = {"text": clip["text"], "speaker": clip["speaker"], "start": 61.5, "end": 70}
            writer.write({"__key__": clip["id"], "json": facts, **audio})


def write_gzipped_webdataset(root, subset, clips, size):
    write_webdataset(root, subset, clips, size, "tar.gz")


def write_parquet(root, subset, clips, size, group_rows=None):
    """The columns are those of LibriSpeech on the Hugging Face Hub."""
    import datasets

    shards = batches(clips, size)
    (root / "data").mkdir(parents=True, exist_ok=True)
    for number, batch in enumerate(shards):
        columns = {
            "file": [f"/home/publisher/{clip['path'].name}" for clip in batch],
            "audio": [{"bytes": c["path"].read_bytes(), "path": c["path"].name} for c in batch],
            "text": [clip["text"] for clip in batch],
            "speaker_id": [clip["speaker"] for clip in batch],
            "id": [clip["id"] for clip in batch],
        }
        dataset = datasets.Dataset.from_dict(columns).cast_column("audio", datasets.Audio())
        name = f"data/{subset}-{number:05}-of-{len(shards):05}.parquet"
        dataset.to_parquet(root / name, batch_size=group_rows)


def write_cuts(folder, cuts, size, audio_format="flac"):
    import lhotse

    folder.mkdir(parents=True, exist_ok=True)
    lhotse.CutSet.from_cuts(cuts).to_shar(folder, {"recording": audio_format}, shard_size=size)


def write_shar(root, subset, clips, size):
    import lhotse

    cuts = []
    for clip in clips:
        cut = lhotse.Recording.from_file(clip["path"], f"cut.{clip['id']}").to_cut()
        facts = {"text": clip["text"], "speaker": clip["speaker"]}
        cut.supervisions = [
            lhotse.SupervisionSegment(clip["id"], cut.recording_id, 0, cut.duration, **facts)
        ]
        cuts.append(cut)
    write_cuts(root / subset, cuts, size)


WRITERS = {
    "parquet": write_parquet,
    "webdataset": write_webdataset,
    "gzipped": write_gzipped_webdataset,
    "wenet": write_wenet,
    "shar": write_shar,
}


def write_noise_shards(root, subset, count, size, seed):
    """Tars of noise of 0.3 to 0.9 s, whose ids say nothing about where the clips are stored."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        members = []
        for _ in range(size):
            key = f"{rng.integers(10**9):09}"
            audio = io.BytesIO()
            samples = rng.normal(0, 0.1, rng.integers(2400, 7200))
            soundfile.write(audio, samples, 8000, "PCM_16", format="WAV")
            text = rng.choice(["a", "bc", "de", "fg"])
            members += [(f"{key}.txt", text), (f"{key}.wav", audio.getvalue())]
        write_tar(root / subset / f"{number}.tar", members)
