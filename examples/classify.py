"""Sort texts into labels, with a probability for each."""

import maskahead as ma

llm = ma.Generator("HuggingFaceTB/SmolLM2-135M-Instruct")

LABELS = ["sports", "food", "weather"]
EXAMPLES = {
    "Simmer the onions in butter until soft.": "food",
    "She won the final in straight sets.": "sports",
    "Fog will clear by noon.": "weather",
}
TEXTS = [
    "The striker scored twice in the second half of the match.",
    "Heavy rain and strong winds are expected tomorrow.",
    "This soup needs more salt and a squeeze of lemon.",
]


def ask(text):
    return {"role": "user", "content": f"{text}\nIs this about sports, food or weather?"}


# Every prompt starts with the same examples, so the model reads them only once.
shots = [
    turn for text, label in EXAMPLES.items() for turn in (ask(text), {"role": "assistant", "content": label})
]

for text, answer in zip(TEXTS, llm.classify([[*shots, ask(text)] for text in TEXTS], LABELS), strict=True):
    shares = ", ".join(f"{label} {share:.0%}" for label, share in answer.probabilities.items())
    print(f"{text}\n  {answer.label} ({shares})")
