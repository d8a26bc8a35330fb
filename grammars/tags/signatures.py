"""A callable's parameters as a type, and the way to call it with arguments that all go by name."""

from __future__ import annotations

import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable
from functools import partial
from inspect import Parameter, Signature
from typing import Annotated, Any, TypeAlias, get_args, get_origin

from pydantic import BaseModel, Field, GetPydanticSchema
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import (
    Format,
    NotRequired,
    ReadOnly,
    Required,
    TypedDict,
    Unpack,
    get_type_hints,
    is_typeddict,
)

from ..errors import GrammarError
from ..types import check_not_v1, class_constraints, default_keyword
from .generics import Bindings, bindings_of, class_of, lineage, substituted, unwrapped

_UNPACK = (Unpack, getattr(typing, "Unpack", Unpack))
_MARKS: tuple[Any, ...] = (Required, NotRequired, ReadOnly)
_MAX_LAYERS = 100
Config: TypeAlias = dict[str, Any]
_typed_dict: Any = TypedDict  # of fields that no type checker can know


def layers_of(function: Any) -> list[Any]:
    """The partials and decorators around a callable, outermost first, and then the callable."""
    layers = [function]
    for layer in layers:
        is_opaque = isinstance(layer, type | types.MethodType) or hasattr(layer, "__signature__")
        if isinstance(layer, partial):  # `update_wrapper` gives it a `__wrapped__` that forgets what is bound
            layers.append(layer.func)
        elif hasattr(layer, "__wrapped__") and not is_opaque and len(layers) < _MAX_LAYERS:
            layers.append(layer.__wrapped__)
    return layers


def read_signature(function: Any, name: str) -> tuple[Any, Callable[..., Any], dict[str, Any]]:
    """The type of the arguments, what to call with them, and the `description` and `default` of each."""
    *wrappers, inner = layers_of(function)
    if not all(isinstance(each, str) for each in getattr(inner, "__metadata__", ())):
        cause = f"the Annotated around {name} cannot be enforced on its fields one by one"
        raise GrammarError(cause, fix="pass the class without it, or write a function")
    inner = unwrapped(inner)
    cls = class_of(inner)
    try:
        whole = _signature(inner)
        signature, bound = _unbound(whole, [it for it in wrappers if isinstance(it, partial)])
        hints = {
            key: _with_metadata(substituted(_hint(each, cls), _bindings(inner, key)), key, cls)
            for key, each in signature.parameters.items()
        }
    except GrammarError:
        raise
    except (NameError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        fix = "define its parameters' types at the top of a module"
        raise GrammarError(f"cannot read the signature of {name}: {error}", fix=fix) from error
    fields: dict[str, Any] = {}
    notes: dict[str, Any] = {}
    others, config = Any, _config(inner) | _validation_config(function)
    for key, parameter in signature.parameters.items():
        hint, default = hints[key], parameter.default
        is_unpacked = get_origin(hint) in _UNPACK
        if parameter.kind is parameter.VAR_KEYWORD and is_unpacked:
            keywords = get_args(hint)[0]
            config |= _unpacked_config(keywords, name, is_alone=not fields)
            fields = fields | {k: v for k, v in _unpacked(keywords, name).items() if k not in bound}
        elif parameter.kind is parameter.VAR_KEYWORD:
            others = hint
        elif parameter.kind is parameter.VAR_POSITIONAL:
            if hint is not Any:
                fields[key] = get_args(hint)[0] if is_unpacked else NotRequired[list[hint]]  # type: ignore[valid-type]
        else:
            metadata = getattr(hint, "__metadata__", ())
            check_not_v1([default, *metadata], f"{name}.{key}")
            notes[key] = _description([*metadata, default] if isinstance(default, FieldInfo) else metadata)
            if isinstance(default, FieldInfo):  # its default is filled in, since the function lacks it
                fields[key] = Annotated[hint, default]
            elif default is parameter.empty:
                fields[key] = hint
            else:
                fields[key] = NotRequired[hint]
                notes[key] |= default_keyword(default)
    is_blind = not fields and others is Any and hints and all(map(_is_variadic, whole.parameters.values()))
    if is_blind and not any(get_origin(hint) in _UNPACK for hint in hints.values()):
        cause = f"{name} takes only *args or **kwargs, so its arguments are unknown"
        fix = "name them, use functools.wraps in its decorator, or pass the function that it wraps"
        raise GrammarError(cause, fix=fix)
    needs_order = any(
        each.kind is each.POSITIONAL_ONLY or (each.kind is each.VAR_POSITIONAL and key in fields)
        for key, each in signature.parameters.items()
    )
    call = partial(_call_in_order, function, signature) if needs_order else function
    return _as_type(name, fields, others, bound, config), call, notes


def _description(metadata: Iterable[Any]) -> dict[str, str]:
    """From a `Field`, or from a plain string in `Annotated`."""
    said = [each.description if isinstance(each, FieldInfo) else each for each in metadata]
    texts = [text for text in said if isinstance(text, str)]
    return {"description": texts[-1]} if texts else {}


def _as_type(name: str, fields: dict[str, Any], others: Any, bound: set[str], config: Config) -> Any:
    if others is not Any:  # another key must not replace what a partial has fixed
        fields = dict.fromkeys(bound, NotRequired[Annotated[Any, SkipJsonSchema()]]) | fields  # type: ignore[type-arg]
    arguments = _typed_dict(name, fields)
    kept = {key: value for key, value in config.items() if key not in ("alias_generator", "extra")}
    if bound and (constraints := class_constraints(config)):
        if unknown := sorted(constraints.keys() - {"type", "properties", "required", "additionalProperties"}):
            cause = (
                f"{unknown[0]} in the json_schema_extra of {name} cannot be enforced on some of its fields"
            )
            raise GrammarError(cause, fix="pass the class itself, or write a function")
        if isinstance(required := constraints.get("required"), list):
            kept["json_schema_extra"] = constraints | {"required": [key for key in required if key in fields]}
    arguments.__pydantic_config__ = kept
    return arguments if others is Any else Annotated[arguments, GetPydanticSchema(partial(_opened, others))]


def _config(tp: Any) -> Config:
    cls = class_of(tp)
    if _is_model(cls):
        return dict(cls.model_config)
    configs = (base.__pydantic_config__ for base in lineage(tp) if hasattr(base, "__pydantic_config__"))
    return dict(next(configs, {}))


def _on_text(config: Config) -> Config:
    return {key: value for key, value in config.items() if key.startswith("str_") or key == "regex_engine"}


def _validation_config(function: Any) -> Config:
    """What `validate_call(config=...)` asks of strings. Pydantic keeps it only in its wrapper's closure."""
    layers = layers_of(function)
    config: Config = {}
    for layer in (*layers, *layers_of(getattr(layers[-1], "__func__", type(layers[-1]).__call__))):
        if inspect.isfunction(layer) and vars(layer).get("raw_function", layer) is vars(layer).get(
            "__wrapped__"
        ):
            for value in inspect.getclosurevars(layer).nonlocals.values():
                wrapper = getattr(getattr(value, "__self__", value), "config_wrapper", None)
                config |= _on_text(getattr(wrapper, "config_dict", {}))
    return config


def _unpacked_config(keywords: Any, name: str, *, is_alone: bool) -> Config:
    """The arguments have one configuration, so a TypedDict's would hold for the other parameters too."""
    config = _config(keywords)
    if not is_alone and (_on_text(config) or class_constraints(config)):
        cause = f"the configuration of {class_of(keywords).__name__} cannot hold for only a part of {name}"
        raise GrammarError(cause, fix="put the constraints on its fields, or all the parameters in it")
    return config if is_alone else {}


def _opened(others: Any, source: Any, handler: Any) -> Any:
    core = handler(source)
    handler.resolve_ref_schema(core).update(
        extra_behavior="allow", extras_schema=handler.generate_schema(others)
    )
    return core


def _is_model(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, BaseModel)


def _has_fields(inner: Any) -> bool:
    return isinstance(inner, type) and hasattr(inner, "__pydantic_fields__")


def _is_variadic(parameter: Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _signature(tp: Any) -> Signature:
    inner = class_of(tp)
    if isinstance(inner, type):
        check_not_v1(inner.__mro__, inner.__name__)
    if is_typeddict(inner):
        return Signature([Parameter("fields", Parameter.VAR_KEYWORD, annotation=Unpack[tp])])
    if _has_fields(inner):  # the signature that Pydantic prints leaves out aliases and factories
        fields = inner.__pydantic_fields__.items()
        return Signature(
            [_field(key, each, tp) for key, each in fields if each.init is not False or _is_model(inner)],
            __validate_parameters__=False,
        )
    if sys.version_info >= (3, 14):
        return inspect.signature(inner, annotation_format=Format.FORWARDREF)
    return inspect.signature(inner)


def _field(name: str, field: FieldInfo, tp: Any) -> Parameter:
    key = field.validation_alias or name
    if not isinstance(key, str) or not key.isidentifier():
        raise GrammarError(f"the alias of {name} cannot be a keyword argument", fix="use a function")
    annotation = substituted(field.annotation, {} if _is_model(tp) else bindings_of(tp, name))
    said = {each: getattr(field, each) for each in ("description", "json_schema_extra", "discriminator")}
    hint = Annotated[(annotation, *field.metadata, Field(**said))]  # type: ignore[valid-type]
    default = Parameter.empty if field.is_required() else field.default
    return Parameter(key, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=hint)


def _unbound(signature: Signature, partials: list[partial[Any]]) -> tuple[Signature, set[str]]:
    """What the partials leave of a signature, and the names that they fix."""
    positional = [value for each in reversed(partials) for value in each.args]
    keywords = {key: value for each in partials for key, value in each.keywords.items()}
    fixed = signature.bind_partial(*positional, **keywords).arguments
    left, is_past_keyword = [], False
    for key, parameter in signature.parameters.items():
        if key in fixed and not _is_variadic(parameter):
            is_past_keyword |= key in keywords and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        elif not (is_past_keyword and parameter.kind is parameter.VAR_POSITIONAL):
            left.append(parameter)
    named = {key for key in fixed if not _is_variadic(signature.parameters[key])}
    return Signature(left, __validate_parameters__=False), {*named, *keywords}


def _bindings(inner: Any, parameter: str) -> Bindings:
    """What the type variables in a parameter's annotation stand for, as in a method of `Repo[int]`."""
    cls = class_of(inner)
    if _has_fields(cls) or is_typeddict(cls):
        return {}  # their fields are filled in one by one
    if isinstance(cls, type):
        return bindings_of(
            inner, parameter if parameter in getattr(cls, "__dataclass_fields__", ()) else "__init__"
        )
    owner, member = (inner.__self__, inner.__name__) if inspect.ismethod(inner) else (inner, "__call__")
    return bindings_of(
        owner if isinstance(owner, type) else getattr(owner, "__orig_class__", type(owner)), member
    )


def _hint(parameter: Parameter, inner: Any) -> Any:
    """Evaluated alone, so that a return type or a bound parameter's need not exist at run time."""
    if parameter.annotation is parameter.empty:
        return Any
    owner = inner if inspect.isroutine(inner) or isinstance(inner, type) else type(inner).__call__
    owner = inspect.unwrap(owner)
    if isinstance(owner, type):  # a dataclass's field may come from a base in another module
        bases = [base for base in owner.__mro__ if parameter.name in inspect.get_annotations(base)]
        owner = bases[0] if bases else inspect.unwrap(owner.__init__)  # type: ignore[misc]
    names = getattr(owner, "__globals__", None) or getattr(inspect.getmodule(owner), "__dict__", {})
    local = {each.__name__: each for each in getattr(owner, "__type_params__", ())}
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    hint = typing.get_type_hints(holder, names, local, include_extras=True)["hint"]
    return hint.type if isinstance(hint, dataclasses.InitVar) else hint


def _with_metadata(hint: Any, name: str, inner: Any) -> Any:
    """Pydantic reads the `metadata` of a dataclass's field as arguments of `Field`."""
    if not isinstance(inner, type) or not dataclasses.is_dataclass(inner) or _has_fields(inner):
        return hint
    metadata = getattr(inner.__dataclass_fields__.get(name), "metadata", {})
    known = {key: value for key, value in metadata.items() if key in inspect.signature(Field).parameters}
    return Annotated[hint, Field(**known)] if known else hint


def _unpacked(keywords: Any, name: str) -> dict[str, Any]:
    cls = class_of(keywords)
    if not is_typeddict(cls):
        cause = f"{name} unpacks {keywords!r:.60}, which is not a TypedDict"
        raise GrammarError(cause, fix="name the parameters, or unpack a TypedDict")
    try:
        hints = get_type_hints(cls, include_extras=True)
    except NameError as error:
        fix = "define its fields' types at the top of a module"
        raise GrammarError(f"cannot read the fields of {cls.__name__}: {error}", fix=fix) from error
    fields = {}
    for key, hint in hints.items():
        marks: list[Any] = []
        while get_origin(hint) in _MARKS:
            marks.append(get_origin(hint))
            hint = get_args(hint)[0]
        # `__required_keys__` misses a mark in an annotation that is a string.
        is_required = Required in marks or (NotRequired not in marks and key in cls.__required_keys__)
        hint = substituted(hint, bindings_of(keywords, key))
        fields[key] = hint if is_required else NotRequired[hint]
    return fields


def _call_in_order(function: Callable[..., Any], signature: Signature, /, **arguments: Any) -> Any:
    values = []
    for key, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            values += arguments.pop(key, ())
        elif parameter.kind is parameter.POSITIONAL_ONLY or (
            parameter.kind is parameter.POSITIONAL_OR_KEYWORD and _has_rest(signature)
        ):
            values.append(arguments.pop(key, parameter.default))
    return function(*values, **arguments)


def _has_rest(signature: Signature) -> bool:
    return any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values())
