"""The modes of a virtual device, and the categories of services that a slim one lacks."""

from typing import Literal

Mode = Literal["slim", "full"]
SlimCategory = Literal[
    "widgets",
    "siri",
    "search",
    "icloud",
    "store",
    "pim",
    "web",
    "family",
    "health",
    "photos",
    "apps",
    "messaging",
    "connectivity",
    "telemetry",
    "other",
]

SLIM_PLATFORM = "ios"
EXCEPT_OPTION = "slim:except"
"""A request's `except` travels as this option, with commas between the categories, since a change
of it takes a reset as that of any option does. No caller can give an option this name."""
