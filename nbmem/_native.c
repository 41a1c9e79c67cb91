/* Hooks in front of the allocators of Python, numpy and torch.
 *
 * A small request costs one comparison. A large one is put to a Python function, `check(size, is_zeroed)`, which
 * returns False to refuse it, or else None or a function that is then given the new block's address.
 *
 * Nothing hooks `free`. Every block stays an ordinary one of malloc, so a profiler may remove a hook at any time.
 */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Python's PyMemAllocatorEx, and numpy's PyDataMemAllocator. */
typedef struct {
    void *context;
    void *(*malloc)(void *, size_t);
    void *(*calloc)(void *, size_t, size_t);
    void *(*realloc)(void *, void *, size_t);
    void *free;
} Allocator;

static atomic_size_t python_threshold = SIZE_MAX, array_threshold = SIZE_MAX;
static PyObject *check;
static size_t page;

/* Asking Python */

static _Thread_local bool is_asking;
static PyObject *interrupt[3];

static int raise_interrupt(void *Py_UNUSED(argument)) {
    PyErr_Restore(interrupt[0], interrupt[1], interrupt[2]);
    interrupt[0] = NULL;
    return -1;
}

/* An exception cannot pass through an allocator, so a KeyboardInterrupt is raised again at the next chance. */
static PyObject *call(PyObject *function, const char *format, size_t first, int second) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    is_asking = true;
    Py_INCREF(function);
    PyObject *result = PyObject_CallFunction(function, format, (unsigned long long)first, second);
    Py_DECREF(function);
    is_asking = false;
    if (!result && !interrupt[0] && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) &&
        Py_AddPendingCall(raise_interrupt, NULL) == 0)
        PyErr_Fetch(&interrupt[0], &interrupt[1], &interrupt[2]);
    PyErr_Restore(type, value, traceback);
    return result;
}

/* Whether to allocate. Threads that Python does not know are never made to wait for the GIL. */
static bool may_allocate(size_t size, bool is_zeroed, PyObject **listener) {
    if (is_asking || !PyGILState_GetThisThreadState())
        return true;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *answer = check && !interrupt[0] ? call(check, "Ki", size, is_zeroed) : NULL;
    bool is_granted = answer != Py_False;
    if (listener && answer && PyCallable_Check(answer))
        *listener = answer;
    else
        Py_XDECREF(answer);
    PyGILState_Release(gil);
    return is_granted;
}

static void *reported(void *block, PyObject *listener) {
    if (listener) {
        PyGILState_STATE gil = PyGILState_Ensure();
        if (block)
            Py_XDECREF(call(listener, "K", (uintptr_t)block, 0));
        Py_DECREF(listener);
        PyGILState_Release(gil);
    }
    return block;
}

static void *checked_malloc(const Allocator *next, size_t size, size_t threshold) {
    PyObject *listener = NULL;
    if (size >= threshold && !may_allocate(size, false, &listener))
        return NULL;
    return reported(next->malloc(next->context, size), listener);
}

/* Python */

enum { RAW, MEM, OBJ, DOMAINS };
static Allocator python_next[DOMAINS];
static _Thread_local bool probe_arrived;
static const size_t PROBE_SIZE = 1021;

static void *python_malloc(int domain, size_t size) {
    if (size == PROBE_SIZE)
        probe_arrived = true;
    return checked_malloc(&python_next[domain], size, python_threshold);
}

/* A list that grows by `append` must not be put to Python, where another thread could change it meanwhile. So the
 * latest large block is remembered, and only what a request adds to it counts. */
static void *python_realloc(int domain, void *block, size_t size) {
    static _Thread_local void *latest;
    static _Thread_local size_t latest_size;
    const Allocator *next = &python_next[domain];
    size_t threshold = python_threshold;
    if (size < threshold / 4)
        return next->realloc(next->context, block, size);
    size_t had = block == latest ? latest_size : 0;
    if (size > had && size - had >= threshold && !may_allocate(size - had, false, NULL))
        return NULL;
    latest_size = size;
    return latest = next->realloc(next->context, block, size);
}

#define HOOKS_FOR(domain) \
    static void *malloc_##domain(void *Py_UNUSED(context), size_t size) { return python_malloc(domain, size); } \
    static void *realloc_##domain(void *Py_UNUSED(context), void *block, size_t size) { \
        return python_realloc(domain, block, size); \
    }
HOOKS_FOR(RAW)
HOOKS_FOR(MEM)
HOOKS_FOR(OBJ)

static const Allocator python_hooks[DOMAINS] = {
    {.malloc = malloc_RAW, .realloc = realloc_RAW},
    {.malloc = malloc_MEM, .realloc = realloc_MEM},
    {.malloc = malloc_OBJ, .realloc = realloc_OBJ},
};

/* tracemalloc may lie above the hook, or may have removed it, and only a request can tell which. */
static bool leads_to_hook(const Allocator *top) {
    probe_arrived = false;
    ((void (*)(void *, void *))top->free)(top->context, top->malloc(top->context, PROBE_SIZE));
    return probe_arrived;
}

static PyObject *hook_python(PyObject *Py_UNUSED(module), PyObject *arguments) {
    typedef void Accessor(int, Allocator *);
    unsigned long long get, set;
    int domain, is_on;
    if (!PyArg_ParseTuple(arguments, "KKip", &get, &set, &domain, &is_on))
        return NULL;
    if (domain < RAW || domain >= DOMAINS)
        return PyErr_Format(PyExc_ValueError, "there is no allocator domain %d", domain);
    Allocator top;
    ((Accessor *)(uintptr_t)get)(domain, &top);
    bool is_top = top.malloc == python_hooks[domain].malloc;
    if (is_on && !is_top && !leads_to_hook(&top)) {
        python_next[domain] = top;
        top.malloc = python_hooks[domain].malloc;
        top.realloc = python_hooks[domain].realloc;
        ((Accessor *)(uintptr_t)set)(domain, &top);
    } else if (!is_on && is_top) {
        ((Accessor *)(uintptr_t)set)(domain, &python_next[domain]);
    }
    Py_RETURN_NONE;
}

/* numpy. The default handler itself is changed, since one of our own would apply to a single thread's context. */

typedef struct {
    char name[127];
    uint8_t version;
    Allocator allocator;
} NumpyHandler;

enum { NUMPY_FEATURE_VERSION = 211, NUMPY_DEFAULT_HANDLER = 306, NUMPY_1_22 = 0x0F };
static Allocator numpy_next;

static void *numpy_malloc(void *Py_UNUSED(context), size_t size) {
    return checked_malloc(&numpy_next, size, array_threshold);
}

static void *numpy_calloc(void *context, size_t count, size_t item_size) {
    PyObject *listener = NULL;
    if (count * item_size >= array_threshold && !may_allocate(count * item_size, true, &listener))
        return NULL;
    return reported(numpy_next.calloc(context, count, item_size), listener);
}

static PyObject *hook_numpy(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    int is_on;
    if (!PyArg_ParseTuple(arguments, "Op", &capsule, &is_on))
        return NULL;
    void **api = PyCapsule_GetPointer(capsule, NULL);
    if (!api)
        return NULL;
    if (((unsigned (*)(void))api[NUMPY_FEATURE_VERSION])() < NUMPY_1_22)
        return PyErr_Format(PyExc_LookupError, "this numpy has no allocator handlers");
    NumpyHandler *handler = PyCapsule_GetPointer(*(PyObject **)api[NUMPY_DEFAULT_HANDLER], "mem_handler");
    if (!handler)
        return NULL;
    if (handler->version != 1)
        return PyErr_Format(PyExc_LookupError, "numpy's allocator handler has an unknown layout");
    if (!numpy_next.malloc)
        numpy_next = handler->allocator;
    handler->allocator.malloc = is_on ? numpy_malloc : numpy_next.malloc;
    handler->allocator.calloc = is_on ? numpy_calloc : numpy_next.calloc;
    Py_RETURN_NONE;
}

/* torch. libc10's entry for posix_memalign, in its table of imported functions, serves CPU tensors alone. */

static void **torch_entry;
static bool torch_entry_is_read_only;

static int torch_memalign(void **block, size_t alignment, size_t size) {
    PyObject *listener = NULL;
    if (size >= array_threshold && !may_allocate(size, false, &listener))
        return ENOMEM;
    int error = posix_memalign(block, alignment, size);
    reported(error ? NULL : *block, listener);
    return error;
}

/* glibc has already added the library's base to the addresses in its dynamic section, and musl has not. */
static uintptr_t dynamic_value(const struct dl_phdr_info *library, const Elf64_Dyn *entry, Elf64_Sxword tag) {
    while (entry->d_tag != DT_NULL && entry->d_tag != tag)
        entry++;
    bool is_offset = entry->d_tag == tag && tag != DT_PLTRELSZ && tag != DT_RELASZ && entry->d_un.d_ptr < library->dlpi_addr;
    return entry->d_un.d_val + (is_offset ? library->dlpi_addr : 0);
}

static void **imported_function(const struct dl_phdr_info *library, const Elf64_Dyn *dynamic, const char *name) {
    static const Elf64_Sxword tables[2][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    const Elf64_Sym *symbols = (void *)dynamic_value(library, dynamic, DT_SYMTAB);
    const char *names = (void *)dynamic_value(library, dynamic, DT_STRTAB);
    for (int table = 0; table < 2; table++) {
        const Elf64_Rela *relocations = (void *)dynamic_value(library, dynamic, tables[table][0]);
        size_t count = dynamic_value(library, dynamic, tables[table][1]) / sizeof *relocations;
        for (size_t index = 0; index < count; index++)
            if (strcmp(names + symbols[ELF64_R_SYM(relocations[index].r_info)].st_name, name) == 0)
                return (void **)(library->dlpi_addr + relocations[index].r_offset);
    }
    return NULL;
}

static int find_torch_entry(struct dl_phdr_info *library, size_t Py_UNUSED(size), void *Py_UNUSED(argument)) {
    const char *file = strrchr(library->dlpi_name, '/');
    if (sizeof(void *) != 8 || !file || strcmp(file, "/libc10.so") != 0)
        return 0;
    uintptr_t read_only_start = 0, read_only_end = 0;
    for (int index = 0; index < library->dlpi_phnum; index++) {
        uintptr_t start = library->dlpi_addr + library->dlpi_phdr[index].p_vaddr;
        if (library->dlpi_phdr[index].p_type == PT_DYNAMIC)
            torch_entry = imported_function(library, (void *)start, "posix_memalign");
        if (library->dlpi_phdr[index].p_type == PT_GNU_RELRO) {
            read_only_start = start;
            read_only_end = (start + library->dlpi_phdr[index].p_memsz) / page * page;
        }
    }
    torch_entry_is_read_only = read_only_start <= (uintptr_t)torch_entry && (uintptr_t)torch_entry < read_only_end;
    return 1;
}

/* memray overwrites the entry as it starts and stops. It still sees torch's requests through this module's own. */
static PyObject *hook_torch(PyObject *Py_UNUSED(module), PyObject *is_on) {
    if (!torch_entry)
        dl_iterate_phdr(find_torch_entry, NULL);
    if (!torch_entry)
        return PyErr_Format(PyExc_LookupError, "this torch does not allocate with posix_memalign");
    if ((*torch_entry == (void *)torch_memalign) != (is_on == Py_True)) {
        void *its_page = (void *)((uintptr_t)torch_entry / page * page);
        if (mprotect(its_page, page, PROT_READ | PROT_WRITE) != 0)
            return PyErr_SetFromErrno(PyExc_OSError);
        *torch_entry = is_on == Py_True ? (void *)torch_memalign : (void *)posix_memalign;
        if (torch_entry_is_read_only)
            mprotect(its_page, page, PROT_READ);
    }
    Py_RETURN_NONE;
}

static PyObject *set_check(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function, *before = check;
    Py_ssize_t python = -1, arrays = -1;
    if (!PyArg_ParseTuple(arguments, "O|nn", &function, &python, &arrays))
        return NULL;
    check = function == Py_None ? NULL : Py_NewRef(function);
    python_threshold = (size_t)python;
    array_threshold = (size_t)arrays;
    Py_XDECREF(before);
    Py_RETURN_NONE;
}

/* Pages */

/* glibc gives a large block a mapping of its own, which `free` unmaps whole, and says so in the word before it. */
__attribute__((no_sanitize("address"))) static PyObject *has_own_mapping(PyObject *Py_UNUSED(module), PyObject *arguments) {
    enum { IS_MAPPED = 2, FLAGS = 7 };
    unsigned long long address, size;
    if (!PyArg_ParseTuple(arguments, "KK", &address, &size))
        return NULL;
    size_t header = address % page >= sizeof header ? ((size_t *)(uintptr_t)address)[-1] : 0;
    size_t end = address - 2 * sizeof header + (header & ~(size_t)FLAGS);
    return PyBool_FromLong((header & FLAGS) == IS_MAPPED && end % page == 0 && end - (address + size) < 2 * page);
}

static PyObject *map_file(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long address, size;
    int file, is_shared;
    if (!PyArg_ParseTuple(arguments, "KKip", &address, &size, &file, &is_shared))
        return NULL;
    int flags = MAP_FIXED | (is_shared ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE);
    if (mmap((void *)(uintptr_t)address, size, PROT_READ | PROT_WRITE, flags, file, 0) == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

static PyObject *absent_bytes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long address, size, absent = 0;
    unsigned char states[4096];
    if (!PyArg_ParseTuple(arguments, "KK", &address, &size))
        return NULL;
    for (size_t at = address / page, end = (address + size) / page; at < end; at += sizeof states) {
        size_t count = end - at < sizeof states ? end - at : sizeof states;
        if (mincore((void *)(at * page), count * page, states) != 0)
            return PyLong_FromLong(0);
        for (size_t index = 0; index < count; index++)
            absent += states[index] & 1 ? 0 : page;
    }
    return PyLong_FromUnsignedLongLong(absent);
}

static PyMethodDef functions[] = {
    {"hook_python", hook_python, METH_VARARGS, NULL},
    {"hook_numpy", hook_numpy, METH_VARARGS, NULL},
    {"hook_torch", hook_torch, METH_O, NULL},
    {"set_check", set_check, METH_VARARGS, NULL},
    {"has_own_mapping", has_own_mapping, METH_VARARGS, NULL},
    {"map_file", map_file, METH_VARARGS, NULL},
    {"absent_bytes", absent_bytes, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "nbmem._native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    page = (size_t)sysconf(_SC_PAGESIZE);
    return PyModule_Create(&definition);
}
