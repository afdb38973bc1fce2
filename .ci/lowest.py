"""Prints pip constraints that hold each dependency in pyproject.toml at the lowest version that it declares."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in requirements:
        name, bounded, versions = requirement.partition(">=")
        if bounded:
            print(f"{name}=={versions.split(',')[0]}")
