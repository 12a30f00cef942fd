import numpy as np
import pytest

from tilec.tools.check.compare import BITWISE, DEFAULT, Tolerance
from tilec.tools.check.golden import Golden, execute_golden_file
from tilec_runtime.errors import ArgumentError


@pytest.fixture
def golden(tmp_path):
    def load(text):
        path = tmp_path / "k_golden.py"
        path.write_text(text)
        return Golden(path, "k", execute_golden_file(path))

    return load


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("k_cases = [{'n': 1}, lambda: {'n': 2}]", ["case 1", "case 2"]),
        ("k_cases = {'one': {'n': 1}, 'two': lambda: {'n': 2}}", ["one", "two"]),
        ("def k_cases():\n yield {'n': 1}\n yield {'n': 2}", ["case 1", "case 2"]),
    ],
)
def test_ways_to_list_cases(golden, text, names):
    cases = golden(text).cases()
    assert [case.name for case in cases] == names
    assert [case.arguments() for case in cases] == [{"n": 1}, {"n": 2}]


def test_a_lazy_case_is_built_only_when_asked_for(golden):
    (case,) = golden("\nk_cases = [lambda: 1 / 0]").cases()
    with pytest.raises(ArgumentError, match=r"k_golden\.py:2: .*ZeroDivisionError"):
        case.arguments()


@pytest.mark.parametrize("entry", ["'twice'", "twice"])
def test_the_table_names_the_function(golden, entry):
    text = f"k_golden = lambda n: 0\ntwice = lambda n: 2 * n\n__golden__ = {{'kernel': {{'k': {entry}}}}}"
    assert golden(text).expect({"n": 4, "tile": 8}).results == (8,)


def test_a_golden_works_on_copies_and_may_give_results_and_writes(golden):
    arguments = {"x": np.zeros(2), "y": np.zeros(2)}
    outcome = golden("def k_golden(x, y):\n x += 1\n return 5, {'y': x}").expect(arguments)
    assert outcome.results == (5,)
    assert {name: array.tolist() for name, array in outcome.written.items()} == {"y": [1, 1]}
    assert not arguments["x"].any()


def test_a_golden_may_write_in_place(golden):
    assert golden("def k_golden(y): y[:] = 3").expect({"y": np.zeros(1)}).written["y"] == 3


def test_a_golden_may_import_its_neighbour(golden, tmp_path):
    (tmp_path / "golden_neighbour.py").write_text("def reference(): return 6")
    assert golden("from golden_neighbour import reference as k_golden").expect({}).results == (6,)


def test_settings_are_values_or_functions_of_the_arguments(golden):
    assert golden("").tolerance({}) == DEFAULT
    assert golden("k_tolerance = 'bitwise'").tolerance({}) == BITWISE
    assert golden("k_tolerance = lambda n: {'atol': n}").tolerance({"n": 2, "m": 3}) == Tolerance(atol=2)
    assert golden("k_flops = lambda n, m: n * m").flops({"n": 2, "m": 3}) == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def k_golden(:", "SyntaxError"),
        ("import no_such_module", r"k_golden\.py:1: .*ModuleNotFoundError"),
        ("def k_golden(x):\n raise SystemExit(0)", r"k_golden\.py:2: .*SystemExit"),
        ("def k_golden(z): return z", "missing 1 required .* 'z'"),
        ("def k_golden(x): return 'text'", "must give arrays or numbers"),
        ("def k_golden(x): return x, [None]", "must give arrays or numbers"),
        ("def k_golden(x): return {'z': x}", "'z', which is no tensor parameter"),
        ("def other_golden(x): return x", "no function k_golden"),
        ("__golden__ = {'kernel': {'k': 'absent'}}", "'absent', which is not defined"),
        ("k_cases = {'x': 1}", "must hold dicts of arguments"),
        ("k_tolerance = 1e-3", "k_tolerance must be"),
        ("k_tolerance = {'tol': 1}", "k_tolerance must be"),
        ("k_tolerance = {'atol': float('nan')}", "k_tolerance must be"),
        ("k_flops = 'many'", "k_flops must be"),
    ],
)
def test_mistakes_are_reported_with_the_file(golden, text, message):
    arguments = {"x": np.zeros(2)}
    with pytest.raises(ArgumentError, match=message):
        loaded = golden(text)
        for case in loaded.cases():
            case.arguments()
        loaded.tolerance(arguments)
        loaded.flops(arguments)
        loaded.expect(arguments)
