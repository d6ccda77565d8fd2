"""A snapshot of the code and data that a user's policy can reach in memory, comparable between processes."""

import dis
import hashlib
import marshal
import re
import time
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from enum import Enum
from functools import cached_property, partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from .sources import UserCode
from .weights import WeightHasher

SCALAR_TYPES = (type(None), int, float, complex, str, bytes, range, PurePath, Enum)
REFLECTIVE_NAMES = {"vars", "getattr", "asdict", "astuple", "__dict__"}  # code with these can read any attribute
MAX_ITEMIZED_LENGTH = 256  # a longer container of plain data is hashed in one step
IMPORT_TIMES = {clock: clock() for clock in (time.monotonic, time.perf_counter)} | {time.time: time.time() - 86400}


@dataclass
class Variable:
    """A global, an attribute, or an item of a dict. Each is hashed apart, so that a counter hides nothing else."""

    parent: str | None  # the variable that holds its instance or dict
    scalar_attribute: str | None  # its name, if it is a scalar that counts only where code reads it
    digest: str = ""
    strings: set[str] = field(default_factory=set)  # that could name a file or an environment variable


class Snapshot:
    """Of a library's object only weights and configs count. The rest, such as connections, differs in each process."""

    def __init__(self, user_code: UserCode, weights: WeightHasher, model_paths: list[Path]) -> None:
        self.user_code, self.weights = user_code, weights
        self.movable_prefixes = [*map(str, model_paths), str(Path.cwd())]
        self.variables: dict[str, Variable] = {}
        self.module_names: set[str] = set()  # that the reached code belongs to or imports
        self.loaded_names: set[str] = set()  # the attributes and globals that the reached code reads
        self.queue: deque[tuple[str, object]] = deque()
        self.owners: dict[int, tuple[object, str]] = {}  # by id: each visited object, and the variable that has it
        self.prefix_counts: Counter[str] = Counter()

    def add_root(self, name: str, value: object) -> None:
        """Add the variable `name`, and every variable that `value` leads to."""
        self.add_variable(name, value)
        while self.queue:
            name, value = self.queue.popleft()
            self.variables[name].digest = hashlib.sha256(repr(self.describe_value(value, name)).encode()).hexdigest()

    def find_changes(self, later: Snapshot) -> set[str]:
        """Return the variables that have another value, or none, in `later`."""
        digests = {name: variable.digest for name, variable in later.variables.items()}
        return {name for name, variable in self.variables.items() if digests.get(name) != variable.digest}

    def select_variables(self, excluded_names: set[str]) -> dict[str, Variable]:
        """Return the variables other than `excluded_names`, what those hold, and attributes that no code reads."""
        selected: dict[str, Variable] = {}
        is_reflective = not self.loaded_names.isdisjoint(REFLECTIVE_NAMES)
        for name, variable in self.variables.items():  # a parent precedes what it holds
            is_read = is_reflective or variable.scalar_attribute in (None, *self.loaded_names)
            if is_read and name not in excluded_names and (variable.parent is None or variable.parent in selected):
                selected[name] = variable
        return selected

    def add_variable(self, name: str, value: object, parent: str | None = None, attribute: str | None = None) -> None:
        if name not in self.variables:
            self.variables[name] = Variable(parent, attribute if isinstance(value, SCALAR_TYPES) else None)
            self.queue.append((name, value))

    def add_members(self, parent: str, members: Mapping[Any, object], are_attributes: bool) -> None:
        """Add `members` of one of the objects that the variable `parent` holds."""
        self.prefix_counts[parent] += 1
        prefix = parent if self.prefix_counts[parent] == 1 else f"{parent}#{self.prefix_counts[parent]}"
        for key in sorted(members):
            self.add_variable(f"{prefix}.{key}", members[key], parent, key if are_attributes else None)

    def add_namespace(self, prefix: str, namespace: Mapping[str, object]) -> None:
        for name, value in namespace.items():
            if not name.startswith("__") or isinstance(value, FunctionType):
                self.add_variable(f"{prefix}.{name}", value)

    def describe_value(self, value: Any, name: str) -> object:
        """Return plain data that stands for `value`, a part of the variable `name`, and queue what it leads to."""
        if isinstance(value, SCALAR_TYPES):
            return self.describe_scalar(value, name)
        if not isinstance(value, tuple | frozenset | type | ModuleType):
            if id(value) in self.owners:
                return self.owners[id(value)][1]
            self.owners[id(value)] = value, name
        try:
            return type(value).__qualname__, self.describe_object(value, name)
        except Exception:  # arbitrary objects can refuse inspection; the files and the probe still cover them
            return type(value).__qualname__

    def describe_scalar(self, value: object, name: str) -> object:
        """Return `value` without what differs between shards and moves: timestamps, GPU indices and directories."""
        if isinstance(value, float) and any(start <= value <= clock() for clock, start in IMPORT_TIMES.items()):
            return "timestamp"
        if not isinstance(value, str | PurePath):
            return value
        self.variables[name].strings.add(text := str(value))
        for prefix in self.movable_prefixes:
            text = text.removeprefix(prefix)
        return re.sub(r"^cuda:\d+$", "cuda", text)

    def describe_object(self, value: Any, name: str) -> object:
        describe = partial(self.describe_value, name=name)
        if isinstance(value, list | tuple | set | frozenset | dict) and len(value) > MAX_ITEMIZED_LENGTH:
            with suppress(ValueError):  # not plain data
                return hashlib.sha256(marshal.dumps(value, 2)).hexdigest()  # version 2 ignores object identity
        match value:
            case list() | tuple():
                return list(map(describe, value))
            case set() | frozenset():
                return sorted(repr(describe(member)) for member in value)
            case dict() if all(isinstance(key, str) for key in value):
                self.add_members(name, value, are_attributes=False)
                return sorted(value)
            case dict():
                return [(describe(key), describe(member)) for key, member in value.items()]
            case SimpleNamespace() | Namespace():
                self.add_members(name, vars(value), are_attributes=True)
                return None
            case partial():
                return describe((value.func, value.args, value.keywords))
            case MethodType():
                return describe((value.__func__, value.__self__))
            case property():
                return describe(value.fget)
            case cached_property():
                return describe(value.func)
            case ModuleType():
                self.module_names.add(value.__name__)
                return value.__name__
            case CodeType():
                return value.co_code, value.co_names, list(map(describe, value.co_consts))
            case FunctionType() if self.user_code.includes_module(value.__globals__.get("__name__")):
                return self.describe_function(value, name)
            case type():
                return self.describe_class(value)
        return self.describe_instance(value, name)

    def describe_function(self, function: FunctionType, name: str) -> object:
        instructions = [instruction for code in walk_code(function.__code__) for instruction in dis.Bytecode(code)]
        loaded_names = {i.argval for i in instructions if i.opname in ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_NAME")}
        self.loaded_names |= loaded_names
        self.module_names |= {
            function.__globals__["__name__"],
            *(i.argval for i in instructions if i.opname == "IMPORT_NAME"),
        }
        self.add_globals(function.__globals__, sorted(loaded_names))
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        self.add_members(name, {cell_name: cell.cell_contents for cell_name, cell in cells}, are_attributes=False)
        return self.describe_value((function.__code__, function.__defaults__, function.__kwdefaults__), name)

    def add_globals(self, namespace: dict[str, Any], names: list[str], visited: tuple[str, ...] = ()) -> None:
        """Add the `names` that `namespace` has, and those of the user's modules among them, as in `config.LIMIT`."""
        used = {name: namespace[name] for name in names if name in namespace}
        self.add_namespace(namespace["__name__"], used)
        for module in (value for value in used.values() if isinstance(value, ModuleType)):
            if self.user_code.includes_module(module.__name__) and module.__name__ not in visited:
                self.add_globals(vars(module), names, (*visited, module.__name__))

    def describe_class(self, cls: type) -> object:
        for base in (base for base in cls.__mro__ if self.user_code.includes_module(base.__module__)):
            self.module_names.add(base.__module__)
            self.add_namespace(f"{base.__module__}.{base.__qualname__}", vars(base))
        return cls.__qualname__

    def describe_instance(self, value: Any, name: str) -> object:
        is_users, is_config = (
            self.user_code.includes_module(type(value).__module__),
            type(value).__name__.endswith("Config"),
        )
        if is_users or is_config or is_dataclass(value):
            state = value.__getstate__()  # a dict, or with `__slots__` a pair of them
            for part in state if isinstance(state, tuple) else [state]:
                self.add_members(name, part if isinstance(part, dict) else {"state": part}, are_attributes=is_users)
            return self.describe_class(type(value))
        if hasattr(value, "__wrapped__"):  # a decorated function
            return self.describe_value(value.__wrapped__, name)
        return value.__qualname__ if isinstance(value, FunctionType) else self.weights.hash_object(value)


def walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)
