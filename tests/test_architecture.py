"""Imports point one way, wherever in a file they stand. docs/architecture.md describes the layers."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = "zeek_bridge"

# Each may import only those on earlier lines.
LAYERS = (
    "release",
    "kernels errors wording state summary plain threads",
    "instructions",
    "texts",
    "settings logs clock",
    "features",
    "labels",
    "model",
    "evidence",
    "channels",
    "training incidents",
    "store",
    "triage",
    "pipeline reports",
    "service api",
    "evaluation cluster doctor",
    "cli",
)
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in (ROOT / PACKAGE).rglob("*.py")
}


def imports(source, package):
    """The modules that a source imports. Of libraries, only the top name."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            members = (f"{origin}.{alias.name}" for alias in node.names)
            names |= {member if member in FILES else origin for member in members}
    return {name if name in FILES else name.partition(".")[0] for name in names}


def layer(module):
    return module.split(".")[1]


@pytest.fixture(scope="module")
def graph():
    return {
        module: imports(file.read_text(), ".".join(file.relative_to(ROOT).parent.parts))
        for module, file in FILES.items()
    }


def test_late_and_relative_imports_are_seen():
    source = "def late():\n    import river.tree\n    from ..cli import app\n    from .folder import FORMAT"
    assert imports(source, "zeek_bridge.store") == {
        "river",
        "zeek_bridge.cli.app",
        "zeek_bridge.store.folder",
    }


def test_every_part_of_the_package_has_a_layer():
    assert {layer(module) for module in FILES if module != PACKAGE} == set(HEIGHT)


def test_imports_point_down(graph):
    upward = [
        f"{module} imports {other}"
        for module in FILES.keys() - {PACKAGE}
        for other in graph[module] & FILES.keys() - {PACKAGE}
        if layer(other) != layer(module) and HEIGHT[layer(other)] >= HEIGHT[layer(module)]
    ]
    assert not upward


def test_no_modules_import_each_other(graph):
    TopologicalSorter(graph).prepare()  # Raises a CycleError that names them.


def test_the_core_reaches_no_storage(graph):
    reached, pending = set(), {"zeek_bridge.pipeline.engine"}
    while pending:
        reached |= pending
        pending = {other for module in pending for other in graph.get(module, ())} - reached
    assert "zeek_bridge.training.pool" in reached
    assert not reached & {"sqlite3", "zeek_bridge.store.folder", "zeek_bridge.logs.tail.follower"}


def test_river_stays_behind_one_module(graph):
    assert {module for module in graph if "river" in graph[module]} == {"zeek_bridge.training.streams"}


def test_every_kernel_is_cached_by_release():
    direct = re.compile(r"from numba import .*njit|numba\.njit")
    assert {module for module, file in FILES.items() if direct.search(file.read_text())} == {
        "zeek_bridge.kernels"
    }


def test_all_sql_is_in_the_store():
    with_sql = {module for module, file in FILES.items() if re.search(r"\.execute\w*\(", file.read_text())}
    assert {layer(module) for module in with_sql} == {"store"}
