"""Texts that are put together from parts by a seeded generator, so their right answers are known."""

import datetime
import random
from decimal import Decimal

from pydantic import BaseModel

FIRST = ["Ana", "Tom", "Mei", "Omar", "Greta", "Luis", "Priya", "Jonas", "Sofia", "Kwame", "Ellen", "Yuki"]
LAST = ["Berg", "Okafor", "Tanaka", "Silva", "Novak", "Meyer", "Haddad", "Larsen", "Rossi", "Patel"]
CITIES = ["Oslo", "Lisbon", "Denver", "Nairobi", "Kyoto", "Dublin", "Lima", "Prague", "Perth", "Toronto"]
GOODS = ["desk lamps", "office chairs", "notebooks", "water bottles", "keyboards", "coffee mugs", "backpacks"]
GOODS += ["monitors", "staplers", "garden hoses", "yoga mats", "phone chargers", "paint brushes", "towels"]
KINDS = {
    "fruits": ["apples", "pears", "mangoes", "cherries", "bananas", "plums", "grapes", "lemons", "peaches"],
    "animals": ["horses", "foxes", "owls", "goats", "rabbits", "ducks", "otters", "bears", "sheep"],
    "cities": CITIES,
}
_EMAILS = [
    "Hello,\n\nI would like to order {items}. Please deliver them to {city} by {date}. We agreed on a "
    "total of {total}.\n\nBest regards,\n{name}",
    "Hi there, this is {name}. Could you send {items} to our shop in {city}? We need them on {date}. I have "
    "paid the total of {total} already. Thanks a lot!",
    "Dear sales team,\n\nAfter our call this morning, please book {items} for {name}. The total comes to "
    "{total}, tax included. Delivery is to {city}, on {date}.\n\nMany thanks",
]
_DATES = ["{0:%B} {0.day}, {0.year}", "{0.day} {0:%B} {0.year}", "{0:%Y-%m-%d}", "{0:%b} {0.day}, {0.year}"]
_MENTIONS = [
    "On Monday we talked about {0} for an hour, and later about {1}. Nobody mentioned {2} until dinner.",
    "The magazine had pictures of {0}, {1} and {2}, next to an article about bicycles.",
    "My sister likes {0}. Her neighbour prefers {1}, and I have always loved {2}.",
    "The quiz asked about {0} and {1}. The last question, which we got wrong, was about {2}.",
]
_FILLER = [
    "The meeting began late, because the room had been booked twice.",
    "Everyone agreed that the budget would be looked at again next month.",
    "It rained for most of the afternoon, and the windows stayed shut.",
    "The minutes of the last meeting were read and accepted without changes.",
    "Somebody asked whether the printer had been repaired, and it had not.",
]


class Item(BaseModel):
    name: str
    quantity: int


class Order(BaseModel):
    customer: str
    city: str
    delivery_date: datetime.date
    items: list[Item]
    total: Decimal


def orders(count, seed):
    rng = random.Random(seed)
    for index in range(count):
        order = Order(
            customer=f"{rng.choice(FIRST)} {rng.choice(LAST)}",
            city=rng.choice(CITIES),
            delivery_date=datetime.date(2024, 1, 1) + datetime.timedelta(rng.randrange(900)),
            items=[
                Item(name=name, quantity=rng.randint(2, 40)) for name in rng.sample(GOODS, rng.randint(1, 3))
            ],
            total=Decimal(rng.randrange(5000, 300_000)) / 100,
        )
        *first, last = [f"{item.quantity} {item.name}" for item in order.items]
        text = _EMAILS[index % len(_EMAILS)].format(
            name=order.customer,
            city=order.city,
            date=rng.choice(_DATES).format(order.delivery_date),
            items=" and ".join(filter(None, [", ".join(first), last])),
            total=f"${order.total:,.2f}",
        )
        yield text, order


def mentions(kind, count, seed):
    rng = random.Random(f"{seed}{kind}")
    for index in range(count):
        named = rng.sample(KINDS[kind], 3)
        yield _MENTIONS[index % len(_MENTIONS)].format(*named), named


def reports(count, seed):
    """About 500 tokens each, with six cities among them."""
    rng = random.Random(seed)
    for _ in range(count):
        cities = rng.sample(CITIES, 6)
        paragraphs = [[*rng.choices(_FILLER, k=5), f"A visitor came from {city}."] for city in cities]
        yield "\n\n".join(" ".join(rng.sample(each, len(each))) for each in paragraphs), cities
