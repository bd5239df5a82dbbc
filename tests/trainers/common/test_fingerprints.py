"""An object's hash changes with all that decides what it does, and with nothing else."""

import json
import os
import subprocess
import sys

import pytest

from trainers.common.fingerprints import fingerprint

# Each defines `it`, with a number in place of {}.
CELLS = [
    "it = lambda reply: len(reply) > {}",
    "LIMIT = {}\ndef it(reply): return [word for word in reply if len(word) > LIMIT]",
    "WEIGHTS = dict(a=[{}])\nit = lambda: WEIGHTS['a']",
    "WORDS = set(['a', 'b', 'c', 'd{}'])\nit = lambda word: word in WORDS or word in {{'x', 'y', 'z'}}",
    "def helper(n): return helper(n - 1) if n else {}\nit = lambda: helper(3)",
    "it = (lambda limit: lambda: limit)({})",
    "def it(reply, *, limit={}): pass",
    "def it(item):\n  'A tool is described to the model in {} way.'",
    "def it(reply): pass\nit.write = 'DO {}'.format",
    "from functools import partial\nit = partial(dict, words=['a', {}])",
    "from functools import cache\n@cache\ndef it(): return {}",
    "class Base:\n  def step(self): return {}\nclass it(Base):\n  def reset(self): return super().step()",
    "class it:\n  @property\n  def size(self): return {}",
    "class it:\n  @staticmethod\n  def size(): return {}",
    "from dataclasses import dataclass\n@dataclass\nclass it:\n  scale: int = {}",
    "import threading\nclass Judge:\n  def score(self): pass\nit = Judge()\n"
    "it.lock, it.me, it.limit = threading.Lock(), it, {}\nit = it.score",
    "import numpy\ntable = numpy.zeros(5000)\ntable[2500] = {}\nit = lambda: table",
    "import re\npattern = re.compile('a' * 300 + '{}')\nit = lambda: pattern",
]
HASHES = """
import json, sys
from trainers.common.fingerprints import fingerprint
for cell in json.load(sys.stdin):
    exec(cell, names := {"__name__": "__main__"})
    print(fingerprint(names["it"]))
"""


def hash_of(cell):
    exec(cell, names := {"__name__": "__main__"})
    return fingerprint(names["it"])


@pytest.mark.parametrize("cell", CELLS)
def test_a_change_gives_another_hash_and_running_the_cell_again_does_not(cell):
    assert hash_of(cell.format(1)) != hash_of(cell.format(2))
    assert hash_of(cell.format(1)) == hash_of(f"unrelated = 5  # moves each line\n\n{cell.format(1)}")


def test_a_new_process_gives_the_same_hashes():
    cells = [cell.format(1) for cell in CELLS]
    variables = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output(
        [sys.executable, "-c", HASHES], input=json.dumps(cells), text=True, env=variables
    )
    assert printed.split() == list(map(hash_of, cells))


def test_the_weights_of_a_model_that_a_function_calls_count():
    cell = (
        "import torch\ntorch.manual_seed({})\nnet = torch.nn.Linear(2, 2).bfloat16()\nit = lambda x: net(x)"
    )
    assert hash_of(cell.format(1)) == hash_of(cell.format(1)) != hash_of(cell.format(2))


def test_the_file_of_a_helper_in_the_project_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    hashes = []
    for limit in (1, 1, 22):
        (tmp_path / "hashed_helpers.py").write_text(f"def limit(): return {limit}")
        hashes.append(hash_of("from hashed_helpers import limit\nit = lambda: limit()"))
        del sys.modules["hashed_helpers"]
    assert hashes[0] == hashes[1] != hashes[2]


def test_an_object_that_cannot_be_read_passes_for_no_other():
    deep = []
    for _ in range(100_000):
        deep = [deep]
    assert fingerprint([deep, 1]) != fingerprint([deep, 2])
