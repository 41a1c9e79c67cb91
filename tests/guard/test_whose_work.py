"""Which process, and which line, took the memory."""

import os
import tempfile

import pytest

from tests.guard.support import allow, linux_only, stopped

pytestmark = linux_only

GROW = """
import multiprocessing, subprocess
from concurrent.futures import ProcessPoolExecutor, as_completed
fork = multiprocessing.get_context("fork")
def grow(_=None, seconds=20):
    trickle(kept := [], 330)
    time.sleep(seconds)
"""
HOG = "import time; kept = b'x' * (330 << 20); time.sleep(0.7)"


@pytest.fixture
def shm_file():
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        if (disk := os.statvfs(file.name)).f_bavail * disk.f_frsize < 2**29:
            pytest.skip("/dev/shm is too small")
        yield file.name


@pytest.mark.parametrize("command", ['exec {python} -c "{hog}"', '{python} -c "{hog}" && true'])
def test_a_background_job_and_its_children_are_named_and_never_signalled(tight, command):
    script = f"'read go; ' + {command!r}.format(python=sys.executable, hog={HOG!r})"
    tight.ok(GROW + f"job = subprocess.Popen({script}, shell=True, stdin=subprocess.PIPE)")
    reply = tight.ok("time.sleep(0.1)\njob.communicate(b'\\n')\nassert job.returncode == 0")
    assert "Memory is running short because process" in reply.text


def test_a_process_that_the_cell_starts_is_ended(tight):
    reply = stopped(tight, f"import subprocess\nsubprocess.run([sys.executable, '-c', {HOG!r} + '; time.sleep(20)'])")
    assert "1 worker had to be ended" in reply.error


@pytest.mark.parametrize(
    ("making", "waiting"),
    [
        ("pool = fork.Pool(1)", "pool.map(grow, [0])"),
        ("pool = fork.Pool(1)", "list(pool.imap(grow, [0]))"),
        ("pool = ProcessPoolExecutor(1, fork)\npool.submit(int).result()", "list(pool.map(grow, [0]))"),
        ("pool = ProcessPoolExecutor(1, fork)\npool.submit(int).result()", "next(as_completed([pool.submit(grow)]))"),
    ],
)
def test_the_workers_of_an_older_pool_are_ended_if_the_cell_waits_on_it(tight, making, waiting):
    tight.ok(GROW + making)
    assert "1 worker had to be ended" in stopped(tight, f"ready = True\n{waiting}").error
    assert tight.record("last_incident")["line"] == waiting
    tight.ok("pool.terminate() if hasattr(pool, 'terminate') else pool.shutdown()")


def test_a_pool_in_the_background_is_spared_while_the_cell_waits_on_another(tight):
    tight.ok(GROW + "busy, idle = fork.Pool(1), fork.Pool(1)")
    tight.ok("task = busy.apply_async(grow, (0, 0.3))\nwhile not task.ready():\n    idle.apply(time.sleep, (0.05,))")
    tight.ok("busy.terminate()\nidle.terminate()")


def test_the_workers_that_joblib_keeps_between_calls_are_the_cells(kernel):
    pytest.importorskip("joblib")
    kernel.ok(
        """
        import time, joblib
        canary = 7
        def grow(mib):
            kept = b"x" * (mib << 20)
            time.sleep(20 if mib else 0)
        joblib.Parallel(2)(joblib.delayed(grow)(0) for _ in range(2))
        """
    )
    allow(kernel, 250)
    stopped(kernel, "joblib.Parallel(2)([joblib.delayed(grow)(330)])")
    assert "It ended 1 worker" in " ".join(kernel.record("last_incident")["notes"])


def test_an_older_fork_server_starts_processes_for_the_cell(kernel):
    kernel.ok(
        """
        import multiprocessing
        canary = 7
        def run(code):
            process = multiprocessing.get_context("forkserver").Process(target=exec, args=(code,))
            process.start()
            process.join()
        run("")
        """
    )
    allow(kernel, 200)
    assert "1 worker had to be ended" in stopped(kernel, f"run({HOG + '; time.sleep(20)'!r})").error


def test_the_persistent_workers_of_a_loader_are_the_cells(kernel):
    kernel.ok(
        """
        import time, torch
        canary = 7
        def collate(rows):
            kept = b"x" * (rows[0] << 20)
            time.sleep(20 if rows[0] else 0)
            return 0
        order = [0]
        loader = torch.utils.data.DataLoader(
            range(400), sampler=order, collate_fn=collate, num_workers=1, persistent_workers=True,
            multiprocessing_context="fork",
        )
        list(loader)
        """
    )
    allow(kernel, 200)
    stopped(kernel, "order[0] = 330\nlist(loader)")
    assert "It ended 1 worker" in " ".join(kernel.record("last_incident")["notes"])


@pytest.mark.parametrize(
    "code",
    [
        "with open(path, 'wb') as file:\n    for _ in range(400):\n        file.write(bytes(1 << 20))\ntime.sleep(20)",
        "import subprocess\nsubprocess.run(f'exec head -c 400M /dev/zero > {path}', shell=True)",
    ],
)
def test_writing_to_shared_memory_is_stopped(tight, shm_file, code):
    tight.ok(f"path = {shm_file!r}")
    allow(tight, 100)
    stopped(tight, code)


@pytest.mark.parametrize("recording", [True, False])
def test_a_stop_names_the_line_that_took_the_memory_and_not_the_one_that_it_landed_on(tight, recording):
    tight.ok(f"%config NbMem.black_box = {recording}", "import mmap\na = np.frombuffer(mmap.mmap(-1, 400 << 20), 'u1')")
    stopped(tight, "ready = True\na[:] = 1\ntime.sleep(20)")
    incident = tight.record("last_incident")
    tight.ok("%config NbMem.black_box = True")
    assert incident["line"] == "a[:] = 1" and incident["location"].endswith("line 2")
    assert "sleep" not in str(incident["findings"])


def test_a_stop_whose_line_is_not_known_shows_the_cell(tight):
    code = "__import__('threading').Thread(target=trickle, args=([],)).start()\ntime.sleep(20)"
    assert f"at a line that is not known:\n{code}" in stopped(tight, code).text
    assert tight.record("last_incident")["line"] == ""
