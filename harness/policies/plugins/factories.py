"""From the option `policy` to the user's factory."""

import inspect
import re
import sys
from dataclasses import dataclass, field
from functools import partial
from importlib import invalidate_caches
from importlib.metadata import EntryPoint, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, NamedTuple

from sdlm.errors import InputError

from .adapters import find_policy_method
from .config import ENTRY_POINT_GROUP, PolicyObject
from .sources import locate_module

IMPORT_ERRORS = (ImportError, AttributeError, ValueError, SyntaxError)


class Factory(NamedTuple):
    name: str  # in settings and tables; it has no directory, so that the file can move
    reference: str  # in stored options, from which `find_factory` finds it again
    module: str
    target: Any  # the factory, or with `is_instance` the policy itself
    variable: str  # the name of `target` in the fingerprint
    is_instance: bool = False


@dataclass
class ImportDirectory:
    """The directory of the current policy file, which is first on `sys.path`, as it is for a script."""

    path: Path | None = None
    earlier_modules: set[str] = field(default_factory=set)

    def switch_to(self, path: Path | None) -> None:
        """Forget the modules imported from the previous directory, since `path` may have others of the same names."""
        if path == self.path:
            return
        if self.path:
            new_modules = sys.modules.keys() - self.earlier_modules
            packages = {name for name in new_modules if "." not in name and self.has_module(name)}
            for name in (name for name in new_modules if name.partition(".")[0] in packages):
                del sys.modules[name]
            if str(self.path) in sys.path:
                sys.path.remove(str(self.path))
        self.path, self.earlier_modules = path, set(sys.modules)
        sys.path[:0] = [str(path)] if path else []
        invalidate_caches()

    def has_module(self, name: str) -> bool:
        return inspect.ismodule(sys.modules[name]) and any(path.parent == self.path for path in locate_module(name))


_import_directory = ImportDirectory()


def find_factory(policy: str | PolicyObject) -> Factory:
    if isinstance(policy, PolicyObject):
        return describe_object(policy.value)
    if policy.startswith("<"):
        raise InputError(f"The policy {policy} was a Python object. Pass that object to `evaluate` as `policy`.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    location, _, attribute = policy.rpartition(":")
    if location.endswith(".py") and (Path(location).is_file() or "/" in location or not Path(location[:-3]).is_dir()):
        path = Path(location).expanduser().resolve()
        name, reference = f"{import_file(path)}:{attribute}", f"{path}:{attribute}"
    else:
        name = reference = policy
        _import_directory.switch_to(None)
    entry_point = find_entry_point(name)
    try:
        return Factory(name, reference, entry_point.module, entry_point.load(), entry_point.value)
    except IMPORT_ERRORS as error:
        remedy = "Install its module, or run from its directory." if name == reference else "Check the factory's name."
        raise InputError(f"Could not load the policy {policy}: {error}. {remedy}") from error


def find_entry_point(name: str) -> EntryPoint:
    if ":" not in name:
        return entry_points(group=ENTRY_POINT_GROUP)[name]
    try:
        return EntryPoint(name, name, ENTRY_POINT_GROUP)
    except ValueError as error:
        raise InputError(
            f"Could not load the policy {name}: it must have the form module:factory or file.py:factory."
        ) from error


def import_file(path: Path) -> str:
    """Import the Python file `path` as a top-level module, and return the module's name."""
    if not path.is_file():
        raise InputError(f"Could not load the policy: there is no file {path}. Check --policy.")
    _import_directory.switch_to(path.parent)
    name = re.sub(r"\W", "_", path.stem)
    if name in sys.modules and path in map(Path.resolve, locate_module(name)):
        return name
    if name in sys.modules or name in sys.stdlib_module_names:
        raise InputError(f"Could not load the policy {path}: another module is named {name}. Rename the file.")
    module_spec = spec_from_file_location(name, path)
    assert module_spec and module_spec.loader
    sys.modules[name] = module = module_from_spec(module_spec)
    try:
        module_spec.loader.exec_module(module)
    except BaseException as error:
        del sys.modules[name]
        if isinstance(error, IMPORT_ERRORS):
            raise InputError(f"Could not load the policy {path}: {error}. Check that Python can run it.") from error
        raise
    return name


def describe_object(value: Any) -> Factory:
    """Return the Factory for a policy, or for a class or function that returns one."""
    method_name = None if isinstance(value, type) else find_policy_method(value)
    if method_name:  # `__self__` unwraps a proxy such as the result of torch.compile
        method = getattr(value, method_name)
        value = method.__self__ if inspect.ismethod(method) and method.__name__ == method_name else value
    elif not (isinstance(value, type | partial) or inspect.isroutine(value)):
        raise InputError(
            "policy must be a name, a factory, or an object with a method `sets`, `boards` or `logits`, not a "
            f"{type(value).__name__}."
        )
    definition = value.func if isinstance(value, partial) else value
    definition = definition if isinstance(definition, type) or inspect.isroutine(definition) else type(definition)
    reference = f"<{definition.__module__}:{definition.__qualname__}>"
    return Factory(definition.__name__, reference, definition.__module__, value, reference, bool(method_name))
