"""Another process holds the GPU.

**Evidence.** The driver, or torch's own message, shows other processes holding enough of the card to cover what was
missing. In a container the driver may hide them, and then only their bytes are known.

**Fix.** Advice: the process's id, user and notebook, and a GPU that has room, if there is one. nbmem never ends it.
"""

from nbmem.diagnose.evidence import Evidence
from nbmem.records import Advice, DeviceAccount, Finding, Process, Strength
from nbmem.units import GIB, format_bytes, plural

_LARGEST_CONTEXT = 2 * GIB


def judge(evidence: Evidence) -> Finding | None:
    device, failure = evidence.device, evidence.failure
    if device is None or not device.total or failure.form == "absurd" or (failure.requested or 0) > device.total:
        return None
    taken, shortfall = _held_by_others(device), evidence.shortfall or 0
    under_own_cap = device.cap is not None and device.total - (device.used or 0) >= (failure.requested or 0)
    if under_own_cap or taken < max(shortfall, device.total // 20):
        return None
    others = sorted(device.others, key=lambda process: -(process.bytes or 0))
    # Where torch's own cache had the room, the others are not what was in the way.
    fragmented = bool(failure.stated and failure.stated.cache >= (failure.requested or 0) > device.total // 100)
    share = taken / device.total
    strength = Strength.DECISIVE if share > 0.5 and not fragmented else Strength.LIKELY
    return Finding(
        "other-process",
        f"{_who(others)} {format_bytes(taken)} of the {format_bytes(device.total)} on {device.name}, "
        f"which leaves this notebook {format_bytes(device.total - taken)}.",
        culprits=tuple(f"pid {process.pid}" for process in others),
        advice=(*_free_gpu(evidence, device), _stop_it(others)),
        strength=strength if share > 0.2 else Strength.POSSIBLE,
        bytes=taken,
    )


def _held_by_others(device: DeviceAccount) -> int:
    if device.own is not None:
        return (device.used or 0) - device.own
    ours = (device.reserved or 0) + sum(pool.bytes for pool in device.pools)
    return (device.used or 0) - ours - _LARGEST_CONTEXT


def _who(others: list[Process]) -> str:
    if not others:
        return "Processes that cannot be seen from here hold"
    first = others[0]
    details = [f"user {first.user}"] if first.user else []
    if first.notebook or first.command:
        details.append(f"notebook `{first.notebook}`" if first.notebook else f"`{(first.command or '')[:60]}`")
    name = f"Process {first.pid}" + (f" ({', '.join(details)})" if details else "")
    return f"{name} and {plural(len(others) - 1, 'other')} hold" if others[1:] else f"{name} holds"


def _free_gpu(evidence: Evidence, device: DeviceAccount) -> tuple[Advice, ...]:
    needed = (device.own or device.reserved or 0) + (evidence.failure.requested or 0)
    roomy = [other for other in evidence.account.devices if other is not device and (other.free or 0) > needed]
    if not roomy:
        return ()
    best = max(roomy, key=lambda other: other.free or 0)
    code = f'device = {evidence.spell("torch.device")[0]}("{best.name}")' if evidence.failure.library == "torch" else ""
    return (Advice(f"Use {best.name}, which has {format_bytes(best.free)} free.", code),)


def _stop_it(others: list[Process]) -> Advice:
    if others and others[0].notebook:
        return Advice(f"If `{others[0].notebook}` is yours, shut its kernel down; otherwise wait, or ask its owner.")
    return Advice("If that work is yours, stop it; otherwise wait for it, or ask its owner.")
