"""The keyword arguments of public functions. An unknown one is bad input, like an unknown flag."""

import inspect
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from functools import wraps

from .errors import InputError


def check_keywords(function: Callable[..., object], keywords: Iterable[str], options: Collection[str] = ()) -> None:
    """Raise InputError for any of `keywords` that is neither a named parameter of `function` nor in `options`."""
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    for keyword in keywords:
        if keyword not in names and keyword not in options:
            matches = get_close_matches(keyword, [*names, *options], n=1)
            listing = ", ".join(names) + (", and the policy options of --help" if options else "")
            remedy = f"Did you mean {matches[0]!r}?" if matches else f"It takes {listing}."
            raise InputError(f"{function.__name__}() has no keyword argument {keyword!r}. {remedy}")


def reject_unknown_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to raise InputError, and not TypeError, for an unknown keyword argument."""

    @wraps(function)
    def call_function(*arguments: P.args, **keywords: P.kwargs) -> R:
        check_keywords(function, keywords)
        return function(*arguments, **keywords)

    return call_function
