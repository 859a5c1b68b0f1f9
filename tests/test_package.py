import ast
import subprocess
import sys
from pathlib import Path

import aadmc as am

PACKAGE = Path(am.__file__).parent
# Each layer imports only from the layers above it.
LAYERS = [
    {"core"},
    {"random", "market"},
    {"models", "products"},
    {"program"},
    {"backends"},
    {"engines"},
    {"plots"},
    {"calibration"},
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_each_layer_imports_only_from_those_above():
    for path in PACKAGE.glob("*/**/*.py"):
        own = path.relative_to(PACKAGE).parts[0]
        level = next(at for at, layer in enumerate(LAYERS) if own in layer)
        allowed = set().union({own}, *LAYERS[:level]) - (
            {"models", "products", "market"} if own == "backends" else set()
        )
        used = {name.split(".")[1] for name in imports(path) if name.startswith("aadmc.")}
        assert used <= allowed, path


def test_only_public_jax_names_are_imported():
    assert not [
        name for path in PACKAGE.rglob("*.py") for name in imports(path) if name.startswith(("jax._", "jaxlib"))
    ]


def test_importing_leaves_the_configuration_of_jax_alone():
    script = (
        "import jax; before = dict(jax.config.values); import aadmc; assert before.items() <= jax.config.values.items()"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
