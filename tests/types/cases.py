"""Python types, each with values that it must take as Pydantic writes them, and texts that it must not."""
# ruff: noqa: E501

import collections
import dataclasses
import datetime as dt
import enum
import ipaddress as ip
import re
import typing
import uuid
import zoneinfo
from collections.abc import Callable, Hashable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import pydantic as p
from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import NotRequired, TypedDict

T = TypeVar("T")
UTC = dt.timezone.utc


def where(tp, **constraints):
    return Annotated[tp, Field(**constraints)]


class Colour(str, enum.Enum):
    RED = "red"
    GREEN = "green"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Mixed(enum.Enum):
    NUMBER = 1
    WORD = "x"
    PAIR = (1, 2)  # JSON has no tuple, so Pydantic cannot load this one


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = "dog"


class Circle(BaseModel):
    shape_kind: Literal["circle"] = Field("circle", alias="shapeKind")


class Square(BaseModel):
    shape_kind: Literal["square"] = Field("square", alias="shapeKind")


class Tree(BaseModel):
    value: bool
    children: list["Tree"] = Field([], max_length=2)


class Aliased(BaseModel):
    model_config = ConfigDict(extra="allow")
    first: int = Field(alias="First Name")
    second: bool = Field(False, validation_alias=p.AliasChoices(p.AliasPath("deep", 0), "b", "c"))
    third: int = Field(validation_alias=p.AliasPath("outer", "inner", 1))


class Fallbacks(BaseModel, validate_by_name=True):
    count: int = Field(0, validation_alias=p.AliasChoices("n", "label"))
    label: str = ""
    size: int = Field(0, alias="Size")
    word: str = Field("", alias="size")


class Preferences(BaseModel):
    first: int = Field(validation_alias=p.AliasChoices(p.AliasPath("pair", 0), "first"))
    second: bool = Field(validation_alias=p.AliasPath("pair", 1))
    hidden: SkipJsonSchema[int] = Field(0, alias="")
    shown: int | str = Field(alias="")


class Nested(BaseModel, extra="forbid"):
    count: int = Field(0, validation_alias=p.AliasPath("outer", "count"))


class Bird(BaseModel):
    kind: Literal["hen"] | Literal["owl"] = "hen"
    legs: Literal[2] = 2


class ShortTexts(BaseModel, str_max_length=8, strict=True):
    size: p.ByteSize
    address: ip.IPv4Address
    data: p.Base64Str


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: dt.date
    pair: tuple[int, float]
    colour: Colour
    amount: Decimal
    wait: dt.timedelta
    link: p.HttpUrl
    address: ip.IPv4Address
    path: Path


class Trimmed(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, str_min_length=2, str_max_length=3)
    name: str


class Binary(BaseModel):
    model_config = ConfigDict(val_json_bytes="base64")
    data: bytes = Field(min_length=2, max_length=7)


class PythonPattern(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    word: str = Field(pattern=r"^(?!\d)\w{2,4}$")


class Hidden(BaseModel):
    shown: bool
    secret: SkipJsonSchema[int] = 0
    callback: Callable[[], int] | None = None


class Point(BaseModel, frozen=True):
    x: int


class Page(BaseModel, Generic[T]):
    items: list[T]


class Pair(NamedTuple):
    left: int
    right: str = "r"


class Gapped(NamedTuple):
    left: int = 1
    right: Annotated[int, Field(validate_default=True)] = None


class Movie(TypedDict):
    title: str
    year: NotRequired[int]


class Book(typing.TypedDict, total=False):
    title: str
    sequels: "list[Book]"


@dataclasses.dataclass
class Box:
    width: float
    area: int = dataclasses.field(default=0, init=False)


LOWERED = Annotated[str, p.StringConstraints(to_lower=True, strip_whitespace=True, max_length=2)]
CHECKED = Annotated[int, p.AfterValidator(lambda value: value)]

# name: (type, texts that fit, texts that do not)
CASES = {
    "int": (int, ["0", "-12"], ["1.0", "1e3", '"1"']),
    "int-bounds": (where(int, gt=-3, le=40, multiple_of=4), ["0", "40"], ["-4", "44", "2"]),
    "float": (where(float, ge=0, lt=1), ["0.5", "1e-06", "0"], ["1", "-0.1"]),
    "float-step": (where(float, multiple_of=0.1), ["0.3", "12.5"], ["0.25"]),
    "bool-none": (bool | None, ["true", "null"], ["1"]),
    "any": (Any, ['{"a": [1, null]}'], []),
    "hashable": (Hashable, ["1"], ["[]"]),
    "decimal": (Decimal, ['"12.50"', "3.2", '"-0.001"'], ['"abc"', '""', '"NaN"']),
    "decimal-money": (p.condecimal(max_digits=5, decimal_places=2), ['"999.99"', "1.5"], ['"1000"', "0.001"]),
    "decimal-digits": (p.condecimal(max_digits=3), ['"0.001"', '"12.3"', "100"], ['"12.34"', "1000"]),
    "decimal-no-whole": (p.condecimal(max_digits=2, decimal_places=2), ['"0.25"'], ['"0"', "0"]),
    "decimal-bounds": (where(Decimal, gt=Decimal("-1.5"), le=20), ['"-1.49"', '"20.0"'], ['"-1.50"', '"20.01"']),
    "decimal-step": (where(Decimal, multiple_of=Decimal("0.05")), ["1.15"], ["1.16", '"1.16"']),
    "fraction": (Fraction, ['"-3/4"'], ['"1/0"']),
    "complex": (complex, ['"1+2j"', '"2.5j"'], ['"j1"']),
    "str-length": (where(str, min_length=1, max_length=2), ['"é😀"'], ['""', '"abc"']),
    "str-trimmed": (Trimmed, ['{"name": "a b"}'], ['{"name": " a"}', '{"name": "abcd"}']),
    "pattern": (where(str, pattern=r"^[A-Z]{2}-\d+$"), ['"AB-1"'], ['"AB-1\\n"']),
    "pattern-word": (where(str, pattern=r"^\w+\W\D\S$"), ['"José-xy"'], ['"aéxy"', '"a-٣y"', '"\U00033092-xy"']),
    "pattern-rust": (where(str, pattern=r"(?i)\A(?<n>[[:alpha:]k]\p{Lu}\x{e9})\z"), ['"KÉÉ"'], ['"1Aé"']),
    "pattern-case": (where(str, pattern=re.compile("^[^a-k]{1,3}$", re.I)), ['"xZ"'], ['"K"', '"\u212a"']),
    "pattern-boundary": (where(str, pattern=r"\bab\b", max_length=4), ['"ab c"'], ['"abé"']),
    "pattern-python": (PythonPattern, ['{"word": "a1"}'], ['{"word": "٣a"}']),
    "bytes": (where(bytes, min_length=1, max_length=2), ['"ab"'], ['"éé"']),
    "bytes-base64": (Binary, ['{"data": "YWI="}'], ['{"data": "YQ=="}', '{"data": "!"}']),
    "base64": (tuple[p.Base64Str, p.Base64UrlBytes], ['["aGk=", "_-8="]'], ['["/w==", ""]']),
    "secret": (where(p.SecretStr, min_length=3), ['"abc"'], ['"ab"']),
    "date": (dt.date, ['"2024-02-29"', '"2000-02-29"'], ['"0000-01-01"', '"1900-02-29"', '"2023-04-31"']),
    "date-bounds": (where(dt.date, gt=dt.date(2020, 2, 28), le=dt.date(2020, 3, 9)), ['"2020-03-09"'], ['"2020-02-28"']),
    "date-past": (p.PastDate, ['"1999-01-01"'], ['"2999-01-01"']),
    "time": (dt.time, ['"23:59:59.5"', '"01:02:03+05:30"'], ['"23:59:60"', '"24:00:00"']),
    "time-bounds": (where(dt.time, ge=dt.time(9), lt=dt.time(9, 0, 1, 500)), ['"09:00:01.0004"'], ['"09:00:01.0005"']),
    "datetime": (dt.datetime, ['"2024-01-02T03:04:05"', '"2024-01-02T03:04:05Z"'], ['"2016-12-31T23:59:60Z"']),
    "datetime-aware": (p.AwareDatetime, ['"2024-01-02T03:04:05-08:00"'], ['"2024-01-02T03:04:05"']),
    "datetime-naive": (p.NaiveDatetime, ['"2024-01-02T03:04:05"'], ['"2024-01-02T03:04:05Z"']),
    "datetime-future": (p.FutureDatetime, ['"2999-01-01T00:00:00Z"'], ['"1999-01-01T00:00:00Z"']),
    "datetime-bounds": (
        where(dt.datetime, gt=dt.datetime.fromisoformat("2024-01-01T01:00:00+02:00"), lt=dt.datetime(2024, 1, 1, tzinfo=UTC)),
        ['"2023-12-31T23:00:00.1Z"'],
        ['"2023-12-31T23:00:00Z"'],
    ),
    "timedelta": (dt.timedelta, ['"PT1H30M"', '"-P1Y2DT0.5S"', '"PT0S"'], ['"P"', '"PT"', '"P1DT"']),
    "timedelta-positive": (where(dt.timedelta, gt=dt.timedelta(0)), ['"PT1H30M"'], ['"PT0S"', '"-P1D"']),
    "timedelta-bounds": (where(dt.timedelta, ge=dt.timedelta(minutes=-5), le=dt.timedelta(hours=2)), ['"PT2H"', '"-PT300S"'], ['"PT121M"', '"-PT6M"']),
    "uuid": (uuid.UUID, [f'"{uuid.UUID(int=7)}"'], ['"7"']),
    "uuid4": (p.UUID4, [f'"{uuid.UUID(int=7, version=4)}"'], [f'"{uuid.UUID(int=7)}"']),
    "http-url": (p.HttpUrl, ['"https://a-b.example.com:8080/x/%20?q=1#top"'], ['"ftp://a.b"', '"http://a.1"']),
    "any-url": (Annotated[p.AnyUrl, p.UrlConstraints(max_length=24)], ['"s3://bucket/key"', '"mailto:a@b.c"', '"file:///a"'], ['"a"']),
    "dsn": (p.PostgresDsn, ['"postgresql+asyncpg://me:pw@one:1,two/db"'], ['"mysql://a"']),
    "ip": (p.IPvAnyAddress, ['"10.0.0.1"', '"::1"', '"2001:db8::8:1"'], ['"01.0.0.1"', '"1::2::3"']),
    "ip-network": (p.IPvAnyNetwork, ['"10.64.0.0/10"', '"2001:db8::/32"'], ['"10.0.0.1/8"']),
    "ip-interface": (tuple[ip.IPv4Interface, ip.IPv6Interface], ['["10.0.0.1/8", "::1/64"]'], ['["1.1.1.1/33", "::"]']),
    "path": (Path, ['"a/b"'], ["1"]),
    "byte-size": (p.ByteSize, ["12", '"1.5GiB"'], ['"1 parsec"']),
    "zone": (zoneinfo.ZoneInfo, ['"Europe/Paris"'], ['"Europe/Atlantis"']),
    "enums": (tuple[Colour, Level, Mixed], ['["red", 2, "x"]'], ['["red", 2, [1, 2]]']),
    "strict-enum": (where(Level, strict=True), ["2"], ["2.0"]),
    "literal": (Literal["a", 1, None, Colour.RED], ['"red"', "null", "1"], ['"b"', "1.0"]),
    "list": (where(list[int], min_length=1, max_length=2), ["[1, 1]"], ["[]", "[1, 2, 3]"]),
    "sequence": (where(Sequence[bool], min_length=2), ["[true, true]"], ["[true]"]),
    "deque": (where(collections.deque[bool], max_length=1), ["[true]"], ["[true, true]"]),
    "tuples": (tuple[tuple[()], tuple[bool, ...]], ["[[], [true]]"], ["[[1], []]", "[[]]"]),
    "set-enum": (where(set[Colour], min_length=2), ['["green", "red"]'], ['["red", "red"]']),
    "set-int": (frozenset[int], ["[1, 2]"], ["[1, 1]"]),
    "set-lowered": (where(set[LOWERED], min_length=2), ['["a", "b"]'], ['["a", "A"]', '["a", "a "]']),
    "set-any": (set[Any], ['[1, "a"]'], ["[[1]]"]),
    "set-frozen": (set[Point], ['[{"x": 1}]'], []),
    "dict": (Mapping[str, bool], ['{"a": true}'], ['{"a": 1}']),
    "dict-int": (where(dict[where(int, ge=-5, lt=12), bool], min_length=2), ['{"-5": true, "11": true}'], ['{"a": true, "1": true}', '{"12": true, "1": true}']),
    "dict-enum": (dict[Level, dict[Colour, None]], ['{"1": {"red": null}}'], ['{"3": {}}']),
    "dict-keys": (tuple[dict[bool, None], dict[float, None], dict[dt.date, None]], ['[{"true": null}, {"1.5": null}, {"2024-01-01": null}]'], ['[{"x": null}, {}, {}]']),
    "dict-kin": (tuple[collections.Counter[str], collections.defaultdict[str, list[int]]], ['[{"a": 1}, {"b": []}]'], ['[{"a": "x"}, {}]']),
    "model": (Cat, ["{}", '{"kind": "cat", "lives": 1}'], ['{"name": "Tom"}']),
    "recursive": (Tree, ['{"value": true, "children": [{"value": false}]}'], ['{"children": []}']),
    "aliases": (Aliased, ['{"First Name": 1, "b": true, "outer": {"inner": [null, 2]}, "z": 0}'], ['{"first": 1}', '{"First Name": 1, "outer": {"inner": [null, 2]}, "c": 7}']),
    "alias-fallbacks": (Fallbacks, ['{"n": 1, "label": "a", "Size": 2, "size": "b"}'], ['{"label": "a", "Size": 2}', '{"n": 1, "size": "b"}']),
    "alias-preferences": (Preferences, ['{"pair": [1, true], "": 2}'], ['{"first": 1, "pair": [null, true], "": 2}', '{"pair": [1, true], "": "a"}']),
    "alias-path-optional": (Nested, ["{}", '{"outer": {"count": 1}}'], ['{"outer": {}}']),
    "config-lengths": (ShortTexts, ['{"size": "1KB", "address": "10.0.0.1", "data": "aGk="}'], ['{"size": 1, "address": "10.0.0.10", "data": ""}']),
    "strict": (Strict, [], []),
    "hidden": (Hidden, ['{"shown": true}'], ['{"shown": true, "secret": 1}']),
    "generic": (Page[Cat], ['{"items": [{}]}'], ['{"items": [1]}']),
    "root-model": (p.RootModel[list[Level]], ["[1]"], ['{"root": [1]}']),
    "tagged": (where(Cat | Dog, discriminator="kind"), ['{"kind": "puppy"}'], ["{}", '{"lives": 1}']),
    "tagged-alias": (where(Circle | Square, discriminator="shape_kind"), ['{"shapeKind": "square"}'], ["{}"]),
    "tagged-by-union": (where(Bird | Dog, discriminator="kind"), ['{"kind": "owl"}'], ["{}"]),
    "untagged": (list[Cat | Dog | Cat], ['[{"kind": "dog"}]'], ["[{}]"]),
    "named-tuple": (Pair, ["[1]", '[1, "a"]'], ["[]"]),
    "named-tuple-gap": (Gapped, ["[1, 2]"], ["[1]"]),
    "typed-dict": (Movie, ['{"title": "a"}'], ["{}", '{"title": "a", "b": 1}']),
    "typing-typed-dict": (list[Book], ['[{"sequels": [{"title": "a"}]}]'], ['[{"title": 1}]']),
    "dataclass": (Box, ['{"width": 1.5}'], ['{"width": 1, "area": 2}']),
    "after-validator": (where(CHECKED, gt=3, le=5), ["4"], ["3", "6"]),
    "after-validator-decimal": (Annotated[Decimal, p.AfterValidator(abs), Field(ge=0.1)], ['"0.11"'], ['"0.1"', "0.1"]),
    "after-validator-float": (Annotated[float, p.AfterValidator(float), Field(le=Decimal("0.1"))], ["0.09"], ["0.1"]),
    "after-validator-pattern": (Annotated[str, p.AfterValidator(str), Field(pattern="^a", max_length=2)], ['"ab"'], ['"b"', '"abc"']),
    "checked-constants": (Annotated[Level | None, p.AfterValidator(lambda v: v), Field(ge=2)], ["2"], ["1", "null"]),
    "union-bound": (where(int | float, gt=3), ["3.5"], ["3"]),
    "declared-input": (Annotated[list[str], p.BeforeValidator(str.split, json_schema_input_type=str)], ['"a b"'], ["[]"]),
    "declared-schema": (Annotated[int, p.WithJsonSchema({"minimum": 3})], ["3"], ["2"]),
    "schema-extra": (where(str, json_schema_extra={"enum": ["a"]}), ['"a"'], ['"b"']),
    "skip-validation": (p.SkipValidation[int], ["1"], ['"a"']),
}  # fmt: skip
