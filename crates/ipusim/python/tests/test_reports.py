import html
import io
import json
import pickle
import re
import subprocess
from pathlib import Path

import pytest
from conftest import cli

from ipusim import _progress, ops
from ipusim._process import command


@pytest.fixture
def summed(g):
    x = g.tensor("x", "f32", (64, 64), init=1, map="linear")
    g.output("total", ops.reduce(x, dims=[0, 1], name='<b>"sum"</b>'))
    g.save("graph.json")
    return g


def test_the_views_are_the_commands(summed):
    report = summed.run()
    assert report.cycles["total"] == report.json["cycles"]["total"] > 0
    assert list(report) == ["total"]
    assert report.explain("sum").json == summed.explain("sum").json
    assert report.explain("sum").json == cli("explain", "graph.json", "sum")
    printed = subprocess.check_output([command(), "run", "graph.json"], text=True)
    assert str(report) == printed.replace("graph.json", "conftest.py")
    report.save_trace("ours.json", tiles=range(2))
    cli("run", "graph.json", "--trace=theirs.json", "--trace-tiles=0-1")
    assert json.loads(Path("ours.json").read_text()) == json.loads(Path("theirs.json").read_text())


def test_a_notebook_gets_the_page_in_a_frame(summed):
    report = summed.estimate()
    report.save_page("page.html")
    frame = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"<>]*)"[^<>]*></iframe>', report._repr_html_())
    inline = html.unescape(frame[1]).replace('<base href="about:srcdoc">', "")
    assert inline == Path("page.html").read_text()


def test_a_report_outlasts_its_process_and_later_steps(summed):
    report = summed.run()
    page = report.page()
    ops.map(summed.view("x"), expr="-_1")
    assert report.page() == page
    summed.close()
    assert report.page() == page
    copy = pickle.loads(pickle.dumps(report))
    assert (copy["total"], copy.page()) == (64 * 64, page)


def test_long_work_tells_of_its_progress(g, monkeypatch):
    x = g.tensor("x", "f32", (4096,), init=1)
    with g.repeat(10**9):
        ops.map(x, expr="-_1", out=x)

    class Enough(Exception):
        pass

    seen = []

    def note(stage, done, total):
        seen.append((stage, done, total))
        if len(seen) == 3:
            raise Enough

    with pytest.raises(Enough):
        g.run(progress=note)
    assert seen[-1][0] == "running"
    assert seen[-2][1] < seen[-1][1] < seen[-1][2]

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            super().write(text)
            if "running [" in text:
                raise Enough

    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    with pytest.raises(Enough):
        g.run()
    assert re.search(r"\rrunning \[ +\] [\d,]+/[\d,]+ steps \ds\r +\r$", terminal.getvalue())
