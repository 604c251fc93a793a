"""A quick slice of the fuzzer, and proof that it reaches everything and can fail."""

import collections

import pytest

from fastanchors import reference

from ..support import raw
from .calls import GENERATORS
from .runner import run_round


@pytest.mark.parametrize("seed", range(4))
def test_a_slice(seed):
    outcomes = sum((run_round(seed, number) for number in range(100)), collections.Counter())
    assert len(outcomes) == 4
    assert min(outcomes.values()) >= 100


def test_every_op_is_fuzzed():
    assert sorted(GENERATORS) == raw.op_names()


def test_a_wrong_answer_is_caught(monkeypatch):
    right = reference.nms
    monkeypatch.setattr(reference, "nms", lambda **given: right(**given)[:-1])
    with pytest.raises(AssertionError, match=r"round \d+: nms "):
        for number in range(100):
            run_round(0, number)
