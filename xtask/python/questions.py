"""What a user asks of the pages, and whether they answer."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

from browsers import (
    Held,
    back,
    colours_in,
    in_each_browser,
    numbers,
    picture,
    point,
    reload,
    report,
    text,
)
from models import LIGHT
from peers import Verdicts
from playwright.sync_api import Page

# Where a chart's bars start and end, from its sides; and the middle of each row of the timeline.
CHART_MARGINS = (64, 16)
FIRST_STRIP, STRIP_PITCH = 31, 20

SPLIT_WORDS = """(panel) => {
    const [walker, split] = [document.createTreeWalker(panel, NodeFilter.SHOW_TEXT), []];
    while (walker.nextNode()) {
        for (const { 0: word, index } of walker.currentNode.data.matchAll(/[A-Za-z]+/g)) {
            const range = new Range();
            range.setStart(walker.currentNode, index);
            range.setEnd(walker.currentNode, index + word.length);
            const lines = new Set([...range.getClientRects()].map(({ top }) => top));
            if (lines.size > 1) split.push(word);
        }
    }
    return split;
}"""


def of_graph(name: str, graph: dict[str, object], *flags: str) -> tuple[Path, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "g.json").write_text(json.dumps({"version": 1, **graph}))
        return report(name, "estimate", Path(folder, "g.json"), "--per-tile", *flags)


def cycles_shown(page: Page) -> int:
    first, last = numbers(page, "#range")[:2]
    return last - first


def focused(page: Page) -> str:
    return str(page.evaluate("document.activeElement.id"))


def loops(verdicts: Verdicts) -> None:
    path, result = report("train", "estimate", "examples/train.toml")
    shorter = report("train59", "estimate", "examples/train.toml", "--param=steps=59")[1]
    one = result["cycles"]["total"] - shorter["cycles"]["total"]

    def check(page: Page) -> Held:
        *_, rounds, each = numbers(page, "#loops tbody tr")
        held = {"the summary has the rounds and one's cost": rounds == 60 and abs(each - one) < 50}
        held["its steps have their runs"] = text(page, "#costliest td:nth-child(3)") == "60"
        page.click("#loops tbody tr")
        picture(page, "train-summary")
        page.click("#on-timeline")
        held["the loop leads to one round"] = cycles_shown(page) == one
        picture(page, "train-round")
        page.click("#zoom-all")
        picture(page, "train-timeline")
        page.mouse.click(*point(page, "#timeline", 0.8, 0.6))
        held["so do its further rounds"] = cycles_shown(page) == one
        page.click("#tab-steps")
        held["the tree has the loop"] = "60 rounds" in text(page, "#tree tbody tr")
        held["and its layers' runs"] = text(page, "#tree tr:nth-child(2) td:nth-child(4)") == "60"
        picture(page, "train-steps")
        return held

    in_each_browser(verdicts, path, check)


def layers(verdicts: Verdicts) -> None:
    path, result = report("layers", "estimate", LIGHT / "light_resnet50.onnx")
    own = [step for step in result["steps"] if step["name"].startswith("n0/")]
    total, plan = sum(x["cycles"] for x in own), next(x["plan"] for x in own if "plan" in x)
    convolutions = sum(x["cycles"] for x in result["steps"] if x["op"] == "conv")

    def check(page: Page) -> Held:
        held = {"ops are added up": numbers(page, "#op-conv")[:2] == [53, convolutions]}
        page.click("#op-conv")
        page.locator("#detail tbody tr", has=page.get_by_text("n0 conv", exact=True)).click()
        facts = text(page, "#detail dl")
        held["a layer has its total"] = numbers(page, "#layer-total")[0] == total
        held["its shapes and its plan"] = all(x in facts for x in ["[1, 3, 224, 224]", plan])
        page.click("#on-timeline")
        held["it is zoomed to"] = total <= cycles_shown(page) <= 1.3 * total
        picture(page, "layers-layer")
        page.click("#detail tbody tr")
        held["any of its steps has its plan"] = plan in text(page, "#detail dl")
        picture(page, "layers-step")
        page.click("#step-layer a")
        held["and leads back to it"] = text(page, "#step-name") == "n0"
        page.keyboard.press("Escape")
        page.mouse.click(*point(page, "#timeline", 0.5, FIRST_STRIP))
        held["it can be clicked on the timeline"] = text(page, "#step-name") == "n0"
        return held

    in_each_browser(verdicts, path, check)


def memory(verdicts: Verdicts) -> None:
    sizes = {"a": 200_000, "b": 180_000, "c": 50_000}
    tensors = {
        name: {"type": "f32", "shape": [size], "map": {"tile": tile}, "init": 1}
        for tile, (name, size) in enumerate(sizes.items())
    }
    tensors["far"] = {"type": "f32", "shape": [50_000], "map": {"tile": 3}}
    program = [
        {"op": "map", "in": "c", "out": "far", "expr": "_1 + 1"},
        *({"op": "reduce", "in": name, "out": f"sum_{name}", "dims": [0]} for name in tensors),
    ]
    path, result = of_graph(
        "memory", {"tensors": tensors, "program": program}, "--set=tiles_per_ipu=4"
    )
    over = sum(x > result["machine"]["bytes_per_tile"] for x in result["memory"]["by_tile"])

    def check(page: Page) -> Held:
        def click_bar(chart: str, index: int, count: int) -> None:
            left, right = CHART_MARGINS
            width = page.eval_on_selector(chart, "(x) => x.clientWidth") - left - right
            page.mouse.click(*point(page, chart, left + (index + 0.5) / count * width, 100))

        def alive() -> list[str]:
            return page.locator("#alive td:first-child").all_inner_texts()

        held = {"the summary counts the tiles": f"{over} tiles over" in text(page, ".figures")}
        page.click("#finding-0")
        held["so does the view"] = over >= 2 and numbers(page, "#tiles-over") == [over, 4]
        held["it opens on the fullest's peak"] = (
            text(page, "#of-peak") == "the peak" and "a" in alive()
        )
        click_bar("#memory-by-tile", 1, 4)
        held["any tile opens"] = (
            text(page, "#memory-title").endswith("tile 1") and alive()[0] == "b"
        )
        peak = numbers(page, "#alive-bytes")[0]
        held["its peak is within its need"] = 720_000 < peak <= result["memory"]["by_tile"][1]
        picture(page, "memory-tile")
        click_bar("#memory-by-step", len(result["steps"]) - 1, len(result["steps"]))
        held["a later step is no peak"] = text(page, "#of-peak").endswith("of the peak")
        page.click("#to-peak")
        held["it leads back to the peak"] = numbers(page, "#alive-bytes")[0] == peak
        page.click("#all-tiles")
        click_bar("#memory-by-step", 0, len(result["steps"]))
        early = [name for name in alive() if name == "far" or "exchange buffers" in name]
        held["the start has no later step's data"] = (
            text(page, "#alive h2").endswith("start") and not early
        )
        held["and its sum is the result's"] = numbers(page, "#alive-bytes") == [
            result["steps"][0]["live_bytes"]
        ]
        return held

    in_each_browser(verdicts, path, check)


def layouts(verdicts: Verdicts) -> None:
    """Tiles take turns along either side of a tensor that is too large to draw whole."""
    cases = {
        "x": ([256, 1024], "x[:, t::16]"),
        "y": ([1024, 256], "y[t::16]"),
        "z": ([1 << 17], "z[t::16]"),
    }
    tensors = {
        name: {
            "type": "f32",
            "shape": shape,
            "init": 0,
            "map": [{"view": view, "tile": "t", "each": {"t": 16}}],
        }
        for name, (shape, view) in cases.items()
    }
    path, _ = of_graph("layouts", {"tensors": tensors, "outputs": list(cases), "program": []})

    def check(page: Page) -> Held:
        held = {}
        page.click("#tab-layouts")
        for name in cases:
            page.locator("#tensors tbody tr", has=page.get_by_text(name, exact=True)).click()
            picture(page, f"layouts-{name}")
            held[f"{name} has 16 colours"] = colours_in(page, "#elements") == 16
            page.mouse.move(*point(page, "#elements", 0.63, 0.41))
            *place, tile = numbers(page, "#tip")
            held[f"{name}'s tooltip is right"] = place[name == "x"] % 16 == tile
        return held

    in_each_browser(verdicts, path, check)


def timeline(verdicts: Verdicts) -> None:
    """`quick` runs beside `slow`, and `late` comes after more steps than are drawn."""
    vertex = {"codelet": "Stub", "tile": 0, "cycles": 10_000}
    sets = {"slow": [vertex], "quick": [vertex | {"tile": 1, "cycles": 100}], "late": [vertex]}
    slow, quick, late = ({"op": "execute", "compute_set": x, "name": x} for x in sets)
    programs = {"p0": [slow] * 30} | {
        f"p{n + 1}": [{"op": "call", "program": f"p{n}"}] * 30 for n in range(2)
    }
    program = [slow | {"name": "first"}, quick, {"op": "call", "program": "p2"}, late]
    graph: dict[str, object] = {"compute_sets": sets, "programs": programs, "program": program}
    path, result = of_graph("timeline", graph, "--set=tiles_per_ipu=4")
    start = result["steps"][0]["cycles"]

    def check(page: Page) -> Held:
        def choose(name: str) -> None:
            page.click("#tab-steps")
            page.locator("#tree tbody tr", has_text=name).click()

        choose("quick")
        page.click("#on-timeline")
        first, last = numbers(page, "#range")[:2]
        held = {
            "an overlapped step is zoomed to": first <= start < start + 600 <= last < start + 2000
        }
        choose("late")
        held["one that is not drawn says so"] = page.is_visible("#not-drawn") and page.is_disabled(
            "#on-timeline"
        )
        return held

    in_each_browser(verdicts, path, check)


def navigation(verdicts: Verdicts) -> None:
    path, _ = report("navigation", "estimate", "examples/bad_layout.toml")

    def links(page: Page) -> Held:
        page.click(".finding .tensor a")
        held = {"a finding leads to its tensor": text(page, "#layout h2") == "b"}
        reload(page)
        held["reloading keeps it"] = text(page, "#layout h2") == "b"
        back(page)
        held["Back leaves it"] = page.is_visible("#total-cycles")
        page.click("#finding-0")
        page.click("#on-timeline")
        page.click("#zoom-in")
        view = [text(page, x) for x in ["#range", "#step-name"]]
        page.click("#what-is-alive")
        back(page)
        held["Back returns to a zoom and a step"] = [
            text(page, x) for x in ["#range", "#step-name"]
        ] == view
        reload(page)
        held["so does reloading"] = [text(page, x) for x in ["#range", "#step-name"]] == view
        page.evaluate("location.hash = 'tab=constructor&step=length&tile=-1&cycles=9-1&sort=x'")
        held["a wrong address is the summary"] = "Findings" in text(page, "main")
        return held

    def steadiness(page: Page) -> Held:
        held = {}
        for tab, row in [("summary", "#costliest"), ("steps", "#tree"), ("layouts", "#tensors")]:
            page.keyboard.press("Escape")
            page.click(f"#tab-{tab}")
            target = page.locator(f"{row} tbody tr").last
            target.focus()
            before, own = target.bounding_box(), focused(page)
            page.keyboard.press("Enter")
            held[f"Enter keeps the focus in {tab}"] = bool(own) and focused(page) == own
            if tab != "layouts":
                held[f"the panel moves nothing in {tab}"] = (
                    page.is_visible("#step-name")
                    and page.locator(f"#{own}").bounding_box() == before
                )
        page.click("#tab-timeline")
        page.keyboard.press("Escape")
        place = point(page, "#timeline", 0.6, FIRST_STRIP + STRIP_PITCH)
        before = page.locator("#timeline").bounding_box()
        page.mouse.click(*place)
        held["nor on the timeline"] = page.locator("#timeline").bounding_box() == before
        held["the panel splits no word"] = not page.eval_on_selector("#detail", SPLIT_WORDS)
        picture(page, f"navigation-{page.evaluate('innerWidth')}")
        page.focus("#before")
        page.keyboard.press("Enter")
        held["its buttons keep the focus"] = focused(page) == "before"
        return held

    def wide(page: Page) -> Held:
        held = links(page) | steadiness(page)
        page.click("#tab-steps")
        page.click("#open-all")
        table, panel = (page.locator(x).bounding_box() for x in ["#tree table", "#detail"])
        assert table and panel
        return held | {"the tree ends before the panel": table["x"] + table["width"] <= panel["x"]}

    in_each_browser(verdicts, path, wide)
    in_each_browser(verdicts, path, steadiness, (390, 800))


def sweep_plot(verdicts: Verdicts) -> None:
    """No figure depends on the host's rate, so 30 lines lie on one another."""
    rates = ",".join(str(1_000_000_000 + x) for x in range(30))
    keys = ["--vary=tiles_per_ipu=4,64,1024", f"--vary=host_bytes_per_second={rates}"]
    path, _ = report("sweep_plot", "sweep", "examples/norm_statistics.toml", *keys)

    def check(page: Page) -> Held:
        page.select_option("#key", "tiles_per_ipu")
        page.select_option("#figure", "seconds")
        reload(page)
        held = {
            "a log axis is marked": text(page, "#axis") == "tiles_per_ipu (logarithmic scale)",
            "the legend has every line": page.locator("#lines .swatch").count() == 30,
        }
        left, right = CHART_MARGINS
        width = page.eval_on_selector("#plot", "(x) => x.clientWidth") - left - right
        # The first point is the highest, and the axis is 8 % higher still.
        page.mouse.move(*point(page, "#plot", left + 0.03 * width, 10 + 366 * (1 - 1 / 1.08)))
        tip = text(page, "#tip")
        picture(page, "sweep_plot")
        held["the tooltip starts with the point on top"] = "1000000029" in tip.split("\n")[0]
        held["and counts those beneath"] = "1000000028" in tip and tip.endswith("and 24 more")
        held["seconds are short"] = bool(re.search(r"seconds: [\d.]{1,4} [nµm]?s\n", tip))
        return held

    in_each_browser(verdicts, path, check)


QUESTIONS = [loops, layers, memory, layouts, timeline, navigation, sweep_plot]
