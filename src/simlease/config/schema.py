"""What the structs in settings.py say about each key."""

import functools
from collections.abc import Iterator

from msgspec import inspect

from simlease.config.keys import Key
from simlease.config.settings import Settings

ANY_NAME = "NAME"


@functools.cache
def root() -> inspect.Type:
    return inspect.type_info(Settings)


def choices(kind: inspect.Type) -> list[inspect.Type]:
    """The types that a value may have. TOML has no null, so None is left out."""
    if isinstance(kind, inspect.Metadata):
        return choices(kind.type)
    if isinstance(kind, inspect.UnionType):
        return [choice for member in kind.types for choice in choices(member)]
    return [] if isinstance(kind, inspect.NoneType) else [kind]


def shape_of(kind: inspect.Type) -> type | None:
    """dict, list, None for a single value, or object for a plug-in's untyped value."""
    if isinstance(kind, inspect.StructType | inspect.DictType):
        return dict
    if isinstance(kind, inspect.CollectionType):
        return list
    return object if isinstance(kind, inspect.AnyType | inspect.CustomType) else None


def child(kind: inspect.Type, name: str) -> inspect.Type | None:
    """The type of `name` in a table of this kind, or None if it has no such key."""
    for choice in choices(kind):
        if isinstance(choice, inspect.StructType):
            return next((f.type for f in choice.fields if f.encode_name == name), None)
        if isinstance(choice, inspect.DictType):
            return choice.value_type
        if shape_of(choice) is object:
            return choice
    return None


def names(kind: inspect.Type) -> list[str]:
    structs = (choice for choice in choices(kind) if isinstance(choice, inspect.StructType))
    return [field.encode_name for struct in structs for field in struct.fields]


def all_keys(kind: inspect.Type | None = None, key: Key = ()) -> Iterator[Key]:
    """Every key that holds a value, with ANY_NAME where the user chooses the name."""
    match choices(kind or root())[0]:
        case inspect.StructType(fields=fields):
            for field in fields:
                yield from all_keys(field.type, (*key, field.encode_name))
        case inspect.DictType(value_type=inner):
            yield from all_keys(inner, (*key, ANY_NAME))
        case inspect.CollectionType(item_type=inspect.StructType() as inner):
            yield from all_keys(inner, key)
        case _:
            yield key
