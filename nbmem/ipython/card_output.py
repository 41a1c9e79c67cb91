"""One output that holds cards: widgets while any of them has buttons, and static ever after."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from nbmem.errors import contained
from nbmem.ipython.outputs import BLANK, Output
from nbmem.shell import Shell
from nbmem.views.markup import GAP, Piece, bundle_of, stack

Builder = Callable[[Any], Any]  # given the module `nbmem.ipython.widgets`, makes a widget


class _Entry(NamedTuple):
    piece: Piece
    widget: Any


class CardOutput:
    """JupyterLab prefers a widget even when its kernel is gone, and then shows an error in its place. So a hidden,
    static copy follows the widget, and a style rule swaps the two whenever the widget fails to appear.
    """

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._entries: dict[object, _Entry] = {}
        self._output: Output | None = None
        self._fallback: Output | None = None
        self._root: Any = None

    def put(self, key: object, piece: Piece, build: Builder | None = None) -> bool:
        """Add a card, or replace the one with this key. Returns whether it got the widget that `build` makes."""
        widget = self._built(build) if build else None
        self._entries[key] = _Entry(piece, widget)
        self._draw()
        return widget is not None

    def set_saved_form(self, key: object, piece: Piece) -> None:
        """Change what a card is saved as, and leave its widget."""
        self._entries[key] = self._entries[key]._replace(piece=piece)
        self._draw()

    def remove_buttons(self, key: object) -> None:
        if (entry := self._entries[key]).widget is not None:
            self.put(key, entry.piece)

    def _built(self, build: Builder) -> Any:
        if self._shell.is_attended and (self._root is not None or self._output is None):
            # Cards are made when memory is short, and one without buttons is better than none.
            with contained("Making the buttons"), suppress(MemoryError, ImportError):
                from nbmem.ipython import widgets  # ipywidgets takes a tenth of a second to import

                widget = build(widgets)
                self._root = self._root or widgets.RootBox()
                return widget
        return None

    def _draw(self) -> None:
        entries = list(self._entries.values())
        bundle = bundle_of(stack(*(stack(GAP, entry.piece) for entry in entries)))
        root = self._root
        if any(entry.widget is not None for entry in entries):
            root.show([entry.widget or entry.piece for entry in entries])
            self._output = self._shown(self._output, {**bundle, **root.bundle})
            self._fallback = self._shown(self._fallback, root.static_fallback(bundle))
            return
        self._output = self._shown(self._output, bundle)
        if root is not None and self._fallback is not None:
            self._fallback.update(BLANK)
            self._root = self._fallback = None
            root.close()

    def _shown(self, output: Output | None, bundle: Any) -> Output:
        if output is None:
            return Output(self._shell, bundle)
        output.update(bundle)
        return output
