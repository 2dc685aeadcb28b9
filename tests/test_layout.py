import ast
import subprocess
import sys
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "platform"
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
# A room may import those before it, and itself.
ROOMS = [
    {"errors"}, {"runtime"}, {"data"}, {"train"}, {"eval", "tune"}, {"study"}, {"stages"}, {"commands"}, {"api"},
    {"cli", "served"}, {"__main__"},
]  # fmt: skip


def imports(module):
    """What a module imports, anywhere in it: the package's own modules, and the top-level names of others."""
    own, others = set(), set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            others |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            others.add(node.module.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            start = [*module.split(".")[: -node.level], *filter(None, [node.module])]
            own |= {".".join(start), *(".".join([*start, alias.name]) for alias in node.names)} & MODULES.keys()
    return own, others


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_the_package_s_folder_does_not_shadow_python_s_platform_module():
    assert not (PACKAGE / "__init__.py").exists()
    assert (ROOT / "ehrshift").resolve() == PACKAGE.resolve()


def test_every_subpackage_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {".".join(("ehrshift", *path.relative_to(PACKAGE).parts[:-1])) for path in PACKAGE.rglob("*.py")} == set(
        listed
    )


def test_imports_run_one_way_and_in_no_circle():
    rank = {room: number for number, rooms in enumerate(ROOMS) for room in rooms}
    for module in MODULES:
        own, others = imports(module)
        assert "ehrshift" not in others, f"{module} must import relatively"
        for imported in own:
            here, there = (name.partition(".")[0] for name in (module, imported))
            assert here == there or rank[there] < rank[here], f"{module} imports {imported}"
    order = list(TopologicalSorter({module: imports(module)[0] for module in MODULES}).static_order())
    assert order.index("runtime.store") < order.index("stages.run") < order.index("api")


def test_a_file_s_or_a_class_s_name_means_one_thing():
    assert repeated(path.name for path in MODULES.values() if path.name != "__init__.py") == []
    nodes = (node for path in MODULES.values() for node in ast.parse(path.read_text()).body)
    assert repeated(node.name for node in nodes if isinstance(node, ast.ClassDef)) == []


def test_only_the_thin_modules_import_ray_or_mlflow():
    assert {module for module in MODULES if {"ray", "mlflow"} & imports(module)[1]} == {
        *("runtime.cluster", "runtime.private_ray", "runtime.ray_data", "runtime.tracking"),
        *("train.distributed", "tune.launch"),
    }


def test_importing_the_api_loads_no_heavy_library():
    program = "import sys, ehrshift.api; print(sorted({'ray', 'torch', 'mlflow', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"
