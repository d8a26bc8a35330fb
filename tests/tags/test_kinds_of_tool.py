"""Whatever is given as a tool is enforced as it was meant, or refused; and the model is told enough of it."""

import dataclasses
import enum
import functools
import json
import pickle
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, NewType, TypeVar

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, PlainValidator, RootModel, SecretStr, v1
from pydantic_core import core_schema
from typing_extensions import NotRequired, TypeAliasType, TypedDict, Unpack

import maskahead as ma

if TYPE_CHECKING:
    from fractions import Fraction

T = TypeVar("T")


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {json.dumps(arguments)}}}\n</tool_call>'


def definition(properties, **keywords):
    return {"name": "f", "parameters": {"type": "object", "properties": properties, **keywords}}


def shown(tool):
    return ma.tools([tool]).definitions[0]["function"]


def forecast(city: str, days: int = 1, hourly: bool = False) -> str:
    """Look up the weather."""
    return f"{city} {days} {hourly}"


class Page(BaseModel, Generic[T]):
    """A page."""

    items: list[T]


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


class Pair(TypedDict, Generic[T]):
    left: T


class Style(TypedDict):
    width: int
    colour: "NotRequired[str]"


class Stock(BaseModel, str_max_length=3):
    shop: str
    count: int = Field(ge=0, alias="howMany")
    codes: list[str] = Field(default_factory=list)


@dataclasses.dataclass
class Line:
    shop: str
    count: "int"
    codes: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Shelf:
    __pydantic_config__ = ConfigDict(str_max_length=3)
    shop: str
    count: int = dataclasses.field(metadata={"ge": 1, "unit": "boxes"})
    code: str = "a"


def share(parts: int, exact: "Fraction | None" = None) -> "Fraction":
    return parts


def draw(shape: str, **style: Unpack[Style]):
    return shape, style


def label(user: str, **labels: int):
    return user, labels


def power(base: int, exponent: int = 2, modulus: int = 7, /, sign: int = 1):
    return sign * pow(base, exponent, modulus)


def total(start: int = 0, *numbers: int):
    return start + sum(numbers)


def renamed(function, name):
    function.__name__ = name
    return function


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Counter:
    def add(self, step: "int"):
        return step

    __call__ = add


class FrameworkTool(BaseModel):
    """In the manner of LangChain's."""

    name: str = "stock"
    description: str = "Count."
    args_schema: Any = None

    def invoke(self, arguments):
        return arguments


@dataclasses.dataclass
class IntBox(Box[int]):
    note: str = ""


@dataclasses.dataclass
class Crate(Box[list[T]], Generic[T]):
    spare: T | None = None


@pydantic.dataclasses.dataclass
class Tin(Generic[T]):
    item: T = Field(alias="content")


class IntPair(Pair[int]):
    right: str


class Repo(Generic[T]):
    def put(self, items: list[T], page: Page[T] | None = None):
        return items

    __call__ = put


class IntRepo(Repo[int]): ...


class Dose(BaseModel, json_schema_extra={"required": ["drug", "mg"], "examples": [{}]}):
    drug: str = "a"
    mg: int = Field(1, json_schema_extra={"maximum": 5})


class Either(BaseModel, json_schema_extra={"minProperties": 1}):
    a: int = 0
    b: int = 0


@pydantic.with_config(ConfigDict(str_max_length=2))
class Code(TypedDict):
    code: str


def look_up(**keys: Unpack[Code]):
    return keys


def pair_up(**sides: Unpack[Pair[int]]):
    return sides


@pydantic.validate_call(config=ConfigDict(str_max_length=2))
def dial(code: str):
    return code


class Phone:
    @pydantic.validate_call(config=ConfigDict(str_max_length=2))
    def dial(self, code: str):
        return code


def greet(user: str, **others):
    return user


AB, ABC = {"code": "ab"}, {"code": "abc"}
OSLO, WEEK = {"city": "Oslo"}, functools.partial(forecast, days=7)
IN_OSLO = functools.update_wrapper(functools.partial(forecast, "Oslo"), forecast)


@pytest.mark.parametrize(
    ("tool", "name", "valid", "result", "invalid"),
    [
        (Page[int], "Page_int", {"items": [1]}, Page[int](items=[1]), [{"items": ["1"]}]),
        (Box[int], "Box_int", {"item": 4}, Box(4), [{}, {"item": "four"}]),
        (Box[list[str]], "Box_list_str", {"item": ["a"]}, Box(["a"]), [{"item": [1]}]),
        (Pair[int], "Pair_int", {"left": 4}, {"left": 4}, [{}, {"left": "four"}]),
        (Annotated[Box[int], "a box"], "Box_int", {"item": 4}, Box(4), [{}]),
        (TypeAliasType("Boxed", Box[int]), "Box_int", {"item": 4}, Box(4), [{}]),
        (NewType("Boxed", Box[int]), "Box_int", {"item": 4}, Box(4), [{}]),
        (
            functools.partial(Stock, shop="a"),
            "Stock",
            {"howMany": 1},
            Stock(shop="a", howMany=1),
            [{}, {"howMany": -1}, {"howMany": 1, "codes": ["long"]}, {"shop": "b", "howMany": 1}],
        ),
        (functools.partial(Line, "a"), "Line", {"count": 1}, Line("a", 1), [{}, {"count": "1"}]),
        (
            functools.partial(Shelf, "a"),
            "Shelf",
            {"count": 1},
            Shelf("a", 1),
            [{}, {"count": 0}, {"count": 1, "code": "long"}],
        ),
        (functools.partial(Box[int]), "Box_int", {"item": 4}, Box(4), [{}, {"item": "four"}]),
        (
            functools.partial(Crate[int], spare=1),
            "Crate_int",
            {"item": [4]},
            Crate([4], 1),
            [{"item": ["a"]}],
        ),
        (functools.partial(Tin[int]), "Tin_int", {"content": 4}, Tin(content=4), [{"content": "a"}]),
        (functools.partial(Annotated[Line, "a line"], shop="a"), "Line", {"count": 1}, Line("a", 1), [{}]),
        (functools.partial(Style, colour="a"), "Style", {"width": 1}, {"colour": "a", "width": 1}, [{}]),
        (functools.partial(Dose, drug="b"), "Dose", {"mg": 5}, Dose(drug="b", mg=5), [{}, {"mg": 6}]),
        (functools.partial(greet, user="a"), "greet", {}, "a", [{"user": "b"}]),
        (IntBox, "IntBox", {"item": 4}, IntBox(4), [{}, {"item": "four"}]),
        (Crate[int], "Crate_int", {"item": [4]}, Crate([4]), [{"item": 4}, {"item": [4], "spare": [4]}]),
        (IntPair, "IntPair", {"left": 4, "right": ""}, {"left": 4, "right": ""}, [{"left": "", "right": ""}]),
        (
            IntRepo().put,
            "put",
            {"items": [1]},
            [1],
            [{"items": ["a"]}, {"items": [], "page": {"items": [""]}}],
        ),
        (Repo[int](), "Repo", {"items": [1]}, [1], [{"items": ["a"]}]),
        (pair_up, "pair_up", {"left": 4}, {"left": 4}, [{"left": "four"}]),
        (look_up, "look_up", AB, AB, [ABC]),
        (logged(dial), "dial", AB, "ab", [ABC]),
        (Phone().dial, "dial", AB, "ab", [ABC]),
        (Either, "Either", {"b": 1}, Either(b=1), [{}]),
        (functools.partial(share, exact=None), "share", {"parts": 3}, 3, [{"parts": "3"}]),
        (draw, "draw", {"shape": "a", "width": 2}, ("a", {"width": 2}), [{"shape": "a"}]),
        (functools.partial(draw, width=1), "draw", {"shape": "a"}, ("a", {"width": 1}), [{"width": 2}]),
        (functools.partial(label, user="a"), "label", {"x": 1}, ("a", {"x": 1}), [{"x": "1"}, {"user": 1}]),
        (power, "power", {"base": 3, "modulus": 5, "sign": -1}, -4, [{}]),
        (total, "total", {"numbers": [1, 2]}, 3, [{"numbers": ["1"]}]),
        (renamed(functools.partial(WEEK), "week"), "week", OSLO, "Oslo 7 False", [OSLO | {"days": 1}]),
        (IN_OSLO, "forecast", {"days": 2}, "Oslo 2 False", [OSLO]),
        (renamed(logged(WEEK), "week"), "week", OSLO, "Oslo 7 False", [OSLO | {"days": 1}, {}]),
        (functools.partial(logged(forecast), "Oslo"), "forecast", {}, "Oslo 1 False", [OSLO]),
        (functools.cache(forecast), "forecast", OSLO, "Oslo 1 False", [{}]),
        (Counter().add, "add", {"step": 1}, 1, [{"step": "1"}]),
        (Counter(), "Counter", {"step": 1}, 1, [{"step": "1"}]),
        (FrameworkTool(args_schema=Page[int]), "stock", {"items": [1]}, {"items": [1]}, [{}]),
        (
            FrameworkTool(args_schema=Page[int].model_json_schema()),
            "stock",
            {"items": []},
            {"items": []},
            [{}],
        ),
    ],
)
def test_python_tools(tool, name, valid, result, invalid):
    turn = ma.tools([tool], tool_choice=tool)
    assert turn.parse(call(name, valid)).calls[0].run() == result
    assert [arguments for arguments in invalid if turn.matches(call(name, arguments))] == []
    assert turn.definitions[0]["function"]["name"] == name and name in turn.describe()


def test_the_signature_that_a_dataclass_gets_as_its_docstring_is_no_description():
    for tool in (Shelf, functools.partial(Shelf, "a")):
        assert ma.tools([tool]).definitions[0]["function"]["description"] == ""


INTEGER, NEEDED = {"type": "integer"}, {"type": "integer", "required": True}
ONE = {"type": "object", "properties": {"n": INTEGER}, "required": ["n"]}


@pytest.mark.parametrize(
    ("tool", "valid", "invalid"),
    [
        (definition({"n": INTEGER}, required=None), [{}, {"n": 2}], [{"n": "2"}]),
        (definition(None, required=None), [{}], [{"n": 1}]),
        (definition([]), [{}], [{"n": 1}]),
        (definition({"n": INTEGER | {"enum": None, "minimum": None}}), [{"n": 1}], [{"n": "1"}]),
        (definition({"o": ONE | {"required": None}}), [{"o": {}}], [{"o": 1}]),
        (definition({"n": {"const": None}}), [{"n": None}], [{"n": 1}]),
        (definition({"n": NEEDED, "m": INTEGER | {"required": False}}), [{"n": 1}], [{}, {"m": 1}]),
        (definition({"n": NEEDED, "m": INTEGER}, required=["m"]), [{"n": 1, "m": 1}], [{"n": 1}, {"m": 1}]),
        (
            definition({"o": {"properties": {"n": NEEDED}, "required": True}}, required=True),
            [{"o": {"n": 1}}],
            [{}, {"o": {}}],
        ),
        (definition({"a": {"items": {"properties": {"n": NEEDED}}}}), [{"a": [{"n": 1}]}], [{"a": [{}]}]),
        (definition({"required": NEEDED, "properties": INTEGER}), [{"required": 1}], [{"properties": 1}]),
        (definition({"a": {"type": "array", "items": NEEDED}}), [{}, {"a": [1]}], [{"a": ["1"]}]),
        (definition({"n": {"$ref": "#/$defs/n"}}, **{"$defs": {"n": NEEDED}}), [{"n": 1}], [{}, {"n": "1"}]),
        ({"name": "f", "inputSchema": ONE, "annotations": {"title": "F"}}, [{"n": 1}], [{}]),
        ({"name": "f", "parameters": None, "inputSchema": ONE}, [{"n": 1}], [{}]),
        ({"name": "f", "type": "custom", "input_schema": ONE}, [{"n": 1}], [{}]),
        ({"type": "function", "function": {"name": "f"}, "parameters": ONE}, [{"n": 1}], [{}]),
        ({"name": "f", "parametersJsonSchema": ONE}, [{"n": 1}], [{}]),
        ({"name": "f", "strict": True, "outputSchema": ONE}, [{}], [{"n": 1}]),
        ({"name": "f", "type": "custom"}, [{"input": "any\ntext"}], [{}, {"input": 1}]),
    ],
)
def test_definitions(tool, valid, invalid):
    before = json.dumps(tool)
    turn = ma.tools([tool])
    assert [turn.parse(call("f", arguments)).calls[0].arguments for arguments in valid] == valid
    assert [arguments for arguments in invalid if turn.matches(call("f", arguments))] == []
    assert json.dumps(tool) == before


class Old(v1.BaseModel):
    count: int = v1.Field(ge=0)


class Opaque:
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.no_info_plain_validator_function(int)


def old_field(count: int = v1.Field(1, ge=0)): ...
def old_model(stock: Old): ...
def old_items(counts: list[Annotated[int, v1.Field(ge=0)]]): ...
def blind(*args, **kwargs): ...
def mixed(name: str, **keys: Unpack[Code]): ...
def unknown(exact: "Fraction"): ...


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("tool", "words"),
    [
        (Old, "pydantic.v1"),
        (functools.partial(Old), "pydantic.v1"),
        (old_field, "old_field.count: .* pydantic.v1"),
        (old_model, "old_model.stock: .* pydantic.v1"),
        (old_items, "pydantic.v1"),
        (TypeAliasType("Either", Stock | Line), "is a union"),
        (FrameworkTool(args_schema=Old), "pydantic.v1"),
        (FrameworkTool(), "no schema of its arguments"),
        (Stock | Line, "is a union"),
        (list[int], "not written as an object"),
        (RootModel[int | str], "not written as an object"),
        (blind, "arguments are unknown"),
        (functools.partial(blind, days=7), "arguments are unknown"),
        (functools.partial(blind, "Oslo"), "arguments are unknown"),
        (functools.partial(Annotated[Line, Field(min_length=1)], "a"), "the Annotated around Line"),
        (functools.partial(Either, a=1), "minProperties in the json_schema_extra"),
        (mixed, "the configuration of Code"),
        ({"name": "f", "parameters": {"id": "integer"}}, "'id' is not a keyword"),
        ({"name": "f", "parameters": {"title": "str", "description": "str"}}, "'title' is not a keyword"),
        (unknown, "Fraction"),
        ({"name": "f", "params": ONE}, "'params' is not one of its known keys"),
        ({"name": "f", "format": {"type": "grammar"}}, "'format' is not one of its known keys"),
        ({"name": "f", **ONE}, "not the definition of a function"),
        ({"name": "f", "properties": {"n": INTEGER}}, "'properties' is not one of its known keys"),
        ({"name": "f", "parameters": {"n": INTEGER}}, "'n' is not a keyword"),
        ({"name": "f", "parameters": {"description": INTEGER}}, "'description' is not a keyword"),
        ({"name": "f", "inputSchema": {"json": ONE}}, "'json' is not a keyword"),
        ({"name": "f", "parameters": ONE, "input_schema": {"type": "object"}}, "two different schemas"),
        ({"name": "f", "type": "custom", "format": {"type": "grammar", "syntax": "abnf"}}, "/0/format"),
        ({"name": "f", "type": "web_search"}, "not the definition of a function"),
    ],
)
def test_what_would_vanish_is_refused(tool, words):
    with pytest.raises(ma.GrammarError, match=words) as raised:
        ma.tools([tool])
    assert raised.value.pointer.startswith("/0")


@pytest.mark.parametrize(
    ("tool", "words"),
    [
        (definition({"address": {"city": INTEGER}}), "/properties/address: 'city' is not a keyword"),
        (
            definition({"a": {"items": {"type": "object", "id": "integer"}}}),
            "/a/items: 'id' is not a keyword",
        ),
        ({"name": "f", "parameters": {"title": "What to call it"}}, "nothing here constrains"),
        ({"name": "f", "parameters": {"default": INTEGER}}, "nothing here constrains"),
    ],
)
def test_what_may_be_a_table_of_fields_is_reported(tool, words):
    with pytest.warns(ma.SchemaWarning, match=words):
        ma.tools([tool])


@pytest.mark.filterwarnings("error")
def test_annotations_are_not_taken_for_a_table_of_fields():
    anything = {"description": "Any value.", "default": {"a": 1}, "units": "m", "x-ui": {"rows": 2}}
    tool = definition({"a": anything, "o": {"type": "object"}}, title="list")
    assert ma.tools([tool]).matches(call("f", {"a": 1, "o": {"k": 1}}))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "tp",
    [
        Old,
        list[Old],
        Old | None,
        v1.conint(ge=0),
        Opaque,
        Annotated[int, v1.Field(ge=0)],
        pydantic.create_model("Mixed", count=(Annotated[int, v1.Field(ge=0)], ...)),
        dataclasses.make_dataclass("Mixed", [("count", Annotated[int, v1.Field(ge=0)] | None)]),
        dataclasses.make_dataclass("Mixed", [("count", int, v1.Field(1, ge=0))]),
    ],
)
def test_a_type_that_hides_its_constraints_is_refused(tp):
    with pytest.raises(ma.GrammarError):
        ma.json_schema(tp)


def test_a_plain_validator_takes_the_type_under_it():
    grammar = ma.json_schema(Annotated[int, PlainValidator(abs)])
    assert grammar.parse("-3") == 3 and not grammar.matches('"three"')


@pytest.mark.parametrize("model", ["qwen_3", "qwen_3_5", "mistral"])
def test_arguments_come_in_any_order_when_asked(model):
    def text(**arguments):
        fixed = definition({key: {"const": value} for key, value in arguments.items()}, required=[*arguments])
        return ma.tools([fixed | {"name": "forecast"}], tool_choice="required", model=model).sample()

    turn = pickle.loads(pickle.dumps(ma.tools([forecast], key_order="any", model=model)))
    backwards = text(hourly=True, days=3, city="Oslo")
    assert turn.parse(backwards).calls[0].run() == "Oslo 3 True"
    assert not turn.matches(text(hourly=True, days=3))
    assert not ma.tools([forecast], model=model).matches(backwards)


HIDDEN = SecretStr("hidden")


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Parcel(BaseModel):
    speed: Speed = Speed.SLOW
    inner: "Parcel | None" = None


def test_definitions_give_types_and_defaults():
    def ship(
        carrier: Literal["post", "courier"],
        parcel: Parcel,
        size: Literal[1, 2] | None = None,
        speed: Speed = Speed.FAST,
        tries: Annotated[int, "How often."] = 3,
        limit: int = Field(5, description="At most."),
        key: SecretStr = HIDDEN,
        far: float = float("inf"),
    ): ...

    parameters = shown(ship)["parameters"]
    properties = parameters["properties"]
    assert properties["carrier"] == {"type": "string", "enum": ["post", "courier"]}
    assert properties["speed"] == {"type": "string", "enum": ["slow", "fast"], "default": "fast"}
    assert properties["size"]["anyOf"][0]["type"] == "integer" and properties["size"]["default"] is None
    assert properties["tries"] == {"type": "integer", "description": "How often.", "default": 3}
    assert properties["limit"] == {"type": "integer", "description": "At most.", "default": 5}
    assert "default" not in properties["key"] and "default" not in properties["far"]
    assert parameters["$defs"]["Parcel"]["properties"]["speed"]["default"] == "slow"
    assert shown(Parcel)["parameters"]["properties"]["speed"]["type"] == "string"


DOCSTRINGS = {
    "google": "\n\nArgs:\n    amount (float): How much,\n        in euros.\n    to: A code.\n"
    "\nReturns:\n    A sum.",
    "numpy": "\n\nParameters\n----------\namount : float\n    How much, in euros.\nto : str\n    A code.\n",
    "sphinx": "\n\n:param float amount: How much, in euros.\n:param to: A code.\n:return: A sum.",
}


@pytest.mark.parametrize("style", DOCSTRINGS)
def test_definitions_describe_each_argument_from_the_docstring(style):
    def convert(amount: float, to: str): ...

    convert.__doc__ = text = "Convert money." + DOCSTRINGS[style]
    model = pydantic.create_model("convert", __doc__=text, amount=float, to=str)
    for tool in (convert, model):
        told = shown(tool)
        descriptions = [each["description"] for each in told["parameters"]["properties"].values()]
        assert (told["description"], descriptions) == ("Convert money.", ["How much, in euros.", "A code."])
        assert "// A code." in ma.tools([tool]).describe()
        assert "// A code." not in ma.tools([tool]).describe(version=1)  # job files are keyed on it


@pytest.mark.parametrize(
    ("style", "rest"),
    [
        ("google", "Warning:\n    It is slow.\n\nAsk first."),
        ("numpy", "Warnings\n--------\nIt is slow."),
        ("sphinx", ".. warning:: It is slow."),
    ],
)
def test_the_rest_of_a_docstring_stays_in_the_description(style, rest):
    def convert(amount: float, to: str): ...

    convert.__doc__ = f"Convert money.{DOCSTRINGS[style]}\n\n{rest}"
    assert shown(convert)["description"] == f"Convert money.\n\n{rest}"


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("Go.\n\nArgs:\n    a: One, two.\n    b: Three.\n\nRaises:\n    ValueError if a is odd.", "Go."),
        ("Go.\n\nArgs:\n    a: One, two.\n\nKeyword Args:\n    b (:obj:`int`): Three.", "Go."),
        ("Args:\n        a: One,\n            two.\n        b: Three.\n    ", ""),
        ("Go.\nArgs:\na: One, two.\nb: Three.\nReturns:\n    A sum.", "Go."),
        ("Go.\n\nArgs:\n    a (int): One,\n    two.\n    b: Three.", "Go."),
        ("Args:\n  Both count\n  a: One, two.\n  b: Three.\nGo.", None),
        ("Go.\n\n:param Dict[str, int] a: One,\ntwo.\n:param b: Three.\n:raises A or B: Never.", "Go."),
        ("Go.\n\n@param a: One, two.\n@param b: Three.\n\nAsk first.", "Go.\n\nAsk first."),
        ("Go.\n\nArgs\n---\na\n    One, two.\n\nOther Parameters\n---\nb : int\n    Three.", "Go."),
    ],
)
def test_an_untidy_docstring_still_describes_the_arguments(text, description):
    def function(a: int, b: int): ...

    class Callable:
        def __call__(self, a: int, b: int): ...

    function.__doc__ = Callable.__call__.__doc__ = text
    for told in map(shown, (function, Callable())):
        assert [each["description"] for each in told["parameters"]["properties"].values()] == [
            "One, two.",
            "Three.",
        ]
        assert told["description"] == (text if description is None else description)


def test_each_tool_has_its_own_description():
    described = functools.partial(forecast, days=7)
    described.__doc__ = "A week's weather."
    tools = (WEEK, described, Page[int], Box[int])
    expected = ["Look up the weather.", "A week's weather.", "A page.", ""]
    assert [shown(tool)["description"] for tool in tools] == expected
