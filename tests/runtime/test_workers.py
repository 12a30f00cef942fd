import subprocess
import sys
import threading

import pytest

from tilec_runtime.workers import Workers, map_on_threads


def test_jobs_run_at_once_and_results_keep_their_order():
    meeting = threading.Barrier(3, timeout=60)
    assert map_on_threads(lambda k: (meeting.wait(), k)[1], range(9), 3) == list(range(9))


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_on_threads(lambda k: 1 / k, [1, 0, 2], 2)


def test_the_caller_does_the_work_where_no_thread_may_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert map_on_threads(abs, [-1, -2], 2) == [1, 2]


def test_the_threads_end_with_their_owner():
    workers = Workers(1, "test")
    thread = workers.submit(threading.current_thread).result()
    del workers
    thread.join(60)
    assert not thread.is_alive()


def test_exchanges_travel_after_the_main_thread_has_ended():
    script = """
import threading, numpy as np
from tilec_runtime.progress_thread import ProgressThread
def work(progress):
    threading.main_thread().join()
    progress.start(0, np.negative, np.ones(1), 1)
    with progress.finished(0) as result:
        print(result)
threading.Thread(target=work, args=[ProgressThread()]).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout == "[-1.]\n", done.stderr
