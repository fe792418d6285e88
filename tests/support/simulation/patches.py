"""What the simulator's replacements for parts of the product have in common."""

import asyncio


class Except:
    """A module, but for a few names."""

    def __init__(self, module, **names):
        vars(self).update(names, _module=module)

    def __getattr__(self, name):
        value = vars(self)[name] = getattr(self._module, name)
        return value


def current_process():
    return asyncio.get_running_loop().timeline.current.process


def nothing(*_, **__):
    pass
