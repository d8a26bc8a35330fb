"""Draw a receipt, and have a vision model read it into a typed object."""

from decimal import Decimal

from PIL import Image, ImageDraw, ImageFont
from pydantic import BaseModel, Field
from transformers import AutoProcessor

import maskahead as ma

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


class Receipt(BaseModel):
    shop: str = Field(max_length=30)
    total: Decimal = Field(max_digits=6, decimal_places=2)


def draw(shop: str, prices: dict[str, str]) -> Image.Image:
    image = Image.new("RGB", (512, 512), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(36)
    pen.text((256, 60), shop, "black", font, anchor="mm")
    total = sum(map(Decimal, prices.values()))
    for row, (name, price) in enumerate([*prices.items(), ("TOTAL", str(total))]):
        pen.text((50, 150 + 70 * row), name, "black", font)
        pen.text((460, 150 + 70 * row), price, "black", font, anchor="ra")
    return image


# One tile of 512 pixels is enough for large print. By default this model cuts a picture into up to 17.
llm = ma.Generator(MODEL, AutoProcessor.from_pretrained(MODEL, do_image_splitting=False))


@ma.structured(llm)
def read(scan: Image.Image) -> Receipt:
    """{scan}What is the name of the shop, and what is the total?"""
    raise NotImplementedError


print(repr(read(draw("Maple Bakery", {"Bread": "3.50", "Coffee": "2.75", "Cake": "6.20"}))))
