"""The same notebook, written another way: with its code in files, or with other names, aliases and comments."""

import ast
import builtins
import itertools
import symtable

_IMPORT = ast.Import | ast.ImportFrom
_DEFINITION = ast.FunctionDef | ast.ClassDef
_COMMENTS = ("# see the glossary", "# loss.backward()", "# batch_size = 64", "# with torch.no_grad():", "# del x")
_modules = (f"moved{number}" for number in itertools.count())  # a kernel imports each name once


def into_files(cells):
    """Move what a person could move: the definitions that need no notebook variable, and the last cell's work.

    Returns the new cells, and the text of each file by its name.
    """
    bound = [name for cell in cells for statement in _statements(cell) for name in _bound(statement)]
    header, known, left, files, rewritten = [], set(vars(builtins)), set(), {}, []
    for number, cell in enumerate(cells, 1):
        module, moved, kept = next(_modules), [], []
        for statement in _statements(cell):
            names = _bound(statement)
            if isinstance(statement, _IMPORT) or (_is_constant(statement) and all(bound.count(n) == 1 for n in names)):
                header.append(ast.unparse(statement))
                known |= names
            elif isinstance(statement, _DEFINITION) and _read(statement) <= known | names:
                moved.append(statement)
                known |= names
                kept.append(ast.parse(f"from {module} import {statement.name}").body[0])
                continue
            else:
                known -= names
                left |= _read(statement) if _has_function(statement) else set()
            kept.append(statement)
        text = [*header, *map(ast.unparse, moved)]
        header += [f"from {module} import {statement.name}" for statement in moved]
        if number == len(cells) and kept and left.isdisjoint(name for one in kept for name in _bound(one)):
            function, cell = _as_function(module, kept, known, set(bound) & _bound_in(cells[:-1]))
            files[f"{module}.py"] = "\n".join([*text, function])
        elif moved:
            files[f"{module}.py"], cell = "\n".join(text), "\n".join(map(ast.unparse, kept)) + ";" * cell.endswith(";")
        rewritten.append(cell)
    return rewritten, files


def _as_function(module, statements, known, variables):
    body = [one for one in statements if not (isinstance(one, ast.ImportFrom) and one.module == module)]
    read_first, assigned = set(), set()
    for statement in body:
        read_first |= _read(statement) - assigned
        assigned |= _bound(statement) if isinstance(statement, ast.Assign) else set()
    inputs, outputs = ", ".join(sorted(read_first & variables - known)), ", ".join(sorted(assigned))
    function = ast.parse(f"def whole_cell({inputs}):\n    return {outputs}").body[0]
    function.body[:0] = body
    call = f"{outputs + ' = ' if outputs else ''}whole_cell({inputs})"
    return ast.unparse(function), f"from {module} import whole_cell\n{call}"


def respelt(cells, random):
    """Rename every variable, give every import another alias, and add comments. Returns the cells and the new names."""
    trees = [ast.parse(cell) for cell in cells]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    names |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias) and "." not in node.name}
    names |= {node.name for tree in trees for node in tree.body if isinstance(node, _DEFINITION)}
    names -= {"self"}
    new = {name: "".join(random.choices("bcdfghjkmpqvwxz", k=7)) for name in sorted(names)}
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = new.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = new.get(node.arg, node.arg)
        elif isinstance(node, ast.alias):
            node.asname = new.get(node.asname or node.name, node.asname)
    for node in (node for tree in trees for node in tree.body if isinstance(node, _DEFINITION)):
        node.name = new[node.name]
    lines = (ast.unparse(tree).splitlines() for tree in trees)
    return ["\n".join(f"{line}  {random.choice(_COMMENTS)}" for line in cell) for cell in lines], new


def _statements(cell):
    try:
        return ast.parse(cell).body
    except SyntaxError:  # it has a magic
        return []


def _table(statement):
    return symtable.symtable(ast.unparse(statement), "<cell>", "exec")


def _bound(statement):
    symbols = _table(statement).get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def _bound_in(cells):
    return {name for cell in cells for statement in _statements(cell) for name in _bound(statement)}


def _read(statement):
    """The globals that it reads, also from inside its functions."""
    tables = [_table(statement)]
    for table in tables:
        tables += table.get_children()
    read = {
        one.get_name() for table in tables for one in table.get_symbols() if one.is_global() and one.is_referenced()
    }
    changed = (node.target for node in ast.walk(statement) if isinstance(node, ast.AugAssign))
    return read | ({node.id for node in changed if isinstance(node, ast.Name)} & _bound(statement))


def _has_function(statement):
    return any(isinstance(node, _DEFINITION | ast.Lambda) for node in ast.walk(statement))


def _is_constant(statement):
    return isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant) and _bound(statement)
