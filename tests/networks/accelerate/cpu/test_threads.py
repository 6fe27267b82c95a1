import threading

import pytest

from monaict.networks.accelerate.cpu import threads


@pytest.fixture(autouse=True, params=["OpenMP", "Python"])
def use_three_threads(request, monkeypatch):
    monkeypatch.setattr(threads.torch, "get_num_threads", lambda: 3)
    if request.param == "Python":
        monkeypatch.setattr(threads, "_PARALLEL", None)


def test_work_runs_on_every_thread_at_once():
    barrier, arrival_indices = threading.Barrier(3, timeout=60), []
    threads.run_on_threads(lambda: arrival_indices.append(barrier.wait()), 3)
    assert sorted(arrival_indices) == [0, 1, 2]


@pytest.mark.parametrize("error_type", [MemoryError, KeyboardInterrupt])
def test_an_error_reaches_the_caller(error_type):
    def raise_error():
        raise error_type

    with pytest.raises(error_type):
        threads.run_on_threads(raise_error, 2)
