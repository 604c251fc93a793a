"""The package's imports point one way, and a framework is imported only for its own models."""

import ast
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import fastanchors

PACKAGE = Path(fastanchors.__file__).parent


def imports(node):
    """All that run, inside functions too."""
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        yield node
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def import_graph():
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {name: set() for name in files}
    for name, path in files.items():
        home = name if path.stem == "__init__" else name.rpartition(".")[0]
        for node in imports(ast.parse(path.read_text())):
            for alias in node.names:
                base = alias.name
                if isinstance(node, ast.ImportFrom):
                    base = importlib.util.resolve_name("." * node.level + (node.module or ""), home)
                graph[name].add(inner if (inner := f"{base}.{alias.name}") in files else base)
    return graph


def test_there_is_no_cycle():
    graph = import_graph()
    assert "fastanchors.conventions" in graph["fastanchors.grid"]
    graphlib.TopologicalSorter(graph).prepare()


def test_compat_reaches_private_modules_through_one_of_its_own():
    def is_private(name):
        is_free = name.startswith("fastanchors.compat") or name == "fastanchors._takeover"
        return name.startswith("fastanchors.") and "._" in name and not is_free

    graph = import_graph()
    users = [name for name in graph if ".compat" in name and any(map(is_private, graph[name]))]
    assert users == ["fastanchors.compat._internals"]


def test_no_framework_comes_with_the_package():
    code = "import sys, fastanchors; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True)
    heavy = {*fastanchors._frameworks.MODULES, "torch._dynamo", "onnx", "onnxscript", "sympy"}
    assert not heavy & set(loaded.split())
