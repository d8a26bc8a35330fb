"""`make benchmark-gpu` runs to its end, here on a small model and made-up data."""

import json
import lzma

from benchmarks import gpu
from tests.decoding import tiny


def test_both_tables_are_printed(tmp_path, capsys):
    tiny.model(max_position_embeddings=1024).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    with lzma.open(tmp_path / "maskbench.jsonl.xz", "wt") as cases:
        print(json.dumps({"id": "ticket", "schema": tiny.SCHEMA, "tests": []}), file=cases)
    rows = [
        {"intent": "GetWeather", "split": "train", "text": f"rain in {city}", "slots": {"city": city}}
        for city in "ABCDEFGH"
    ]
    (tmp_path / "answers").mkdir()
    (tmp_path / "answers" / "snips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sizes = "--batches 1 3 --at-once 2 --rows 1 --rounds 1 --tokens 4 --max-tokens 12"
    gpu.main(["--no-tests", "--model", str(tmp_path), "--data", str(tmp_path), *sizes.split()])
    table = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines() if "|" in line]
    assert [row[0] for row in table] == ["batch", "---", "1", "3", "at once", "---", "2"]
    assert {len(row) for row in table} == {5}
