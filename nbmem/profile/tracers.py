"""Two ways to hear of each line that notebook code runs. Both back off from hot lines, so loops keep their speed."""

import sys
import threading
from collections.abc import Callable
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import CodeType, FrameType
from typing import Any, Protocol

from nbmem.errors import Refusal
from nbmem.profile.line_meter import LineMeter
from nbmem.tracebacks import function_name

_INLINE_SCOPES = frozenset({"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>", "<lambda>"})
_RESUMABLE = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
_CALLS_PER_LINE = 3000  # each costs about 0.5 µs under sys.settrace


class Tracer(Protocol):
    def stop(self) -> None: ...


def start_tracer(meter: LineMeter, namespace: dict[str, Any]) -> Tracer:
    """Trace the code whose globals are `namespace`, on this thread."""
    if hasattr(sys, "monitoring"):
        return _MonitoringTracer(meter, namespace)
    return _SetTraceTracer(meter, namespace)


class _MonitoringTracer:
    """Python 3.12 and later: a hot line is switched off by itself, beside any debugger or coverage tool."""

    def __init__(self, meter: LineMeter, namespace: dict[str, Any]) -> None:
        self._meter, self._namespace, self._thread = meter, namespace, threading.get_ident()
        self._api: Any = vars(sys)["monitoring"]
        self._watched: set[CodeType] = set()
        self._has_disabled = False
        free = [tool for tool in (3, 4, self._api.PROFILER_ID) if self._api.get_tool(tool) is None]
        if not free:
            raise Refusal("Lines were not traced: other tools have taken every sys.monitoring slot.")
        self._tool, events = free[0], self._api.events
        self._callbacks: dict[int, Callable[..., object]] = {
            events.PY_START: self._on_start,
            events.LINE: self._on_line,
            events.PY_RETURN: self._on_return,
            events.PY_YIELD: self._on_return,
        }
        self._api.use_tool_id(self._tool, "nbmem")
        for event, callback in self._callbacks.items():
            self._api.register_callback(self._tool, event, callback)
        self._api.set_events(self._tool, events.PY_START)
        self._api.restart_events()

    def stop(self) -> None:
        if self._api.get_tool(self._tool) is None:
            return
        self._api.set_events(self._tool, 0)
        for code in self._watched:
            self._api.set_local_events(self._tool, code, 0)
        for event in self._callbacks:
            self._api.register_callback(self._tool, event, None)
        self._api.free_tool_id(self._tool)

    def _on_start(self, code: CodeType, offset: int) -> object:
        if sys._getframe(1).f_globals is self._namespace and code.co_name not in _INLINE_SCOPES:
            events = self._api.events
            self._watched.add(code)
            self._api.set_local_events(self._tool, code, events.LINE | events.PY_RETURN | events.PY_YIELD)
        return self._api.DISABLE

    def _on_line(self, code: CodeType, line: int) -> object:
        if threading.get_ident() != self._thread:
            return self._disable()
        frame = sys._getframe(1)
        if self._meter.is_hot(code, line):
            if self._meter.is_running(frame):
                self._meter.enter(frame, line, untraced_from=True)
            return self._disable()
        if self._has_disabled:
            # The next line must be heard of, hot or not, or this one would be charged with its work.
            self._has_disabled = False
            self._api.restart_events()
        self._meter.enter(frame, line)
        return None

    def _on_return(self, code: CodeType, offset: int, value: object) -> object:
        if not self._meter.is_running(frame := sys._getframe(1)):
            return self._disable()
        self._meter.leave(frame)
        return None

    def _disable(self) -> object:
        self._has_disabled = True
        return self._api.DISABLE


class _SetTraceTracer:
    """Before Python 3.12 any tracing slows all code, so it is suspended until the hot frame has returned."""

    def __init__(self, meter: LineMeter, namespace: dict[str, Any]) -> None:
        if sys.gettrace() is not None:
            raise Refusal("Lines were not traced: a debugger or coverage tool is using sys.settrace.")
        self._meter, self._namespace, self._thread = meter, namespace, threading.get_ident()
        self._calls = 0
        self._stopped = False
        sys.settrace(self._on_call)

    def stop(self) -> None:
        self._stopped = True
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        self._calls += 1
        if self._calls > _CALLS_PER_LINE:
            return self._suspend_in_callee(frame)
        if frame.f_globals is not self._namespace:
            return None
        if frame.f_code.co_name in _INLINE_SCOPES:
            return self._on_inline_event
        return None if self._meter.is_hot(frame.f_code, -1) else self._on_event

    def _on_inline_event(self, frame: FrameType, event: str, argument: object) -> Any:
        """A comprehension is charged to the line that holds it, but it can be just as hot as a loop."""
        self._calls += 1
        return self._suspend_in_callee(frame) if self._calls > _CALLS_PER_LINE and event == "line" else None

    def _on_event(self, frame: FrameType, event: str, argument: object) -> Any:
        if self._stopped:
            return None
        if event == "return":
            self._meter.leave(frame)
        elif event == "line":
            hot = self._meter.is_hot(frame.f_code, frame.f_lineno)
            self._meter.enter(frame, frame.f_lineno, untraced_from=hot)
            self._calls = 0
            if hot:
                self._suspend(frame)
        return None  # which leaves `f_trace` as it is

    def _suspend_in_callee(self, frame: FrameType) -> None:
        """The present line makes many calls. Sit out the outermost one, and the line is still measured exactly."""
        callee, caller = frame, frame.f_back
        while caller is not None and caller.f_trace != self._on_event:
            callee, caller = caller, caller.f_back
        if caller is None:
            self._calls = 0  # IPython's own work, between statements
        elif self._calls > _CALLS_PER_LINE + 100 or callee.f_code.co_flags & _RESUMABLE:
            self._meter.enter(caller, caller.f_lineno, untraced_from=True)
            self._suspend(caller)
        else:
            self._suspend(callee)

    def _suspend(self, frame: FrameType) -> None:
        # A generator's frame outlives its turn, so wait for the code that drives it.
        while frame.f_code.co_flags & _RESUMABLE and function_name(frame.f_code) != "<module>" and frame.f_back:
            if (frame := frame.f_back).f_trace == self._on_event:
                self._meter.enter(frame, frame.f_lineno, untraced_from=True)
        sys.settrace(None)
        frame.f_trace = _UntilReturn(self._resume)

    def _resume(self) -> None:
        if not self._stopped and threading.get_ident() == self._thread and sys.gettrace() is None:
            # This runs beneath `__del__`, which stands where the returned frame stood.
            self._meter.leave(sys._getframe(1))
            sys.settrace(self._on_call)


class _UntilReturn:
    """A frame drops its `f_trace` when it ends, which tells of the return with no tracing at all."""

    def __init__(self, on_return: Callable[[], None]) -> None:
        self._on_return = on_return

    def __call__(self, frame: FrameType, event: str, argument: object) -> None:
        return None

    def __del__(self) -> None:
        self._on_return()
