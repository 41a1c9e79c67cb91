"""Outputs that can change after they have been shown."""

import os
from collections.abc import Mapping

from nbmem.shell import Shell

Bundle = Mapping[str, object]

BLANK: Bundle = {"text/plain": "", "text/html": ""}
# By this the extension tells nbmem's outputs from the cell's own, which it keeps when it resumes the cell.
_MARK: Bundle = {"nbmem": {}}


class Output:
    def __init__(self, shell: Shell, bundle: Bundle) -> None:
        self._publisher = shell.ipython.display_pub  # %%capture swaps it for a while
        self._transient = {"display_id": os.urandom(8).hex()}
        self._can_change = shell.is_kernel  # a terminal would print each version
        self._publisher.publish(dict(bundle), _MARK, transient=self._transient)

    def update(self, bundle: Bundle) -> None:
        if self._can_change:
            self._publisher.publish(dict(bundle), _MARK, transient=self._transient, update=True)
