import pytest

from nbmem.holders.graph import Root
from nbmem.holders.scanning import scan

MIB = 2**20


def scanned(**variables):
    """The rows of these variables, without those of figures that other tests left open."""
    found = scan([Root(name, value, "variable") for name, value in variables.items()], seconds=30)
    return type(found)(tuple(row for row in found if not row.hidden), found.notes)


def row(found, *roots, place="host"):
    (match,) = (each for each in found if set(each.roots) == set(roots) and each.place == place)
    return match


def total(found, place="host"):
    return sum(each.bytes for each in found.at(place))


def about(size, within=0.02):
    return pytest.approx(size, rel=within)
