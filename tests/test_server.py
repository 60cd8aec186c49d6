"""The server gives its clients what `Recognizer` gives, in OpenAI's and in Vosk's protocol."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from openai.types.audio import TranscriptionVerbose
from websockets.exceptions import ConnectionClosed

from asrlab import Recognizer
from asrlab.runtime.formats import FORMATS
from asrlab.runtime.inputs import Source
from asrlab.runtime.pause_cutter import PauseCutter
from asrlab.runtime.recognizer import load_engine
from asrlab.server import service as service_module
from asrlab.server import transcriptions
from helpers import SENTENCES, join_clips, packets
from media_files import write_media
from serving import as_pcm, as_wav, ask, serving, speak, wait_until
from tiny_whisper import write_tiny_whisper


@pytest.fixture(scope="module")
def engine(by_heart):
    return load_engine(by_heart, "cpu", None)


@pytest.fixture(scope="module")
def client(engine):
    with serving(engine) as client:
        yield client


@pytest.fixture(scope="module")
def clips(speech):
    return sorted(speech.glob("wav/train/m1/*.wav"))


@pytest.fixture(scope="module")
def recording(speech):
    return join_clips(speech, pause=1.5)[0].astype(np.float32)


def openai_client(client):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{client.url}/v1", api_key="none", max_retries=0, http_client=direct
    )


def timed(words):
    return [(word.text, word.start, word.end) for word in words]


def test_the_openai_package_gets_all_five_formats(client, engine, recording):
    wanted = Recognizer(engine).transcribe(recording)
    assert len(wanted.words) >= len(SENTENCES)
    file = ("talk.wav", as_wav(recording))
    with openai_client(client) as api:
        assert [model.id for model in api.models.list()] == ["model"]

        def create(response_format, **options):
            return api.audio.transcriptions.create(
                model="whisper-1", file=file, response_format=response_format, **options
            )

        assert create("json").text == wanted
        assert create("text") == f"{wanted}\n"
        for name in ("srt", "vtt"):
            assert create(name) == FORMATS[name].render([(Source("", "", None), wanted)])
        verbose = create("verbose_json", timestamp_granularities=["word", "segment"])
        assert create("verbose_json").words is None
    TranscriptionVerbose.model_validate(verbose.to_dict())
    assert (verbose.text, verbose.duration) == (wanted, wanted.end)
    assert [(word.word, word.start, word.end) for word in verbose.words] == timed(wanted.words)
    assert len(verbose.segments) > 1
    assert " ".join(segment.text for segment in verbose.segments) == wanted


def test_a_long_recording_is_decoded_in_turns_and_can_be_streamed(
    client, engine, recording, monkeypatch
):
    monkeypatch.setattr(transcriptions, "_STREAMED_TURN_SECONDS", 10)
    long = np.tile(recording, 4)
    wanted = Recognizer(engine).transcribe(long)
    with openai_client(client) as api:
        file = ("long.wav", as_wav(long))
        *deltas, done = api.audio.transcriptions.create(model="any", file=file, stream=True)
    assert len(deltas) > 1
    assert "".join(event.delta for event in deltas) == done.text == wanted


@pytest.mark.parametrize("seconds", [0, 1, 10])
def test_silence_gives_an_empty_transcript(client, seconds):
    wav = as_wav(np.zeros(16000 * seconds))
    fields = {"response_format": "verbose_json", "timestamp_granularities": "word"}
    body = json.loads(client.post(wav, **fields).text)
    assert (body["text"], body["words"], body["duration"]) == ("", [], seconds)
    assert client.post(wav, response_format="vtt").text == "WEBVTT\n\n"


def test_the_openai_package_reads_the_errors(client):
    with openai_client(client) as api, pytest.raises(openai.BadRequestError) as caught:
        api.audio.transcriptions.create(model="any", file=("notes.wav", b"no audio at all"))
    assert (caught.value.code, caught.value.param) == ("invalid_audio", "file")
    assert caught.value.body["message"].startswith("file: cannot be read as audio")


@pytest.mark.parametrize("name", ["a.m4a", "browser.webm", "a.g722"])
def test_other_containers_give_what_their_files_give(client, engine, recording, name, tmp_path):
    write_media(tmp_path / name, recording[:40000])
    response = client.post((tmp_path / name).read_bytes(), f"../{name}")
    assert json.loads(response.text) == {"text": Recognizer(engine).transcribe(tmp_path / name)}


def test_what_had_no_effect_or_was_cut_short_is_said(client, recording):
    response = client.post(as_wav(recording)[:80000], prompt="names", language="", other="field")
    flaw, prompt = response.headers.get_all("Asrlab-Warning")
    assert response.status == 200
    assert flaw.startswith("file: is cut short")
    assert prompt.startswith("prompt: is not used")


def test_requests_that_wait_share_a_batch_and_no_failure(client, engine, clips, monkeypatch):
    wanted = list(Recognizer(engine).transcribe_many(clips))
    poison = np.random.default_rng(0).normal(0, 0.1, 1234)
    sizes = []
    all_waiting = threading.Event()
    decode_pool = service_module.decode_pool

    def held_back(engine, pool, *arguments):
        all_waiting.wait(20)
        sizes.append(len(pool))
        if any(len(piece.samples) == len(poison) for piece in pool):
            raise RuntimeError("a fault")
        decode_pool(engine, pool, *arguments)

    monkeypatch.setattr(service_module, "decode_pool", held_back)
    before = client.metric("asrlab_batch_size_sum", kind="requests")
    contents = [*(clip.read_bytes() for clip in clips), as_wav(poison)]
    with ThreadPoolExecutor(len(contents)) as pool:
        responses = pool.map(client.post, contents)
        queue = client.service._turns._queue
        wait_until(
            lambda: (
                client.metric("asrlab_batch_size_sum", kind="requests") - before + len(queue)
                == len(contents)
            )
        )
        all_waiting.set()
        *good, bad = responses
    assert max(sizes) > len(contents) / 2
    assert [json.loads(response.text)["text"] for response in good] == wanted
    assert (bad.status, bad.error["type"]) == (500, "server_error")


def test_whisper_takes_each_request_s_language(recording, tmp_path):
    model = write_tiny_whisper(tmp_path / "whisper", seconds=4, init_std=0.3, max_tokens=20)
    clip = recording[:24000]
    wanted = {code: Recognizer.load(model, language=code).transcribe(clip) for code in ("nl", "fr")}
    assert wanted["nl"] != wanted["fr"]
    with serving(load_engine(model, "cpu", None)) as client:
        for code, transcript in wanted.items():
            response = client.post(as_wav(clip), language=code, response_format="verbose_json")
            body = json.loads(response.text)
            assert (body["text"], body["language"]) == (transcript, code)
            assert [s["text"] for s in body["segments"]] == [s.text for s in transcript.segments]
        assert client.post(as_wav(clip), language="de").error["param"] == "language"


def finals_of(replies):
    return [reply for reply in replies if reply.get("text")]


def words_of(replies):
    words = [word for reply in finals_of(replies) for word in reply["result"]]
    return [(word["word"], word["start"], word["end"]) for word in words]


def test_streams_together_give_what_each_gives_alone(client, engine, recording):
    def through_server(number):
        with client.websocket("/ws" if number else "/") as websocket:
            replies = speak(websocket, as_pcm(parts[number]), size=6401 + 1000 * number)
            with pytest.raises(ConnectionClosed) as closed:
                websocket.recv(20)
        assert closed.value.rcvd.code == 1000
        return replies

    parts = [recording[16000 * number :][:128000] for number in range(4)]
    with ThreadPoolExecutor(len(parts)) as pool:
        conversations = list(pool.map(through_server, range(len(parts))))
    for samples, replies in zip(parts, conversations, strict=True):
        stream = Recognizer(engine).stream()
        finals = [found for found in stream.feed(samples) + stream.finish() if found.final]
        assert len(finals_of(replies)) > 1
        assert words_of(replies) == timed(word for final in finals for word in final.words)
    assert any(reply.get("partial") for replies in conversations for reply in replies)
    rounds = client.metric("asrlab_batch_size_count", kind="streams")
    assert client.metric("asrlab_batch_size_sum", kind="streams") > rounds


def test_vosk_s_default_rate_reset_and_alternatives(client, engine, recording):
    pcm = as_pcm(recording[:16000])
    stream = Recognizer(engine).stream()
    wanted = [*stream.feed(pcm), *stream.finish()][-1]
    config = {"sample_rate": 16000, "max_alternatives": 2, "phrase_list": ["go"]}
    with client.websocket() as websocket:
        assert ask(websocket, bytes(24000)) == {"partial": ""}  # 1.5 s at 8 kHz
        assert ask(websocket, {"reset": 1}) == {"text": ""}
        best, second = speak(websocket, pcm, **config)[-1]["alternatives"]
    assert [best["text"], second["text"]] == [text for text, _ in wanted.nbest[:2]]
    assert best["result"][0]["start"] == pytest.approx(1.5 + wanted.words[0].start)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("{", "Invalid JSON"),
        ('{"signal": "start"}', "must have config, eof or reset"),
        ('{"config": {"sample_rate": 0}}', "config.sample_rate"),
        ('{"config": {"sample_rate": 16000}}', "must come before the audio"),
    ],
)
def test_a_bad_message_closes_its_stream_with_the_cause(client, message, cause):
    with client.websocket() as websocket:
        assert ask(websocket, b"") == {"partial": ""}
        websocket.send(message)
        assert cause in json.loads(websocket.recv(20))["error"]["message"]
        with pytest.raises(ConnectionClosed, match="1007"):
            websocket.recv(20)


def test_a_model_that_cannot_stream_answers_at_each_pause(engine, speech, monkeypatch):
    samples, spans = join_clips(speech, pause=1.5)
    monkeypatch.setattr(service_module, "_can_stream", lambda engine: False)
    with serving(engine) as client, client.websocket() as websocket:
        replies = speak(websocket, as_pcm(samples), size=3200)
    assert not any(reply.get("partial") for reply in replies)
    answered = [(at + 1) / 10 for at, reply in enumerate(replies) if reply.get("text")]
    assert len(answered) == len(spans)
    for (start, end), second, reply in zip(spans, answered, finals_of(replies), strict=True):
        assert end < second < end + 1.2
        assert start - 0.2 < reply["result"][0]["start"] < end


@pytest.mark.parametrize("vad", [True, False])
@pytest.mark.parametrize("pause", [0, 1.5])
def test_cuts_lose_no_speech_whatever_the_packets(by_heart, speech, pause, vad):
    acoustic = load_engine(by_heart, "cpu", "greedy", vad=vad).acoustic
    samples = join_clips(speech, pause)[0].astype(np.float32)
    found = []
    for parts in ([samples], packets(samples, 0)):
        cutter = PauseCutter(acoustic, 16000)
        cuts = [cut for part in parts for cut in cutter.feed(part)] + cutter.finish()
        found.append([(round(cut.start * 16000), len(cut.samples)) for cut in cuts])
    assert found[0] == found[1]
    assert max(length for _, length in found[0]) <= 2 * acoustic.config.piece_seconds * 16000
    for first, length in found[0]:
        samples[first : first + length] = 0
    assert np.abs(samples).max() < 0.01
