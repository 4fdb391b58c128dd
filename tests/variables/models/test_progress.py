"""A progress bar, a clock and logging do not stop a gradient."""

import datetime
import io
import logging
import re
import time

import numpy as np
import pytest

import sot

X = np.linspace(0.1, 0.9, 5)


def plain(x):
    for _ in range(12):
        x = np.sin(x)
    return x.sum()


def assert_as_plain(function, backend, *args):
    np.testing.assert_allclose(sot.grad(sot.jit(function, backend=backend))(X, *args), sot.grad(plain)(X))


def test_a_clock_and_a_log(backend, caplog):
    def timed(x):
        log, started = logging.getLogger(f"timed on {backend}"), time.perf_counter()
        for step in range(12):
            x = np.sin(x)
            log.info("step %d: %.3f after %.1f s", step, x.sum(), elapsed := time.perf_counter() - started)
            if elapsed > 1e6:
                break
        logging.info(f"{x.max():.2f} at {time.time()}")
        return x.sum()

    with caplog.at_level(logging.INFO):
        assert_as_plain(timed, backend)
    assert [record.message.split(":")[0] for record in caplog.records[:12]] == [f"step {k}" for k in range(12)]
    assert len(caplog.records) == 13


def test_the_time_of_day(backend, capsys):
    def timed(x):
        started = datetime.datetime.now()
        time.sleep(0)
        result, taken = plain(x), datetime.datetime.now() - started
        print(time.strftime("%Y"), started.strftime("%Y"), f"{started:%Y}", taken, taken.total_seconds() < 1e6)
        return result

    assert_as_plain(timed, backend)
    assert re.fullmatch(r"(\d{4} ){3}0:[\d:.]+ True\n", capsys.readouterr().out)


def iterated(tqdm, x, file):
    bar = tqdm.tqdm(range(12), desc="sines", file=file)
    for step in bar:
        x = np.sin(x)
        if step % 4 == 0:
            bar.set_postfix(total=f"{x.sum():.2f}", step=step)
    return x.sum()


def counted(tqdm, x, file):
    for _, _ in enumerate(tqdm.trange(12, file=file)):
        x = np.sin(x)
    return x.sum()


def updated(tqdm, x, file):
    with tqdm.tqdm(total=12, file=file) as bar:
        for _ in range(12):
            x = np.sin(x)
            bar.update(1)
            bar.set_description(f"at {x[0]:.1f}")
        tqdm.tqdm.write("done", file=file)
    return x.sum()


@pytest.mark.parametrize("function", [iterated, counted, updated])
def test_a_progress_bar(function, backend):
    tqdm, file = pytest.importorskip("tqdm"), io.StringIO()
    assert_as_plain(lambda x, file: function(tqdm, x, file), backend, file)
    assert "12/12" in file.getvalue()


def test_a_bar_from_outside():
    def function(x, bar):
        bar.update()
        bar.set_postfix(first=x[0])
        return plain(x)

    with pytest.importorskip("tqdm").tqdm(file=io.StringIO()) as bar:
        assert_as_plain(function, "numpy", bar)
        assert bar.n == 1 and bar.postfix == "first=0.1"


def test_a_run_near_a_special_point_shows_no_second_bar():
    tqdm, file = pytest.importorskip("tqdm"), io.StringIO()

    def growth(rate):
        for _ in tqdm.tqdm(range(9), file=file):
            result = 1.0 if rate == 0 else np.expm1(rate) / rate
        return result

    assert sot.grad(sot.jit(growth, backend="numpy"))(0.0) == pytest.approx(0.5)
    assert file.getvalue().count("\n") == 1
