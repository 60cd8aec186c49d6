"""Headless Chromium, driven over a pipe with the DevTools protocol."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from helpers import ending

FLAGS = """--headless --no-sandbox --disable-gpu --remote-debugging-pipe --hide-scrollbars
    --disable-background-networking --disable-component-update --no-first-run
    --autoplay-policy=no-user-gesture-required --mute-audio"""


class Page:
    def __init__(self, process):
        self._process, self._session, self._count = process, {}, 0
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)

    def call(self, method, **params):
        self._count += 1
        request = {"id": self._count, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._count:
            pass
        return reply["result"]

    def _receive(self):
        message = bytearray()
        while (byte := self._process.stdout.read(1)) != b"\0":
            assert byte, "the browser has ended"
            message += byte
        return json.loads(message)

    def open(self, path, width):
        """Show a file, or a string that is an address."""
        url = path if isinstance(path, str) else path.resolve().as_uri()
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Page.navigate", url=url)
        self.evaluate("document.readyState == 'complete' || new Promise(done => onload = done)")

    def evaluate(self, code):
        reply = self.call(
            "Runtime.evaluate", expression=code, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")


@contextmanager
def chromium(profile, flags=()):
    if not shutil.which("chromium"):
        pytest.skip("needs Debian's chromium")
    # It reads descriptor 3 and writes 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *FLAGS.split()]
    command += flags
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with ending(subprocess.Popen([*command, f"--user-data-dir={profile}"], **pipes)) as process:
        yield Page(process)
