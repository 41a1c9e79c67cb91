"""Large objects that the failing cell does not use are in the way.

**Evidence.** Variables hold enough memory to cover the shortfall, and the rest of the cell reads none of them, itself
or through the notebook's functions. An optimizer whose model was deleted is a common one: it still holds the weights.

**Fix.** nbmem moves as few of them as will do, from the GPU to the CPU or from memory to disk, with their views,
gradients and optimizer state; `%nbmem undo` moves them back. A second fix deletes them, and is only ever applied by
its number. It is the only one for objects that cannot move, such as a DataFrame.
"""

import time
from dataclasses import dataclass

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.idleness import Group, idle_groups
from nbmem.diagnose.in_the_way import fewest, gap, weigh
from nbmem.errors import Refusal
from nbmem.offload.destinations import Destinations
from nbmem.offload.find import BlockSearch
from nbmem.records import Action, Advice, Finding, Fix
from nbmem.units import format_bytes, listed

_SECONDS = 0.3
_MOST_GROUPS = 30
_ON_DEVICE = ("tensor", "model", "optimizer")


@dataclass(frozen=True)
class Move:
    """What a survey of the live objects found that moving could do."""

    names: tuple[str, ...] = ()
    bytes: int = 0
    destination: str = ""
    refusal: str = ""  # why the move, or that of a larger object, cannot be made


def collect(live: Live) -> Move | None:
    evidence = live.evidence
    groups = idle_groups(evidence)[:_MOST_GROUPS]
    if not weigh(evidence, _size(groups), made_now := _made_now(groups, evidence)):
        return None
    deadline, movable, refusals = time.thread_time() + _SECONDS, {}, []
    for group in groups:
        # A loss holds its model through the graph, and has nothing of its own to move.
        names = tuple(name for name in group.names if not evidence.variables[name].has_graph) or group.names
        try:
            movable[names] = _movable_bytes(names, live, deadline)
        except Refusal as refusal:
            refusals.append(str(refusal).removeprefix("Nothing was moved: "))
        if time.thread_time() > deadline:
            break
    chosen = fewest(evidence, [names for names in movable if movable[names]], movable.__getitem__, made_now)
    size = sum(movable[names] for names in chosen)
    if size < (evidence.shortfall or 0) or not weigh(evidence, size, made_now):
        return Move(refusal=next(iter(refusals), ""))
    destinations = Destinations(live.spill_folder, evidence.account.host.limit, evidence.account.devices)
    try:
        destination = destinations.away_from(evidence.place, size)
    except Refusal as refusal:
        return Move(refusal=str(refusal))
    return Move(tuple(name for names in chosen for name in names), size, destination)


def judge(evidence: Evidence) -> Finding | None:
    groups = idle_groups(evidence)
    if (strength := weigh(evidence, _size(groups), made_now := _made_now(groups, evidence))) is None:
        return None
    move = evidence.fact(Move) or Move()
    chosen = [group for group in groups if not set(group.names).isdisjoint(move.names)]
    chosen = chosen or fewest(evidence, groups, lambda group: group.bytes, made_now)
    fixes = [_move(move, chosen, evidence)] if move.names else []
    if _size(chosen) >= (evidence.shortfall or 0):
        fixes.append(_delete(chosen))
    return Finding(
        "idle-objects",
        _summary(chosen, evidence),
        culprits=tuple(_names(chosen)),
        fixes=tuple(fixes),
        advice=(Advice(f"nbmem cannot move this out of the way: {move.refusal}"),) if move.refusal else (),
        strength=strength,
        bytes=_size(chosen),
    )


def _movable_bytes(names: tuple[str, ...], live: Live, deadline: float) -> int:
    evidence = live.evidence
    search = BlockSearch(live.shell, deadline - time.thread_time()).add_names(names)
    selection = search.select(lambda block: block.place == evidence.place, estimate=True)
    if evidence.place != "host":
        # The holders leave out small tensors, and the cell would fail on any that had left its device.
        needed = [
            name for name, value in evidence.variables.items() if name in evidence.uses and value.kind in _ON_DEVICE
        ]
        in_use = BlockSearch(live.shell, deadline - time.thread_time()).add_names(needed).blocks
        if {block.address for block in in_use} & {block.address for block in selection.blocks}:
            return 0
    return 0 if evidence.uses.intersection(search.companions) else selection.size


def _summary(groups: list[Group], evidence: Evidence) -> str:
    names = _names(groups)
    holds, it = ("hold", "them") if names[1:] else ("holds", "it")
    where = "" if evidence.place == "host" else f" on {evidence.place}"
    summary = (
        f"{listed(names)} {holds} {format_bytes(_size(groups))}{where} that this cell does not use{gap(evidence)}."
    )
    kinds = {evidence.variables[name].kind for name in names}
    if kinds == {"optimizer"} and any(row.part("weights") for group in groups for row in group.rows):
        return f"{summary} An optimizer keeps a model's weights and gradients alive after the model has been deleted."
    uses = [row.last_used_in for group in groups for row in group.rows if row.last_used_in]
    if uses and max(uses) != evidence.cell.count:
        return f"{summary} In[{max(uses)}] was the last to use {it}."
    return summary


def _move(move: Move, groups: list[Group], evidence: Evidence) -> Fix:
    to_disk = move.destination == "disk"
    title = f"Move {listed(move.names)} to {'disk' if to_disk else 'the CPU'}"
    meanwhile = "Reading may be slower" if evidence.place == "host" else "It stays off the GPU"
    return Fix(
        title,
        "same-results",
        note=f"Every value is kept. {meanwhile} until `%nbmem restore {' '.join(move.names)}`.",
        frees=move.bytes,
        actions=(Action("offload", title, {"names": move.names, "place": evidence.place}),),
        lasting_code=_deletion(groups),
    )


def _delete(groups: list[Group]) -> Fix:
    names = _names(groups)
    outputs = {root for group in groups for row in group.rows for root in row.roots} - set(names)
    title = f"Delete {listed(names)}"
    return Fix(
        title,
        "discards-data",
        note="This cannot be undone.",
        frees=_size(groups),
        actions=(Action("delete", title, {"names": (*names, *sorted(outputs))}),),
        lasting_code=_deletion(groups),
        automatic=False,
    )


def _deletion(groups: list[Group]) -> str:
    code = f"del {', '.join(_names(groups))}  # before the failed line; first save what later cells need"
    shown = any("output" in row.origins for group in groups for row in group.rows)
    return code + ("\n# and do not display it as a cell's last value, or Out keeps it" if shown else "")


def _names(groups: list[Group]) -> list[str]:
    return [name for group in groups for name in group.names]


def _size(groups: list[Group]) -> int:
    return sum(group.bytes for group in groups)


def _made_now(groups: list[Group], evidence: Evidence) -> int:
    return sum(row.bytes for group in groups for row in group.rows if row.made_in == evidence.cell.count)
