"""Sort reviews into labels, with a probability for each."""

import maskahead as ma

llm = ma.Generator("HuggingFaceTB/SmolLM2-135M-Instruct")

EXAMPLES = {
    "Great value, works perfectly.": "positive",
    "Terrible service and cold food.": "negative",
    "A waste of money.": "negative",
    "Friendly staff and a lovely room.": "positive",
}
REVIEWS = [
    "I love this phone, the battery lasts for days.",
    "It broke after a week and nobody answered my emails.",
    "The best coffee I have had in years.",
    "A dull film, far too long.",
]

# Every prompt starts with the same examples, so the model reads them only once.
shared = []
for review, label in EXAMPLES.items():
    shared += [{"role": "user", "content": review}, {"role": "assistant", "content": label}]
prompts = [[*shared, {"role": "user", "content": review}] for review in REVIEWS]

for review, answer in zip(REVIEWS, llm.classify(prompts, ["positive", "negative"]), strict=True):
    print(f"{answer.label} ({max(answer.probabilities.values()):.0%}): {review}")
