"""Feeding several streams at once, so that they share the calls of the encoder and the search.

A `Stream` is written for one caller. Here each stream's work runs as a greenlet: a function that
can be paused in the middle, with no thread of its own. It pauses where it would call the encoder or
advance the search. Once all have paused, those calls are made as one batch, and each stream goes on
with its own part of the result.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from greenlet import getcurrent, greenlet

from asrlab.audio.loading import Samples
from asrlab.runtime.acoustic import Backend, EncoderStream
from asrlab.runtime.engine import Engine
from asrlab.search.interface.network import Floats

Result = TypeVar("Result")
# It takes the states of some streams and their next inputs, and returns an output for each.
_BatchFunction = Callable[[Sequence[Any], Sequence[Any]], list[Any]]


class _Call(NamedTuple):
    """A call that a paused task waits for."""

    function: _BatchFunction
    states: Sequence[Any]
    inputs: Sequence[Any]


class _Task(greenlet):  # type: ignore[misc]
    """The work of one stream in `run_in_lockstep`."""


def sharing_batches(engine: Engine) -> Engine:
    """Return a copy of `engine` whose streams share batches when `run_in_lockstep` feeds them."""
    shared = copy(engine)
    shared.acoustic = copy(engine.acoustic)
    shared.acoustic.backend = cast(Backend, _SharingBackend(engine.acoustic.backend))
    shared.search = copy(engine.search)
    vars(shared.search)["advance"] = partial(_call_together, engine.search.advance)
    return shared


def run_in_lockstep(works: Sequence[Callable[[], Result]]) -> list[Result | Exception]:
    """Call each of `works`, which each feed another stream. Returns their results or errors."""
    tasks = [_Task(partial(_result_or_error, work)) for work in works]
    # For each task, the call that it waits for, and in the end its result.
    latest = {task: task.switch() for task in tasks}
    while not all(task.dead for task in tasks):
        waiting: dict[_BatchFunction, dict[_Task, _Call]] = defaultdict(dict)
        for task in tasks:
            if not task.dead:
                waiting[latest[task].function][task] = latest[task]
        for function, calls in waiting.items():
            latest |= _answer(function, calls)
    return [latest[task] for task in tasks]


def _answer(function: _BatchFunction, calls: dict[_Task, _Call]) -> dict[_Task, Any]:
    """Make the calls as one, and resume each task. Returns its next call, or else its result."""
    states = [state for call in calls.values() for state in call.states]
    inputs = [given for call in calls.values() for given in call.inputs]
    try:
        outputs = iter(function(states, inputs))
    except Exception as error:
        return {task: task.throw(type(error), error, error.__traceback__) for task in calls}
    return {
        task: task.switch(list(islice(outputs, len(call.states)))) for task, call in calls.items()
    }


def _result_or_error(work: Callable[[], Result]) -> Result | Exception:
    try:
        return work()
    except Exception as error:
        return error


def _call_together(
    function: _BatchFunction, states: Sequence[Any], inputs: Sequence[Any]
) -> list[Any]:
    """Return `function(states, inputs)`. Within a task, pause until a batch has computed it."""
    task = getcurrent()
    if not isinstance(task, _Task) or task.parent is None:
        return function(states, inputs)
    outputs: list[Any] = task.parent.switch(_Call(function, states, inputs))
    return outputs


class _SharingBackend:
    """A `Backend` whose streams wait for each other before they encode."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # By chunk: the most samples that an utterance has been seen to take with no frame to give.
        self.frameless_samples: Counter[int] = Counter()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def start_stream(self, chunk: int) -> EncoderStream:
        return _SharingStream(self, self._backend.start_stream(chunk), chunk)


class _SharingStream:
    """An `EncoderStream` whose calls go into batches.

    An utterance begins with many short steps that complete no frame. Their samples are held back
    here, and go to the encoder in one call with the first step that may complete one.
    """

    def __init__(self, backend: _SharingBackend, stream: EncoderStream, chunk: int) -> None:
        self._backend = backend
        self._stream = stream
        self._chunk = chunk
        self._held: list[Samples] = []
        self._sample_count = 0
        self._has_given_frames = False

    def encode(self, samples: Samples, final: bool) -> Floats:
        frameless_samples = self._backend.frameless_samples
        self._held.append(samples)
        self._sample_count += len(samples)
        if not final and self._sample_count <= frameless_samples[self._chunk]:
            return np.zeros((0, 0), np.float32)
        samples = np.concatenate(self._held)
        self._held = []
        if final:  # the ends of streams differ in length, so they make no batch
            return self._stream.encode(samples, final)
        hidden: Floats = _call_together(self._backend.encode_streams, [self._stream], [samples])[0]
        self._has_given_frames |= len(hidden) > 0
        if not self._has_given_frames:
            frameless_samples[self._chunk] = max(frameless_samples[self._chunk], self._sample_count)
        return hidden
