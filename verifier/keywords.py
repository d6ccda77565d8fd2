"""Validation of the keyword arguments of a public function."""

import inspect
from collections.abc import Callable
from functools import wraps

from .errors import CannotVerify


def reject_unknown_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to raise `CannotVerify` instead of `TypeError` for an unknown keyword argument."""
    parameter_names = list(inspect.signature(function).parameters)

    @wraps(function)
    def call_function(*arguments: P.args, **keywords: P.kwargs) -> R:
        for keyword in keywords:
            if keyword not in parameter_names:
                raise CannotVerify(
                    f"{function.__name__}() has no keyword argument {keyword!r}. It takes {', '.join(parameter_names)}."
                )
        return function(*arguments, **keywords)

    return call_function
