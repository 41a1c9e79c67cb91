"""How figures and places are said, the same in every view and in labextension/wording.js."""

from nbmem.records import Cell
from nbmem.units import format_bytes


def format_peak(size: int | None, exact: bool) -> str:
    return format_bytes(size) if exact or size is None else f"at least {format_bytes(size)}"


def format_estimate(size: int | None) -> str:
    return format_bytes(size) if size is None else f"about {format_bytes(size)}"


def format_change(size: int | None) -> str:
    return format_bytes(size, signed=True)


def format_seconds(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 119.5:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7170 else f"{seconds / 3600:.1f} h"


def format_wait(seconds: float) -> str:
    return format_seconds(seconds) if seconds >= 9.95 else f"{max(1, round(seconds))} s"


def place_title(place: str) -> str:
    return {"host": "Host", "disk": "Disk"}.get(place, place)


def first_line(cell: Cell) -> str:
    """The line that a reader would know the cell by: code, if it has any, rather than a comment or cell magic."""
    lines = [line.strip() for line in cell.source.split("\n", 50)[:50] if line.strip()]
    return next((line for line in lines if not line.startswith(("#", "%%"))), lines[0] if lines else "")
