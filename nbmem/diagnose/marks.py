"""Cheap notes taken as a cell starts and runs, from which a failed statement's progress can be told and undone."""

import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import FrameType, FunctionType
from typing import Any

from nbmem.source.names import words
from nbmem.tracebacks import function_name

OPEN_FIGURES = "len(plt.get_fignums())"  # its key among the values

_SOURCE_READ = 20_000
_SMALL_DICT = 32
_CONTAINERS = frozenset(map(id, (list, dict, set, deque, Counter, defaultdict)))
# The module that has the global generator, and its functions to get and set the state.
_GENERATORS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "torch.random": ("get_rng_state", "set_rng_state"),
}


class Marks:
    """The cell's numbers, the lengths of its containers, and the state of the random generators."""

    def __init__(self, source: str, namespace: Mapping[str, object]) -> None:
        self.values: dict[str, int | float] = {}
        names = words(source[:_SOURCE_READ])
        for function in [namespace.get(name) for name in names]:
            if type(function) is FunctionType and function.__globals__ is namespace:
                names.update(function.__code__.co_names)
        for name in names:
            value = namespace.get(name)
            self._note(name, value)
            if type(value) is dict and len(value) <= _SMALL_DICT:
                for key, item in list(value.items()):
                    if type(key) is str:
                        self._note(f"{name}[{key!r}]", item)
        self.figures = _figure_names()
        if self.figures:
            self.values[OPEN_FIGURES] = len(self.figures)
        self._random = _random_states()

    def _note(self, path: str, value: Any) -> None:
        if type(value) is int or type(value) is float:
            self.values[path] = value
        elif id(type(value)) in _CONTAINERS:
            self.values[f"len({path})"] = len(value)

    def drew_random_numbers(self) -> bool:
        return any(
            _fingerprint(state) != _fingerprint(self._random.get(name, state))
            for name, state in _random_states().items()
        )

    def restore_random_states(self) -> None:
        for module, state in self._random.items():
            getattr(sys.modules[module], _GENERATORS[module][1])(state)


def _figure_names() -> frozenset[str]:
    if "matplotlib.pyplot" not in sys.modules:
        return frozenset()
    from nbmem.holders.libraries.matplotlib import open_figures  # not at load, as it brings the whole scan along

    return frozenset(name for name, _ in open_figures())


def _random_states() -> dict[str, Any]:
    states = {}
    for module, (get_state, _) in _GENERATORS.items():
        if module in sys.modules:
            with suppress(Exception):
                states[module] = getattr(sys.modules[module], get_state)()
    return states


def _fingerprint(state: Any) -> object:
    if isinstance(state, tuple):
        return [part.tolist() if hasattr(part, "tolist") else part for part in state]
    return state.tolist() if hasattr(state, "tolist") else repr(state)


class StepCounter:
    """Counts torch's optimizer steps by the top-level line that made them."""

    def __init__(self) -> None:
        self._steps: Counter[tuple[str, int]] = Counter()
        self._remove_hook: Callable[[], None] | None = None

    def reset(self) -> None:
        self._steps.clear()
        self.attach()

    def attach(self) -> None:
        if self._remove_hook is None:
            register = getattr(sys.modules.get("torch.optim.optimizer"), "register_optimizer_step_post_hook", None)
            if register is not None:
                self._remove_hook = register(self._on_step).remove

    def steps(self) -> dict[tuple[str, int], int]:
        """By file name and line."""
        return dict(self._steps)

    def close(self) -> None:
        if self._remove_hook is not None:
            self._remove_hook()

    def _on_step(self, optimizer: object, arguments: object, options: object) -> None:
        if sys.modules["torch"].compiler.is_compiling():
            return  # tracing this hook would break the user's graph
        frame: FrameType | None = sys._getframe()
        while frame is not None and function_name(frame.f_code) != "<module>":
            frame = frame.f_back
        if frame is not None:
            self._steps[frame.f_code.co_filename, frame.f_lineno] += 1
