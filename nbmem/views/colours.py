"""The palette of Okabe and Ito, whose colours stay distinct to colour-blind readers, and what each stands for."""

from collections.abc import Sequence
from itertools import cycle

BLUE = "#1f7fc4"  # a little lighter than theirs, to show on a dark theme
ORANGE = "#e69f00"
GREEN = "#009e73"
PINK = "#cc79a7"
SKY = "#7cc4ee"
VERMILION = "#d55e00"
YELLOW = "#d9cc3a"
GREY = "#9e9e9e"
SLATE = "#5f6b76"

HOST, WORKERS, DEVICE, LIMIT = BLUE, PINK, GREEN, VERMILION

_PARTS = {
    "weights": BLUE,
    "gradients": SKY,
    "optimizer state": GREEN,
    "activations": ORANGE,
    "temporaries": VERMILION,
    "other tensors": PINK,
    "cache": YELLOW,
    "CUDA context": GREY,
    "Python and libraries": GREY,
    "other processes": SLATE,
    "workers": WORKERS,
}
_SPARE = (BLUE, ORANGE, GREEN, SKY, PINK, YELLOW, GREY, VERMILION, SLATE)


def of_place(place: str) -> str:
    return {"host": HOST, "disk": GREY}.get(place, DEVICE)


def of_parts(labels: Sequence[str]) -> list[str]:
    """A colour for each label: its usual one, or else one that no other label here has, while there is one."""
    taken = {_PARTS[label] for label in labels if label in _PARTS}
    spare = cycle([colour for colour in _SPARE if colour not in taken] or _SPARE)
    return [_PARTS.get(label) or next(spare) for label in labels]
