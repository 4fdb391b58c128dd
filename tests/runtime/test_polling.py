"""A running loop sees what signal handlers and other threads change, and a handler sees the state of one iteration."""

import itertools
import signal
import sys
import threading
import time
import traceback
import types
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

import sot
from sot.backends import signal_handlers
from sot.runtime import taking
from sot.variables.values.folding import fold

pytestmark = pytest.mark.usefixtures("no_collections")
needs_timer = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that sends a signal")
stop = False


class Stop(Exception):
    pass


@contextmanager
def every(seconds, handler):
    """The timer counts the CPU's time, so that a busy machine changes nothing."""
    previous = signal.signal(signal.SIGVTALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@contextmanager
def once(condition, action):
    """Another thread acts as soon as it sees the condition."""

    def wait():
        while not condition():
            time.sleep(0.001)
        action()

    thread = threading.Thread(target=wait, daemon=True)
    thread.start()
    yield
    thread.join()


def in_a_thread(function, *args):
    """The result of a call that is given up if it hangs."""
    results = []
    thread = threading.Thread(target=lambda: results.append(function(*args)), daemon=True)
    thread.start()
    thread.join(120)
    assert results, "it never ended"
    return results[0]


def captured(function, backend):
    return sot.check_no_breakgraph(sot.jit(function, backend=backend))


class Simulation:
    def __init__(self, size=50):
        self.steps, self.rate, self.stop = 0, 1.0, False
        self.total, self.twice = np.zeros(size), np.zeros(size)

    def step(self):
        self.total += self.rate
        self.steps += 1
        self.twice = self.total * 2

    def run(self):
        while not self.stop:
            self.step()
        return self.steps

    def run_with_calls(self):
        while not self.stop:
            self.step()
            self.middle = np.median(self.total)
        return self.steps

    def run_nested(self):
        for _ in range(10**12):
            if self.stop:
                break
            self.step()
            self.sum = sum(x for x in self.total)
        return self.steps

    def is_consistent(self):
        return self.total[0] == self.total[-1] == self.steps == self.twice[-1] / 2


@needs_timer
@pytest.mark.parametrize("run", [Simulation.run, Simulation.run_with_calls, Simulation.run_nested])
def test_a_handler_sees_one_iteration_and_ends_the_loop_there(run, backend, monkeypatch):
    # Or a machine that stalls for a second would have CPython take over.
    monkeypatch.setattr("sot.backends.signal_handlers.PATIENCE", 100)

    def look():
        if simulation.total[0] and not simulation.stop:
            seen.append((simulation.steps, simulation.is_consistent()))
            # A flag that is raised just as a graph starts is seen only at its next look around.
            was_held = any(
                frame.f_code is signal_handlers.deliver.__code__ for frame, _ in traceback.walk_stack(sys._getframe())
            )
            simulation.stop = was_held and len({steps for steps, _ in seen}) >= 4

    simulation, seen, jitted = Simulation(), [], captured(run, backend)
    with every(0.01, look):
        steps = jitted(simulation)
    assert all(consistent for _, consistent in seen)
    # A `while` loop has tested its condition for the next iteration already.
    assert steps - seen[-1][0] in (0, 1) and simulation.is_consistent()
    assert jitted.cache_info()[2:] == (0, 0, 0)


@needs_timer
def test_a_loop_takes_up_a_number_that_a_handler_changes(backend):
    def reverse():
        if simulation.steps and not turned:
            turned.append(simulation.steps)
            simulation.rate = -1.0

    def there_and_back(simulation):
        simulation.step()
        while simulation.total[0] > 0:
            simulation.step()

    simulation, turned = Simulation(), []
    with every(0.01, reverse):
        captured(there_and_back, backend)(simulation)
    assert simulation.steps == 2 * turned[0]


@needs_timer
def test_a_variable_keeps_its_object_when_a_handler_rebinds_the_attribute(backend):
    def spin(state, progress):
        mine = state.token
        while not state.stop:
            progress[0] += 1
        return mine

    def swap():
        if progress[0]:
            vars(state).pop("token", None)
            state.stop = True

    state, progress = types.SimpleNamespace(token=(token := object()), stop=False), np.zeros(1)
    with every(0.01, swap):
        assert captured(spin, backend)(state, progress) is token


@needs_timer
@pytest.mark.parametrize("handler", [signal.default_int_handler, lambda *_: signal.default_int_handler(0, None)])
def test_an_interrupt_between_short_calls_loses_no_write(handler):
    simulation, step = Simulation(20_000), sot.check_no_breakgraph(Simulation.step)
    for _ in range(100):
        step(simulation)
    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        for _ in range(30):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)
                while True:
                    step(simulation)
            assert simulation.is_consistent()
    finally:
        signal.signal(signal.SIGVTALRM, previous)


@needs_timer
def test_what_a_handler_raises_reaches_the_functions_own_handlers(backend):
    def guarded(simulation):
        try:
            simulation.run()
        except Stop:
            return simulation.steps

    def give_up():
        if simulation.total[0]:
            calls.append(True)
            if len(calls) == 2:
                raise Stop

    simulation, calls = Simulation(), []
    with every(0.01, give_up):
        assert sot.jit(guarded, backend=backend)(simulation) == simulation.total[0]


def test_what_a_handler_raises_between_graphs_reaches_them_too():
    def inner(x, log):
        try:
            x[0] += 1
            sot.psdb.breakgraph()
            x[0] -= 1
        finally:
            log.append(x[0])

    def guarded(x, log):
        try:
            sot.psdb.breakgraph()
            inner(x, log)
            sot.psdb.breakgraph()
            x[1] = 1
        except Stop:
            return "caught"

    def give_up(*_):
        raise Stop

    def signal_at_one_call(frame, event, _):
        """CPython looks for signals as a function starts."""
        is_driving = event == "call" and any(f.f_code.co_name == "_drive" for f, _ in traceback.walk_stack(frame))
        if is_driving and not x[1] and next(calls) == chosen:
            signal.raise_signal(signal.SIGINT)

    jitted, previous = sot.psdb.check_no_fallback(guarded), signal.signal(signal.SIGINT, give_up)
    try:
        jitted(np.zeros(2), [])
        for chosen in itertools.count():
            x, log, calls = np.zeros(2), [], itertools.count()
            sys.setprofile(signal_at_one_call)
            result = jitted(x, log)
            sys.setprofile(None)
            if next(calls) <= chosen:
                break
            assert result == "caught" and (log == [1] or not x[0]), chosen
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, previous)
    assert chosen > 50 and result is None


def test_what_a_handler_raises_during_a_compile_is_no_fault_of_ours(monkeypatch):
    def signalling(graph):
        signal.raise_signal(signal.SIGINT)

    def give_up(*_):
        raise Stop

    monkeypatch.setattr("sot.runtime.settings.raise_faults", False)
    previous = signal.signal(signal.SIGINT, give_up)
    try:
        with pytest.raises(Stop):
            sot.jit(lambda x: x + 1, backend=signalling)(np.ones(3))
    finally:
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_survives_a_compile_that_then_fails_to_clean_up(monkeypatch):
    def failing(graph):
        try:
            interrupt()
        finally:
            raise KeyError

    monkeypatch.setattr("sot.runtime.settings.raise_faults", False)
    interrupt = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        sot.jit(lambda x: x + 1, backend=failing)(np.ones(3))
    interrupt = int
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert sot.jit(lambda x: x + 1, backend=failing)(np.ones(3))[0] == 2


def test_what_a_handler_raises_is_not_the_outcome_of_a_folded_call():
    def give_up(*_):
        raise Stop

    previous = signal.signal(signal.SIGINT, give_up)
    try:
        with pytest.raises(Stop):
            fold(None, lambda: signal.raise_signal(signal.SIGINT))
    finally:
        signal.signal(signal.SIGINT, previous)


def test_the_signal_module_shows_the_users_own_handlers():
    def handler(*_):
        calls.append(True)

    calls, before = [], signal.getsignal(signal.SIGINT)
    sot.jit(Simulation.step)(Simulation())
    assert signal.signal(signal.SIGINT, handler) is before
    signal.raise_signal(signal.SIGINT)
    assert calls and signal.getsignal(signal.SIGINT) is handler
    assert signal.signal(signal.SIGINT, before) is handler


@needs_timer
def test_a_warning_outlasts_a_pause():
    def divide(simulation, x):
        while not simulation.stop:
            if simulation.steps == 3:
                simulation.inverse = 1 / x
            simulation.step()

    simulation = Simulation()
    simulation.inverse = np.ones(50)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with every(0.01, lambda: setattr(simulation, "stop", simulation.steps > 3)):
            sot.check_no_breakgraph(divide)(simulation, np.zeros(50))
    assert [str(each.message) for each in caught] == ["divide by zero encountered in divide"]


def on_a_global(progress, _):
    while not stop:
        progress[0] += 1


def on_an_event(progress, event):
    while not event.is_set():
        progress[0] += 1


def on_a_count(progress, state):
    while state.count < 5:
        progress[0] += 1


def on_a_list(progress, items):
    while not items:
        progress[0] += 1


def on_a_key(progress, options):
    while True:
        progress[0] += 1
        if "stop" in options:
            return


def on_an_element(progress, flags):
    while not flags[3]:
        progress[0] += 1


def on_a_reduction(progress, flags):
    while not flags.any():
        progress[0] += 1


def on_its_own_flag(progress, state):
    state.running = True
    while state.running:
        progress[0] += 1


def in_a_generator(progress, state):
    def ticks():
        while state.count < 5:
            yield 1

    progress[0] += 1
    return sum(ticks())


WAITS = {
    on_a_global: (lambda: None, lambda _: globals().update(stop=True)),
    on_an_event: (threading.Event, threading.Event.set),
    on_a_count: (lambda: types.SimpleNamespace(count=0), lambda state: setattr(state, "count", 5)),
    on_a_list: (list, lambda items: items.append(1)),
    on_a_key: (dict, lambda options: options.update(stop=1)),
    on_an_element: (lambda: np.zeros(20, bool), lambda flags: flags.fill(True)),
    on_a_reduction: (lambda: np.zeros(20, bool), lambda flags: flags.fill(True)),
    in_a_generator: (lambda: types.SimpleNamespace(count=0), lambda state: setattr(state, "count", 5)),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_loop_that_waits_for_another_thread_ends(wait, backend, monkeypatch):
    monkeypatch.setitem(globals(), "stop", False)
    monkeypatch.setattr("sot.backends.signal_handlers.PATIENCE", 0.05)
    (make, release), progress = WAITS[wait], np.zeros(1)
    flag = make()
    with once(lambda: progress[0], lambda: release(flag)):
        in_a_thread(captured(wait, backend), progress, flag)


def test_a_flag_that_the_function_raises_is_seen_and_can_be_lowered(backend):
    state = types.SimpleNamespace(running=False)
    with once(lambda: state.running, lambda: setattr(state, "running", False)):
        in_a_thread(captured(on_its_own_flag, backend), np.zeros(1), state)


def test_a_thread_may_wait_for_the_progress_of_the_loop_that_it_stops(backend):
    simulation = Simulation()
    with once(lambda: simulation.steps > 1000, lambda: setattr(simulation, "stop", True)):
        assert in_a_thread(captured(Simulation.run, backend), simulation) > 1000
    assert simulation.is_consistent()


def into_a_new_array(x, y, out):
    return np.sin(x[:, None] * y).sum(axis=1)


def into_a_total(x, y, out):
    return np.sin(x[:, None] * y).sum()


def into_an_argument(x, y, out):
    out[:] = np.sin(x[:, None] * y).sum(axis=1)


@needs_timer
@pytest.mark.parametrize("pairs", [into_a_new_array, into_a_total, into_an_argument])
def test_a_huge_kernel_stops_half_way_and_leaves_no_trace(pairs):
    def give_up():
        ticks.append(time.process_time())
        if len(ticks) == 3:
            raise Stop

    jitted, ticks = sot.check_no_breakgraph(pairs), []
    jitted(np.ones(20), np.ones(30), np.zeros(20))
    # A handler that had to wait for the kernel's end would run once, for all the signals.
    with pytest.raises(Stop), every(0.01, give_up):
        jitted(np.ones(60_000), np.ones(50_000), out := np.zeros(60_000))
    assert not out.any() and jitted.cache_info().traces == 1


def churn(x):
    for _ in (0,) * 30:
        x = np.sin(x) + 1
    return x


@needs_timer
def test_a_long_update_in_place_stops_before_its_first_write():
    def update(x):
        x[:] = churn(x)

    def give_up():
        ticks.append(True)
        if len(ticks) == 3:
            raise Stop

    jitted, ticks, x = sot.check_no_breakgraph(update), [], np.zeros(1_000_000)
    jitted(x)
    np.testing.assert_allclose(x, churn(np.zeros(1))[0], rtol=1e-14)
    with pytest.raises(Stop), every(0.01, give_up):
        jitted(x := np.zeros(30_000_000))
    assert not x.any()


@needs_timer
def test_a_long_row_of_steps_stops_between_two():
    def power(a, progress):
        for _ in (0,) * 40:
            a = a @ a
            progress[0] += 1
        return a

    def give_up():
        if progress[0]:
            raise Stop

    jitted, progress = sot.check_no_breakgraph(power), np.zeros(1)
    jitted(np.eye(20), np.zeros(1))
    with pytest.raises(Stop), every(0.01, give_up):
        jitted(np.eye(1500), progress)
    assert progress[0] < 40


def test_a_kernel_gives_the_same_in_batches():
    x, y = np.random.default_rng(0).random((2, 6000))
    expected = np.concatenate([into_a_new_array(part, y, None) for part in np.split(x, 10)])
    np.testing.assert_allclose(sot.check_no_breakgraph(into_a_new_array)(x, y, None), expected, rtol=1e-13)
    np.testing.assert_allclose(sot.check_no_breakgraph(into_a_total)(x, y, None), expected.sum(), rtol=1e-13)


@needs_timer
def test_a_handler_that_raises_leaves_its_signal_pending_for_no_later_call():
    def give_up():
        raise Stop

    signal_handlers.interpose()
    with every(1000, give_up), pytest.raises(Stop):
        signal_handlers.deferred[signal.SIGVTALRM] = signal_handlers._Deferred(give_up, time.monotonic())
        signal.raise_signal(signal.SIGVTALRM)
    assert not signal_handlers.deferred


@needs_timer
def test_a_signal_during_an_exit_that_holds_none_back_is_not_lost(monkeypatch):
    def fail(x, k):
        x[0] = 2
        return x[k[0]]

    def signalling(*args):
        signal.raise_signal(signal.SIGVTALRM)
        return usual(*args)

    usual, seen = taking._compile, []
    monkeypatch.setattr(taking, "_compile", signalling)
    signal_handlers.interpose()
    with every(1000, lambda: seen.append(1)), pytest.raises(IndexError):
        sot.jit(fail)(np.ones(3), np.array([7]))
    assert seen and not signal_handlers.deferred
