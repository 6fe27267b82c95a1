import itertools

import pytest
import torch
from ignite.engine import Engine, Events

from monaict.engines import scheduler as scheduler_module
from monaict.engines.scheduler import TrainingScheduler
from monaict.utils.errors import MonaictError


def record_learning_rates(on_step=lambda: None, **settings):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    schedule, learning_rates = (
        TrainingScheduler(optimizer=optimizer, learning_rate=1e-4, final_learning_rate=1e-5, **settings),
        [],
    )
    engine = Engine(lambda *_: (on_step(), learning_rates.append(optimizer.param_groups[0]["lr"])))
    schedule.attach(engine)
    engine.add_event_handler(Events.EPOCH_COMPLETED, schedule.advance_round)
    engine.run(itertools.count(), max_epochs=schedule.rounds, epoch_length=10**6)
    return learning_rates


def test_the_rate_falls_from_first_to_final_and_restarts_in_each_round():
    learning_rates = record_learning_rates(steps=100, rounds=2)
    assert learning_rates[:100] == learning_rates[100:] == sorted(learning_rates[:100], reverse=True)
    assert [learning_rates[0], learning_rates[50], learning_rates[99]] == pytest.approx([1e-4, 5.5e-5, 1e-5], rel=0.01)


@pytest.mark.parametrize("rounds", [1, 3])
def test_minutes_become_the_steps_that_fit_on_a_clock_of_one_second_a_step(monkeypatch, rounds):
    clock = [0]
    monkeypatch.setattr(scheduler_module.time, "monotonic", lambda: clock[0])
    learning_rates = record_learning_rates(lambda: clock.__setitem__(0, clock[0] + 1), minutes=10, rounds=rounds)
    assert len(learning_rates) == pytest.approx(600, abs=2 * rounds)
    assert learning_rates[-1] == pytest.approx(1e-5, rel=0.01)


@pytest.mark.parametrize("name", ["steps", "minutes", "val_interval"])
def test_a_zero_budget_is_refused(name):
    with pytest.raises(MonaictError, match=name):
        record_learning_rates(**{name: 0})
