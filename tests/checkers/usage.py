"""What a type checker must infer, and must refuse. It is checked and never run.

An `ignore` that is not needed is an error here, so each one marks a mistake that has to be found.
"""

# mypy: warn-unused-ignores
# pyright: reportUnnecessaryTypeIgnoreComment=true

from concurrent.futures import Future
from typing import Any

from pydantic import BaseModel
from typing_extensions import assert_type

import maskahead as ma

llm = ma.Generator("model")


class Order(BaseModel):
    item: str


@ma.structured(llm)
def order(text: str, *, shop: int = 0) -> Order:
    raise NotImplementedError


@ma.structured(llm)
async def later(text: str) -> Order:
    raise NotImplementedError


class Shop:
    @ma.structured(llm)
    def order(self, text: str) -> Order:
        raise NotImplementedError

    @ma.structured(llm)
    async def later(self, text: str) -> Order:
        raise NotImplementedError

    @staticmethod
    @ma.structured(llm)
    def fixed(text: str) -> Order:
        raise NotImplementedError


async def functions() -> None:
    assert_type(order("a", shop=1), Order)
    assert_type(await order.acall("a"), Order)
    assert_type(order.result("a"), ma.Result[Order])
    assert_type(order.results(["a"])[0].value, Order)
    assert_type(await later("a"), Order)
    assert_type(await later.acall("a"), Order)
    assert_type(await later.aresult("a"), ma.Result[Order])
    assert_type(later.batch(["a"]), list[Order | ma.GenerationError])
    assert_type(await later.abatch(["a"]), list[Order | ma.GenerationError])
    async for chunk in later.astream("a"):
        assert_type(chunk, ma.Chunk)
    order(1)  # type: ignore[arg-type]
    order.stream("a", shops=1)  # type: ignore[call-arg]
    await later.acall()  # type: ignore[call-arg]


async def methods(shop: Shop) -> None:
    assert_type(shop.order("a"), Order)
    assert_type(Shop.order(shop, text="a"), Order)
    assert_type(await shop.later("a"), Order)
    assert_type(shop.later.batch(["a"]), list[Order | ma.GenerationError])
    assert_type(Shop.fixed("a"), Order)
    shop.order(1)  # type: ignore[arg-type]
    await shop.later.acall(txt="a")  # type: ignore[call-arg]


async def the_generator() -> None:
    assert_type(llm.generate(["a"], Order), list[ma.Result[Order]])
    assert_type(llm.generate(["a"], list[Order])[0].value, list[Order])
    assert_type(llm.generate(["a"], {"type": "integer"}), list[ma.Result[Any]])
    assert_type(llm.generate(["a"]), list[ma.Result[Any]])
    assert_type(llm.submit("a", Order), Future[ma.Result[Order]])
    assert_type(await llm.acall("a", ma.regex("a")), ma.Result[Any])
    assert_type(await llm.aclassify(["a"], ["b"]), list[ma.Classification])
    print(ma.Generatr)  # type: ignore[attr-defined]
