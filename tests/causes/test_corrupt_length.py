import os
import time

import pytest

from nbmem.diagnose.facts.files.formats import npy_header, sniff
from nbmem.diagnose.facts.files.in_reach import File
from nbmem.diagnose.facts.files.length_fields import TFRECORD, RecordWalk, locate, walk_pickle, walk_records

SETUP = r"""
    import bz2, gzip, io, lzma, os, pickle, struct, zipfile, zlib
    from pathlib import Path
    import numpy as np
    from torch.utils.data import DataLoader, Dataset, IterableDataset

    def records(count, form="<Q", size=40):
        return b"".join(struct.pack(form, size) + bytes([65 + i % 26]) * size for i in range(count))

    def zipped(data):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("part", data)
        return buffer.getvalue()
"""
READER = """
    def read_all(path, opener=open):
        with opener(path, "rb") as stream:
            while prefix := stream.read(8):
                (size,) = struct.unpack("<Q", prefix)
                yield stream.read(size)
"""
SHARDS = """
    class Shards(IterableDataset):
        def __init__(self, folder):
            self.folder = folder

        def __iter__(self):
            for path in sorted(Path(self.folder).glob("*.bin")):
                yield from map(len, read_all(path))
"""
TFRECORDS = """
    from tfrecord import TFRecordWriter
    from tfrecord.torch.dataset import MultiTFRecordDataset, TFRecordDataset
    writer = TFRecordWriter("good.tfrecord")
    for i in range(20):
        writer.write({"label": (i, "int")})
    writer.close()
    good = Path("good.tfrecord").read_bytes()
"""


@pytest.fixture
def notebook(notebook, tmp_path):
    notebook.ok(SETUP, READER, f"before = os.getcwd()\nos.chdir({str(tmp_path)!r})")
    notebook.limit(200)
    yield notebook
    notebook.ok("os.chdir(before)")


def only_finding(notebook, source):
    (finding,) = notebook.fail(source)["findings"]
    assert (finding["cause"], finding["fixes"]) == ("corrupt-length", [])
    return finding


def test_tells_what_a_closed_file_really_is(notebook):
    for content, said in {
        "gzip.compress(records(9), mtime=2**30)": "gzip-compressed",
        "zlib.compress(records(9))": "zlib-compressed",
        "bz2.compress(records(9))": "bzip2-compressed",
        "lzma.compress(records(9))": "xz-compressed",
        "__import__('pyarrow').compress(records(9), 'zstd', asbytes=True)": "zstd-compressed",
        "zipped(records(9))": "a zip archive",
        "b'id,label\\n1,cat\\n'": "is text",
        "records(9, '>Q')": "as big-endian it is 40.",
        "records(3) + b'\\xff' * 8 + records(3)": "after 3 sound records, the length at byte 144 is 16.0 EiB",
    }.items():
        notebook.limit(None)
        notebook.ok(f"Path('data.bin').write_bytes({content})")
        finding = only_finding(notebook, "rows = list(read_all('data.bin'))")
        assert said in finding["summary"]
        assert finding["culprits"] == ["data.bin"]


def test_a_header_in_the_wrong_byte_order_that_makes_an_array_too_big(notebook):
    notebook.ok("Path('digits').write_bytes(struct.pack('>III', 100, 28, 28) + bytes(78400))")
    finding = only_finding(
        notebook,
        """
        with open("log.txt", "w") as log, open("digits", "rb") as f:
            log.write("started")
            n, rows, columns = struct.unpack("<III", f.read(12))
            images = np.zeros((n, rows, columns), np.uint8)
        """,
    )
    assert "`digits` is read in the wrong byte order" in finding["summary"]
    assert "as big-endian it is 100." in finding["summary"]


def test_a_length_that_a_helper_reads_and_no_variable_keeps(notebook):
    notebook.ok(r"Path('a`\n<b>').write_bytes(gzip.compress(records(9), mtime=2**30))")
    finding = only_finding(
        notebook,
        r"""
        def number(f):
            return int.from_bytes(f.read(8), "little")
        source = open("a`\n<b>", "rb")
        first = source.read(number(source))
        """,
    )
    assert finding["summary"].startswith("`a??<b>` is gzip-compressed")


def test_names_the_bad_shard_of_a_worker_and_leaves_the_rest_of_its_folder_alone(notebook, tmp_path):
    folder = tmp_path / "shards"
    (folder / "inner").mkdir(parents=True)
    os.mkfifo(folder / "pipe")
    (folder / "empty").touch()
    (folder / "gone").symlink_to("nowhere")
    (folder / "notes.txt").write_text("These shards were made on Monday.")
    notebook.ok(
        SHARDS,
        """
        for i in range(6):
            Path(f"shards/{i}.bin").write_bytes(records(5) + (b"\\x7f" * 20 if i == 4 else b""))
        """,
    )
    finding = only_finding(notebook, "sizes = list(DataLoader(Shards('shards'), num_workers=1))")
    assert finding["culprits"] == ["shards/4.bin"]
    assert "after 5 sound records" in finding["summary"]


@pytest.mark.parametrize(
    ("content", "workers", "said"),
    [
        ("gzip.compress(good, mtime=1_000_000_000)", 1, "gzip-compressed"),
        ("gzip.compress(good, mtime=1_800_000_000)", 1, "gzip-compressed"),  # raises OverflowError
        ("gzip.compress(good, mtime=1_000_000_000)", 0, "gzip-compressed"),
        ("good + b'\\x11' * 30", 1, "after 20 sound records"),
    ],
)
def test_tfrecord(notebook, content, workers, said):
    notebook.ok(TFRECORDS, f"Path('bad.tfrecord').write_bytes({content})")
    notebook.ok("both = MultiTFRecordDataset('{}.tfrecord', None, {'good': 0.5, 'bad': 0.5}, infinite=False)")
    finding = only_finding(notebook, f"for batch in DataLoader(both, num_workers={workers}):\n    pass")
    assert finding["culprits"] == ["bad.tfrecord"]
    assert said in finding["summary"]


def test_an_npy_file_that_is_shorter_than_its_header_says(notebook):
    notebook.ok("np.lib.format.open_memmap('cut.npy', 'w+', 'f4', (10**6, 100))\nos.truncate('cut.npy', 4096)")
    summary = only_finding(notebook, "x = np.load('cut.npy')")["summary"]
    assert "its header promises (1000000, 100) float32, which is 381 MiB, in a file of 4.0 KiB" in summary


@pytest.mark.parametrize("length", [2**40, 2**63 + 5])
def test_a_pickle_with_an_absurd_size(notebook, length):
    notebook.ok(rf"Path('m.pkl').write_bytes(b'\x80\x04]\x94\x8e' + struct.pack('<Q', {length}) + b'abc.')")
    finding = only_finding(notebook, "with open('m.pkl', 'rb') as f:\n    model = pickle.load(f)")
    assert "`m.pkl` is corrupt or cut short: the length at byte 5" in finding["summary"]


def test_does_not_blame_compression_that_the_reader_undoes(notebook):
    notebook.ok(r"Path('x.gz').write_bytes(gzip.compress(records(2) + b'\x11' * 20))")
    finding = only_finding(notebook, "rows = list(read_all('x.gz', gzip.open))")
    assert "`x.gz` is probably corrupt" in finding["summary"]


@pytest.mark.parametrize(
    "source",
    [
        "rows = list(read_all('big/0.bin'))",
        "rows = list(DataLoader(Shards('big'), num_workers=1))",
        "with open('big/0.bin', 'rb') as f:\n    (n,) = struct.unpack('<Q', f.read(8))\n    x = np.zeros((n, 9))",
    ],
)
def test_quiet_when_the_file_really_holds_that_much(notebook, source):
    notebook.ok(SHARDS, "os.mkdir('big')\nPath('big/0.bin').write_bytes(struct.pack('<Q', 2**29))")
    notebook.ok("os.truncate('big/0.bin', 2**29 + 8)")
    assert "corrupt-length" not in notebook.causes(source)


def test_an_overflow_that_allocates_nothing_gets_no_card(notebook):
    assert notebook.run("'abc'.split('b', 2**70)").error.startswith("OverflowError")
    assert notebook.record("last_incident") is None


@pytest.mark.parametrize("make", [lambda path: None, os.mkdir, os.mkfifo, lambda path: path.touch()])
def test_a_file_that_has_changed_since_it_was_found_is_harmless(tmp_path, make):
    make(tmp_path / "x")
    file, deadline = File(str(tmp_path / "x"), 100), time.monotonic() + 60
    assert (sniff(file), npy_header(file), locate(file, [2**40]), walk_pickle(file, deadline)) == ("", None, None, None)
    assert walk_records(file, [TFRECORD], deadline).sound is False


def test_gives_up_on_a_huge_file_at_the_deadline(tmp_path):
    with open(tmp_path / "zeros", "wb") as stream:
        stream.truncate(2**36)
    assert walk_records(File(stream.name, 2**36), [TFRECORD], time.monotonic() + 0.01) == RecordWalk()
