"""Inputs on which tile compilers are known to go wrong meet every target, on one thread and on three."""

import pytest

from tilec_runtime.targets import available_targets

_COMPILED = {f"{t.name}-{n}": {"target": t.name, "threads": n} for t in available_targets() for n in (1, 3)}
_OPTIONS = {"interpreter": {"interpret": True}, **_COMPILED}


@pytest.fixture(params=_OPTIONS.values(), ids=list(_OPTIONS))
def options(request):
    return request.param
