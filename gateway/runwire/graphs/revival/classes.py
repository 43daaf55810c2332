"""Finding the class that a stored value names, and telling the project's from a library's."""

import importlib
import re
import sys
import sysconfig
from collections.abc import Iterable
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_INSTALLED = {"site-packages", "dist-packages"}

_project_packages: set[str] = set()
_declared: set[tuple[str, ...]] = set()


class Refused(Exception):
    """A stored value asks for something that no serializer would have written."""


def add_project_package(module: str) -> None:
    """This module's package is a project's own, even if it is installed as a library is."""
    _project_packages.add(_package_of(module))


def declare(classes: Iterable[tuple[str, ...]]) -> None:
    """A graph's state is annotated with these, each given as its module and its name."""
    _declared.update(classes)


def is_own(cls: type) -> bool:
    """Whether the project wrote it, or has asked for it in a graph's state."""
    if (cls.__module__, cls.__name__) in _declared:
        return True
    module = cls.__module__
    return module == "__main__" or _is_projects(module, _file_of_loaded(module))


def find(module: str, name: str) -> object:
    """What has that name, or None. Raises `Refused` rather than import a stranger.

    A node may import a module as it runs, so after a restart a checkpoint can be first to need it.
    """
    if module not in sys.modules:
        file = _file_of(module)
        if file is None or not _defines_class(file, name):
            return None
        if not _may_import(module, file):
            raise Refused("its module is not one that the project imports")
    try:
        # This also waits for another thread that is importing it.
        return vars(importlib.import_module(module)).get(name)
    except ImportError:
        return None


def _may_import(module: str, file: str) -> bool:
    if module.endswith(".__main__"):
        return False
    package = _package_of(module)
    return package in sys.modules or _is_projects(module, file) or _project_imports(package)


def _project_imports(package: str) -> bool:
    statement = rf"^\s*(from|import)\s+{re.escape(package)}\b"
    files = {module: _file_of_loaded(module) for module in list(sys.modules)}
    own = (file for module, file in files.items() if _is_projects(module, file))
    return any(_has_line(str(file), statement) for file in own)


def _defines_class(file: str, name: str) -> bool:
    """By a `class` statement, or as in `Point = namedtuple("Point", …)`."""
    name = re.escape(name)
    return _has_line(file, rf"""^\s*(class {name}\b|{name} *= *[\w.]+\(\s*["']{name}["'])""")


def _has_line(file: str, pattern: str) -> bool:
    try:
        return bool(re.search(pattern, Path(file).read_text(errors="replace"), re.MULTILINE))
    except OSError:
        return False


def _file_of_loaded(module: str) -> str | None:
    """Not by `getattr`, which can make a lazy module load."""
    file: str | None = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return file


def _file_of(module: str) -> str | None:
    spec = _spec_of(module) if all(map(str.isidentifier, module.split("."))) else None
    return spec.origin if spec and spec.has_location else None


def _spec_of(module: str) -> ModuleSpec | None:
    """`find_spec` would import the packages above the module."""
    parent, _, last = module.rpartition(".")
    if not parent or parent in sys.modules:
        is_inside_a_module = parent and not hasattr(sys.modules[parent], "__path__")
        return None if is_inside_a_module else find_spec(module)
    above = _spec_of(parent)
    folders = list(above.submodule_search_locations or ()) if above else []
    return PathFinder.find_spec(last, folders) if folders else None


def _is_projects(module: str, file: str | None) -> bool:
    if file is None:
        return False
    return _package_of(module) in _project_packages or not _is_installed(file)


@lru_cache(1000)
def _is_installed(file: str) -> bool:
    path = Path(file)
    return path.is_relative_to(_STANDARD_LIBRARY) or not _INSTALLED.isdisjoint(path.parts)


def _package_of(module: str) -> str:
    return module.partition(".")[0]
