import ast
import random

import pytest

from nbmem.records import Cell
from nbmem.source import excerpts
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.source.masking import mask, split_lines
from nbmem.source.names import calls, global_reads, last_binding
from nbmem.source.parsing import parse

FILLERS = [
    "# größe: 大 %magic",
    "",
    "größe = 'é' * 3  # naïve",
    'text = """one\n%not_a_magic\n  two"""',
    "!echo 'unclosed",
    "%config X.y = 1",
    "files = !ls \\\n  -l",
    "rest = (7\n  % 2\n  != 0)",
    "len?",
    "%time t = 1",
    "a = 1; b = 2",
    "formfeed = '\x0c'",
]


def editor(source):
    return Editor(parse(Cell(source)))


def random_cell(seed):
    """A loop with one call to change, amid awkward text."""
    rng = random.Random(seed)
    unit, newline = rng.choice(["  ", "    ", "\t"]), rng.choice(["\n", "\r\n"])
    before, inside, after = (rng.sample(FILLERS, rng.randrange(4)) for _ in range(3))
    body = [*inside, f"é = target('ü', {rng.choice(['size=8', '(x)', 'x,', '*rest'])})  # keep"]
    lines = [*rng.sample(["%%time"], rng.randrange(2)), *before, "for x in y:", *(unit + line for line in body), *after]
    return "\n".join(lines).replace("\n", newline) + rng.choice(["", newline]), unit, newline


def strings(parsed):
    return [node.value for node in ast.walk(parsed.tree) if isinstance(node, ast.Constant) and type(node.value) is str]


@pytest.mark.parametrize("seed", range(150))
def test_rewrites_parse_and_leave_all_other_text_untouched(seed):
    source, unit, newline = random_cell(seed)
    parsed = parse(Cell(source))
    assert len(mask(source)) == len(source)
    [call] = calls(parsed.tree, "target")

    changed = Editor(parsed).set_keyword(call, "size", "4").edit().source
    assert changed.replace("size=4", "size=8") == source or changed.replace(", size=4", "") == source

    wrapped = Editor(parsed).wrap([parsed.top_level(call)], "with quiet():").add_import("import q").edit().source
    after = parse(Cell(wrapped))
    assert isinstance(after.top_level(calls(after.tree, "target")[0]), ast.With)
    assert sorted(strings(after)) == sorted(strings(parsed))
    added = {f"with quiet():{newline}", f"import q{newline}"}
    kept = [line for line in split_lines(wrapped) if line not in added]
    assert all(new in (old, unit + old) for old, new in zip(split_lines(source), kept, strict=True))


@pytest.mark.parametrize("seed", range(50))
def test_an_excerpt_keeps_line_numbers_and_just_the_wanted_statements(seed):
    parsed = parse(Cell(random_cell(seed)[0]))
    for index in range(len(parsed.tree.body)):
        excerpt = parse(Cell(excerpts.without(parsed, parsed.tree.body[:index])))
        kept = [(node.lineno, excerpt.text(node)) for node in excerpt.tree.body if excerpt.text(node) != "()"]
        assert kept == [(node.lineno, parsed.text(node)) for node in parsed.tree.body[index:]]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("f(a, drop=1, b=2)", "f(a, b=2)"),
        ("f(drop=1, b=2)", "f(b=2)"),
        ("f((a), drop=1)", "f((a))"),
        ("f(a,  # why\n  drop=1,\n  b=2)", "f(a,  # why\n  \n  b=2)"),
    ],
)
def test_a_keyword_is_removed_with_its_comma(source, expected):
    changes = editor(source)
    assert changes.remove_keyword(calls(changes.parsed.tree)[0], "drop").edit().source == expected


def test_a_decorator_goes_innermost_and_a_suffix_binds_to_the_whole_expression():
    changes = editor("class A:\n\t@staticmethod\n\tdef f():\n\t\treturn a + b")
    function = changes.parsed.tree.body[0].body[0]
    source = changes.decorate(function, "quiet").append_to(function.body[0].value, ".item()").edit().source
    assert source == "class A:\n\t@staticmethod\n\t@quiet\n\tdef f():\n\t\treturn (a + b).item()"


def test_an_uncertain_edit_is_refused():
    changes = editor("a = 1; f(**options)")
    with pytest.raises(UnsafeEdit, match="shares its line"):
        changes.wrap(changes.parsed.tree.body[1:], "with quiet():")
    with pytest.raises(UnsafeEdit, match="arguments"):
        changes.set_keyword(calls(changes.parsed.tree)[0], "size", "4")


@pytest.mark.parametrize("source", ["%%bash\nls", "def broken(:", "x = 1\n" * 40_000])
def test_what_is_not_python_or_is_too_long_is_not_parsed(source):
    assert parse(Cell(source)) is None


def test_what_a_statement_reads_and_where_a_name_was_bound():
    cells = [Cell("def inner(model):\n    return model(data)", 1), Cell("data = 1\nouter = lambda: inner(net)", 2)]
    [statement] = parse(Cell("total += outer()")).tree.body
    assert global_reads(statement) == {"total", "outer"}
    assert last_binding(cells, "data").parsed.cell.count == 2
