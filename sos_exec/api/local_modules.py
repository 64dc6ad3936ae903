"""Reading a program for what its workers will need."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator

from sos_exec.engine.calls.program import Modules


def names_of_main_block(tree: ast.Module) -> set[str]:
    """The functions and classes defined only when `__name__` is "__main__". They must travel by value."""
    blocks = [
        statement
        for statement in tree.body
        if isinstance(statement, ast.If)
        and any(
            isinstance(node, ast.Constant) and node.value == "__main__" for node in ast.walk(statement.test)
        )
    ]
    definitions = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    names = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
    for node in (node for block in blocks for node in ast.walk(block)):
        if isinstance(node, definitions):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def local_modules(tree: ast.Module, folder: str) -> Modules:
    """The modules below the program's folder that its import statements lead to, for hosts that lack them."""
    modules: Modules = {}
    wanted, seen = list(_imported(tree, "")), set()
    while wanted:
        name = wanted.pop()
        if name in seen or not name:
            continue
        seen.add(name)
        parent = name.rpartition(".")[0]
        wanted.append(parent)
        base = os.path.join(folder, *name.split("."))
        for path, is_package in ((os.path.join(base, "__init__.py"), True), (base + ".py", False)):
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    modules[name] = (path, file.read(), is_package)
                try:
                    wanted += _imported(ast.parse(modules[name][1]), name if is_package else parent)
                except (SyntaxError, ValueError):  # reported if the program really imports it
                    break
                break
    for name in list(modules):  # packages with no __init__.py
        while name := name.rpartition(".")[0]:
            modules.setdefault(name, (os.path.join(folder, *name.split("."), "__init__.py"), b"", True))
    return modules


def _imported(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")[: len(package.split(".")) + 1 - node.level] if node.level else []
            base = ".".join(filter(None, [*above, node.module]))
            yield from (f"{base}.{alias.name}" for alias in node.names)
