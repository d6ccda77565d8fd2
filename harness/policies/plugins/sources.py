"""The source files of a user's policy, found without running or importing them."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from importlib.util import find_spec, resolve_name
from pathlib import Path

# Formats that load into a library's opaque object, and so may be absent from a snapshot.
WEIGHT_SUFFIXES = (".onnx", ".gguf", ".h5", ".keras", ".tflite", ".engine", ".pkl", ".joblib")


class UserCode:
    """Tells the user's modules from libraries, which are identified by their versions instead."""

    def __init__(self, entry_module: str) -> None:
        self.user_packages = {"__main__", entry_module.partition(".")[0], *find_locally_built_packages()} - {"sdlm"}
        self.is_user_package = cache(self.classify_package)

    def includes_module(self, module_name: str | None) -> bool:
        return self.is_user_package((module_name or "builtins").partition(".")[0])

    def classify_package(self, package: str) -> bool:
        """Return whether the top-level `package` is the user's."""
        if package == "sdlm" or package in sys.stdlib_module_names:
            return False
        parts = {part for path in locate_module(package) for part in path.parts}
        return package in self.user_packages or bool(parts and not parts & {"site-packages", "dist-packages"})

    def follow_imports(self, module_names: set[str]) -> tuple[list[Path], dict[str, str]]:
        """Return the user's files that `module_names` can import, and the versions of the libraries that those import.

        Imports inside functions count, whether or not they have run.
        """
        sources, libraries, visited, pending = [], set[str](), set[str](), list(filter(None, module_names))
        while pending:
            if (name := pending.pop()) in visited:
                continue
            visited.add(name)
            if not self.includes_module(name):
                libraries.add(name.partition(".")[0])
                continue
            parent = name.rpartition(".")[0]
            pending += [parent] if parent else []
            for path in filter(Path.is_file, locate_module(name)):
                sources.append(path)
                pending += list_imports(path, package=name if path.stem == "__init__" else parent)
        libraries -= {"sdlm", *sys.stdlib_module_names}
        return sources, {name: library.version for name in libraries for library in distributions(name=name)}


def find_named_files(sources: list[Path], strings: set[str]) -> set[Path]:
    """Return the files that `strings` name, and the weight files that `sources` do. Native code opens files unseen."""
    constants = (node.value for path in sources for node in walk_source(path) if isinstance(node, ast.Constant))
    weight_names = {value for value in constants if isinstance(value, str) and value.endswith(WEIGHT_SUFFIXES)}
    directories = {Path.cwd(), *(path.parent for path in sources)}
    paths = (directory / text for text in weight_names | strings if len(text) < 1024 for directory in directories)
    return set(filter(os.path.isfile, paths))


def find_locally_built_packages() -> Iterator[str]:
    """Yield the packages installed from a directory or repository, whose code can change under one version."""
    for distribution in distributions():
        if distribution.origin and not hasattr(distribution.origin, "archive_info"):
            yield from (path.parts[0].removesuffix(".py") for path in distribution.files or ())


def locate_module(name: str) -> list[Path]:
    """Return the module's file and, for a package, its directories. The result is empty if there is no such module."""
    parent = name.rpartition(".")[0]
    if module := sys.modules.get(name):
        locations = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
    else:
        directories = [str(path) for path in locate_module(parent) if path.is_dir()] if parent else []
        spec = PathFinder.find_spec(name.rpartition(".")[2], directories) if parent else find_spec(name)
        locations = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return [Path(location) for location in locations if location]


def list_imports(path: Path, package: str) -> Iterator[str]:
    """Yield the absolute names that the import statements of `path` mention. Some are attributes and not modules."""
    for node in walk_source(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def walk_source(path: Path) -> Iterator[ast.AST]:
    with suppress(SyntaxError, ValueError):  # an extension module, or a broken one that is never imported
        yield from ast.walk(ast.parse(path.read_bytes()))
