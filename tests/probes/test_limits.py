"""Limits, read from copies of the files that each kind of system has."""

import pytest

from nbmem.probes.limits import LimitProbe
from nbmem.units import GIB, format_bytes, parse_bytes

V1 = "30 20 0:25 {root} {mount} rw - cgroup cgroup rw,memory\n"
V2 = "31 20 0:26 {root} {mount} rw - cgroup2 cgroup2 rw\n"


@pytest.fixture
def system(tmp_path):
    def build(cgroup="", mounts="", root="/", swap=0, proc=(), **groups):
        mount = tmp_path / "c group"
        files = {
            "self/cgroup": cgroup,
            "self/mountinfo": mounts.format(root=root, mount=str(mount).replace(" ", "\\040")),
            "self/status": f"RssAnon: {2**20} kB\nRssShmem: {2**20} kB\nRssFile: {2**22} kB\n",
            "meminfo": f"MemTotal: {2**26} kB\nMemAvailable: {2**25} kB\n"
            f"SwapTotal: {swap << 20} kB\nSwapFree: {swap << 20} kB\n",
        }
        files.update(proc)
        for folder, values in groups.items():
            path = f"c group/{folder.replace('top', '').replace('_', '/')}"
            files |= {f"{path}/memory.{name}": str(value) for name, value in values.items()}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return LimitProbe(str(tmp_path))

    return build


def tightest(probe, workers=0):
    limit = probe.tightest(workers)
    return limit.name, limit.total / GIB, limit.used / GIB


def test_ram_counts_swap(system):
    assert tightest(system()) == ("RAM", 64, 32)
    assert tightest(system(swap=8)) == ("RAM and swap", 72, 32)


def test_a_capped_ancestor_binds_an_unlimited_group_and_cache_does_not_count(system):
    stat = f"anon 1\nfile 9\nactive_file {GIB}\ninactive_file {2 * GIB}\n"
    probe = system(
        "0::/job/step\n",
        V2,
        job={"max": 8 * GIB, "current": 7 * GIB, "stat": stat},
        job_step={"max": "max", "current": 1},
    )
    assert tightest(probe) == ("cgroup", 8, 4)


def test_a_container_sees_its_own_v1_group_at_the_top_of_the_mount(system):
    group = {"limit_in_bytes": 4 * GIB, "usage_in_bytes": 3 * GIB, "stat": f"total_inactive_file {GIB}"}
    assert tightest(system("4:memory:/docker/a\n0::/\n", V2 + V1, root="/docker/a", top=group)) == ("cgroup", 4, 2)


def test_v1_writes_no_limit_as_a_huge_number(system):
    assert tightest(system("4:memory:/\n", V1, top={"limit_in_bytes": 2**63 - 4096, "usage_in_bytes": 1}))[0] == "RAM"


@pytest.mark.parametrize(("allowed", "total"), [(0, 4), (GIB, 5), ("max", 12)])
def test_a_group_gets_the_swap_that_it_is_allowed(system, allowed, total):
    group = {"max": 4 * GIB, "current": GIB, "swap.max": allowed, "swap.current": 0}
    assert tightest(system("0::/\n", V2, swap=8, top=group)) == ("cgroup", total, 1)


def test_a_groups_total_and_margin_stay_the_same_as_its_swap_fills(system):
    group = {"max": 4 * GIB, "current": 4 * GIB, "swap.max": 2 * GIB, "swap.current": GIB}
    assert tightest(system("0::/\n", V2, swap=8, top=group)) == ("cgroup", 6, 5)


def test_v1_limits_memory_and_swap_together(system):
    group = {"limit_in_bytes": 4 * GIB, "usage_in_bytes": 2 * GIB, "memsw.limit_in_bytes": 6 * GIB}
    assert tightest(system("4:memory:/\n", V1, swap=8, top=group | {"stat": f"total_swap {GIB}"})) == ("cgroup", 6, 3)


def test_a_group_with_no_swappiness_gets_no_swap(system):
    group = {"limit_in_bytes": 4 * GIB, "usage_in_bytes": GIB, "swappiness": 0, "max": 4 * GIB, "current": GIB}
    assert tightest(system("4:memory:/\n", V1, swap=32, top=group)) == ("cgroup", 4, 1)
    assert tightest(system("0::/\n", V2, swap=32, proc={"sys/vm/swappiness": "0\n"}, top=group)) == ("cgroup", 4, 1)


def test_colabs_group_lies_outside_the_namespace_and_has_a_mount_of_its_own(system):
    mounts = (
        "936 935 0:27 / {mount}/container ro - cgroup2 cgroup rw\n"
        "945 940 0:27 /../../jupyter-children {mount}/children ro - cgroup2 cgroup2 rw\n"
    )
    children = {"max": 12 * GIB, "current": GIB, "events": "oom 3\noom_kill 2\n"}
    probe = system("0::/../../jupyter-children\n", mounts, container={"max": GIB, "current": 1}, children=children)
    assert tightest(probe) == ("cgroup", 12, 1)
    assert [group.oom_kills() for group in probe.cgroups] == [2]


@pytest.mark.parametrize(
    ("high", "most", "limit"),
    [(4 * GIB, "max", ("memory.high", 4, 1)), (4 * GIB, 2 * GIB, ("cgroup", 2, 1)), ("max", "max", ("RAM", 64, 32))],
)
def test_the_point_at_which_a_group_is_throttled_is_a_limit(system, high, most, limit):
    assert tightest(system("0::/\n", V2, top={"high": high, "max": most, "current": GIB})) == limit


def test_v1_tells_the_limit_of_an_ancestor_outside_the_container(system):
    group = {"limit_in_bytes": 2**63 - 4096, "usage_in_bytes": GIB, "stat": f"hierarchical_memory_limit {4 * GIB}"}
    assert tightest(system("4:memory:/pod/a\n", V1, root="/pod/a", top=group)) == ("cgroup", 4, 1)


def test_cached_file_names_do_not_count_in_v1(system):
    group = {"limit_in_bytes": 4 * GIB, "usage_in_bytes": 3 * GIB, "kmem.usage_in_bytes": 2 * GIB}
    assert tightest(system("4:memory:/\n", V1, top=group)) == ("cgroup", 4, 1)


@pytest.mark.parametrize(
    ("options", "swap", "total"),
    [
        ("-r 3600", 0, 57.6),
        ("-m 25,5", 0, 48),
        ("-m25 -M 1048576", 0, 63),
        ("-m 25 -s 50", 8, 52),
        ("-m 25 -s 100", 8, 56),
    ],
)
def test_earlyoom_lowers_the_machines_limit(system, options, swap, total):
    proc = {"612/comm": "earlyoom\n", "612/cmdline": f"/usr/bin/earlyoom {options} ".replace(" ", "\0")}
    assert tightest(system(swap=swap, proc=proc)) == ("earlyoom", pytest.approx(total), 32)


def test_mapped_files_do_not_count_on_gvisor(system):
    probe = system(proc={"self/status": f"VmSize:\t{2**24} kB\nVmRSS:\t{2**23} kB\nVmData:\t{2**20} kB\n"})
    probe.host_limit = 7 * GIB
    assert tightest(probe) == ("host_limit", 7, 1)


def test_declared_limits_count_the_kernel_and_its_workers_without_mapped_files(system, monkeypatch):
    probe = system()
    monkeypatch.setenv("MEM_LIMIT", str(6 * GIB))
    assert tightest(probe, GIB) == ("MEM_LIMIT", 6, 3)
    monkeypatch.setenv("MEM_LIMIT", "plenty")
    probe.host_limit = 7 * GIB
    assert tightest(probe, GIB) == ("host_limit", 7, 3)


def test_without_proc_files_psutil_answers(tmp_path):
    probe = LimitProbe(str(tmp_path / "absent"))
    probe.host_limit = 2**50
    machine, *_, declared = probe.read()
    assert 0 < machine.used < machine.total and 0 < declared.used < machine.total


@pytest.mark.parametrize(("text", "size"), [("1.5 GiB", 3 << 29), ("2Gi", 2 << 30), ("500mb", 5 * 10**8), ("512", 512)])
def test_sizes_are_parsed(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize(
    ("size", "text"), [(0, "0 B"), (392 << 20, "392 MiB"), (GIB - 1, "1.0 GiB"), (None, "unknown")]
)
def test_sizes_are_formatted(size, text):
    assert format_bytes(size) == text
