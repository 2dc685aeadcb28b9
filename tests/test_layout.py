import ast
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "platform"
# A part may import those before it, and itself.
LAYERS = [
    {"errors", "compiled"}, {"store", "capacity", "arguments"}, {"chatter"}, {"private_ray"},
    {"data"}, {"train"}, {"eval", "tune"},
    {"folder"}, {"cluster", "terminal", "tracking"},
    {"study"}, {"stages"}, {"api"}, {"cli", "served"}, {"__main__"},
]  # fmt: skip


def imports(path):
    """The top-level names that a module imports; the package's own begin with a dot."""
    folder = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in [node.module] if node.module else [alias.name for alias in node.names]:
                start = folder[: len(folder) - node.level + 1] if node.level else ()
                yield "." * bool(node.level) + (*start, *name.split("."))[0]


def test_the_package_s_folder_does_not_shadow_python_s_platform_module():
    assert not (PACKAGE / "__init__.py").exists()
    assert (ROOT / "ehrshift").resolve() == PACKAGE.resolve()


def test_every_subpackage_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {".".join(("ehrshift", *path.relative_to(PACKAGE).parts[:-1])) for path in PACKAGE.rglob("*.py")} == set(
        listed
    )


def test_imports_run_one_way():
    rank = {part: number for number, layer in enumerate(LAYERS) for part in layer}
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            assert name != "ehrshift", f"{path} must import relatively"
            assert not name.startswith(".") or name[1:] == own or rank[name[1:]] < rank[own], f"{path} imports {name}"


def test_only_the_thin_modules_import_ray_or_mlflow():
    users = {str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py") if {"ray", "mlflow"} & set(imports(path))}
    assert users == {
        "cluster.py",
        "private_ray.py",
        "data/parallel.py",
        "train/distributed.py",
        "tune/runner.py",
        "tracking.py",
    }


def test_importing_the_api_loads_no_heavy_library():
    program = "import sys, ehrshift.api; print(sorted({'ray', 'torch', 'mlflow', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"
