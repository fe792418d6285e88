"""Compares two readings of the public surface. Additions pass, and what breaks a caller fails.

The last words of a name choose its rule. Any other value must stay equal.
"""


def breaks(released, current):
    """A sentence for each part of `released` that `current` no longer offers."""
    found = []
    for name, old in released.items():
        rule = next((rule for words, rule in _RULES.items() if name.endswith(words)), _is_equal)
        if name not in current:
            found.append(f"{name}: is gone")
        elif not rule(old, current[name]):
            found.append(f"{name}: was {old}, is {current[name]}")
    return found


def _is_equal(old, new):
    return old == new


def _has_nothing_new(old, new):
    return set(new) <= set(old)


def _has_lost_nothing(old, new):
    return set(old) <= set(new)


def _is_no_stricter(old, new):
    return all(
        limit in old and (value <= old[limit] if limit.startswith("min") else value >= old[limit])
        for limit, value in new.items()
    )


def _takes_the_same_calls(old, new):
    (old_places, old_keywords), (new_places, new_keywords) = _split(old), _split(new)
    if len(new_places) < len(old_places) or not {"*args", "**"} & set(old) <= set(new):
        return False
    if "*args" in old and len(new_places) > len(old_places):
        return False
    # A parameter that can only be given by position may change its name.
    new_names = dict(zip(old_places, new_places, strict=False))
    for name in old_keywords:
        if name not in new_keywords or new_names.get(name, name) != name:
            return False
    was_required = {new_names.get(word, word) for word in _required(old)}
    return _required(new) <= was_required


def _split(parameters):
    """The names that can be given by position, in order, and those that can be given by keyword."""
    words = [word.rstrip("=") for word in parameters]
    star = next((index for index, word in enumerate(words) if word[0] == "*"), len(words))
    slash = words.index("/") if "/" in words else 0
    return list(filter(str.isidentifier, words[:star])), set(
        filter(str.isidentifier, words[slash:])
    )


def _required(parameters):
    return set(filter(str.isidentifier, parameters))


_RULES = {
    " signature": _takes_the_same_calls,
    " requires": _has_nothing_new,
    " is one of": _has_nothing_new,
    " includes": _has_lost_nothing,
    " within": _is_no_stricter,
}
