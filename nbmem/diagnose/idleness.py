"""The variables that the rest of a failed cell does not use."""

from dataclasses import dataclass

from nbmem.diagnose.evidence import Evidence
from nbmem.records import Holder
from nbmem.units import MIB

_OUTPUT_NAMES = frozenset({"Out", "_oh", "_", "__", "___"})


@dataclass(frozen=True)
class Group:
    """Variables that share memory, so that they can only move or go together."""

    names: tuple[str, ...]  # the plainest first
    rows: tuple[Holder, ...]

    @property
    def bytes(self) -> int:
        return sum(row.bytes for row in self.rows)


def idle_groups(evidence: Evidence) -> list[Group]:
    """Largest first."""
    groups = []
    for rows in _sharing(evidence):
        roots = dict.fromkeys(root for row in rows for root in row.roots)
        names = tuple(root for root in roots if root in evidence.variables)
        origins = {origin for row in rows for origin in row.origins}
        if names and origins <= {"variable", "output"} and not any(is_used(root, evidence) for root in roots):
            groups.append(Group(names, tuple(rows)))
    return sorted((group for group in groups if group.bytes >= MIB), key=lambda group: -group.bytes)


def is_used(root: str, evidence: Evidence) -> bool:
    """A stored output has several names, and which of `_`, `__` and `___` is not known."""
    if root in evidence.variables:
        return root in evidence.uses
    aliases = {*_OUTPUT_NAMES, f"_{root.removeprefix('Out[').removesuffix(']')}"} - evidence.variables.keys()
    return not aliases.isdisjoint(evidence.uses)


def _sharing(evidence: Evidence) -> list[list[Holder]]:
    """Rows, joined wherever they have a root in common. A shared dict of settings ties nothing together."""
    group_of: dict[str, list[Holder]] = {}
    for row in evidence.held:
        if row.bytes < MIB and row.part("objects") == row.bytes:
            continue
        joined = {id(group_of[root]): group_of[root] for root in row.roots if root in group_of}
        rows, *others = sorted(joined.values(), key=len, reverse=True) or [[]]
        for member in (*(member for other in others for member in other), row):
            rows.append(member)
            group_of.update(dict.fromkeys(member.roots, rows))
    distinct = {id(rows): rows for rows in group_of.values()}
    return [sorted(rows, key=lambda row: -row.bytes) for rows in distinct.values()]
