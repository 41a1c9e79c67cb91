"""Turn a cell with magics into plain Python in which every character keeps its position."""

import re

# Cell magics whose body is Python that runs in the user's namespace.
PYTHON_CELL_MAGIC = re.compile(r"%%(time|capture|prun|memprofile)\b")

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_MAGIC = re.compile(
    r"""(?P<kept>[ \t]*) (?=[%!?,;/] | [\w.*]+\?\??[ \t]*(?:[\r\n]|\Z))
      | (?P<assigned>[ \t]*[\w.,()\[\]'" \t]+=[ \t]*) (?=[%!])""",
    re.VERBOSE,
)
_STATEMENT_MAGIC = re.compile(r"%(time|memprofile)(?=[ \t]+[^-\s%!])")
_REST_OF_MAGIC = re.compile(r"(?:[^\r\n]*\\(?:\r\n|\r|\n))*[^\r\n]*")
_TOKEN = re.compile(
    r"""\#[^\r\n]* | \\(?:\r\n|.) | \r\n | [][(){}\r\n]
      | '''(?:[^\\]|\\.)*?''' | \"\"\"(?:[^\\]|\\.)*?\"\"\"
      | '(?:[^'\\\r\n]|\\\r\n|\\.)*' | "(?:[^"\\\r\n]|\\\r\n|\\.)*" """,
    re.VERBOSE | re.DOTALL,
)


def split_lines(source: str) -> list[str]:
    """Lines with their endings, as Python counts them; `str.splitlines` also breaks at form feeds."""
    return _LINE.findall(source)


def header_length(lines: list[str]) -> int:
    """How many lines at the top of a cell are its `%%` magics, with the blank lines between them."""
    length = 0
    for number, line in enumerate(lines, 1):
        if line.startswith("%%"):
            length = number
        elif line.strip():
            break
    return length


def has_code_besides(source: str, *magics: str) -> bool:
    return any(line.strip() and not line.lstrip().startswith(("#", *magics)) for line in split_lines(source))


def line_of_magic(source: str, magic: str, argument: str) -> int | None:
    numbered = enumerate(split_lines(source), 1)
    return next((number for number, line in numbered if line.lstrip().startswith(magic) and argument in line), None)


def mask(source: str, *, reveal_statements: bool = True) -> str | None:
    """The cell with each magic replaced by a placeholder of the same length; None if its body is not Python."""
    lines = split_lines(source)
    header = lines[: header_length(lines)]
    if any(line.strip() and not PYTHON_CELL_MAGIC.match(line) for line in header):
        return None
    pieces = [line.replace("%%", "##", 1) for line in header]
    position = sum(map(len, header))
    while position < len(source):
        if magic := _MAGIC.match(source, position):
            pieces.append(magic[0])
            position = magic.end()
            timed = _STATEMENT_MAGIC.match(source, position)
            if timed and reveal_statements and magic["kept"] is not None:
                pieces.append("if 1:".ljust(len(timed[0])))
            else:
                pieces.append(_placeholder(rest[0] if (rest := _REST_OF_MAGIC.match(source, position)) else ""))
            position += len(pieces[-1])
        end = _end_of_logical_line(source, position)
        pieces.append(source[position:end])
        position = end
    return "".join(pieces)


def _placeholder(magic: str) -> str:
    """An expression that covers the same lines and columns."""
    if "\n" not in magic and "\r" not in magic:
        return "_" * len(magic)
    return "(" + re.sub(r"[^\r\n]", " ", magic[1:-1]) + ")"


def _end_of_logical_line(source: str, position: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(source, position):
        text = token[0]
        depth += (text in ("(", "[", "{")) - (text in (")", "]", "}"))
        if text in ("\n", "\r\n", "\r") and depth <= 0:
            return token.end()
    return len(source)
