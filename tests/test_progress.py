"""Progress lines and bars, driven by a clock that the tests move."""

import io
import os
import sys
import threading

import pytest

from asrlab.core import progress as progress_module
from asrlab.core.console import log, start_logging
from asrlab.core.progress import Display, progress
from asrlab.core.threads import map_in_threads


class Screen(io.StringIO):
    """Stands in for standard error, with a display whose clock moves only in `wait`."""

    def __init__(self):
        super().__init__()
        self.now = 0
        self.is_terminal = False
        self.display = Display(lambda: self.now)

    def isatty(self):
        return self.is_terminal

    def wait(self, seconds):
        """Let time pass, and return the lines printed meanwhile, by the second of each."""
        printed = {}
        for _ in range(seconds):
            self.now += 1
            before = len(self.getvalue())
            self.display.tick()
            if self.getvalue()[before:]:
                printed[self.now] = self.getvalue()[before:].rstrip("\n")
        return printed


@pytest.fixture
def open_screen(monkeypatch):
    def open_screen(log_file=None):  # not at set-up, after which pytest replaces sys.stderr
        screen = Screen()
        monkeypatch.setattr(sys, "stderr", screen)
        monkeypatch.setenv("TERM", "xterm")
        start_logging(log_file)
        return screen

    return open_screen


def test_silent_work_gets_lines_at_growing_intervals(open_screen):
    screen = open_screen()
    with screen.display.track("loading", None):
        printed = screen.wait(200)
    assert list(printed) == [10, 30, 70, 130, 190]
    assert printed[70] == "loading: 0:01:10 so far"
    assert screen.wait(100) == {}


def test_quick_work_shows_nothing(open_screen):
    screen = open_screen()
    for _ in range(5):
        with screen.display.track("loading", 3):
            assert screen.wait(9) == {}


def test_time_left_ignores_the_steps_before_a_resumed_run(open_screen):
    screen = open_screen()
    with screen.display.track("training", 2000) as report:
        report(1000)
        screen.wait(5)
        report(1050)
        report.describe("loss 1.50")
        assert screen.wait(5) == {10: "training: 1,050 of 2,000, loss 1.50, 0:01:35 left"}


def test_another_message_postpones_the_line_but_a_debug_message_does_not(open_screen, tmp_path):
    screen = open_screen(tmp_path / "stage.log")
    with screen.display.track("training", None):
        screen.wait(8)
        log.info("epoch 1")
        screen.wait(5)
        log.debug("detail")
        assert list(screen.wait(10)) == [19]
    assert "detail" not in screen.getvalue()
    assert "detail" in (tmp_path / "stage.log").read_text()


def test_the_innermost_lasting_task_is_shown(open_screen):
    screen = open_screen()
    with screen.display.track("stage", None):
        screen.wait(5)
        with screen.display.track("reading", 7):
            screen.wait(4)
            with screen.display.track("one file", None):
                assert screen.wait(1) == {10: "reading: 0 of 7, 0:00:05 so far"}
        assert screen.wait(20) == {30: "stage: 0:00:30 so far"}


def test_nothing_shows_when_silenced_or_above_rank_zero(open_screen, monkeypatch):
    screen = open_screen()
    with screen.display.track("stage", None):
        with screen.display.silence():
            assert screen.wait(100) == {}
        assert list(screen.wait(10)) == [110]
        monkeypatch.setenv("RANK", "1")
        assert screen.wait(100) == {}


def test_a_terminal_gets_a_bar_and_piped_results_stay_on_standard_output(open_screen, capsys):
    screen = open_screen()
    screen.is_terminal = True
    with screen.display.track("decoding [test]", 10) as report:
        report(0)
        assert screen.wait(1) == {}
        report(1)
        drawn = screen.wait(20)
        print("a result")
    assert list(drawn) == list(range(2, 22))
    assert "decoding [test]" in drawn[21]
    assert "1 of 10, 0:00:09 left" in drawn[21]
    assert "decoding [test]:" not in screen.getvalue()
    assert capsys.readouterr().out == "a result\n"
    assert sys.stderr is screen


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_timer_thread_prints_and_a_forked_child_does_not(open_screen, monkeypatch):
    screen = open_screen()
    monkeypatch.setattr(progress_module._display, "_clock", lambda: screen.now)
    flushed = threading.Event()
    monkeypatch.setattr(screen, "flush", flushed.set)
    with progress("training", None):
        child = os.fork()
        if child == 0:
            status = 1
            try:
                with progress("in a loader worker", None):
                    screen.now = 100
                    progress_module._display.tick()
                status = len(screen.getvalue())
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        screen.now = 10
        assert flushed.wait(60)
    assert screen.getvalue() == "training: 0:00:10 so far\n"


@pytest.mark.parametrize(("count", "share"), [(0, 1), (1, 4), (23, 1), (23, 4)])
def test_mapping_in_threads_keeps_the_order(count, share):
    results = map_in_threads(str, range(count), 2, "mapping", share)
    assert list(results) == [str(number) for number in range(count)]
