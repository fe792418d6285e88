"""`defaultModels`: for each class of device, the models to create, in order of preference."""

import math
from collections.abc import Callable

from simlease.config.constraints import as_tuple
from simlease.config.settings import Models


def preference(models: Models | None, is_called: Callable[[str], bool]) -> float:
    """A sort key: a device's place in the list, or last if it is not there."""
    return next((n for n, name in enumerate(as_tuple(models)) if is_called(name)), math.inf)


def either(models: Models) -> str:
    return " or ".join(map(repr, as_tuple(models)))
