"""From the task name in a stored run to the task."""

from dataclasses import fields
from importlib import import_module
from typing import Any

from ..api.task import InputKind, Settings, Task

TASK_CLASSES = {  # by `Task.name`: the module and the class
    "board": ("board", "BoardTask"),
    "predictions": ("board", "PredictionsTask"),
    "cell": ("cell", "CellTask"),
    "selector": ("selector", "SelectorTask"),
}


def restore_task(name: str, settings: Settings, input_kind: InputKind) -> Task[Any]:
    """Return the task `name` with its fields taken from a run's `settings`."""
    module_name, class_name = TASK_CLASSES[name]
    task_class = getattr(import_module(f".{module_name}", __package__), class_name)
    task: Task[Any] = task_class(**{f.name: settings[f.name] for f in fields(task_class) if f.name in settings})
    return task.adapt_to_input_kind(input_kind)
