"""Moves objects out of the way, GPU to CPU and host to disk, and back."""

from collections.abc import Callable, Sequence

from nbmem.errors import Refusal
from nbmem.probes import Probes
from nbmem.shell import Shell

Progress = Callable[[str, int, int], None]  # what is being done, bytes done, bytes in all


class Mover:
    def __init__(self, shell: Shell, probes: Probes, progress: Progress) -> None:
        self.folder: str | None = None

    def offload(self, names: Sequence[str]) -> str:
        raise Refusal("Nothing can be moved yet.")

    def restore(self, names: Sequence[str]) -> str:
        raise Refusal("Nothing has been moved.")

    def rescue(self, error: BaseException) -> list[str]:
        """Keep the models and optimizers that only the error's frames hold, and say how to get them back."""
        return []

    def close(self) -> None:
        pass
