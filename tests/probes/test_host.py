"""The host's figures on systems that this is not: many cores, a sandbox, and macOS."""

import ctypes
import os
import sys
from types import SimpleNamespace

import pytest

from nbmem.guard.footprint import Footprint
from nbmem.probes import host, macos, workers
from nbmem.probes.host import HostProbe
from nbmem.probes.limits import LimitProbe
from nbmem.units import GIB, MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="starts from Linux's files")


@pytest.fixture
def status(monkeypatch):
    """Sizes in MiB for `/proc/self/status`. A reset puts the mark at the next of `excess` above the resident size."""
    sizes = SimpleNamespace(resident=100, mark=100, excess=[0])

    def reset(descriptor, text):
        sizes.mark = sizes.resident + (sizes.excess.pop(0) if sizes.excess[1:] else sizes.excess[0])

    def pread(*arguments):
        return b"\nVmHWM:\t%d kB\nVmRSS:\t%d kB\n" % (sizes.mark * 1024, sizes.resident * 1024)

    sizes.system = SimpleNamespace(**vars(os) | {"write": reset, "pread": pread, "cpu_count": lambda: 2})
    monkeypatch.setattr(host, "os", sizes.system)
    return sizes


def test_the_drift_of_many_cores_is_neither_a_rise_nor_a_reason_to_sample(status):
    status.system.cpu_count, status.excess = lambda: 128, [20]
    probe = HostProbe()
    assert probe.exact and probe.read().peak == 100 * MIB
    status.resident = 60
    assert probe.read().peak == 100 * MIB
    status.mark = 900
    assert probe.read().peak == 900 * MIB
    probe.close()


@pytest.mark.parametrize(("excess", "exact"), [([500], False), ([500, 0], True)])
def test_a_reset_that_is_ignored_is_told_from_a_thread_that_frees_memory(status, excess, exact):
    probe = HostProbe()
    status.excess = excess
    probe.reset_peak()
    assert (probe.exact, probe.read().peak) == (exact, 100 * MIB)
    probe.close()


class Usage(ctypes.Structure):
    """`rusage_info_v0` of macOS's `sys/resource.h`."""

    _NAMES = "user_time system_time idle_wkups interrupt_wkups pageins wired resident phys_footprint start exit"
    _fields_ = [("uuid", ctypes.c_uint8 * 16), *((name, ctypes.c_uint64) for name in _NAMES.split())]


@pytest.fixture
def swapping_mac(monkeypatch):
    """Each of its processes is charged 9 GiB, of which 1 GiB is resident."""

    def proc_pid_rusage(pid, version, buffer):
        assert (version, ctypes.sizeof(buffer)) == (0, ctypes.sizeof(Usage))
        usage = Usage.from_buffer(buffer)
        usage.resident, usage.phys_footprint = GIB, 9 * GIB
        return 0 if pid > 0 else -1

    monkeypatch.setattr(macos, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(macos, "_system_library", lambda: SimpleNamespace(proc_pid_rusage=proc_pid_rusage))


def test_on_macos_the_kernel_and_its_workers_count_with_their_footprints(swapping_mac, monkeypatch):
    probe = HostProbe()
    probe.close()  # as where there is no /proc
    assert probe.read().resident == 9 * GIB and not probe.exact
    monkeypatch.setattr(workers, "read_file", lambda path: b"\n")
    monkeypatch.setattr(workers, "_may_have_children", lambda: True)
    monkeypatch.setattr(workers, "_descendants", lambda: [11, 12])
    assert workers.WorkerProbe().read() == 18 * GIB
    assert macos.physical_footprint(-1) is None


def test_on_macos_the_footprint_counts_against_host_limit(swapping_mac, tmp_path):
    limits, footprint = LimitProbe(str(tmp_path)), Footprint()
    limits.host_limit = 8 * GIB
    footprint.close()  # as where there is no /proc
    assert (limits.tightest().name, limits.tightest().used, footprint.read()) == ("host_limit", 9 * GIB, 9 * GIB)
