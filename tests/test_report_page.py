"""The report, in Chromium."""

import shutil
from functools import partial

import pytest
from helpers import small
from playwright.sync_api import sync_playwright

import zoo

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not on PATH")

MODEL = "<img src=x onerror=alert(1)> $x^$"
LABEL = "</h2><script>alert(2)</script>"
VALUE = "{{ 7 * 7 }} &amp; <b>首页"


@pytest.fixture(scope="module")
def report(simulated):
    log = simulated.log.rename(columns={"click": LABEL}).replace({"tab": {"home": VALUE}})
    log["spent"] = log["like"] * log["item_id"]
    schema = zoo.Schema(user="user_id", item="item_id", time="timestamp", labels=[LABEL, zoo.Numeric("spent")])
    models = {MODEL: partial(small, zoo.models.Pooling), "DIN": partial(small, zoo.models.DIN)}
    return zoo.compare(zoo.prepare(log, schema, history=8), models, seeds=2, epochs=2, slices=["tab"], verbose=False)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER) as browser:
        yield browser


@pytest.fixture(params=["file", "notebook"])
def page(request, report, browser, tmp_path):
    """Fails its test if the page asks for anything but itself, or runs anything."""
    report.save(tmp_path)
    file = tmp_path / "report.html"
    if request.param == "notebook":
        file.write_text(f"<!doctype html><meta charset=utf-8><main>{report._repr_html_()}</main>", encoding="utf-8")
    requests, events = [], []
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.on("request", lambda each: requests.append(each.url))
        page.on("console", lambda each: events.append(each.text))
        page.on("dialog", lambda each: (events.append(each.message), each.dismiss()))
        page.goto(file.as_uri())
        yield page
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
    assert not events


def test_it_shows_the_verdict_the_figures_and_every_plot(report, page):
    assert page.inner_text(".verdict") == report.verdict
    winner = report.table.query("label == @LABEL").iloc[0]
    cells = page.locator("table.figures").first.locator(".winner > *").all_inner_texts()
    assert cells[:2] == [report.winner, f"{winner['auc']:.4f} ± {winner['auc_std']:.4f}"]

    differences = report.differences.set_index(["model", "against", "label", "metric"])
    row = differences.loc["Boosted trees", report.winner, LABEL, "auc"]
    assert f"{row['difference']:+.4f} [{row['low']:+.4f}, {row['high']:+.4f}]" in page.inner_text("table.differences")

    widths = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert len(widths) == 2 * 2 + 1
    assert min(widths) > 500


def test_names_are_shown_as_written(page):
    assert f"Label: {LABEL}" in page.locator("h2").all_inner_texts()
    assert {MODEL, VALUE} <= set(page.locator("th").all_inner_texts())
    assert page.locator("script, th b, th img").count() == 0


def test_it_fits_a_narrow_window(page):
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
