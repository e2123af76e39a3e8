"""Rules for constructor parameters, checked at the start of each fit."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    """A test for a value, and the words for what passes it. `a | b` accepts either."""

    accepts: Callable[[Any], bool]
    wording: str

    def __or__(self, other: Rule) -> Rule:
        return Rule(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.wording} or {other.wording}",
        )


def real(low: float = -math.inf, high: float = math.inf, ends: str = "()") -> Rule:
    """Accept a number in an interval whose brackets are `ends`, such as "[)"."""

    def accepts(value: Any) -> bool:
        number = float(value) if isinstance(value, (float, int, Real)) else math.nan
        above = low <= number if ends[0] == "[" else low < number
        return above and (number <= high if ends[1] == "]" else number < high)

    return Rule(accepts, f"a float in the range {ends[0]}{low}, {high}{ends[1]}")


def integer(low: int) -> Rule:
    """Accept an integer of at least `low`."""
    return Rule(
        lambda value: isinstance(value, (int, Integral)) and int(value) >= low,
        f"an int of at least {low}",
    )


def one_of(*options: str) -> Rule:
    """Accept one of these strings."""
    return Rule(
        lambda value: isinstance(value, str) and value in options,
        "one of " + ", ".join(map(repr, options)),
    )


NONE = Rule(lambda value: value is None, "None")
BOOLEAN = Rule(lambda value: isinstance(value, (bool, np.bool_)), "a bool")
CALLABLE = Rule(callable, "a callable")
DICT = Rule(lambda value: isinstance(value, Mapping), "a dict")
CLASS_WEIGHT = NONE | DICT | one_of("balanced")
VERBOSE = BOOLEAN | integer(0)
N_JOBS = NONE | Rule(
    lambda value: isinstance(value, Integral) and value != 0, "a non-zero int"
)
RANDOM_STATE = (
    NONE
    | integer(0)
    | Rule(lambda value: isinstance(value, np.random.RandomState), "a RandomState")
)


def check_value(owner: object, name: str, value: Any, rule: Rule) -> None:
    """Raise a ValueError that names the parameter if `value` breaks `rule`."""
    if not rule.accepts(value):
        raise ValueError(
            f"The {name!r} parameter of {type(owner).__name__} must be {rule.wording}. "
            f"Got {value!r} instead."
        )


def check_parameters(estimator: object, rules: Mapping[str, Rule]) -> None:
    """Check each of the estimator's parameters that `rules` names."""
    for name, rule in rules.items():
        check_value(estimator, name, getattr(estimator, name), rule)
