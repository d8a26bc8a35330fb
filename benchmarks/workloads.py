"""What the generator's benchmarks share."""

import warnings

import maskahead as ma

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

warnings.simplefilter("ignore", ma.SchemaWarning)  # real schemas have typos


def compiles(schema, **options):
    try:
        ma.json_schema(schema, **options).sample()
    except ma.GrammarError:
        return False
    return True
