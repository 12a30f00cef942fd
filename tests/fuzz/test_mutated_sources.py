"""A short run of mutate.py, and the texts that longer ones have tripped over."""

import pytest

import tilec
from fuzz import mutate


def test_the_seeds_are_sound_programs():
    assert {mutate.try_text(mutate.seed_program(body), to_c=False) for body in mutate.BODIES} == {"staged"}


def test_any_text_compiles_or_is_refused():
    outcomes = mutate.run(range(250))
    assert not outcomes["failed"]
    assert outcomes["refused by the grammar"] and outcomes["refused in a kernel"] and outcomes["staged"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" a = 1", "1:2: unexpected indentation"),
        ("if 1:\n    a = 1\n  \f  b = 2", "3:.*indentation matches no outer line"),
        ("if 1:\n\\\n    a = 1", "continues an empty line"),
        ("a = 1\n\\", "2:1: .*continues an empty line"),
        ("a = (*[1])", "1:10: unexpected"),
        ("a = 1  # \0", "1:10: unexpected character"),
        ("a = '\ud800'", "1:6: unexpected character"),
        (r"a = '\ud800'", "1:5: bad literal"),
        ("@jit\ndef k(*xs): pass", r"2:5: the kernel k\(\) cannot take `\*xs`"),
        ("@jit\ndef k(x): return math.remainder(x)", "2:18: missing a required argument"),
    ],
    ids=ascii,
)
def test_texts_that_once_slipped_through(text, message):
    with pytest.raises(tilec.CompileError, match=message):
        tilec.loads(text).k(mutate.ARGUMENTS["x"])
