#!/usr/bin/env python3
"""Time listing and searching a large store against a small one, and against `rg` over its logs.

usage: bench/inventory.py BINARY --tree FOLDER

The sessions' text is cut from the Rust sources under FOLDER. Each has 100 KB, and there are 10,000 unless
SESSIONS in the environment says otherwise.
"""

import json
import os
import random
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from scale import Bench, Figures, bash, main, ms, rewrite

SESSIONS = int(os.environ.get("SESSIONS", "10000"))
SESSION_BYTES = 100_000
HITS = 10


def passages(tree: Path) -> Iterator[str]:
    """Up to 200 MB of sources in pieces of uneven size, round and round."""
    texts, total, chance = [], 0, random.Random(0)
    for path in sorted(tree.rglob("*.rs")):
        if total < min(200_000_000, SESSIONS * SESSION_BYTES) and path.stat().st_size < 200_000:
            texts.append(path.read_text(errors="replace"))
            total += len(texts[-1])
    assert total, f"{tree} has no Rust sources"
    while True:
        for text in texts:
            at = 0
            while at < len(text):
                size = chance.choice([200, 500, 1000, 3000, 8000])
                yield text[at : at + size]
                at += size


def fill(bench: Bench, sessions: int, text: Iterator[str]) -> None:
    """Makes them from the records of a real run. Ten have a word that no other has."""
    bench.run([bash("echo PASSAGE")])
    model = bench.log().parent
    records = [line.split(b",", 3)[3] for line in bench.log().read_bytes().splitlines()]
    result = next(record for record in records if record.startswith(b'"record":{"tool_ended"'))
    meta = (model / "meta.json").read_text()
    shutil.rmtree(model)
    for number in range(sessions):
        pieces = ["the zyzzyva has hatched"] if number % (sessions // HITS) == 0 else []
        while sum(map(len, pieces)) < SESSION_BYTES:
            pieces.append(next(text))
        folder = model.with_name(str(uuid.uuid4()))
        folder.mkdir()
        results = [result.replace(b'"PASSAGE"', json.dumps(piece).encode()) for piece in pieces]
        assert result not in results
        rewrite(folder / "session.jsonl", records + results)
        (folder / "meta.json").write_text(meta.replace(model.name, folder.name))


def size(folder: Path, pattern: str) -> float:
    return sum(path.stat().st_size for path in folder.glob(pattern)) / 1e6


def inventory(bench: Bench) -> Figures:
    assert bench.tree and shutil.which("rg"), "this needs --tree, and rg on the PATH"
    text, store = passages(bench.tree), bench.home / "sessions"

    def typical(where: Bench, *args: str) -> float:
        return median(where.time(where.binary, "sessions", *args).seconds for _ in range(15))

    fill(bench, SESSIONS, text)
    logs = size(store, "*/session.jsonl")
    listing = bench.time(bench.binary, "sessions", "list").seconds
    yield f"First listing of {SESSIONS:,} sessions, with {logs:,.0f} MB of logs", ms(listing)
    indexing, index = bench.time(bench.binary, "sessions", "search", "zyzzyva").seconds, size(store, ".index/text-*")
    yield "First search, which indexes them", f"{indexing:.1f} s; the index takes {index:.0f} MB, {index / logs:.0%}"
    cases = {
        "A page of a list": ("list", "--limit", str(HITS)),
        f"A search with {HITS} hits": ("search", "zyzzyva"),
        "A page of a search for a word that all have": ("search", "self", "--json", "--limit", str(HITS)),
    }
    with tempfile.TemporaryDirectory() as home:
        small = Bench(bench.binary, Path(home), None)
        fill(small, HITS, text)
        small.time(small.binary, "sessions", "list")
        for name, args in cases.items():
            many, few = typical(bench, *args), typical(small, *args)
            yield name, f"{ms(many)}; over {HITS} sessions {ms(few)}; {many / few:.2f}x"
    ours = typical(bench, "search", "zyzzyva")
    rg = median(bench.time("rg", "-il", "--glob=session.jsonl", "zyzzyva", store).seconds for _ in range(5))
    yield f"`rg` for the same {HITS} hits", f"{ms(rg)}; the search is {rg / ours:.1f}x as fast"
    first = bench.log().parent.name
    yield "Delete one, and its words", ms(bench.time(bench.binary, "sessions", "delete", first, "--yes").seconds)
    seconds = bench.time(bench.binary, "sessions", "optimize").seconds
    yield "Optimize storage", f"{seconds:.1f} s; the logs take {size(store, '*/session.jsonl*'):,.0f} MB"
    yield f"A search with {HITS} hits in compressed logs", ms(typical(bench, "search", "zyzzyva"))


if __name__ == "__main__":
    main(__doc__, [inventory])
