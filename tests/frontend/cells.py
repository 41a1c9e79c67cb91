"""Cells that really run out of memory, and that nbmem has a fix for."""

LOAD = "%load_ext nbmem"
LIMIT = """\
import resource
import numpy as np
import psutil
runs = 0
used = psutil.Process().memory_info().data
resource.setrlimit(resource.RLIMIT_DATA, (used + 300 * 2**20, resource.RLIM_INFINITY))"""
HOG = """\
runs += 1
print("log <b>line</b>")
table = np.ones((50_000, 1000), dtype=np.float64)
print("runs:", runs)"""
FIXED = HOG.replace("float64", "float32")
NOTEBOOK = {"load": LOAD, "limit": LIMIT, "hog": HOG}


def waiting_for(name):
    """A statement that ends when the test makes a file of this name, beside the notebook."""
    return f"while not __import__('os').path.exists({name!r}): __import__('time').sleep(0.02)"
