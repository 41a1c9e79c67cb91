"""One file of adapters for each library. None of them imports its library."""

from nbmem.holders.adapters import (
    arrow,
    autograd,
    cupy,
    jax,
    matplotlib,
    numpy,
    pandas,
    polars,
    scipy,
    tensorflow,
    torch,
)

ADAPTERS = tuple(
    adapter
    for library in (numpy, torch, autograd, pandas, scipy, arrow, polars, cupy, jax, tensorflow, matplotlib)
    for adapter in library.ADAPTERS
)
