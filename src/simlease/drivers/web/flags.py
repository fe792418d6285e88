"""Reads and changes a list of Chromium's flags."""

from collections.abc import Container, Sequence


def name_of(arg: str) -> str:
    return arg.strip().partition("=")[0].lstrip("-")


def value_of(args: Sequence[str], name: str) -> str:
    """Chromium uses the last of a repeated flag."""
    return next((arg.partition("=")[2] for arg in reversed(args) if name_of(arg) == name), "")


def without(args: Sequence[str], names: Container[str]) -> list[str]:
    return [arg for arg in args if name_of(arg) not in names]


def with_value(args: Sequence[str], name: str, value: str) -> list[str]:
    return [*without(args, [name]), f"--{name}={value}"]
