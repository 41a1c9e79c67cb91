"""The evidence and its findings, as the record that the card shows."""

from dataclasses import replace

from nbmem.diagnose.errors.parse import MESSAGE_ENDS
from nbmem.diagnose.evidence import Evidence, Frame
from nbmem.records import Finding, Fix, Incident
from nbmem.source.parsing import LONGEST_CELL
from nbmem.units import format_bytes, plural

_HOLDERS_KEPT = 8

RUN_UNGUARDED = Fix(
    "Run again without the guard",
    "discards-data",
    note="If memory does run out, the kernel is killed and every variable is lost.",
    automatic=False,
    guarded=False,
)


def offer_unguarded_run(findings: tuple[Finding, ...], fix: Fix) -> tuple[Finding, ...]:
    return (*findings[:-1], replace(findings[-1], fixes=(*findings[-1].fixes, fix))) if findings else findings


def build_incident(evidence: Evidence, findings: tuple[Finding, ...], notes: tuple[str, ...]) -> Incident:
    failure, nearest, device = evidence.failure, evidence.nearest, evidence.device
    parts = device.parts if device else evidence.account.host.parts if failure.resource == "host" else ()
    return Incident(
        kind="stopped" if evidence.stop else "error",
        resource=failure.resource,
        headline=_headline(evidence),
        cell=evidence.cell,
        line=nearest.text.strip() if nearest else "",
        location=_location(nearest) if nearest else evidence.cell.label,
        findings=findings,
        place=evidence.place,
        requested=failure.requested,
        parts=parts,
        total=evidence.total,
        holders=evidence.held[:_HOLDERS_KEPT],
        profile=evidence.profile,
        notes=(*_stop_notes(evidence), *_limit_notes(evidence), *notes),
    )


def _headline(evidence: Evidence) -> str:
    failure, limit = evidence.failure, evidence.stop.limit if evidence.stop else evidence.account.host.limit
    what = {"host": "host memory", "gpu": f"GPU memory on {failure.place}", "shared-memory": "shared memory"}[
        failure.resource
    ]
    start = "Stopped before running out of" if evidence.stop else "Out of" if failure.certain else "Probably out of"
    details = []
    if failure.form == "absurd":
        details.append("asked for more than any machine has")
    elif failure.form == "worker-died":
        details.append("a worker process died")
    elif failure.requested:
        details.append(f"{'a worker ' if failure.in_worker else ''}asked for {format_bytes(failure.requested)}")
    free = limit.free if failure.resource == "host" else evidence.free
    if failure.resource == "host" and limit.name.startswith("RLIMIT"):
        free = max(0, limit.free - evidence.reserve)
    if free is not None and evidence.total and failure.form != "worker-died":
        source = f" ({limit.name})" if failure.resource == "host" else ""
        details.append(
            f"{'with ' if details else ''}{format_bytes(free)} free of {format_bytes(evidence.total)}{source}"
        )
    return f"{start} {what}: {', '.join(details)}" if details else f"{start} {what}"


def _location(frame: Frame) -> str:
    where = [frame.cell.label if frame.cell else frame.filename, f"line {frame.line}"]
    if not frame.function.startswith("<"):
        where.append(f"in {frame.function}")
    return ", ".join(where) + (" (in a worker)" if frame.in_worker else "")


def _limit_notes(evidence: Evidence) -> list[str]:
    notes = list(evidence.holders.notes)
    if len(evidence.cell.source) > LONGEST_CELL:
        notes.append(f"The cell has more than {LONGEST_CELL:,} characters, so nbmem did not read it and cannot fix it.")
    if len(evidence.failure.message) > 2 * MESSAGE_ENDS:
        notes.append(f"Only the first and last {MESSAGE_ENDS:,} characters of the error's message were read.")
    return notes


def _stop_notes(evidence: Evidence) -> list[str]:
    if (stop := evidence.stop) is None:
        return []
    notes = ["The kernel was about to be killed, so nbmem stopped the cell. Your variables are intact."]
    if stop.ended_workers:
        notes.append(f"It ended {plural(len(stop.ended_workers), 'worker')} of this kernel to do so.")
    return notes
