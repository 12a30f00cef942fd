"""Prints each requirement of pyproject.toml that has a lower bound, pinned to that bound."""

import re
import tomllib
from itertools import chain
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = settings["project"]
needed = [*settings["build-system"]["requires"], *project["dependencies"]]
for requirement in chain(needed, *project["optional-dependencies"].values()):
    if bound := re.match(r"([\w.-]+)>=([\w.]+)", requirement):
        print(f"{bound[1]}=={bound[2]}")
    elif requirement in needed:
        raise SystemExit(f"{requirement} needs a lower bound")
