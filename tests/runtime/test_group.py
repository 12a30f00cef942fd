"""What a rank refuses by itself. MPI is a stand-in here."""

import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilec_runtime import ranks
from tilec_runtime.errors import ArgumentError


def test_two_threads_never_share_a_communicator(monkeypatch):
    group = ranks.Group(types.SimpleNamespace(Get_rank=lambda: 0, Get_size=lambda: 2))
    monkeypatch.setattr(group, "agree", lambda intention: None)

    def call():
        with group.lockstep(), group.lockstep():
            return "ran"

    with ThreadPoolExecutor(1) as pool:
        with group.lockstep(), pytest.raises(ArgumentError, match="another thread"):
            pool.submit(call).result()
        assert pool.submit(call).result() == "ran"


def test_a_thread_that_mpi_does_not_allow_is_refused(monkeypatch):
    mpi = types.SimpleNamespace(Query_thread=lambda: 1, THREAD_SERIALIZED=2, Is_thread_main=lambda: False)
    monkeypatch.setattr(ranks, "_mpi", lambda: mpi)
    with pytest.raises(ArgumentError, match="thread level"):
        ranks.group_of(object())
