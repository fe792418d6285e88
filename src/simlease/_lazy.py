"""Lets a package import its public names on first use. Every command loads this file."""


def export_lazily(namespace: dict[str, object], exports: dict[str, list[str]]) -> list[str]:
    """`namespace` is the package's `globals()`, and `exports` has the names in each submodule.

    Returns the names, for `__all__`. Type checkers go by the package's `import X as X` instead.
    """
    package = namespace["__name__"]
    modules = {name: module for module, names in exports.items() for name in names}

    def load(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(__import__(f"{package}.{modules[name]}", fromlist=[name]), name)

    namespace["__getattr__"] = load
    namespace["__dir__"] = lambda: sorted({*namespace, *modules})
    return sorted(modules)
