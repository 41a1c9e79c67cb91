"""An absurd size was read from a file.

**Evidence.** The failing line allocates by a length that was decoded from a file, and the file is shorter than that
length. nbmem follows the lengths of the records, of a pickle or of a `.npy` header, without reading the data. The
file's first bytes tell whether it is really gzip, zlib, zip, bzip2, xz, zstd or text, and the length itself whether the
byte order is wrong. A worker's variables are lost with it, so there nbmem checks the files that the dataset names.

**Fix.** The card names the file and says how to open it, or that it must be fetched or written again. More memory, a
smaller batch and fewer workers cannot help, so that advice is left out.
"""

from nbmem.diagnose.facts.files.bad_lengths import CODECS, BadLength
from nbmem.diagnose.facts.record import Facts
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes, format_shape, listed, plural

_HEADER = 64  # a wrong byte order shows in the first length; a later one is damage
_IS_INSTEAD = {
    "zip": "a zip archive",
    "npy": "a .npy array",
    "text": "text",
    "html": "a web page",
    "lfs-pointer": "a Git LFS pointer",
}
_OPENERS = {
    "gzip": 'gzip.open({path!r}, "rb")',
    "bzip2": 'bz2.open({path!r}, "rb")',
    "xz": 'lzma.open({path!r}, "rb")',
    "zstd": 'zstandard.open({path!r}, "rb")',
    "zlib": "io.BytesIO(zlib.decompress(pathlib.Path({path!r}).read_bytes()))",
    "zip": "zipfile.ZipFile({path!r}).extractall()",
}
_REMEDIES = {
    "npy": "Read it with `np.load`.",
    "text": "Check that this is the file you meant, or read it as text.",
    "html": "The download saved a page instead of the data; fetch the file again.",
    "lfs-pointer": "Fetch the data with `git lfs pull`.",
}


def judge(facts: Facts) -> Finding | None:
    if not facts.bad_lengths:
        return None
    first, *others = facts.bad_lengths
    summary, advice = _explain(first)
    if others:
        names = listed([other.file.label for other in others])
        summary += f" A bad length is also in {names}." if first.field or first.header else f" It may also be {names}."
    return Finding(
        "corrupt-length",
        summary,
        culprits=tuple(bad.file.label for bad in facts.bad_lengths),
        advice=(advice,),
        bytes=first.claimed,
        explains_size=True,
    )


def _explain(bad: BadLength) -> tuple[str, Advice]:
    name, field = f"`{bad.file.label}`", bad.field
    sizes = f"{format_bytes(bad.claimed)}, in a file of {format_bytes(bad.file.size)}"
    again = Advice("Fetch or write the file again.")
    if header := bad.header:
        promise = f"its header promises {format_shape(header.shape)} {header.dtype}, which is {sizes}"
        return f"{name} is cut short or corrupt: {promise}.", again
    if field is None:
        length = f"is {sizes}" if bad.claimed else f"cannot be right, as the file is only {format_bytes(bad.file.size)}"
        return (
            f"{name} is probably corrupt, or not laid out as its reader expects: a length read from it {length}.",
            Advice("Check the reader against the code that wrote the file, and any index against the file."),
        )
    if bad.content:
        what = _IS_INSTEAD.get(bad.content, f"{bad.content}-compressed")
        expected = "a pickle" if bad.reader == "pickle" else "plain records"
        taken = (
            f"its first {field.width} bytes" if field.offset == 0 else f"the {field.width} bytes at {field.offset:,}"
        )
        return f"{name} is {what} but is read as {expected}: {taken}, taken as a length, come to {sizes}.", _opening(
            bad
        )
    if (
        bad.reader == "records"
        and not field.records_before
        and field.offset < _HEADER
        and field.swapped < bad.file.size
    ):
        right, sign = ("big", ">") if field.order == "little" else ("little", "<")
        return (
            f"{name} is read in the wrong byte order: as {field.order}-endian, the length at byte {field.offset} is "
            f"{sizes}; as {right}-endian it is {field.swapped:,}.",
            Advice(f'Read its numbers as {right}-endian: `"{sign}"` in a format, or `"{right}"` in `int.from_bytes`.'),
        )
    after = f"after {plural(field.records_before, 'sound record')}, " if field.records_before else ""
    return f"{name} is corrupt or cut short: {after}the length at byte {field.offset:,} is {sizes}.", again


def _opening(bad: BadLength) -> Advice:
    if bad.content not in CODECS:
        return Advice(_REMEDIES[bad.content])
    if bad.reader != "tfrecord":
        return Advice("Decompress it first.", _OPENERS[bad.content].format(path=bad.file.path))
    if bad.content == "gzip":
        return Advice("Tell the reader that it is compressed.", 'compression_type="gzip"')
    return Advice("Decompress it first: the `tfrecord` package reads only plain and gzip files.")
