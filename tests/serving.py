"""A server in a thread of the test's own process, on loopback, and plain clients for it."""

import http.client
import io
import json
import threading
import time
from contextlib import closing, contextmanager

import numpy as np
import soundfile
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from asrlab.server.access import Access
from asrlab.server.limits import Limits
from asrlab.server.running import Server, listen
from asrlab.server.service import Service

ROUTE = "/v1/audio/transcriptions"
FORM_TYPE = {"Content-Type": "multipart/form-data; boundary=bound4ry"}


def as_wav(samples):
    file = io.BytesIO()
    soundfile.write(file, samples, 16000, format="WAV", subtype="PCM_16")
    return file.getvalue()


def as_pcm(samples):
    return np.round(np.clip(samples * 32768, -32768, 32767)).astype("<i2").tobytes()


def as_form(content, name="clip.wav", **fields):
    """Return a multipart body with a file of this `content`, unless that is None."""
    start = '--bound4ry\r\nContent-Disposition: form-data; name="'
    parts = [f'{start}{key}"\r\n\r\n{value}\r\n'.encode() for key, value in fields.items()]
    if content is not None:
        parts += [f'{start}file"; filename="{name}"\r\n\r\n'.encode(), content, b"\r\n"]
    return b"".join([*parts, b"--bound4ry--\r\n"])


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


class Client:
    """Calls the server on a port of loopback."""

    def __init__(self, port, service=None):
        self.port = port
        self.service = service
        self.url = f"http://127.0.0.1:{port}"

    def connection(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)

    def request(self, path, body=None, headers=None):
        """Return the response, with its `text`, and for an error its `error`."""
        with closing(self.connection()) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            return read_response(connection)

    def post(self, content, name="clip.wav", headers=None, **fields):
        return self.request(ROUTE, as_form(content, name, **fields), FORM_TYPE | (headers or {}))

    def begin_post(self, length, first_bytes=b""):
        """Return a connection that has sent the start of an upload of `length` bytes."""
        connection = self.connection()
        connection.request("POST", ROUTE, first_bytes, FORM_TYPE | {"Content-Length": length})
        return connection

    def websocket(self, path="/ws", **options):
        return connect(f"ws://127.0.0.1:{self.port}{path}", proxy=None, **options)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.request("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(s.value for s in samples if (s.name, s.labels) == (name, labels))


def read_response(connection):
    response = connection.getresponse()
    response.text = response.read().decode()
    if response.status >= 400:
        response.error = json.loads(response.text)["error"]
        assert response.error.keys() == {"message", "type", "param", "code"}
    return response


def ask(websocket, message):
    """Send bytes, or values as JSON, and return the reply."""
    websocket.send(message if isinstance(message, bytes) else json.dumps(message))
    return json.loads(websocket.recv(20))


def speak(websocket, pcm, size=6400, **config):
    """Send a config, `pcm` in messages of `size` bytes, and the end. Returns all replies."""
    websocket.send(json.dumps({"config": {"sample_rate": 16000} | config}))
    replies = [ask(websocket, pcm[at : at + size]) for at in range(0, len(pcm), size)]
    return [*replies, ask(websocket, {"eof": 1})]


@contextmanager
def serving(engine, key=None, names=(), **limits):
    """Serve `engine` on a free port of loopback, and yield a `Client`."""
    service = Service(engine, "model", Limits(**limits))
    server = Server(service, Access(key, frozenset(names)))
    with listen("127.0.0.1", 0) as listener:
        client = Client(listener.getsockname()[1], service)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join(20)
    assert not thread.is_alive()
