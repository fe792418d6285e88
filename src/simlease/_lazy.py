"""Lets a package import its public names on first use. Every command loads this file."""


def export_lazily(namespace: dict[str, object], modules: dict[str, str]) -> None:
    """`namespace` is the package's `globals()`, and `modules` has the submodule of each name."""
    package = namespace["__name__"]

    def load(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(__import__(f"{package}.{modules[name]}", fromlist=[name]), name)

    namespace["__getattr__"] = load
    namespace["__dir__"] = lambda: sorted({*namespace, *modules})
