"""How each library says that memory ran out."""

from typing import Literal, NamedTuple

from nbmem.records import Resource

Form = Literal["refused", "absurd", "worker-died", "stopped"]
# What must also be true for an ambiguous text to count.
Backing = Literal["", "full-host", "full-gpu", "sending-to-worker", "not-importing", "not-compiling", "allocating"]


class Pattern(NamedTuple):
    pattern: str  # searched for in "module.Type: message"
    resource: Resource | None  # None: a look-alike
    library: str = ""
    form: Form = "refused"
    needs: Backing = ""
    certain: bool = True


# The first that matches decides.
PATTERNS = (
    Pattern(r"StringDType|Parser stack overflowed|s_push: parser stack", None),
    Pattern(r"exited unexpectedly with exit code|is killed by signal: (?!Killed|Bus error)", None),
    Pattern(r"device-side assert triggered|illegal memory access", None),
    Pattern(r"Tried to allocate more than 1EB", "gpu", "torch", "absurd"),
    Pattern(r"(CUDA|HIP|XPU|MPS backend) out of memory|Allocation on device|Invalid buffer size: \d", "gpu", "torch"),
    Pattern(r"(CUDA|HIP) error: out of memory|cuda runtime error \(2\)|^torch\.[\w.]*OutOfMemoryError", "gpu", "torch"),
    Pattern(r"^cupy[\w.]*(OutOfMemoryError|RuntimeError: cudaErrorMemoryAllocation)", "gpu", "cupy"),
    Pattern(r"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation", "gpu"),
    Pattern(r"OOM when allocating tensor[^\n]*(device:CPU|allocator (cpu|mklcpu))", "host", "tensorflow"),
    Pattern(r"OOM when allocating tensor|Dst tensor is not initialized", "gpu", "tensorflow"),
    Pattern(r"(?s)ResourceExhaustedError.*device:GPU.*failed to allocate memory", "gpu", "tensorflow"),
    Pattern(r"(?s)ResourceExhaustedError.*failed to allocate memory", "host", "tensorflow"),
    Pattern(r"Out of memory allocating \d+ bytes", "host", "jax"),
    Pattern(r"(?s)ResourceExhaustedError.*Out of memory while trying", "gpu", "tensorflow"),
    Pattern(r"RESOURCE_EXHAUSTED: [^\n]*(Out of memory|Failed to allocate)", "gpu", "jax"),
    Pattern(r"CUBLAS_STATUS_(ALLOC_FAILED|NOT_INITIALIZED)|valid cuDNN algorithm", "gpu", "torch", needs="full-gpu"),
    Pattern(r"CUDNN_STATUS_(ALLOC_FAILED|INTERNAL_ERROR|NOT_INIT|NOT_SUPPORTED)", "gpu", "torch", needs="full-gpu"),
    Pattern(r"Failed to get convolution algorithm", "gpu", "tensorflow", needs="full-gpu"),
    Pattern(r"is killed by signal: Bus error|bus error encountered in worker", "shared-memory", "torch", "worker-died"),
    Pattern(r"unable to allocate shared memory|unable to (write to|resize) file </torch_", "shared-memory", "torch"),
    Pattern(r"DefaultCPUAllocator: (can't allocate|not enough) memory|Torch: not enough memory", "host", "torch"),
    Pattern(r"posix_memalign\(.*12 vs 0", "host", "torch"),
    Pattern(r"Unable to allocate [^\n]*array with shape", "host", "numpy"),
    Pattern(r"C error: out of memory", "host", "pandas"),
    Pattern(r"ArrowMemoryError", "host", "arrow"),
    Pattern(r"Out of Memory Error: ", "host", "duckdb"),
    Pattern(r"\[Errno 12\]|Cannot allocate memory|\[WinError (8|1455)\]|\(os error (12|1455)\)", "host"),
    Pattern(r"array is too big|Maximum allowed (dimension|size) exceeded", "host", "numpy", "absurd"),
    Pattern(r"Storage size calculation overflowed", "host", "torch", "absurd"),
    Pattern(r"Product space too large to allocate", "host", "pandas", "absurd"),
    Pattern(r"OverflowError: (cannot fit 'int' into an index-sized|byte string is too large)", "host", form="absurd"),
    Pattern(r"OverflowError: \w+ (length )?exceeds system's maximum size", "host", form="absurd"),
    Pattern(r"OverflowError: Python int too large to convert to C", "host", form="absurd", needs="allocating"),
    Pattern(r"is killed by signal: Killed", "host", "torch", "worker-died", certain=False),
    Pattern(r"(?s)TerminatedWorkerError.*SIGKILL", "host", "joblib", "worker-died", certain=False),
    Pattern(r"DataLoader worker \(pid.* exited unexpectedly", "host", "torch", "worker-died", "full-host"),
    Pattern(r"BrokenProcessPool|subprocesses has abruptly died", "host", form="worker-died", needs="full-host"),
    Pattern(r"pickle data was truncated|Broken pipe|\[Errno 22\]", "host", "", "worker-died", "sending-to-worker"),
    Pattern(r"std::bad_alloc", "host", needs="not-importing"),
    Pattern(r"can't start new thread|could not create a primitive|failed to map segment", "host", needs="full-host"),
    Pattern(r"^builtins\.MemoryError: $", "host", needs="not-compiling"),
    Pattern(r"^builtins\.MemoryError|Caught MemoryError in|\nMemoryError\b", "host"),
)
