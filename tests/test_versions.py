import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def by_name(lines):
    return {each.name: each for each in (Requirement(line) for line in lines if not line.startswith("#"))}


def test_every_dependency_has_one_exact_version_inside_its_range():
    ranges = by_name([*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["dev"]])
    pins = by_name((ROOT / "constraints.txt").read_text().splitlines())
    assert pins.keys() == ranges.keys()
    for name, pin in pins.items():
        (exact,) = pin.specifier
        assert (exact.operator, pin.url, "+" in exact.version) == ("==", None, False), name
        assert exact.version in ranges[name].specifier, name


def test_the_package_pins_nothing_and_states_every_lower_bound():
    for name, requirement in by_name(PROJECT["dependencies"]).items():
        assert {bound.operator for bound in requirement.specifier} - {"<", "!="} == {">="}, name
