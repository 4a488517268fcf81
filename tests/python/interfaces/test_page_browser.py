"""The page as Chromium draws it, under a real pointer."""

import json
import re

import pytest

from presets import PRESETS
from support.browser import start_browser
from support.page import MARKUP, Page, folder_named_with_markup

pytestmark = pytest.mark.slow

# Whether a canvas has a pixel of each of these colours.
PAINTED = """arguments[1].map((colour) => {
  const { width, height } = arguments[0];
  const pixels = new Uint32Array(arguments[0].getContext("2d").getImageData(0, 0, width, height).data.buffer);
  return pixels.includes(parseInt("ff" + colour.match(/\\w\\w/g).reverse().join(""), 16));
})"""


@pytest.fixture(scope="module")
def chromium():
    with start_browser() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.complaints() == []


def paints_the_layer(browser, canvas):
    colours = browser.evaluate("chosenLayer().stages.filter((s) => s.streams).map((s) => s.colour)")
    return len(set(colours)) == 4 and all(browser.evaluate(PAINTED, browser.find(canvas), colours))


def test_a_large_plan_is_drawn_a_layer_at_a_time(cli, browser, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(PRESETS["Qwen3-8B"].config()))
    summary = cli("explain", tmp_path, "--html", tmp_path / "page.html", "--json").json()
    data = Page(tmp_path / "page.html").data
    browser.open(tmp_path / "page.html")
    assert summary["tasks"] > 20_000
    assert f"{summary['tasks']:,}" in browser.text("#facts")
    assert browser.count("*") < 2_000
    assert "Timeline" not in browser.text("body")
    assert browser.evaluate("byId('source-text').textContent") == data["source"]

    browser.click("#layer option:nth-child(4)")
    layer = data["layers"][3]
    tasks = [task for task in data["tasks"] if layer["begin"] <= task["stage"] < layer["end"]]
    assert layer["name"] in browser.text("#graph h2")
    assert browser.count("#graph rect.task") == len(tasks)
    assert browser.count("#graph circle") == len({event for task in tasks for event in task["waits"]})
    assert paints_the_layer(browser, "#schedule-canvas")

    browser.point("#graph circle")
    event = data["events"][int(re.match(r"Event (\d+)", browser.text("#tip"))[1])]
    assert f"After {len(event['producers'])} tasks" in browser.text("#tip")
    assert browser.count("#graph rect.outside.lit") == len(event["producers"])
    browser.point("#schedule-canvas")
    task, worker = map(int, re.search(r"Task (\d+) on worker (\d+)", browser.text("#tip")).groups())
    assert task in data["workers"][worker]
    assert data["tasks"][task] in tasks

    assert browser.count("#stages-table tr") < 20
    browser.click("#every-stage")
    assert browser.count("#stages-table tr") == summary["stages"] + 1


def test_a_traced_page_zooms_and_shows_markup_as_text(cli, tiny, browser, tmp_path):
    folder = folder_named_with_markup(tiny, tmp_path)
    options = ["--device", "cpu", "--threads", 1, "--random-weights"]
    assert cli("trace", folder, "--html", tmp_path / "page.html", *options).status == 0
    data = Page(tmp_path / "page.html").data
    browser.open(tmp_path / "page.html")
    assert MARKUP in browser.text("h1")
    assert MARKUP in browser.evaluate("document.title")
    assert browser.count("img") == 0
    shares = re.findall(r"\(([\d.]+)%\)", browser.text("#splits"))
    assert sum(map(float, shares)) == pytest.approx(200, abs=0.05 * len(shares))
    assert paints_the_layer(browser, "#timeline-canvas")

    def seen():
        return browser.evaluate("[timeline.begin, timeline.end]")

    layer = seen()
    browser.click("#zoom-step")
    assert seen() == [0, data["trace"]["step"]]
    browser.point("#timeline-canvas", x=-100, drag=200)
    begin, end = seen()
    assert 0 < begin < data["trace"]["step"] / 2 < end < data["trace"]["step"]
    browser.click("#zoom-layer")
    assert seen() == layer
    for index in range(len(data["layers"])):
        browser.click(f"#layer option:nth-child({index + 1})")
        assert data["layers"][index]["name"] in browser.text("#schedule h2")
