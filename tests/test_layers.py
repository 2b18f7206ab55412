"""Imports between the packages point one way."""

import ast

from tests.support.checkout import CHECKOUT

# From the lowest layer to the highest. A package may import only from the layers before its own.
LAYERS = [
    {"utils"},
    {"audio"},
    {"features"},
    {"model", "datasets", "correction"},
    {"inference", "history", "runs"},
    {"enrollment"},
    {"sinks"},
    {"config"},
    {"listener", "batch", "evaluation", "diagnostics"},
    {"quantization", "training"},
    {"export"},
    {"cli"},
]


def list_imported_packages(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return {module.split(".")[1] for module in modules if module.startswith("edge_asc.")}


def test_each_package_imports_only_from_lower_layers():
    lower_packages = set()
    violations = []
    for layer in LAYERS:
        for package in layer:
            root = CHECKOUT / "edge_asc"
            paths = [*root.glob(f"{package}.py"), *root.glob(f"{package}/**/*.py")]
            assert paths, package
            for path in paths:
                forbidden = list_imported_packages(path) - lower_packages - {package}
                violations += [f"{path.relative_to(root)} imports {name}" for name in forbidden]
        lower_packages |= layer
    assert violations == []
