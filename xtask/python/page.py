"""Drives the pages in Chromium and Firefox, reads traces, and tries the schema on the examples."""

import json
import re
import subprocess
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

import jsonschema  # type: ignore[import-untyped]
from browsers import Held, colours_in, in_each_browser, numbers, picture, point, report, settle
from driver import command, ipusim
from models import LIGHT
from peers import Verdicts, cache, run_checks
from playwright.sync_api import Page
from questions import QUESTIONS
from traces import trace

from ipusim import load

TABS = ["summary", "timeline", "memory", "layouts", "steps"]
KINDS = ["compute", "exchange", "sync", "host"]
MOST_BYTES = 10_000_000
HOSTILE = "</script><img src=x onerror=alert(1)><!--"


def words(text: str) -> list[str]:
    return sorted(re.findall(r"\w+", text))


def check_timeline(page: Page, graph: list[str], result: dict[str, Any]) -> Held:
    page.click("#tab-timeline")
    settle(page)
    whole = page.inner_text("#range")
    page.mouse.move(*point(page, "#timeline", 0.4, 110))
    start = time.perf_counter()
    page.mouse.wheel(0, -300)
    page.wait_for_function(
        "(whole) => document.getElementById('range').innerText !== whole", arg=whole
    )
    print(f"        zooming took {1e3 * (time.perf_counter() - start):.0f} ms")
    page.mouse.down()
    page.mouse.up()
    if page.inner_text("#step-kind") == "loop":
        page.mouse.click(*point(page, "#timeline", 0.4, 110))
    name, kind = page.inner_text("#step-name"), page.inner_text("#step-kind")
    told = subprocess.run(command("explain", *graph, name)[:-1], capture_output=True, check=False)
    blocks = re.split(r"^(\S.*)\n", told.stdout.decode(), flags=re.MULTILINE)
    bodies = [
        body
        for title, body in zip(blocks[1::2], blocks[2::2], strict=True)
        if title == f"{name} ({kind})"
    ]
    shown = words(page.inner_text("#explanation"))
    page.keyboard.press("Escape")
    page.click("#zoom-all")
    settle(page)
    return {
        "the timeline spans the run": f"0 to {result['cycles']['total']:,}," in whole,
        "a click shows what `explain` does": shown in map(words, bodies),
        "it zooms out again": page.inner_text("#range") == whole,
    }


def check_profile(verdicts: Verdicts, name: str, graph: list[str]) -> None:
    """Leaves a picture of each view beside the page."""
    path, result = report(name, "estimate", *graph, "--per-tile")
    cycles, memory, steps = result["cycles"], result["memory"], result["steps"]
    verdicts.hold(f"{name}: size", path.stat().st_size < MOST_BYTES, f"{path.stat().st_size:,}")

    def check(page: Page) -> Held:
        fullest = 100 * memory["max_tile_bytes"] / result["machine"]["bytes_per_tile"]
        held = {
            "total": numbers(page, "#total-cycles") == [cycles["total"]],
            "basis": "checked against nothing" in page.inner_text("#unchecked-share"),
            "kinds": all(
                numbers(page, f"#cycles-{kind}") == [cycles[kind]] for kind in KINDS if cycles[kind]
            ),
            "fullest tile": page.inner_text("#fullest-tile") == f"{fullest:.1f}%",
            "a misfit is a finding": ("is over its memory" in page.inner_text("main"))
            != memory["fits"],
            **check_timeline(page, graph, result),
        }

        page.click("#tab-memory")
        page.click("#all-tiles")
        box = page.locator("#memory-by-step").bounding_box()
        assert box
        page.mouse.click(box["x"] + box["width"] - 18, box["y"] + 100)
        alive = (
            page.inner_text("#alive h2").removeprefix("Alive in "),
            numbers(page, "#alive-bytes")[0],
        )
        held["live bytes"] = alive in [(step["name"], step["live_bytes"]) for step in steps]
        page.click("#alive tr[tabindex]")
        held["a live tensor leads to its layout"] = page.is_visible("#layout-facts")

        page.click("#tab-steps")
        column = "#tree tbody td:nth-child(3)"
        page.click("#close-all")
        tops = [int(text.replace(",", "")) for text in page.locator(column).all_inner_texts()]
        held["the tree adds up, in order"] = (
            sum(tops) == cycles["total"] and tops == sorted(tops)[::-1]
        )
        page.click("#sort-cycles")
        held["it sorts the other way"] = page.locator(column).first.inner_text() == f"{tops[-1]:,}"
        page.click("#sort-cycles")
        page.click("#open-all")
        held["it has every step"] = page.locator("#tree .swatch").count() == len(steps)

        backgrounds = set()
        for theme in ("light", "dark"):
            for tab in TABS:
                page.click(f"#tab-{tab}")
                picture(page, f"{name}-{tab}-{theme}")
                drawn = [x.get_attribute("id") for x in page.locator("main canvas").all()]
                held[f"{tab} is drawn, {theme}"] = all(colours_in(page, f"#{x}") > 0 for x in drawn)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            page.click("#theme")
        held["two themes"] = len(backgrounds) == 2
        held["names are text"] = page.locator("img").count() == 0
        return held

    in_each_browser(verdicts, path, check, (1400, 820))


def small(verdicts: Verdicts) -> None:
    check_profile(verdicts, "small", ["examples/bad_layout.toml"])


def resnet(verdicts: Verdicts) -> None:
    check_profile(verdicts, "resnet", [str(LIGHT / "light_resnet50.onnx")])


def pod(verdicts: Verdicts) -> None:
    flags = ["--machine=pod4", "--set=tiles_per_ipu=16", "--stages=2", "--micro-batches=2"]
    path, result = report("pod", "estimate", "examples/convnet.onnx", *flags, "--train=sgd")

    def check(page: Page) -> Held:
        busy = page.locator("#chips tbody td:nth-child(2)").all_inner_texts()
        held = {
            "each stage's cycles": busy == [f"{stage['cycles']:,}" for stage in result["stages"]],
            "the bubble is a finding": "Filling and draining" in page.inner_text("main"),
        }
        picture(page, "pod-summary")
        page.click("#tab-timeline")
        settle(page)
        picture(page, "pod-timeline")
        return held | {"the timeline is drawn": colours_in(page, "#timeline") > 0}

    in_each_browser(verdicts, path, check, (1400, 820))


def misfit(verdicts: Verdicts) -> None:
    """It has hostile names and a long loop, and does not fit."""
    step = {"op": "map", "name": HOSTILE, "in": f"'{HOSTILE}'", "out": "y", "expr": "_1 * 2"}
    graph = {
        "version": 1,
        "tensors": {HOSTILE: {"type": "f32", "shape": [200_000], "map": {"tile": 3}}},
        "program": [
            {"op": "repeat", "times": 400, "body": [step, {"op": "stream_out", "in": "y"}]}
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "g.json").write_text(json.dumps(graph))
        check_profile(verdicts, "misfit", [str(Path(folder, "g.json"))])


def sweep(verdicts: Verdicts) -> None:
    keys = ["--vary=machine=gc2,gc200", "--vary=tiles_per_ipu=0,4,16,64,256,1024"]
    path, result = report("sweep", "sweep", "examples/norm_statistics.toml", *keys)
    wanted = [f"{one['cycles']:,}" if one["cycles"] else "" for one in result["points"]]

    def check(page: Page) -> Held:
        picture(page, "sweep")
        shown = page.locator("#points tbody td:nth-child(3)").all_inner_texts()
        page.select_option("#key", "machine")
        settle(page)
        lines = page.locator("#lines .swatch").count()
        return {
            "the points": shown == wanted,
            "the plot": lines == 5 and colours_in(page, "#plot") > 5,
        }

    in_each_browser(verdicts, path, check)


def notebook(verdicts: Verdicts) -> None:
    """The page in a frame of another, as the Python package gives it to a notebook."""
    path = (cache().parent / "pages/notebook.html").resolve()
    path.parent.mkdir(exist_ok=True)
    frame = load("examples/norm_statistics.toml").estimate()._repr_html_()
    path.write_text(
        f'<!doctype html><link rel="icon" href="data:,"><p class="card">Out:</p>{frame}', "utf-8"
    )

    def check(page: Page) -> Held:
        inner = page.frame_locator("iframe")
        inner.locator("#tab-steps").click()
        return {
            "a tab opens": inner.locator("#tab-steps").get_attribute("aria-selected") == "true",
            "the notebook keeps its address": page.url == path.as_uri(),
        }

    in_each_browser(verdicts, path, check)


def schema(verdicts: Verdicts) -> None:
    described = ipusim("schema").result
    jsonschema.Draft7Validator.check_schema(described)
    validator = jsonschema.Draft7Validator(described)
    texts = {str(path): path.read_text() for path in Path("examples").rglob("*.toml")}
    for page in Path("docs").glob("*.md"):
        blocks = re.findall(r"```toml(.*)\n((?s:.*?))```", page.read_text())
        texts |= {f"{page}{name}": text for name, text in blocks if "wrong" not in name}
    graphs = {name: tomllib.loads(text) for name, text in texts.items() if "version = 1" in text}
    graphs = {name: graph for name, graph in graphs.items() if "program" in graph}
    refused = [name for name, graph in graphs.items() if not validator.is_valid(graph)]
    verdicts.hold(f"the schema takes {len(graphs)} graphs", bool(graphs) and not refused, refused)
    wrong: list[dict[str, object]] = [
        {"tensor": {}},
        {"tensors": {"x": {"type": "f64", "shape": []}}},
        {"program": [{"op": "reduce", "in": "x", "out": "y", "dim": [0]}]},
        {"program": [{"op": "repeat", "times": 2, "body": [{"op": "jump"}]}]},
    ]
    taken = [graph for graph in wrong if validator.is_valid({"version": 1, **graph})]
    verdicts.hold("it refuses mistakes", not taken, taken)


if __name__ == "__main__":
    run_checks([small, resnet, pod, misfit, sweep, *QUESTIONS, notebook, trace, schema])
