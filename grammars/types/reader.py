"""The walk over a pydantic-core schema. A node that it does not know is refused, never guessed at."""

from __future__ import annotations

import contextlib
import copy
import logging
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, SkipJsonSchema, WithJsonSchema
from pydantic_core import SchemaValidator, ValidationError

from ..limits import DEFAULT_LIMITS
from . import numbers, strings, temporal
from .annotations import annotated, check_not_v1, class_constraints, described, is_skipped, narrowed, notes
from .constants import constants
from .objects import Slot, lookup_paths, named_fields, plainest, written_path
from .usage import AS_TEXT, LENGTHS, Core, Schema, UnloadableError, Usage, any_of, counts

_SCALARS: dict[str, Callable[[Core, Usage], Schema]] = {
    "int": numbers.integer,
    "float": numbers.floating,
    "decimal": numbers.decimal,
    "fraction": numbers.fraction,
    "complex": numbers.complex_number,
    "str": strings.text,
    "bytes": strings.binary,
    "uuid": strings.uuid,
    "url": strings.url,
    "multi-host-url": strings.url,
    "date": temporal.date,
    "time": temporal.time,
    "datetime": temporal.datetime,
    "timedelta": temporal.timedelta,
}
_CLASSES = ("model", "dataclass", "typed-dict", "named-tuple")
_JSON_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_UNENFORCEABLE = {
    "PathType": "whether a path exists",
    "import_string": "whether a name can be imported",
    "ImportString": "whether a name can be imported",
    "PaymentCardNumber": "a card number's checksum",
    "pattern_": "whether a regular expression compiles",
    "Color.": "the spelling of a colour",
}


class Reader:
    def __init__(self, extra_keys: bool | None, unconstrained: tuple[type, ...] = ()) -> None:
        """The classes in `unconstrained` are read without their own `json_schema_extra`."""
        self.extra_keys = extra_keys
        self.reads_clock = False
        self.constrained: dict[type, Schema] = {}
        self.unconstrained = unconstrained
        self._definitions: dict[str, Core] = {}
        self._names: dict[Any, str] = {}
        self._defs: dict[str, Schema] = {}

    def read_root(self, core: Core, name: str | None) -> Schema:
        schema = self.read(core, Usage(name or "the value"))
        return {**schema, "$defs": self._defs} if self._defs else schema

    def read(self, core: Core, usage: Usage) -> Schema:
        if usage.depth > DEFAULT_LIMITS.max_depth:
            raise DEFAULT_LIMITS.exceeded("max_depth", "the type's nesting")
        declared = next(
            (note.json_schema for note in notes(core, WithJsonSchema) if note.mode != "serialization"), None
        )
        if declared and core["type"] in ("any", "function-before", "function-plain", "function-wrap"):
            return annotated(dict(declared), core)  # only the user knows what their validator takes
        schema = self._node(core, usage)
        return annotated({"allOf": [schema, declared]} if declared else schema, core)

    def _node(self, core: Core, usage: Usage) -> Schema:
        kind = core["type"]
        if kind in _SCALARS:
            self.reads_clock |= bool(core.get("now_op"))
            return _SCALARS[kind](core, usage)
        match kind:
            case "any":
                return self._any(core, usage)
            case "none":
                return constants(core, [None], usage)
            case "bool":
                is_plain = not usage.is_key and not usage.checks
                return {"type": "boolean"} if is_plain else constants(core, [True, False], usage)
            case "literal":
                return constants(core, core["expected"], usage)
            case "enum":
                return described(constants(core, core["members"], usage), core["cls"])
            case "nullable":
                return self._union([core["schema"], {"type": "none"}], usage)
            case "union":
                return self._union(
                    [arm[0] if isinstance(arm, tuple) else arm for arm in core["choices"]], usage
                )
            case "tagged-union":
                return self._tagged_union(core, usage)
            case "default" | "custom-error":
                check_not_v1([core.get("default")], usage.path)
                return self.read(core["schema"], usage)
            case "missing-sentinel" if "schema" in core:
                return self.read(core["schema"], usage)
            case "json-or-python":
                return self.read(core["json_schema"], usage)
            case "lax-or-strict":
                return self.read(core["strict_schema" if usage.is_strict(core) else "lax_schema"], usage)
            case "chain":
                return self._chain(core["steps"], usage)
            case "function-after" | "function-before" | "function-wrap" | "function-plain":
                return self._function(core, usage)
            case "definitions":
                self._definitions.update((entry["ref"], entry) for entry in core["definitions"])
                return self.read(core["schema"], usage)
            case "definition-ref":
                return self._reference(core["schema_ref"], usage)
            case "model" if core.get("root_model"):
                _require_hashable(core, usage)
                root = self.read(core["schema"], replace(usage, config=core.get("config", {})))
                return self._of_class(root, core["cls"])
            case "json":
                raise usage.refusal(
                    "JSON inside a string cannot be enforced", "use the inner type without Json"
                )
            case "is-instance" | "is-subclass" | "callable" | "missing-sentinel" | "ellipsis":
                raise usage.unloadable(f"no JSON value loads as {getattr(core.get('cls'), '__name__', kind)}")
        if usage.is_key:
            raise usage.unloadable(f"a {kind} cannot be the key of a JSON object", "use a list of pairs")
        return self._container(core, usage)

    def _container(self, core: Core, usage: Usage) -> Schema:
        kind = core["type"]
        usage.require_repeatable("arrays and objects")
        _require_hashable(core, usage)
        match kind:
            case "list" | "deque" | "generator" | "set" | "frozenset":
                return self._array(core, usage)
            case "tuple":
                return self._tuple(core, usage)
            case "named-tuple":
                return self._positional(core["fields"], usage)
            case "call" if isinstance(core["function"], type):  # a NamedTuple, in older Pydantic
                return self._positional(core["arguments_schema"]["arguments_schema"], usage)
            case "dict" | "frozendict" | "ordered-dict" | "counter":
                return self._mapping(core, usage)
            case "model" | "dataclass":
                inner = self.read(core["schema"], replace(usage, config=core.get("config", usage.config)))
                return self._of_class(inner, core["cls"])
            case "typed-dict":
                inner = self._object(core, replace(usage, config=core.get("config", usage.config)))
                return self._of_class(inner, core.get("cls"))
            case "model-fields" | "dataclass-args":
                return self._object(core, usage)
            case "call":
                raise usage.refusal("a function is not a type", "use ma.tools([function]) for a call of it")
        raise usage.refusal(f"Pydantic's {kind!r} validator is not supported")

    def _of_class(self, schema: Schema, cls: Any) -> Schema:
        config = cls.model_config if hasattr(cls, "model_fields") else getattr(cls, "__pydantic_config__", {})
        if cls not in self.unconstrained and (constraints := class_constraints(config)):
            schema = self.constrained[cls] = narrowed(schema, constraints)
        return described(schema, cls)

    def _any(self, core: Core, usage: Usage) -> Schema:
        if original := core.get("serialization", {}).get("schema"):  # SkipValidation keeps its type here
            return self.read(original, usage)
        if usage.is_key:
            return strings.text({"type": "str"}, replace(usage, config={}))
        usage.constraints(core)
        usage.require_repeatable("values of any type")
        return dict(_JSON_SCALAR) if usage.hashed else {}

    def _reference(self, ref: str, usage: Usage) -> Schema:
        target = self._definitions[ref]
        if usage.checks or usage.is_key or usage.distinct or target["type"] in ("enum", "literal", *_SCALARS):
            return self.read(target, replace(usage, depth=usage.depth + 1))
        key = (ref, usage.hashed, None if target["type"] in _CLASSES else repr(usage.config))
        if key not in self._names:
            stem = re.sub(r"\W+", "_", getattr(target.get("cls"), "__name__", "Type"), flags=re.A)
            name = self._names[key] = f"{stem}_{len(self._names)}" if stem in self._defs else stem
            self._defs[name] = {"not": {}}  # what it stays, for those who refer to it, if it is unloadable
            try:
                self._defs[name] = self.read(target, usage)
            except UnloadableError:
                self._names[object()] = self._names.pop(key)
                raise
        return {"$ref": f"#/$defs/{self._names[key]}"}

    def _function(self, core: Core, usage: Usage) -> Schema:
        function = core["function"]["function"]
        module, name = _origin(core)
        check_not_v1([function], usage.path)
        if not _is_the_users(core):
            if (
                isinstance(function, partial)
                and module.endswith("_validators")
                and name != "defaultdict_validator"
            ):
                return self.read(
                    core["schema"], replace(usage, checks=(*usage.checks, *function.keywords.items()))
                )
            short = re.sub(r"_|validator|\._validate|^validate", "", name).lower()
            if short in strings.NAMED:
                return strings.named(short, usage, reads_text="schema" in core)
            if name.endswith("path_validator"):
                usage.constraints({"type": "path"})
                usage.require_repeatable("paths")
            if short == "fraction":
                return numbers.fraction({"type": "fraction"}, usage)
            if name.startswith("Encoded"):
                encoder = function.__self__.encoder.__name__
                return strings.encoded(core["schema"], usage, encoder, is_text=name.endswith("_str"))
            for start, what in _UNENFORCEABLE.items():
                if name.startswith(start):
                    raise usage.refusal(f"{what} cannot be enforced", "use str, and check it in a validator")
        declared = core.get("json_schema_input_schema")
        if declared and declared["type"] != "any":
            return self.read(declared, replace(usage, checks=()))
        if "schema" in core:
            return self.read(core["schema"], usage)
        if core.get("metadata", {}).get("pydantic_js_functions"):  # a class with __get_pydantic_json_schema__
            return GenerateJsonSchema().generate(core)
        if not declared:
            cause = f"only the code of {name or 'a validator'} knows which values it takes"
            raise usage.refusal(cause, "name them with Annotated[..., WithJsonSchema({...})]")
        with contextlib.suppress(UnloadableError):  # a PlainValidator keeps the type under it here
            return self._any(core, replace(usage, checks=()))
        return self._any({"type": "any"}, replace(usage, checks=()))

    def _chain(self, steps: list[Core], usage: Usage) -> Schema:
        """The first step reads the JSON. Later ones may constrain the same string."""
        later = []
        for index, step in enumerate(steps[1:], 1):
            while step["type"].startswith("function-") and "schema" in step:
                step = step["schema"]
            if step["type"] == "str":
                later.append(step)
            elif step["type"] in _SCALARS and not any(map(_is_the_users, steps[: index + 1])):
                raise usage.refusal(f"a second validation, as {step['type']}, cannot be enforced")
        if steps[0]["type"] == "any" and steps[-1]["type"] == "is-instance":  # Hashable
            return self.read(steps[0], replace(usage, hashed=True))
        if not later:
            return self.read(steps[0], usage)
        unchanged = replace(usage, checks=(*usage.checks, AS_TEXT))
        return {"type": "string", "allOf": [self.read(step, unchanged) for step in (steps[0], *later)]}

    def _union(self, arms: list[Core], usage: Usage, tags: list[list[str]] | None = None) -> Schema:
        """Each arm must write its `tags`: by default, the `Literal` fields that it shares with another."""
        branches: list[Schema] = []
        errors = []
        if tags is None:
            literals = [
                [key for key, entry in self._fields(arm).values() if _innermost(entry)["type"] == "literal"]
                for arm in arms
            ]
            uses = Counter(key for keys in literals for key in keys)
            tags = [[key for key in keys if uses[key] > 1] for keys in literals]
        for arm, required in zip(arms, tags, strict=True):
            if any(notes(arm, SkipJsonSchema)):
                continue
            try:
                branch = self.read(arm, usage)
            except UnloadableError as error:
                errors.append(error)
                continue
            if required:
                branch = branch | {"required": list(dict.fromkeys([*required, *branch.get("required", ())]))}
            if branch not in branches:
                branches.append(branch)
        if errors and branches in ([], [{"type": "null"}]):
            raise errors[0]
        if any(map(_has_booleans, branches)) and len(branches) > 1:
            usage.require_repeatable("booleans and numbers")
        if not branches:
            raise usage.unloadable("no member of the union is left to write")
        return any_of(branches)

    def _tagged_union(self, core: Core, usage: Usage) -> Schema:
        arms = list({id(arm): arm for arm in core["choices"].values()}.values())
        name = alias = core["discriminator"]
        while isinstance(name, list):  # Pydantic looks under the field's name, then under its alias
            name, alias = name[0], alias[-1]
        if not isinstance(name, str):
            return self._union(arms, usage)
        tags = []
        for fields in map(self._fields, arms):
            tag = fields[name][0] if name in fields else alias
            if tag != name and any(key == name for key, _ in fields.values()):
                raise usage.refusal(f"another field's key, {name!r}, would be taken for the tag", "rename it")
            tags.append([tag])
        return self._union(arms, usage, tags)

    def _fields(self, core: Core) -> dict[str, tuple[str, Core]]:
        """A class's fields by name, each with its key."""
        config: Core = {}
        for _ in range(DEFAULT_LIMITS.max_depth):
            config = core.get("config", config)
            if core["type"] in ("model-fields", "dataclass-args", "typed-dict"):
                return {
                    name: (str(plainest(lookup_paths(name, entry, config))[0]), entry)
                    for name, entry in named_fields(core)
                    if entry.get("init", True)
                }
            if core["type"] == "definition-ref":
                core = self._definitions[core["schema_ref"]]
            elif "schema" in core:
                core = core["schema"]
            else:
                break
        return {}

    def _array(self, core: Core, usage: Usage) -> Schema:
        lengths = counts(usage.constraints(core, *LENGTHS), "minItems", "maxItems")
        is_set = core["type"].endswith("set")
        inside = usage.child("[]", hashed=is_set, distinct=is_set and lengths.get("minItems", 0) > 1)
        items = self.read(core.get("items_schema", {"type": "any"}), inside)
        unique = {"uniqueItems": True} if is_set and (inside.distinct or _is_discrete(items)) else {}
        return {"type": "array", "items": items, **lengths, **unique}

    def _tuple(self, core: Core, usage: Usage) -> Schema:
        items = [
            self.read(item, usage.child(f"[{index}]")) for index, item in enumerate(core["items_schema"])
        ]
        variadic = core.get("variadic_item_index")
        if variadic not in (None, len(items) - 1):
            raise usage.refusal("fixed items after a tuple's variable part cannot be enforced")
        rest = False if variadic is None else items.pop()
        lengths = counts(
            [*usage.constraints(core, *LENGTHS), ("min_length", len(items))], "minItems", "maxItems"
        )
        return {"type": "array", **({"prefixItems": items} if items else {}), "items": rest, **lengths}

    def _positional(self, fields: list[Core], usage: Usage) -> Schema:
        usage.constraints({"type": "NamedTuple"})
        items = [
            {"title": entry["name"]} | self.read(entry["schema"], usage.child(f".{entry['name']}"))
            for entry in fields
        ]
        needed = [count for count, entry in enumerate(fields, 1) if self._is_needed(entry["schema"], usage)]
        return {
            "type": "array",
            **({"prefixItems": items} if items else {}),
            "items": False,
            "minItems": max(needed, default=0),
        }

    def _mapping(self, core: Core, usage: Usage) -> Schema:
        lengths = counts(usage.constraints(core, *LENGTHS), "minProperties", "maxProperties")
        at_keys = usage.child(" (a key)", is_key=True, distinct=lengths.get("minProperties", 0) > 1)
        keys = self.read(core.get("keys_schema", {"type": "any"}), at_keys)
        default = {"type": "int" if core["type"] == "counter" else "any"}
        values = self.read(core.get("values_schema", default), usage.child("[key]"))
        if "enum" in keys and len(keys["enum"]) <= 256:  # named keys cannot come twice
            properties = dict.fromkeys(keys["enum"], values)
            return {"type": "object", "properties": properties, "additionalProperties": False, **lengths}
        names = {} if keys == {"type": "string"} else {"propertyNames": keys}
        return {"type": "object", "additionalProperties": values, **names, **lengths}

    def _object(self, core: Core, usage: Usage) -> Schema:
        usage.constraints(core)
        root = Slot()
        fields = [
            (entry, name, lookup_paths(name, entry, usage.config)) for name, entry in named_fields(core)
        ]
        reserved = [key for _, name, paths in fields for key in (name, *(path[0] for path in paths))]
        fields = [item for item in fields if item[0].get("init", True)]
        written = {plainest(paths)[0] for _, _, paths in fields}
        readers = Counter(key for _, _, paths in fields for key in {path[0] for path in paths})
        for entry, name, paths in fields:
            path, falls_back = written_path(paths, written)
            is_optional = not entry.get("required", core.get("total", True))
            required = falls_back or self._is_needed(entry["schema"], usage, is_optional)
            is_dispensable = not required and readers[path[0]] == 1
            if is_dispensable and is_skipped(entry):
                continue
            try:
                schema = annotated(self.read(entry["schema"], usage.child(f".{name}")), entry)
            except UnloadableError:
                if not is_dispensable:
                    raise
            else:
                root.add(path, schema, required)
        schema = root.schema(usage, is_root=True)
        extra = core.get("extra_behavior") or usage.config.get("extra_fields_behavior")
        if extra != "forbid" and (extra == "allow" if self.extra_keys is None else self.extra_keys):
            schema["properties"] |= {key: False for key in reserved if key not in schema["properties"]}
            schema["additionalProperties"] = self.read(
                core.get("extras_schema", {"type": "any"}), usage.child("[key]")
            )
            if "extras_keys_schema" in core:
                keys = self.read(core["extras_keys_schema"], usage.child(" (a key)", is_key=True))
                schema["propertyNames"] = {"anyOf": [{"enum": list(schema["properties"])}, keys]}
        return schema

    def _is_needed(self, core: Core, usage: Usage, is_optional: bool = False) -> bool:
        """Whether leaving a field out fails."""
        return not (is_optional or _has_default(core)) or self._rejects_its_default(core, usage)

    def _rejects_its_default(self, core: Core, usage: Usage) -> bool:
        """With `validate_default`, a default that does not fit the type fails wherever it is used."""
        while core["type"] == "function-after":
            core = core["schema"]
        if core.get("default_factory") in (list, dict, set, frozenset, tuple, str):  # others may have effects
            core = {**core, "default": core["default_factory"]()}
        if "default" not in core or not core.get("validate_default", usage.config.get("validate_default")):
            return False
        inner = core["schema"]
        while inner["type"] == "function-after" and _is_the_users(inner):
            inner = inner["schema"]
        if core.get("on_error", "raise") != "raise" or _is_the_users(inner):
            return False  # a validator may fill it in
        whole: Any = {"type": "definitions", "schema": inner, "definitions": list(self._definitions.values())}
        config: Any = usage.config
        try:
            SchemaValidator(whole, config).validate_python(copy.deepcopy(core["default"]))
        except ValidationError:
            return True
        except Exception:  # the user's own validators may raise anything, away from their model
            logging.getLogger("maskahead").debug("%s: cannot try the default", usage.path, exc_info=True)
        return False


def _is_the_users(core: Core) -> bool:
    is_function = core["type"].startswith("function-")
    return is_function and _origin(core)[0].partition(".")[0] not in ("pydantic", "ipaddress")


def _origin(core: Core) -> tuple[str, str]:
    """The module and the name of a validator's function."""
    function = core["function"]["function"]
    inner = function.func if isinstance(function, partial) else function
    return getattr(inner, "__module__", None) or "", getattr(inner, "__qualname__", "")


def _has_default(core: Core) -> bool:
    if core["type"] == "default":
        return "default" in core or "default_factory" in core
    return core["type"] == "function-after" and _has_default(core["schema"])


def _innermost(core: Core) -> Core:
    while "schema" in core and core["type"] not in (*_CLASSES, "nullable"):
        core = core["schema"]
    return core


def _require_hashable(core: Core, usage: Usage) -> None:
    kind = core["type"]
    if kind in ("model", "dataclass"):
        is_hashable = core["cls"].__hash__ is not None
    else:
        is_hashable = kind in ("tuple", "frozenset", "named-tuple", "call", "model-fields", "dataclass-args")
    if usage.hashed and not is_hashable:
        raise usage.unloadable(f"a {kind} is not hashable, so it cannot be in a set", "use a list")


def _has_booleans(schema: Schema) -> bool:
    return schema.get("type") == "boolean" or any(type(value) is bool for value in schema.get("enum", ()))


def _is_discrete(schema: Schema) -> bool:
    """Whether these items are equal as loaded values just where they are equal as JSON."""
    if "anyOf" in schema:
        return all(map(_is_discrete, schema["anyOf"]))
    return "enum" in schema or schema.get("type") in ("string", "integer", "boolean", "null")
