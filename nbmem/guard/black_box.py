"""A folder for each kernel that says what it was doing, for the next kernel to read if this one dies."""

import json
import os
import shutil
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from nbmem.guard.monitor.files import open_private, rewrite
from nbmem.records import Cell

FORMAT_VERSION = 1
MOST_BOXES = 50
MOST_DAYS = 14
MOST_SOURCE = 20_000  # characters
_MOST_FILE_BYTES = 2**19


def boxes_folder() -> Path:
    from platformdirs import user_state_dir

    return Path(user_state_dir("nbmem", appauthor=False), "black-box")


def notebook_keys() -> list[str]:
    """What this kernel has in common with the one that it replaced. Terminal IPython has nothing."""
    keys = []
    with suppress(KeyError, RuntimeError, OSError):
        keys.append(sys.modules["ipykernel.connect"].get_connection_file())
    in_vs_code = vars(sys.modules["__main__"]).get("__vsc_ipynb_file__")
    if "ipykernel" in sys.modules and (name := in_vs_code or os.environ.get("JPY_SESSION_NAME")):
        keys.append(os.path.abspath(str(name)))
    return keys


class BlackBox:
    def __init__(self, keys: list[str]) -> None:
        boxes_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix="kernel-", dir=boxes_folder()))
        self._files: dict[str, int] = {}
        try:
            for name in ("kernel", "cell", "finished", "curve", "exit"):
                self._files[name] = open_private(str(self._folder / f"{name}.json"))
            self._files["stack"] = open_private(str(self._folder / "stack.txt"), os.O_APPEND)
        except OSError:
            self.discard()
            raise
        identity = {"host": socket.gethostname(), "pid": os.getpid(), "born": psutil.Process().create_time()}
        rewrite(self._files["kernel"], {"version": FORMAT_VERSION, "keys": keys, **identity})

    @property
    def monitor_files(self) -> dict[str, int]:
        return {name: self._files[name] for name in ("curve", "stack", "exit")}

    def cell_started(self, serial: int, cell: Cell) -> None:
        document = {"cell": serial, "source": cell.source[:MOST_SOURCE], "count": cell.count, "id": cell.id}
        rewrite(self._files["cell"], document | {"started": time.time()})

    def cell_finished(self, serial: int) -> None:
        rewrite(self._files["finished"], {"cell": serial})

    def discard(self) -> None:
        while self._files:
            with suppress(OSError):
                os.close(self._files.popitem()[1])
        shutil.rmtree(self._folder, ignore_errors=True)


class StoredBox:
    """Another kernel's box. Any of its files may be missing, torn or foreign."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.kernel = self.document("kernel")
        self.written = 0.0
        with suppress(OSError):
            self.written = folder.stat().st_mtime
            self.written = (folder / "cell.json").stat().st_mtime

    def text(self, name: str) -> str:
        if (self.folder / name).is_file():
            with suppress(OSError), open(self.folder / name, "rb") as file:
                return file.read(_MOST_FILE_BYTES).decode(errors="replace")
        return ""

    def document(self, name: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(self.text(f"{name}.json").partition("\n")[0]), dict):
                return document
        return {}

    def is_for(self, keys: list[str]) -> bool:
        theirs = self.kernel.get("keys")
        known = self.kernel.get("version") == FORMAT_VERSION and isinstance(theirs, list)
        return known and any(key in keys for key in theirs or ())

    def is_in_use(self) -> bool:
        with suppress(psutil.Error, KeyError, TypeError, ValueError, OverflowError):
            process = psutil.Process(self.kernel["pid"])
            same = self.kernel["host"] == socket.gethostname() and abs(process.create_time() - self.kernel["born"]) < 2
            return bool(same and process.status() != psutil.STATUS_ZOMBIE)
        return False

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def left_behind(keys: list[str]) -> list[StoredBox]:
    """The boxes of this notebook's dead kernels, newest first. Old boxes of any notebook are removed on the way."""
    boxes = []
    with suppress(OSError):
        boxes = sorted(map(StoredBox, boxes_folder().glob("kernel-*")), key=lambda box: box.written, reverse=True)
    found = []
    for rank, box in enumerate(boxes):
        expired = rank >= MOST_BOXES or time.time() - box.written > MOST_DAYS * 24 * 3600
        if (expired or box.is_for(keys)) and not box.is_in_use():
            if expired:
                box.remove()
            else:
                found.append(box)
    return found
