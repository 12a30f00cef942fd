"""A seeded share of ONNX's own cases. `operator_cases.py` as a script runs them all."""

import random
from collections import Counter

import pytest

pytest.importorskip("onnx")

from interop.onnx.operator_cases import cases, outcome


@pytest.mark.parametrize(
    ("interprets", "count"),
    [(True, 250), (False, 12), pytest.param(True, None, marks=pytest.mark.exhaustive)],
)
def test_most_agree_and_none_is_wrong(interprets, count, monkeypatch):
    monkeypatch.setenv("TILEC_INTERPRET", str(int(interprets)))
    names = random.Random(29).sample(sorted(cases()), count or len(cases()))
    outcomes = {name: outcome(cases()[name]) for name in names}
    assert not {name: reason for name, (verdict, reason) in outcomes.items() if verdict == "wrong"}
    assert Counter(verdict for verdict, _ in outcomes.values())["agrees"] >= 0.7 * len(names)
