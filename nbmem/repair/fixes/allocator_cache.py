"""Empties torch's cache before the failing statement."""

from collections.abc import Iterator
from contextlib import suppress

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.scene import Scene
from nbmem.records import Fix
from nbmem.repair.actions.allocators import EmptyCache
from nbmem.source.editing import Editor, UnsafeEdit

_TITLE = "Empty torch's cache first"


def remedies(scene: Scene, facts: Facts) -> Iterator[Fix]:
    unused = scene.device.cache - scene.device.split if scene.device else None
    function, needed_import = scene.spell(f"torch.{scene.place.partition(':')[0]}.empty_cache")
    for frame in reversed(scene.user_frames):
        if (parsed := frame.parsed) and (statement := frame.statement) and not parsed.cell.path:
            with suppress(UnsafeEdit):
                edit = Editor(parsed).insert_before(statement, f"{function}()").add_import(needed_import).edit()
                yield Fix(_TITLE, "same-results", frees=unused, edits=(edit,))
                return
    actions = (EmptyCache("Empty torch's cache"),)
    yield Fix(_TITLE, "same-results", frees=unused, actions=actions, lasting_code=f"{function}()")
