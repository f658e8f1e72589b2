"""Reading the lists of a JSON object a few items at a time, against the standard library."""

import json
import random
from collections import defaultdict

import pytest

from beam_pipelines.tables.annotations.json_items import list_items

ODD = ["}, {", '"}], "b": [{', "\udc80", "é", 2**70, 1e300, -0.0, float("nan"), float("inf"), None, True]


def value(chance, depth=0):
    kind = chance.randrange(4 if depth < 3 else 2)
    if kind < 2:
        return chance.choice(ODD) if kind else round(chance.uniform(-999, 999), chance.randrange(17))
    inner = [value(chance, depth + 1) for _ in range(chance.randrange(4))]
    return inner if kind == 2 else dict(zip("xyz", inner, strict=False))


def parsed(text, size):
    found = defaultdict(list)
    for name, items in list_items(text[at : at + size] for at in range(0, len(text), size)):
        found[name] += items
    return found


@pytest.mark.parametrize("seed", range(40))
def test_any_blocks_give_what_json_loads_gives(seed):
    chance = random.Random(seed)
    lists = {name: [{"v": value(chance)} for _ in range(chance.randrange(1, 60))] for name in "abc"}
    lists["b"].insert(1, value(chance))
    text = json.dumps(lists, indent=chance.choice([None, 1]), ensure_ascii=chance.random() < 0.5)
    for size in (7, 100, 1000, len(text)):
        assert json.dumps(parsed(text, size)) == json.dumps(json.loads(text))


@pytest.mark.parametrize("wrong", ['{"v": 1} {"v": 2}', '{"v": }', '{"v": 1}}', "{'v': 1}"])
def test_a_mistake_among_many_items_is_found(wrong):
    with pytest.raises(ValueError, match=r"[Ee]xpect"):
        parsed('{"a": [' + ", ".join([*['{"v": 0}'] * 50, wrong, *['{"v": 0}'] * 50]) + "]}", 300)
