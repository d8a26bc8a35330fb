"""SQL over tables that are only known at run time: the model can name no other table or column."""

import sqlite3
from functools import reduce
from operator import or_

import maskahead as ma

QUERY = r"""
start: "SELECT " outputs " FROM " TABLE [" WHERE " test [" AND " test]] [order] ";"
outputs: "*" | output (", " output)~0..2
output: COLUMN | "COUNT(*)" | ("SUM" | "AVG" | "MIN" | "MAX") "(" COLUMN ")"
test: COLUMN (" = " | " < " | " > ") (NUMBER | STRING)
order: " ORDER BY " COLUMN [" DESC"] [" LIMIT " NUMBER]
NUMBER: /[0-9]{1,6}/
STRING: /'[A-Za-z ]{1,20}'/
"""

database = sqlite3.connect(":memory:")
database.executescript("""
    CREATE TABLE customers (name TEXT, city TEXT);
    CREATE TABLE orders (product TEXT, price INTEGER);
    INSERT INTO customers VALUES ('Ada', 'London'), ('Blaise', 'Paris'), ('Sophie', 'Paris');
    INSERT INTO orders VALUES ('lamp', 40), ('desk', 250), ('chair', 120);
""")
tables = {
    table: [column for (column,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])]
    for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
}

# One grammar for each table, so that a query uses only that table's columns.
grammar = reduce(
    or_, [ma.lark(QUERY, TABLE=table, COLUMN=ma.choice(names)) for table, names in tables.items()]
)

questions = ["Which customers live in the city Paris?", "Which orders have a price above 100?"]
listing = "\n".join(f"{table}({', '.join(names)})" for table, names in tables.items())
prompts = [
    f"Tables:\n{listing}\n\nWrite one SQL query for this question: {question}" for question in questions
]

llm = ma.Generator("HuggingFaceTB/SmolLM2-135M-Instruct")
for question, result in zip(questions, llm.generate(prompts, grammar, max_tokens=128), strict=True):
    print(question, result.text, sep="\n  ")
    print(" ", result.error or database.execute(result.text).fetchall())
