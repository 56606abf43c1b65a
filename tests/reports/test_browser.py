"""Both pages, made from hostile logs, in a real Chromium."""

import os

import pytest
from selenium import webdriver
from typer.testing import CliRunner

from tests.programs import program
from zeek_bridge.cli.app import app

pytestmark = pytest.mark.slow

QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium, driver = program("chromium"), program("chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = ["headless", "no-first-run", f"user-data-dir={tmp_path_factory.mktemp('profile')}"]
    for flag in [*flags, *(f"disable-{name}" for name in QUIET), *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture(scope="module", params=["report", "evaluate"])
def page(request, hostile_site, tmp_path_factory):
    logs, path = hostile_site.logs, tmp_path_factory.mktemp("pages") / "page.html"
    sources = {
        "report": ["--state", hostile_site.state],
        "evaluate": ["--zeek", logs.zeek, "--eve", logs.eve, "--truth", logs.truth],
    }
    arguments = [request.param, *sources[request.param], "--html", path]
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return path


def visit(browser, page, scheme="light", width=1200):
    """Returns what the browser complained of."""
    media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(page.as_uri())
    return [entry["message"] for entry in browser.get_log("browser")]


def test_markup_in_logs_is_shown_and_not_obeyed(browser, page, hostile_site):
    assert visit(browser, page) == []
    assert hostile_site.markup in browser.execute_script("return document.body.innerText")
    assert browser.find_elements("css selector", "script, img, [onerror], [src], [href]") == []
    assert browser.title.endswith("zeek-bridge")


def test_the_policy_would_stop_markup_that_got_through(browser, page):
    tampered = page.with_name("tampered.html")
    tampered.write_text(page.read_text().replace("<main>", "<main><script>document.title='ran'</script>"))
    assert any("Content Security Policy" in message for message in visit(browser, tampered))
    assert browser.title != "ran"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colours_follow_the_readers_scheme(browser, page, scheme):
    visit(browser, page, scheme)
    paper, ink = browser.execute_script(
        "const style = getComputedStyle(document.body);"
        "return [style.backgroundColor, style.color].map(colour => +colour.match(/\\d+/)[0])"
    )
    assert (paper - ink if scheme == "light" else ink - paper) > 180


@pytest.mark.parametrize("width", [390, 1200])
def test_plots_are_drawn_and_nothing_spills(browser, page, width):
    visit(browser, page, width=width)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    plots = browser.execute_script(
        """return [...document.querySelectorAll('figure svg')].map(svg => {
            const box = svg.getBBox(), view = svg.viewBox.baseVal;
            const fits = box.x >= 0 && box.x + box.width <= view.width;
            return [svg.querySelectorAll('.line, rect').length, fits]})"""
    )
    assert len(plots) >= 4
    assert all(marks and fits for marks, fits in plots)
