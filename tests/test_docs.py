"""The manual's examples run, and its references agree with the code."""

import re
from pathlib import Path

import pytest

import reference
import tilec
from tilec import limits

ROOT = Path(__file__).parents[1]
PAGES = [page for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    """Blocks run in order. One that opens with a comment such as `# name.tile` is saved under that name instead."""
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": "example"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if named := re.match(r"# (\w+\.(tile|py))\n", block[1]):
            Path(named[1]).write_text(block[1])
            if named[2] == "tile":
                tilec.load(named[1])
                continue
        for optional in re.findall(r"(?m)^(?:import|from) (torch|scipy)\b", block[1]):
            pytest.importorskip(optional)
        # Padded, so that tracebacks and @tilec.jit find the lines in the page itself.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), names)


def test_the_reference_has_each_op_with_its_signature_and_docstring():
    page = reference.PAGE.read_text()
    assert page == reference.with_fresh_tables(page), "run `make docs`"


def test_the_manual_lists_what_a_numpy_function_may_call():
    page = reference.NUMPY_PAGE.read_text()
    assert "`cumsum`" in page
    assert page == reference.with_fresh_list(page), "run `make docs`"


def test_the_manual_states_the_limits():
    stated = re.findall(r"\| ([\d,]+) \|", (ROOT / "docs/limits.md").read_text())
    assert [int(number.replace(",", "")) for number in stated] == [
        limits.SOURCE_BYTES,
        limits.SYNTAX_DEPTH,
        limits.CALL_DEPTH,
        limits.RUN_TIME_NESTING,
        limits.STEPS,
        limits.OPERATIONS,
        limits.COLLECTION_LENGTH,
        limits.INTEGER_BITS,
        limits.SCRATCH_BYTES,
    ]
