import pytest

from fuzz.numpy_functions import trial


def test_generated_functions_are_interpreted_as_python_runs_them():
    endings = [ending for seed in range(40) for ending in trial(seed, interpret=True)]
    assert endings.count("the same results") > len(endings) * 0.7


@pytest.mark.parametrize("seed", range(100, 106))
def test_generated_function_is_compiled_as_python_runs_it(seed):
    assert trial(seed, calls=1)[0].startswith("the same")
