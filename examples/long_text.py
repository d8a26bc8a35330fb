"""Extract from a text in pieces, and show each value in its place with the model's confidence."""

from datetime import date

from pydantic import BaseModel
from rich.console import Console
from rich.text import Text

import maskahead as ma


class Visit(BaseModel):
    visitor: ma.Quoted[str]
    city: ma.Quoted[str]
    day: ma.Quoted[date]


EXAMPLES = [
    (
        "Erik Dahl came from Oslo on 2 May 2023 and stayed for lunch. The boiler was serviced.",
        [Visit(visitor="Erik Dahl", city="Oslo", day=date(2023, 5, 2))],
    ),
    ("Nobody came this week, so we painted the fence.", []),
    (
        "It snowed. On January 9, 2023 we welcomed Maria Santos from Porto.",
        [Visit(visitor="Maria Santos", city="Porto", day=date(2023, 1, 9))],
    ),
]
DIARY = """The season began slowly. On March 3, 2024 Kenji Watanabe arrived from Osaka to see the greenhouse.

The roof was repaired in spring, which took longer than planned, and the garden had to wait.

Amara Okafor came from Lagos on 14 April 2024 and gave a talk on seeds. The hall was full.

Summer was hot. Our last guest, on August 21st, 2024, was Lucas Meyer from Hamburg."""

llm = ma.Generator("HuggingFaceTB/SmolLM2-135M-Instruct")


@ma.structured(llm, examples=EXAMPLES, chunk_tokens=40, max_tokens=120)
def visits(text: str) -> list[Visit]:
    """List the visits in this text: {text}"""
    raise NotImplementedError


result = visits.result(DIARY)
if result.error is not None:
    raise SystemExit(f"no answer: {result.error}")

shown, end = Text(), 0
for span, pointer, field in sorted((it.span, at, it) for at, it in result.fields.items() if it.span):
    shown.append(DIARY[end : span[0]])
    shown.append(
        DIARY[max(end, span[0]) : span[1]], "bold green" if field.confidence > 0.5 else "bold yellow"
    )
    shown.append(f" [{pointer} {field.confidence:.2f}]", "dim")
    end = max(end, span[1])
Console().print(shown.append(DIARY[end:]), soft_wrap=True)
print(*result.value, *(note.message for note in result.notes), sep="\n")
