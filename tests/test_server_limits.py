"""What the server refuses, what it keeps, and how it stops. Every server here is on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing

import numpy as np
import pytest
import soundfile
from websockets.exceptions import ConnectionClosed, InvalidStatus

from asrlab import AsrlabError, Recognizer
from asrlab.audio.loading import load_audio
from asrlab.cli.serve import serve
from asrlab.runtime.recognizer import load_engine
from asrlab.server import running
from asrlab.server import service as service_module
from asrlab.server.access import KEY_VARIABLE, allowed_names, check_address
from helpers import REPOSITORY, ending
from serving import (
    FORM_TYPE,
    ROUTE,
    Client,
    as_form,
    as_pcm,
    as_wav,
    ask,
    read_response,
    serving,
    wait_until,
)

# Runs the command as on a machine that lacks torch, the drivers, and Unix's own modules.
LIGHT_COMMAND = """
import sys
missing = "torch dvc snakemake pandas fcntl grp pty pwd resource termios tty"
sys.modules.update(dict.fromkeys(missing.split()))
from asrlab.cli import main
main()
"""


@pytest.fixture(scope="module")
def engine(by_heart):
    return load_engine(by_heart, "cpu", None)


@pytest.fixture(scope="module")
def client(engine):
    limits = {"upload_megabytes": 0.5, "minutes": 0.1, "requests": 2, "streams": 1}
    with serving(engine, names=["asr.test"], **limits) as client:
        yield client


@pytest.fixture(scope="module")
def clip(speech):
    return load_audio(speech / "wav/train/m1/m1-0.wav", 16000)


def handshake_status(client, path="/ws", **options):
    try:
        with client.websocket(path, **options):
            return 101
    except InvalidStatus as error:
        return error.response.status_code


def wait_until_free(client):
    for kind in ("requests", "streams"):
        wait_until(lambda kind=kind: client.metric("asrlab_active", kind=kind) == 0)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "asr.test", "127.0.0.1.test"])
def test_an_address_beyond_loopback_needs_a_key_or_the_flag(host, monkeypatch):
    class WouldListen(Exception):
        pass

    def never_listen(host, port):
        raise WouldListen

    monkeypatch.setattr(running, "listen", never_listen)
    monkeypatch.setenv(KEY_VARIABLE, " ")
    with pytest.raises(AsrlabError, match=KEY_VARIABLE):
        serve("no-model", host)
    with pytest.raises(WouldListen):
        serve("no-model", host, no_api_key=True)
    monkeypatch.setenv(KEY_VARIABLE, "secret")
    with pytest.raises(WouldListen):
        serve("no-model", host)
    with pytest.raises(AsrlabError, match="is set"):
        serve("no-model", host, no_api_key=True)


def test_loopback_needs_neither_and_a_port_in_use_is_named(client, monkeypatch):
    for host in ("localhost", "127.0.0.2", "::1"):
        check_address(host, None, False)
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    with pytest.raises(AsrlabError, match=f"cannot listen on 127.0.0.1, port {client.port}"):
        serve("no-model", port=client.port)


def test_an_allowed_host_may_be_given_as_a_browser_shows_it():
    given = ["A.test", "b.test:8000", "https://c.test/asr/", "[::1]:80"]
    assert allowed_names(given) == {"a.test", "b.test", "c.test", "::1"}
    for text in ("", "*", "a.test,b.test", "[broken"):
        with pytest.raises(AsrlabError, match=r"--allow-host: .* is not a host name"):
            allowed_names([text])


def test_the_key_guards_all_but_the_page_and_health(engine, clip):
    right = {"Authorization": "Bearer secret"}
    with serving(engine, key="secret") as client:
        assert [client.request(path).status for path in ("/", "/page.js", "/health")] == [200] * 3
        for path in ("/v1/models", "/metrics"):
            assert client.request(f"{path}?key=secret").error["code"] == "invalid_api_key"
            assert client.request(path, headers=right | {"Host": "any.test"}).status == 200
        assert client.post(as_wav(clip), headers={"Authorization": "Bearer sécret"}).status == 401
        assert client.post(as_wav(clip), headers=right).status == 200
        for path in ("/", "/ws", "/ws?key=wrong"):
            assert handshake_status(client, path) == 401
        assert handshake_status(client, "/ws?key=secret") == 101
        assert handshake_status(client, additional_headers=right) == 101


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://127.0.0.1:{port}", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "http://localhost:{port}", "Host": "localhost:{port}"}, 200),
        ({"Origin": "https://asr.test", "Sec-Fetch-Site": "same-origin"}, 200),  # by a proxy
        ({"Host": "ASR.test:{port}"}, 200),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "http://other.test:{port}", "Host": "other.test:{port}"}, 403),
        ({"Host": "[broken"}, 403),
    ],
)
def test_other_sites_pages_are_refused(client, clip, headers, status):
    headers = {name: value.format(port=client.port) for name, value in headers.items()}
    response = client.post(as_wav(clip), headers=headers)
    assert response.status == status
    assert "Access-Control-Allow-Origin" not in response.headers


def test_another_site_may_link_to_the_page_but_open_no_stream(client):
    page = client.request("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert page.status == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert handshake_status(client, origin="https://other.test") == 403
    assert handshake_status(client, origin=client.url) == 101


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"response_format": "xml"}, "response_format"),
        ({"timestamp_granularities[]": "letter"}, "timestamp_granularities"),
        ({"temperature": "nan"}, "temperature"),
        ({"language": "Dutch"}, "language"),
        ({"stream": "true", "response_format": "srt"}, "stream"),
    ],
)
def test_a_bad_field_is_named(client, clip, fields, param):
    response = client.post(as_wav(clip), **fields)
    assert (response.status, response.error["param"]) == (400, param)


def test_a_broken_request_gets_an_error_in_openai_s_form(client, clip):
    assert client.post(None, file="clip.wav").error["param"] == "file"
    assert client.post(b"", stream="true").error["message"] == "file: the file is empty"
    assert client.request(ROUTE, b"{}", {"Content-Type": "application/json"}).status == 400
    assert client.request(ROUTE, b"no form", FORM_TYPE).status == 400
    assert client.request(ROUTE, as_form(as_wav(clip))[:9000], FORM_TYPE).status == 400
    assert client.request("/subtitles", b'{"format": "srt"}').status == 400
    assert client.request(ROUTE).status == 405
    assert client.request("/nothing").status == 404
    assert client.metric("asrlab_responses_total", path="other", status="404") == 1


def test_too_much_gets_413_before_the_model_runs(client, clip, tmp_path, monkeypatch):
    monkeypatch.setattr(service_module, "decode_pool", None)
    with closing(client.begin_post(10**9)) as connection:  # none of the body has been sent
        assert read_response(connection).error["code"] == "upload_too_large"
    of_unstated_length = iter([as_form(bytes(600_000))])
    assert client.request(ROUTE, of_unstated_length, FORM_TYPE).status == 413
    soundfile.write(tmp_path / "long.flac", np.pad(clip, (0, 16000 * 100)), 16000)
    response = client.post((tmp_path / "long.flac").read_bytes())
    assert (response.status, response.error["code"]) == (413, "audio_too_long")


def test_a_stream_that_is_too_long_still_gets_its_words(client, clip):
    wait_until_free(client)
    with client.websocket() as websocket:
        websocket.send(json.dumps({"config": {"sample_rate": 16000}}))
        reply = ask(websocket, as_pcm(np.pad(clip, (0, 16000 * 7))))
    assert reply["text"]
    assert reply["error"]["code"] == "audio_too_long"


def test_a_full_server_gives_429_and_clients_that_leave_free_their_places(client, clip):
    wait_until_free(client)
    uploads = [client.begin_post(100_000, as_form(bytes(50))[:120]) for _ in range(2)]
    wait_until(lambda: client.metric("asrlab_active", kind="requests") == 2)
    with closing(client.begin_post(100_000)) as connection:
        response = read_response(connection)
    assert (response.status, response.headers["Retry-After"]) == (429, "1")
    with client.websocket() as websocket:
        assert handshake_status(client) == 429
        assert client.request("/health").status == 200
        websocket.send(as_pcm(clip))
        websocket.socket.shutdown(socket.SHUT_RDWR)
    for connection in uploads:
        connection.close()
    wait_until_free(client)
    assert client.post(as_wav(clip)).status == 200


def test_idle_clients_are_dropped(engine, clip):
    with serving(engine, idle_seconds=0.4) as client, client.websocket() as websocket:
        websocket.send(json.dumps({"config": {"sample_rate": 16000}}))
        ask(websocket, as_pcm(clip))
        silent = socket.create_connection(("127.0.0.1", client.port), 20)
        with silent, closing(client.begin_post(100_000)) as upload:
            silent.sendall(b"GET /hea")
            assert read_response(upload).status == 408
            assert silent.recv(1) == b""
        last = json.loads(websocket.recv(20))
    assert last["text"]
    assert last["error"]["code"] == "idle_timeout"


def test_a_playlist_opens_no_file_or_address_and_nothing_is_kept(
    client, clip, tmp_path, monkeypatch
):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    private = tmp_path / "private.wav"
    private.write_bytes(as_wav(clip))
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        for target in (private, f"http://127.0.0.1:{bystander.getsockname()[1]}/a.wav"):
            lists = {
                "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{target}\n"
                "#EXT-X-ENDLIST\n",
                "a.ffconcat": f"ffconcat version 1.0\nfile '{target}'\n",
                "a.jsonl": json.dumps({"audio_filepath": str(target)}),
            }
            for name, text in lists.items():
                assert client.post(text.encode(), name).error["code"] == "invalid_audio"
        bystander.setblocking(False)
        with pytest.raises(BlockingIOError):
            bystander.accept()
    assert client.post(private.read_bytes(), "../../kept.wav").status == 200
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["private.wav", "temporary"]


def test_the_log_of_a_failure_has_no_text(client, clip, monkeypatch, caplog):
    said = "private words"

    def fail(*arguments):
        raise KeyError(said)

    monkeypatch.setattr(service_module, "decode_pool", fail)
    response = client.post(as_wav(clip))
    assert response.status == 500
    assert "KeyError" in caplog.text
    assert said not in caplog.text + response.text


def read_port(log):
    lines = []
    for line in log:
        lines.append(line)
        found = re.fullmatch(r"serving u2 at http://127.0.0.1:(\d+)\n", line)
        if found:
            return int(found[1])
    pytest.fail("".join(lines))


def test_an_export_is_served_without_torch_and_sigterm_finishes_the_work(clip, tmp_path):
    with tarfile.open(REPOSITORY / "tests/released/v1/files.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    model = tmp_path / "exports/u2"
    wav = as_wav(clip)
    pcm = as_pcm(clip)
    recognizer = Recognizer.load(model)
    wanted = recognizer.transcribe(np.frombuffer(pcm, "<i2"))
    stream = recognizer.stream()
    wanted_live = [*stream.feed(pcm), *stream.finish()][-1]
    assert wanted and wanted_live

    command = [sys.executable, "-c", LIGHT_COMMAND, "serve", model, "--port", "0"]
    environment = os.environ | {KEY_VARIABLE: ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.Popen(command, env=environment, start_new_session=True, **pipes)
    with ending(process), process.stdout as log:
        client = Client(read_port(log))
        assert client.request(ROUTE, b"private words", FORM_TYPE).status == 400
        form = as_form(wav)
        with closing(client.begin_post(len(form), form[:9000])) as upload, client.websocket() as ws:
            ws.send(json.dumps({"config": {"sample_rate": 16000}}))
            ask(ws, pcm)
            process.send_signal(signal.SIGTERM)
            last = json.loads(ws.recv(20))
            assert (last["text"], last["error"]["code"]) == (wanted_live, "stopping")
            with pytest.raises(ConnectionClosed, match="1012"):
                ws.recv(20)
            upload.send(form[9000:])
            assert json.loads(read_response(upload).text) == {"text": wanted}
        assert process.wait(20) == 0
        assert log.read() == ""
