"""Importing a project's code."""

import ast
import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from runwire.errors import StartupError
from runwire.graphs.loading.factories import GraphSource, source_of
from runwire.graphs.loading.project import Project, split_reference
from runwire.graphs.revival.classes import add_project_package


def load_graphs(projects: Iterable[Project]) -> dict[str, GraphSource]:
    """Import every graph of `projects`, by name. Raises StartupError."""
    sources: dict[str, GraphSource] = {}
    for project in projects:
        for entry in project.entries:
            if entry.name in sources:
                raise StartupError(
                    f"{sources[entry.name].origin} and {entry.reference} are both called "
                    f"{entry.name!r}. Give one another name, as in other={entry.reference}."
                )
            target = load_attribute(entry.reference, project)
            sources[entry.name] = source_of(target, entry.reference, entry.description)
    return sources


def load_attribute(reference: str, project: Project) -> object:
    """Import `file.py:attr` or `module:attr`, with the project's variables and dependencies."""
    place, attribute = split_reference(reference)
    is_file = place.endswith(".py") or "/" in place or "\\" in place
    file = (project.folder / place.replace("\\", "/")).resolve() if is_file else None
    if file and not (file.is_file() and file.suffix == ".py"):
        raise StartupError(f"Cannot load {reference}: there is no Python file {file}.")

    roots = _import_roots(project, file)
    sys.path[:0] = [str(root) for root in roots if str(root) not in sys.path]
    if file and not _is_package(file.parent) and file.parent not in roots:
        # Last, so that a graph's neighbour called `openai.py` does not hide that library.
        roots.append(file.parent)
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
    importlib.invalidate_caches()
    try:
        for name, value in project.env.items():
            os.environ.setdefault(name, value)
        module = _import_file(file, roots) if file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise StartupError(f"Cannot load {reference}: {_cause(error, roots)}") from error
    add_project_package(module.__name__)
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        raise StartupError(
            f"Cannot load {reference}: {place} has no attribute {attribute!r}."
        ) from None


def _import_roots(project: Project, file: Path | None) -> list[Path]:
    """The folders that imports would search, had the project been installed."""
    roots = []
    for folder in (project.folder.resolve(), *project.dependencies):
        roots += [folder, folder / "src"]
    package = [file.parent] if file and _is_package(file.parent) else []
    for folder in (*project.dependencies, *package):
        roots.append(next((up for up in (folder, *folder.parents) if not _is_package(up)), folder))
    return [root for root in dict.fromkeys(roots) if root.is_dir()]


def _import_file(file: Path, roots: list[Path]) -> ModuleType:
    """Import `file` under the name that the project's other modules know it by.

    It then runs once however it is reached, and its classes have the same name in every process,
    as checkpoints need.
    """
    nodes = ast.walk(ast.parse(file.read_bytes(), file))
    depth = max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)
    above = [root for root in roots if root in file.parents]
    for root in sorted(above, key=lambda root: (_is_package(root), -len(root.parts))):
        parts = file.relative_to(root).with_suffix("").parts
        if len(parts) > depth and _leads_to(parts[0], root) and "." not in "".join(parts):
            return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    return _import_aside(file, depth)


def _leads_to(name: str, root: Path) -> bool:
    """Whether importing the top-level `name` finds what `root` has under that name."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return False
    places = [*(spec.submodule_search_locations or ()), spec.origin] if spec else []
    return any(place and Path(place).with_suffix("") == root / name for place in places)


def _import_aside(file: Path, depth: int) -> ModuleType:
    """Import a file whose own name is taken, or whose relative imports need a package above it."""
    top = file.parents[max(depth - 1, 0)]
    package = "runwire_project"
    while package in sys.modules and list(sys.modules[package].__path__) != [str(top)]:
        package += "_"
    if package not in sys.modules:
        namespace = ModuleSpec(package, None, is_package=True)
        namespace.submodule_search_locations = [str(top)]
        sys.modules[package] = importlib.util.module_from_spec(namespace)

    name = ".".join((package, *file.parent.relative_to(top).parts, re.sub(r"\.", "_", file.stem)))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file, submodule_search_locations=None)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").exists()


def _cause(error: BaseException, roots: list[Path]) -> str:
    """The error, and the last line of the project's own code that led to it."""
    cause = f"{type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        ours = file.is_relative_to(Path(__file__).parents[1]) or "site-packages" in file.parts
        if not ours and any(root in file.parents for root in roots):
            cause += f" ({file}, line {frame.lineno})"
            break
    if isinstance(error, ModuleNotFoundError):
        cause += ". Install the project's dependencies in the environment that Runwire runs in."
    return cause
