"""A trampoline in front of a C allocator, which calls back into Python for large requests only.

A ctypes callback on every allocation would make small arrays nearly three times slower, and nbmem is installed
without a compiler. So the size test is a few machine instructions, equal to this C:

    if (size >= settings->threshold && settings->thread_state() && settings->check(size) == REFUSE)
        return settings->failure;
    return settings->allocate(...);

Threads that Python does not know are never made to wait for the GIL.
"""

import ctypes
import mmap
import os
import sys
from typing import Literal

# ctypes leaves a callback's result undefined when it raises, so only one unlikely value refuses.
REFUSE = 0x5354
_NEVER = 2**64 - 1

SizeCheck = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t)
SizeArgument = Literal[1, 2]


class _Settings(ctypes.Structure):
    _fields_ = (
        ("threshold", ctypes.c_uint64),
        ("allocate", ctypes.c_void_p),
        ("thread_state", ctypes.c_void_p),
        ("check", ctypes.c_void_p),
        ("failure", ctypes.c_uint64),
    )


def _x86_64(settings: int, size_argument: SizeArgument) -> list[str]:
    return [
        "f30f1efa",  # endbr64
        "49bb" + settings.to_bytes(8, "little").hex(),  # mov r11, settings
        {1: "4889f0", 2: "4889d0"}[size_argument],  # mov rax, rsi or rdx
        "493b03 7304",  # cmp rax, [r11]; jae large
        "41ff6308",  # allow: jmp [r11 + 8]
        "57 56 52 4153 50",  # large: push rdi, rsi, rdx, r11, rax
        "41ff5310",  # call [r11 + 16]
        "4885c0 740d",  # test rax, rax; jz checked
        "488b3c24 4c8b5c2408",  # mov rdi, [rsp]; mov r11, [rsp + 8]
        "41ff5318",  # call [r11 + 24]
        "59 415b 5a 5e 5f",  # checked: pop rcx, r11, rdx, rsi, rdi
        "3d54530000 75d3",  # cmp eax, REFUSE; jne allow
        "498b4320 c3",  # mov rax, [r11 + 32]; ret
    ]


def _aarch64(settings: int, size_argument: SizeArgument) -> list[str]:
    return [
        "49030058",  # ldr x9, settings
        {1: "ea0301aa", 2: "ea0302aa"}[size_argument],  # mov x10, x1 or x2
        "2b0140f9 5f010beb 62000054",  # ldr x11, [x9]; cmp x10, x11; b.hs large
        "300540f9 00021fd6",  # allow: ldr x16, [x9, 8]; br x16
        "fd7bbca9 e00701a9",  # large: stp x29, x30, [sp, -64]!; stp x0, x1, [sp, 16]
        "e22702a9 ea1b00f9",  # stp x2, x9, [sp, 32]; str x10, [sp, 48]
        "300940f9 00023fd6 800000b4",  # ldr x16, [x9, 16]; blr x16; cbz x0, checked
        "e98342a9 300d40f9 00023fd6",  # ldp x9, x0, [sp, 40]; ldr x16, [x9, 24]; blr x16
        "ea03002a e00741a9",  # checked: mov w10, w0; ldp x0, x1, [sp, 16]
        "e22742a9 fd7bc4a8",  # ldp x2, x9, [sp, 32]; ldp x29, x30, [sp], 64
        "8b6a8a52 5f010b6b c1fdff54",  # mov w11, REFUSE; cmp w10, w11; b.ne allow
        "201140f9 c0035fd6",  # ldr x0, [x9, 32]; ret
        settings.to_bytes(8, "little").hex(),  # settings:
    ]


_ASSEMBLERS = {"x86_64": _x86_64, "aarch64": _aarch64}


def trampolines_work_here() -> bool:
    return sys.platform == "linux" and sys.maxsize > 2**32 and os.uname().machine in _ASSEMBLERS


class Trampoline:
    """Its two pages are never unmapped, because other code may have kept its address. Disabled, it only jumps."""

    def __init__(self, allocate: int, size_argument: SizeArgument, failure: int) -> None:
        self.allocate = allocate
        self.address = _map_pages(2)
        settings = self.address + mmap.PAGESIZE
        self._settings = _Settings.from_address(settings)
        self._settings.threshold, self._settings.allocate, self._settings.failure = _NEVER, allocate, failure
        self._settings.thread_state = address_of(ctypes.pythonapi.PyGILState_GetThisThreadState)
        code = bytes.fromhex("".join(_ASSEMBLERS[os.uname().machine](settings, size_argument)))
        ctypes.memmove(self.address, code, len(code))
        protect(self.address, mmap.PROT_READ | mmap.PROT_EXEC)

    def enable(self, threshold: int, check: int) -> None:
        """`check` is the address of a `SizeCheck`, which must outlive every call that is under way."""
        self._settings.check = check
        self._settings.threshold = threshold

    def disable(self) -> None:
        self._settings.threshold = _NEVER


def address_of(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def protect(address: int, protection: int) -> None:
    """Set the protection of the page that holds `address`. A hardened system may decline."""
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    if ctypes.CDLL(None, use_errno=True).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), protection):
        raise OSError(ctypes.get_errno(), "mprotect failed")


def _map_pages(count: int) -> int:
    pages = mmap.mmap(-1, count * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pages))
    return ctypes.addressof(ctypes.c_char.from_buffer(pages))
