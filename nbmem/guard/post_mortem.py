"""Turns a dead kernel's black box into an incident, if memory may have been the cause."""

from typing import Any

from nbmem.guard.black_box import StoredBox
from nbmem.guard.monitor.rules import margin_below, room
from nbmem.guard.stacks import DumpedFrame, growing_stack, is_inside, is_spawning, last_stack, position_in_cell
from nbmem.probes.procfs import Usage, boot_id, machine_oom_kills
from nbmem.records import Advice, Cell, Finding, HostUse, Incident, Profile, Sample, Strength
from nbmem.records.incidents import LINE_UNKNOWN
from nbmem.units import format_bytes

_SIGKILL, _SIGTERM = 9, 15  # as they appear in an exit status; Windows has no name for the first

_HEADLINES = {
    Strength.CERTAIN: "The previous kernel ran out of memory and was killed",
    Strength.LIKELY: "The previous kernel died, probably because it ran out of memory",
    Strength.POSSIBLE: "The previous kernel was killed, possibly because it ran out of memory",
}


def examine(box: StoredBox) -> Incident | None:
    try:
        return _examine(box)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError):
        return None  # well-formed JSON, but not of our writing


def _examine(box: StoredBox) -> Incident | None:
    last, timeline = box.document("cell"), box.document("curve")
    running = box.document("finished").get("cell") != last["cell"]
    if not running or timeline.get("cell") != last["cell"]:
        timeline = {}
    limit = _limit(timeline["limit"]) if timeline else None
    strength = _certainty(box.document("exit"), limit, running)
    if strength is None:
        return None
    count, cell_id = last["count"], last["id"]
    cell = Cell(str(last["source"]), None if count is None else int(count), cell_id and str(cell_id))
    stacks = box.text("stack.txt") if timeline.get("has_stack") else ""
    stack = last_stack(stacks)
    line, location = (
        _place(cell, stack if is_spawning(stack) else growing_stack(stacks))
        if running
        else ("", f"while idle, after {cell.label}")
    )
    profile = _profile(cell, float(last["started"]), timeline["points"], limit) if limit else None
    headline = _HEADLINES[strength]
    if limit:
        headline += f": at least {format_bytes(limit.used)} of {format_bytes(limit.total)} ({limit.name}) was in use"
    finding = _spawning(strength) if is_spawning(stack) else _unknown(strength, profile, stack)
    notes = ["Its variables are gone: run the earlier cells again."]
    if timeline.get("clamped"):
        notes.append("At the last moment the guard made allocations fail, which did not save the kernel.")
    total = limit.total if limit else None
    return Incident(
        "kernel-death",
        "host",
        headline,
        cell,
        line,
        location,
        (finding,),
        total=total,
        profile=profile,
        notes=(*notes,),
    )


def _limit(stored: dict[str, Any]) -> Usage:
    return Usage(str(stored["name"]), int(stored["total"]), int(stored["used"]))


def _certainty(ending: dict[str, Any], limit: Usage | None, running: bool) -> Strength | None:
    """None for a restart, and for a crash with memory to spare. There is no status if the monitor died too."""
    status = ending.get("status")
    killed = status is not None and status & 0x7F == _SIGKILL
    near_limit = limit is not None and room(limit) < 2 * margin_below(limit.total)
    if status == _SIGTERM and limit is not None:  # a restart sends it, and so does earlyoom
        if limit.name == "earlyoom":
            return Strength.LIKELY if room(limit) < 0 else None
        return Strength.POSSIBLE if limit.name.startswith("RAM") and limit.free < limit.total // 8 else None
    if status in (0, _SIGTERM):
        return None
    # The monitor died too, as when a whole container is killed. The machine's counter outlasts the container's.
    if running and ending.get("boot") == boot_id() and machine_oom_kills() > ending["machine_oom_kills"]:
        return Strength.CERTAIN if near_limit else Strength.POSSIBLE
    if ending.get("oom_kills", 0) > 0 and (killed or (status is None and near_limit)):
        return Strength.CERTAIN if running else Strength.LIKELY
    if near_limit:
        return Strength.LIKELY
    return Strength.POSSIBLE if killed and running else None


def _place(cell: Cell, stack: list[DumpedFrame]) -> tuple[str, str]:
    lines = cell.source.splitlines()
    position = position_in_cell(stack, cell.source)
    if position is None and len(code := [number for number, line in enumerate(lines, 1) if line.strip()]) == 1:
        position = code[0], "<module>"
    if position is None:
        return "", f"{cell.label}, {LINE_UNKNOWN}"
    number, function = position
    where = "" if function.startswith("<") else f", in {function}"
    return lines[number - 1].strip(), f"{cell.label}, line {number}{where}"


def _profile(cell: Cell, started: float, points: list[Any], limit: Usage) -> Profile:
    timeline = tuple(Sample(float(seconds), int(host), int(workers)) for seconds, host, workers in points)
    first, last = timeline[0], timeline[-1]
    peak = max(sample.host for sample in timeline)
    ceiling = last.host + max(0, limit.free)
    host = HostUse(first.host, last.host, peak, exact=False, limit=ceiling, limit_name=limit.name)
    workers_peak = max(sample.workers for sample in timeline) or None
    return Profile(cell, started, last.seconds, host, workers_peak, timeline=timeline, failed=True)


def _spawning(strength: Strength) -> Finding:
    summary = (
        "The kernel died while it was sending a dataset to spawned workers. Each worker gets a whole copy, and the "
        "kernel holds one more while it pickles. A worker whose copy was cut short prints `pickle data was truncated`."
    )
    advice = (
        Advice("Load in the kernel itself, so that nothing is copied.", "DataLoader(dataset, num_workers=0)"),
        Advice("Or keep only paths in the dataset, and read each item in `__getitem__`."),
    )
    return Finding("loader-workers", summary, advice=advice, strength=strength)


def _unknown(strength: Strength, profile: Profile | None, stack: list[DumpedFrame]) -> Finding:
    summary = "Nothing is known of what it held."
    if profile:
        start, peak = format_bytes(profile.host.start), format_bytes(profile.host.peak)
        summary = f"The kernel went from {start} to at least {peak} in {profile.seconds:.1f} s."
        if profile.workers_peak:
            summary += f" Its workers held up to {format_bytes(profile.workers_peak)} more."
    advice = [Advice("Run the cell on a part of the data under `%%memprofile`, to see which line takes the most.")]
    if is_inside(stack, "polars"):
        advice.insert(
            0,
            Advice(
                "polars cannot be stopped inside one operation. Stream its result to a file instead.",
                "frame.lazy()....sink_parquet(path)",
            ),
        )
    if strength is Strength.POSSIBLE:
        text = "If something enforces a limit that nbmem cannot see, name it, and the guard stops the cell before it."
        advice.append(Advice(text, "%config NbMem.host_limit = '8GiB'"))
    return Finding("unknown", summary, advice=tuple(advice), strength=strength)
