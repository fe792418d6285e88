"""A pool's options, which are kept among a device's variables."""

from msgspec.structs import replace

from simlease.config.settings import Pool, option_variable
from simlease.contract.driver import Handle, Setup
from simlease.contract.records import Option, OptionSpec


def option_specs(pool: Pool) -> tuple[OptionSpec, ...]:
    specs = []
    for name, option in pool.options.items():
        default = option.default and f"(default: {Option(name, option.default).shown().value})"
        description = " ".join(filter(None, (option.description, default)))
        specs.append(OptionSpec(name, description, option.choices or ()))
    return tuple(specs)


def with_options(device: Handle, pool: Pool, setup: Setup) -> Handle:
    """The device with the variables of this setup's options and the defaults, and no others."""
    values = {name: option.default for name, option in pool.options.items()}
    values |= {option.name: option.value for option in setup.options}
    others = {k: v for k, v in device.environment.items() if not k.startswith(option_variable(""))}
    options = {option_variable(name): value for name, value in values.items() if value is not None}
    return replace(device, environment=others | options, setup=setup)
