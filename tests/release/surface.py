"""Reads the public surface of the installed simlease, using nothing but that surface.

Each reader yields `(name, value)` pairs. `compatibility.py` says how values are compared.
"""

import ast
import dis
import importlib
import importlib.metadata
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

from support.waiting import until

import simlease

RELEASE = Path(__file__).with_name("0.1.0")

_MODULES = ("", ".authority", ".resident", ".drivers", ".testing")
_SPECIAL_METHODS = ("__enter__", "__exit__", "__aenter__", "__aexit__", "__call__", "__await__")
# Callers are handed instances of these classes, whose constructors take internal objects.
_NOT_CONSTRUCTED_BY_CALLERS = {
    *("AsyncDevice", "Cell", "Device", "HeldDevice", "LocalClaim", "NodeLease", "Server"),
    *("Durable", "Fenced", "Pending", "Released"),
}
_LIMITS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")


def python(lab):
    modules = [importlib.import_module(f"simlease{suffix}") for suffix in _MODULES]
    exports = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    for name, value in exports.items():
        yield name, True
        if inspect.isfunction(value):
            yield from _function(name, value)
        elif inspect.isclass(value):
            yield from _class(name, value)
            for other, base in exports.items():
                if base is not value and base in value.__mro__:
                    yield f"{name} is a {other}", True


def _function(name, function, rule="signature"):
    yield f"{name} is async", inspect.iscoroutinefunction(function)
    yield f"{name} {rule}", parameters(function)


def parameters(function):
    """As in `["a", "/", "b=", "*", "c", "**"]`, where `=` marks a parameter with a default."""
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    text = str(inspect.Signature(bare))[1:-1].replace("=0", "=")
    return re.sub(r"\*\w+", "*args", re.sub(r"\*\*\w+", "**", text)).split(", ") if text else []


def _class(name, cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("simlease")]
    is_protocol = getattr(cls, "_is_protocol", False)
    members = {
        member
        for base in own
        for member in (*vars(base), *inspect.get_annotations(base), *_attributes_set_by(base))
        if not member.startswith("_") or member in _SPECIAL_METHODS
    }
    for base in cls.__mro__:
        if base.__module__ == "builtins" and base is not object:
            yield f"{name} is a {base.__name__}", True
    if is_protocol:
        # Other people implement a protocol, so a new member would break their classes.
        yield f"{name} requires", sorted(members)
    elif cls.__name__ not in _NOT_CONSTRUCTED_BY_CALLERS and _has_signature(cls):
        yield f"{name} signature", parameters(cls)
    for member in sorted(members):
        yield f"{name}.{member}", True
        value = getattr(cls, member, None)
        if member not in _SPECIAL_METHODS and (
            inspect.isfunction(value) or inspect.ismethod(value)
        ):
            rule = "is called with" if is_protocol else "signature"
            yield from _function(f"{name}.{member}", value, rule)


def _has_signature(cls):
    """An exception class without a constructor of its own has none."""
    try:
        inspect.signature(cls)
    except ValueError:
        return False
    return True


def _attributes_set_by(cls):
    constructor = vars(cls).get("__init__")
    steps = dis.get_instructions(constructor) if inspect.isfunction(constructor) else ()
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def commands(lab):
    overview = lab.cli("--help").stdout
    for command in re.findall(r"^  ([a-z-]+(?: [a-z-]+)?)  +[A-Z]", overview, re.MULTILINE):
        yield from _help(f"simlease {command}", lab.cli(*command.split(), "--help").stdout)
    yield from _help("python -m simlease.testing", _python(lab, "simlease.testing", "--help"))


def _help(command, text):
    usage, _, rest = text.partition("\n\n")
    usage = usage.partition(command)[2]
    for _ in range(3):
        usage = re.sub(r"\[[^][]*\]", "", usage)
    flag_and_value = r"(--[\w-]+)(?: \S+)?"
    places = re.sub(flag_and_value, "", usage).split()
    required = [f"argument {number}" for number, _ in enumerate(places, 1)]
    yield f"{command} requires", [*re.findall(flag_and_value, usage), *required]
    for declaration in re.findall(r"^  ([-{]\S*(?: \S+)*)", rest, re.MULTILINE):
        flags = re.findall(r"(?:^|, )(--?[\w-]+)", declaration)
        for flag in flags:
            yield f"{command} {flag} takes a value", not declaration.endswith(flags[-1])
        for choices in re.findall(r"{(.*?)}", declaration):
            for choice in choices.split(","):
                yield " ".join([command, *flags[-1:], "accepts", choice]), True


def routes(lab):
    document = _openapi(lab)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield from _route(f"{method.upper()} {path}", operation, document)


def _route(route, operation, document):
    given = {f"{each['in']} {each['name']}": each for each in operation.get("parameters", ())}
    required = [name for name, each in given.items() if each["required"]]
    body = operation.get("requestBody", {})
    yield f"{route} requires", required + (["body"] if body.get("required") else [])
    for role in re.findall(r"agent|viewer|operator", operation.get("description", "")):
        yield f"{route} is open to {role}", True
    for name, each in given.items():
        yield from _input(f"{route} {name}", each["schema"], document)
    for media_type, content in body.get("content", {}).items():
        yield f"{route} takes {media_type}", True
        if "schema" in content:
            yield from _input(f"{route} body", content["schema"], document)
    for status, reply in operation["responses"].items():
        if int(status) >= 400:
            continue
        yield f"{route} {status}", True
        for header in reply.get("headers", ()):
            yield f"{route} {status} header {header}", True
        for media_type, content in reply.get("content", {}).items():
            yield f"{route} {status} gives {media_type}", True
            if "schema" in content:
                yield from _output(f"{route} {status} reply", content["schema"], document)
            for event, schema in content.get("x-events", {}).items():
                yield from _output(f"{route} event {event}", schema, document)


def _alternatives(schema, document):
    """References are followed, because the names of schemas are those of internal classes."""
    if "$ref" in schema:
        target = document
        for part in schema["$ref"].split("/")[1:]:
            target = target[part]
        return _alternatives(target, document)
    if "anyOf" in schema:
        return [each for choice in schema["anyOf"] for each in _alternatives(choice, document)]
    return [schema]


def _children(name, schema):
    for field, child in schema.get("properties", {}).items():
        yield f"{name}.{field}", child
    for keyword, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(keyword), dict):
            yield name + suffix, schema[keyword]


def _input(name, schema, document):
    for choice in _alternatives(schema, document):
        for value in choice.get("enum", ()):
            yield f"{name} accepts {json.dumps(value)}", True
        if "enum" not in choice:
            limits = {limit: choice[limit] for limit in _LIMITS if limit in choice}
            yield f"{name} accepts {choice.get('type', 'anything')} within", limits
        if "properties" in choice:
            yield f"{name} requires", choice.get("required", [])
        for child_name, child in _children(name, choice):
            yield from _input(child_name, child, document)


def _output(name, schema, document, is_optional=False):
    choices = _alternatives(schema, document)
    types = {each.get("type", "string" if "enum" in each else "anything") for each in choices}
    yield f"{name} is one of", sorted(types | ({"absent"} if is_optional else set()))
    for choice in choices:
        if "enum" in choice:
            yield f"{name} includes", choice["enum"]
        optional = set(choice.get("properties", ())) - set(choice.get("required", ()))
        for child_name, child in _children(name, choice):
            yield from _output(child_name, child, document, child_name[len(name) + 1 :] in optional)


def errors(lab):
    for status, reply in _openapi(lab)["components"]["responses"].items():
        for code in re.findall(r"\b[A-Z][A-Z_]{3,}\b", reply["description"]):
            yield f"{code} has HTTP status", int(status)
            yield f"{code} has exit code", simlease.SimleaseError(code, "").exit_code


def _openapi(lab):
    return lab.start().http("GET", "/v1/openapi.json").json


def events(lab):
    """No route lists the event names, so this looks for them among the package's strings."""
    subjects = "lease|request|worker|device|token|cleanup|daemon"
    for path in Path(simlease.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            text = node.value if isinstance(node, ast.Constant) else None
            if isinstance(text, str) and re.fullmatch(rf"({subjects})\.[a-z-]+", text):
                yield text, True


def mcp_tools(lab):
    server = lab.spawn("mcp", stdin=subprocess.PIPE)

    def send(**message):
        server.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        server.process.stdin.flush()

    def call(method, **params):
        seen = server.stdout.count("\n")
        send(id=seen, method=method, params=params)
        until(lambda: server.stdout.count("\n") > seen, timeout=90)
        return json.loads(server.stdout.splitlines()[seen])["result"]

    with server.process.stdin:
        client = {"name": "test", "version": "1"}
        call("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        send(method="notifications/initialized")
        for tool in call("tools/list")["tools"]:
            yield from _input(tool["name"], tool["inputSchema"], tool["inputSchema"])
        for resource in call("resources/list")["resources"]:
            yield f"resource {resource['uri']}", True
    server.wait()


def config_keys(lab):
    """What each key of a file that sets all of them is read as."""
    (lab.home / "config.toml").write_bytes((RELEASE / "every_key.toml").read_bytes())
    yield from _leaves("", lab.cli("config").json)


def _leaves(key, value):
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _leaves(f"{key}.{name}".lstrip("."), child)
    elif value is not None:
        yield key, value


def pytest_plugin(lab):
    text = _python(lab, "pytest", "--help")
    for option in re.findall(r"^  (--simlease-[\w-]+|simlease_\w+)", text, re.MULTILINE):
        yield f"option {option}", True
    for marker in re.findall(
        r"^@pytest.mark.(\w*device)\(", _python(lab, "pytest", "--markers"), re.M
    ):
        yield f"marker {marker}", True
    for fixture in re.findall(r"^(\w*device) -- ", _python(lab, "pytest", "--fixtures"), re.M):
        yield f"fixture {fixture}", True


def entry_points(lab):
    for point in importlib.metadata.distribution("simlease").entry_points:
        point.load()
        yield f"{point.group} {point.name}", True


def _python(lab, module, *args):
    # Loading the other installed pytest plug-ins would take most of the time.
    others = [p.name for p in importlib.metadata.entry_points(group="pytest11")]
    options = " ".join(f"-p no:{name}" for name in others if name != "simlease")
    env = lab.env | {"PYTEST_ADDOPTS": options}
    argv = [sys.executable, "-m", module, *args]
    return subprocess.check_output(argv, env=env, cwd=lab.root, text=True, timeout=90)


READERS = {
    reader.__name__: reader
    for reader in (
        *(python, commands, routes, errors, events),
        *(mcp_tools, config_keys, pytest_plugin, entry_points),
    )
}
