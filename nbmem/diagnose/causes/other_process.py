"""Another process holds the GPU.

**Evidence.** The driver, or torch's own message, shows other processes holding enough of the card to cover what was
missing. In a container the driver may hide them, and then only their bytes are known.

**Fix.** Advice: the process's id, user and notebook, and a GPU that has room, if there is one. nbmem never ends it.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.in_the_way import is_enough
from nbmem.records import Advice, DeviceAccount, Finding, Process
from nbmem.units import GIB, format_bytes, plural

_LARGEST_CONTEXT = 2 * GIB


def judge(facts: Facts) -> Finding | None:
    device, failure = facts.device, facts.failure
    if device is None or not device.total or facts.is_hopeless:
        return None
    taken, shortfall = _held_by_others(device), facts.shortfall
    under_own_cap = device.cap is not None and device.total - (device.used or 0) >= facts.requested
    if under_own_cap or taken < max(shortfall, device.total // 20):
        return None
    others = sorted(device.others, key=lambda process: -(process.bytes or 0))
    # Where torch's own cache had the room, the others are not what was in the way.
    fragmented = (failure.stated.cache if failure.stated else facts.cache_gaps) >= facts.requested > device.total // 100
    return Finding(
        "other-process",
        f"{_who(others)} {format_bytes(taken)} of the {format_bytes(device.total)} on {device.name}, "
        f"which leaves this notebook {format_bytes(device.total - taken)}.",
        culprits=tuple(f"pid {process.pid}" for process in others),
        advice=(*_free_gpu(facts, device), _stop_it(others)),
        bytes=taken,
        unneeded=not fragmented
        and (2 * taken > device.total or (5 * taken > device.total and is_enough(facts, taken))),
    )


def _held_by_others(device: DeviceAccount) -> int:
    if device.unified:  # the rest of what is in use may be this kernel's own host memory
        return sum(process.bytes or 0 for process in device.others)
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


def _free_gpu(facts: Facts, device: DeviceAccount) -> tuple[Advice, ...]:
    needed = (device.own or device.reserved or 0) + facts.requested
    roomy = [other for other in facts.account.devices if other is not device and (other.free or 0) > needed]
    if not roomy:
        return ()
    best = max(roomy, key=lambda other: other.free or 0)
    code = f'device = torch.device("{best.name}")' if facts.failure.library == "torch" else ""
    return (Advice(f"Use {best.name}, which has {format_bytes(best.free)} free.", code),)


def _stop_it(others: list[Process]) -> Advice:
    if others and others[0].notebook:
        return Advice(f"If `{others[0].notebook}` is yours, shut its kernel down; otherwise wait, or ask its owner.")
    return Advice("If that work is yours, stop it; otherwise wait for it, or ask its owner.")
