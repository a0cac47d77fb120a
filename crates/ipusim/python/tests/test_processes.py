"""Crashes, Ctrl-C, and the life of the simulator's process."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from conftest import KERNELS, evaluate, small, this_line

import ipusim
from ipusim import _session, ops


def faulty(**settings):
    g = small(codelets=[KERNELS], **settings)
    mode, work = g.tensor("mode", "i32", (1,)), g.compute_set("work")
    line, _ = this_line(), work.vertex("Faulty", tile=3, mode=mode)
    g.execute(work)
    g.output("mode", mode)
    return g, line


@pytest.mark.parametrize(
    ("mode", "words"),
    [(1, "null pointer"), (2, "`codelet_timeout`"), (3, "called `exit`"), (4, "on purpose")],
)
def test_a_codelet_that_fails_leaves_python_and_the_graph_alive(mode, words):
    g, line = faulty(codelet_timeout=1 if mode == 2 else 60)
    engine = g.compile({"mode": [10]}, host=["mode"])
    engine.run()
    with pytest.raises(ipusim.Error, match=words) as caught:
        g.run({"mode": [mode]})
    assert (caught.value.code, caught.value.diagnostics[0]["line"]) == ("codelet-failed", line)
    assert g.run({"mode": [20]})["mode"] == 21
    assert engine.read("mode") == 11

    engine.write("mode", [mode])
    with pytest.raises(ipusim.Error, match=words):
        engine.run()
    assert g.run({"mode": [30]})["mode"] == 31


def test_a_vertex_that_crashes_as_it_is_added_is_dropped():
    g = small(codelets=[KERNELS])
    modes, work = g.tensor("modes", "i32", (4, 1), init=10), g.compute_set("work")
    for tile, early in enumerate([0, 1, 0, 1]):
        work.vertex("Faulty", tile, mode=modes[tile], early=early)
    with pytest.raises(ipusim.Error, match="aborted"):
        g.execute(work)
    g.execute(work)
    assert evaluate(modes).ravel().tolist() == [11, 10, 11, 10]


def test_what_a_codelet_prints_does_not_reach_the_pipe(capfd):
    assert faulty()[0].run({"mode": [5]})["mode"] == 6
    assert capfd.readouterr() == ("", "hello from a tile\n")


def counter(g):
    """Counts up to `limit`."""
    count, limit = g.tensor("count", "i32", (), init=0), g.tensor("limit", "i32", ())
    going = ops.map(count, limit, expr="_1 < _2")
    with g.repeat_while(going, max_rounds=2**40):
        ops.map(count, expr="_1 + 1", out=count)
        ops.map(count, limit, expr="_1 < _2", out=going)
    g.output("count", count)
    return g


def press_ctrl_c_soon(*_):
    threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT]).start()


def once(function):
    calls = [function]
    return lambda *_: calls and calls.pop()()


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A shell starts its background jobs with the signal ignored."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def test_ctrl_c_leaves_the_graph_usable(g):
    with pytest.raises(KeyboardInterrupt):
        counter(g).run({"limit": 2**31 - 1}, progress=once(press_ctrl_c_soon))
    assert g.run({"limit": 5})["count"] == 5


def test_ctrl_c_leaves_an_engine_its_memory(g):
    engine = counter(g).compile({"limit": 2**31 - 1}, host=["count", "limit"])
    with pytest.raises(KeyboardInterrupt):
        engine.run(progress=once(press_ctrl_c_soon))
    reached = engine.read("count")
    assert reached > 0
    engine.write("limit", reached + 3)
    engine.run()
    assert engine.read("count") == reached + 3
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_stops_a_codelet_that_hangs():
    g, _ = faulty(codelet_timeout=3600)
    engine = g.compile({"mode": [2]})
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, press_ctrl_c_soon).start()
        engine.run()
    assert g.run({"mode": [7]})["mode"] == 8


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.kill(os.getpid(), 9)", "sys.exit()"])
def test_a_busy_process_ends_with_its_parent(ending):
    program = f"""
import os, sys, ipusim
g = ipusim.Graph()
x = g.tensor("x", "f32", (4,), init=0)
with g.repeat(10**12):
    ipusim.ops.map(x, expr="-_1", out=x)
g.run(progress=lambda *_: (print("running", file=sys.stderr, flush=True), {ending}))
"""
    # Standard error reaches its end only when the simulator has closed it too.
    done = subprocess.run([sys.executable, "-c", program], stderr=subprocess.PIPE, timeout=120)
    assert done.stderr == b"running\n"


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_few_processes_are_kept():
    graphs, pids = [], []
    for value in range(3 * _session._MOST_PROCESSES):
        graphs.append(g := small())
        g.output("x", g.tensor("x", "i32", (), init=value))
        pids.append(g._session._process._child.pid)
    assert sum(map(is_alive, pids)) == _session._MOST_PROCESSES
    reports = [g.run() for g in graphs[::-8]]
    assert [report["x"] for report in reports] == list(range(len(graphs)))[::-8]
    del graphs, g
    assert not any(map(is_alive, pids))


def test_a_process_that_is_killed_is_replaced(g):
    x = g.tensor("x", "i32", (), init=4)
    g._session._process._child.kill()
    with pytest.raises(ipusim.Error, match="signal 9"):
        g.estimate()
    assert evaluate(x) == 4


def count_to(g, limit):
    return int(g.run({"limit": limit})["count"])


def test_threads_and_other_processes_can_share_a_graph(g):
    limits = range(8)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_to, [counter(g)] * 8, limits)) == list(limits)
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        assert list(pool.map(count_to, [g] * 8, limits)) == list(limits)
    assert count_to(g, 3) == 3
