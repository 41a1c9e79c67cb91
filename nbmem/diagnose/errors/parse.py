"""Is this error about memory, and what does its text say?"""

import math
import re
import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

from nbmem import tracebacks
from nbmem.diagnose.errors.patterns import PATTERNS, Backing, Form, Pattern
from nbmem.diagnose.errors.worker_deaths import death_notice
from nbmem.guard import MemoryStop
from nbmem.holders.passive import instance_dict
from nbmem.records import DeviceAccount, Process, Record, Resource
from nbmem.units import GIB, itemsize, parse_bytes

MESSAGE_ENDS = 8000  # characters read from each end of a message
_LARGEST_CONTEXT = 2 * GIB
_SIZE = r"(\d[\d,]*\.?\d* ?(?:[KMGTPE]i?B|bytes|B\b))"
_REQUEST = re.compile(
    r"(?:(?:to|not) (?:allocate|pin|mmap|reserve|cudaMalloc)(?: request for| [a-z ]{1,20} of(?: size)?)?"
    rf"|memory allocating|Requested(?: memory)? *:|Invalid buffer size:|stream \w+ size) {_SIZE}"
    r"|(?:(?:alloc|buffer) of size|requested bytes of|Requested memory:) (\d+)"
)
_NUMPY_ARRAY = re.compile(r"array with shape \(([\d, ]*)\) and data type (.+)")
_TENSORFLOW_TENSOR = re.compile(r"tensor with shape ?\[([\d,]*)\] and type (\w+)")
_TENSORFLOW_DTYPES = {"float": "float32", "double": "float64", "half": "float16", "int": "int32"}
_GPU_INDEX = re.compile(r"(?:\bGPU[ :_=]|on device (?:ordinal )?| dev )(\d+)")
_GPU_INDEX_AS_BYTE = re.compile(r"GPU ([\x00-\x1f]) has")  # torch 2.3
_GPU_PROVIDER = re.compile(r"(CUDA|Tensorrt|ROCM|MIGraphX|Dml)ExecutionProvider")
# An error like these, raised while a memory error was being handled, is a slip in the handler.
_SLIPS = (
    NameError,
    AttributeError,
    TypeError,
    LookupError,
    SyntaxError,
    ImportError,
    AssertionError,
    KeyboardInterrupt,
)


@dataclass(frozen=True, slots=True)
class Failure(Record):
    resource: Resource
    place: str = "host"
    form: Form = "refused"
    library: str = ""
    message: str = ""
    requested: int | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    needs: Backing = ""
    certain: bool = True  # otherwise "probably memory"
    in_worker: bool = False
    stated: DeviceAccount | None = None  # torch's own figures from the moment of failure, before any frame unwound


class Suspect(NamedTuple):
    failure: Failure
    error: BaseException  # the link of the chain that says so


def suspect(error: BaseException) -> Suspect | None:
    """The most telling memory failure in the error's chain. One that `needs` backing may yet prove a look-alike."""
    slip = isinstance(error, _SLIPS) and error.__cause__ is None and not error.__suppress_context__
    if slip and not isinstance(error, ImportError):  # loading a library takes memory, so its own text is read
        return None
    if (notice := death_notice(error)) and (killed := _pattern(notice)):
        return Suspect(_read_failure(killed, notice), error)
    found: list[Suspect] = []
    for linked in [error] if slip else tracebacks.chain(error):
        name, message = f"{type(linked).__module__}.{type(linked).__name__}", message_of(linked)
        pattern = _pattern(f"{name}: {message}")
        if pattern is None and isinstance(linked, MemoryError | MemoryStop):
            pattern = Pattern("", "host")
        if pattern and pattern.resource is None and all(one.failure.needs for one in found):
            return None  # it explains the ambiguous errors above it
        if pattern and pattern.resource:
            if _ran_on_gpu(pattern.library, linked):
                pattern = pattern._replace(resource="gpu")
            found.append(Suspect(_with_exact_array(_read_failure(pattern, message), linked), linked))
    if not found:
        return None
    # When memory is gone, handlers fail too; the deepest error is the first one.
    best = max(
        reversed(found), key=lambda one: (one.failure.requested is not None, one.failure.needs in ("", "not-compiling"))
    )
    in_worker = any("RemoteTraceback" in type(linked).__name__ for linked in tracebacks.chain(error))
    return best._replace(failure=replace(best.failure, in_worker=True)) if in_worker else best


def message_of(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        return ""
    return message if len(message) <= 2 * MESSAGE_ENDS else f"{message[:MESSAGE_ENDS]}\n{message[-MESSAGE_ENDS:]}"


def _read_failure(pattern: Pattern, message: str) -> Failure:
    assert pattern.resource
    shape, dtype = _array(message)
    place = _device_name(message) if pattern.resource == "gpu" else "host"
    return Failure(
        resource=pattern.resource,
        place=place,
        form=pattern.form,
        library=pattern.library,
        message=message,
        requested=_array_bytes(shape, dtype) or _requested(message),
        shape=shape,
        dtype=dtype,
        needs=pattern.needs,
        certain=pattern.certain and pattern.needs in ("", "not-importing", "not-compiling", "allocating"),
        in_worker="worker process" in message or pattern.form == "worker-died",
        stated=_stated(place, message) if pattern.resource == "gpu" else None,
    )


def _pattern(text: str) -> Pattern | None:
    return next((pattern for pattern in PATTERNS if re.search(pattern.pattern, text)), None)


def _ran_on_gpu(library: str, error: BaseException) -> bool:
    """For the libraries whose text does not say which memory ran out."""
    if library == "accelerate":
        return bool((cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized())
    if library == "onnxruntime" and (entries := list(tracebacks.entries(error))):
        names = entries[-1].tb_frame.f_locals
        # A session that failed while it was being made has only its argument.
        providers = instance_dict(names.get("self")).get("_providers", names.get("providers"))
        return type(providers) in (list, tuple) and bool(_GPU_PROVIDER.search(str(providers)))
    return False


def _with_exact_array(failure: Failure, error: BaseException) -> Failure:
    """numpy's error carries its dtype, which is the only way to size a structured one."""
    if failure.shape is not None and (itemsize := getattr(getattr(error, "dtype", None), "itemsize", None)):
        return replace(failure, requested=math.prod(failure.shape) * itemsize)
    return failure


def _array(message: str) -> tuple[tuple[int, ...] | None, str | None]:
    if not (match := _NUMPY_ARRAY.search(message) or _TENSORFLOW_TENSOR.search(message)):
        return None, None
    dtype = match[2].strip()
    return tuple(map(int, re.findall(r"\d+", match[1]))), _TENSORFLOW_DTYPES.get(dtype, dtype)


def _array_bytes(shape: tuple[int, ...] | None, dtype: str | None) -> int | None:
    return math.prod(shape) * size if shape is not None and (size := itemsize(dtype)) else None


def _bytes(text: str) -> int:
    # Where these libraries write GB, they mean GiB.
    return parse_bytes(text.replace(",", ""), always_binary=True)


def _requested(message: str) -> int | None:
    return _bytes(match[1] or match[2]) if (match := _REQUEST.search(message)) else None


def _device_name(message: str) -> str:
    kind = "mps" if "MPS" in message or "buffer size" in message else "xpu" if "XPU" in message else "cuda"
    if byte := _GPU_INDEX_AS_BYTE.search(message):
        return f"{kind}:{ord(byte[1])}"
    index = _GPU_INDEX.search(message)
    return f"{kind}:{index[1] if index else 0}"


def _stated(place: str, message: str) -> DeviceAccount | None:
    def figure(*patterns: str) -> int | None:
        matches = (re.search(pattern.replace("SIZE", _SIZE), message) for pattern in patterns)
        return next((_bytes(match[1]) for match in matches if match), None)

    total = figure("total capaci?ty of SIZE", "SIZE total capacity", "Device limit +: SIZE", "max allowed: SIZE")
    allocated = figure("SIZE is allocated by", "SIZE already allocated", "(?:Currently|MPS) allocated *: SIZE")
    if total is None or allocated is None:
        return None
    cache = figure("SIZE is reserved by PyTorch but unallocated", "SIZE cached") or 0
    reserved = figure("SIZE reserved in total") or allocated + cache
    free = figure("of which SIZE is free", "SIZE free", r"Free \(according to CUDA\): SIZE")
    own = figure("this process has SIZE")
    listed = [Process(int(pid), _bytes(size)) for pid, size in re.findall(rf"Process (\d+) has {_SIZE}", message)]
    # Under WSL the driver has no figure for a process, and torch prints 2**64 bytes.
    listed = [one for one in listed if (one.bytes or 0) <= total]
    if own is None or own > total:
        own = None
        # In a container torch lists this very process under the host's id.
        ours = min(
            (one for one in listed if (one.bytes or 0) >= reserved), key=lambda one: one.bytes or 0, default=None
        )
        if ours and (ours.bytes or 0) - reserved < _LARGEST_CONTEXT:
            own = ours.bytes
            listed.remove(ours)
    used = total - free if free is not None else reserved + (figure("other allocations: SIZE") or 0)
    return DeviceAccount(place, "", total, used, own, allocated, reserved, figure("SIZE allowed;"), tuple(listed))
