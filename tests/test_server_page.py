"""The server's page in Chromium: a dropped file, the microphone, playing words and saving them."""

import base64

import numpy as np
import pytest

from asrlab import Recognizer
from asrlab.runtime.recognizer import load_engine
from browser import chromium
from helpers import join_clips
from serving import as_wav, serving, wait_until

pytestmark = pytest.mark.slow

WIDTH = 320  # of a small phone
WORDS = "[...document.querySelectorAll('#words button')]"
KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "End": 35, "ArrowLeft": 37}


@pytest.fixture(scope="module")
def engine(by_heart):
    return load_engine(by_heart, "cpu", None)


@pytest.fixture(scope="module")
def recording(speech, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "talk.wav"
    path.write_bytes(as_wav(np.pad(join_clips(speech, pause=1.5)[0], (8000, 0))))
    return path


@pytest.fixture(scope="module")
def browser(recording):
    flags = [
        "--no-proxy-server",
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={recording}%noloop",
    ]
    with chromium(recording.with_name("profile"), flags) as page:
        yield page


def wait_for(page, condition):
    wait_until(lambda: page.evaluate(f"Boolean({condition})"))


def text_of(page, name):
    return page.evaluate(f"document.getElementById('{name}').textContent")


def press(page, key):
    event = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key]}
    page.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **event)
    page.call("Input.dispatchKeyEvent", type="keyUp", **event)


def tab_to(page, selector):
    for _ in range(20):
        if page.evaluate(f"document.activeElement.matches({selector!r})"):
            return
        press(page, "Tab")
    pytest.fail(f"Tab does not reach {selector}")


def drop(page, name, content):
    page.evaluate(f"""{{
        const text = atob({base64.b64encode(content).decode()!r});
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(text, (c) => c.charCodeAt())], {name!r}));
        const event = new DragEvent("drop", {{dataTransfer, bubbles: true, cancelable: true}});
        document.getElementById("drop").dispatchEvent(event);
    }}""")


def save(page, ending, path):
    """Press a button for saving with the keyboard, and return the text of the file at `path`."""
    page.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(path.parent))
    tab_to(page, f"[data-save={ending}]")
    press(page, "Enter")
    wait_until(lambda: path.exists() and path.stat().st_size)
    return path.read_text(encoding="utf-8")


def test_a_dropped_file_can_be_read_heard_and_saved(browser, engine, recording, tmp_path):
    page = browser
    wanted = Recognizer(engine).transcribe(recording)
    with serving(engine) as client:
        page.open(client.url, WIDTH)
        wait_for(page, "model.textContent")
        drop(page, "<b>notes.txt", b"no audio")
        wait_for(page, "error.textContent.includes('cannot be read as audio')")
        drop(page, "talk.wav", recording.read_bytes())
        wait_for(page, "document.getElementById('status').textContent == 'Transcribed talk.wav.'")
        assert (text_of(page, "words"), text_of(page, "error")) == (wanted, "")
        assert page.evaluate("document.documentElement.scrollWidth") <= WIDTH

        box = page.evaluate(f"{WORDS}[3].getBoundingClientRect().toJSON()")
        point = {"x": box["x"] + 3, "y": box["y"] + 9, "button": "left", "clickCount": 1}
        page.evaluate("player.onseeking = () => window.sought = player.currentTime")
        for kind in ("mousePressed", "mouseReleased"):
            page.call("Input.dispatchMouseEvent", type=kind, **point)
        wait_for(page, f"window.sought && {WORDS}[3].ariaCurrent && !player.paused")
        assert page.evaluate("sought") == pytest.approx(wanted.words[3].start - 0.2, abs=0.1)
        for key in ("Escape", "End", "ArrowLeft"):
            press(page, key)
        assert page.evaluate("window.sought = 0, player.paused")
        press(page, "Enter")
        wait_for(page, "sought")
        assert page.evaluate("sought") == pytest.approx(wanted.words[-2].start - 0.2, abs=0.1)

        for ending, name in {"srt": "srt", "vtt": "vtt", "txt": "text"}.items():
            response = client.post(recording.read_bytes(), response_format=name)
            assert save(page, ending, tmp_path / f"talk.{ending}") == response.text
        fetched = page.evaluate("performance.getEntriesByType('resource').map((it) => it.name)")
        assert fetched and all(name.startswith(f"{client.url}/") for name in fetched)


def test_the_microphone_works_by_keyboard_behind_a_key(browser, engine, tmp_path):
    page = browser
    with serving(engine, key="secret") as client:
        page.open(client.url, WIDTH)
        wait_for(page, "error.textContent.includes('API key')")
        tab_to(page, "#key")
        page.call("Input.insertText", text="secret")
        press(page, "Enter")
        wait_for(page, "model.textContent")
        page.evaluate("""window.partials = [];
            const note = () => partials.push(partial.textContent);
            void new MutationObserver(note).observe(partial, {childList: true});
        """)
        tab_to(page, "#record")
        press(page, "Enter")
        wait_for(page, f"{WORDS}.length >= 3")
        assert text_of(page, "record") == "Stop"
        press(page, "Enter")
        wait_for(page, "player.duration > 2")
        assert any(page.evaluate("partials"))
        assert text_of(page, "error") == ""
        shown = text_of(page, "words")
        assert shown.startswith("go left")
        lines = save(page, "srt", tmp_path / "microphone.srt").splitlines()
        assert " ".join(lines[2::4]) == shown
