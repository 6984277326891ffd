"""Helpers that read a report's embedded data or open it in Chromium."""

import json
import re
import shutil

import pytest

HTML_INJECTION = "</script><b>x"


def read_embedded_json(page, name="data"):
    return json.loads(re.search(rf'<script id="{name}"[^>]*>(.*?)</script>', page.read_text())[1])


def read_health_warnings(run):
    checks = read_embedded_json(run / "report.html")["health"]
    return {check["name"]: check for check in checks if check["verdict"] == "warning"}


@pytest.fixture(scope="session")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright  # a GPU machine runs other tests without it

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_report(browser):
    """Yields a page opener. Any console message, script error or request fails the test."""
    errors = []
    context = browser.new_context(offline=True)

    def open_page(path, width=1200):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on(
            "request",
            lambda request: request.is_navigation_request() or record_request(request.url),
        )
        page.goto(path.as_uri())
        assert errors == []
        assert page.locator("body[data-ready]").count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not re.search(r"undefined|NaN|\[object", page.inner_text("main"))
        return page

    def record_request(url):
        if not url.startswith("data:"):
            errors.append(url)

    yield open_page
    context.close()
    assert errors == []


def read_hover_labels(page, chart, x, y):
    """Returns the tooltip lines of `chart` at data coordinates (x, y)."""
    element = page.locator(f"#{chart}")
    element.scroll_into_view_if_needed()
    page.mouse.move(0, 0)
    element.locator(".hoverlayer text").first.wait_for(state="detached")
    left, top = element.evaluate(
        """(chart, [x, y]) => {
            const {xaxis, yaxis} = chart._fullLayout, box = chart.getBoundingClientRect();
            const inside = (axis, at) => Math.min(Math.max(axis.d2p(at), 1), axis._length - 1);
            return [box.left + xaxis._offset + inside(xaxis, x),
                    box.top + yaxis._offset + inside(yaxis, y)];
        }""",
        [x, y],
    )
    page.mouse.move(left, top)
    label = element.locator(".hoverlayer")
    label.locator("text").first.wait_for()
    label_lines = label.locator("tspan.line").all_text_contents()
    return label_lines or label.locator("text").all_text_contents()


def parse_last_number(text):
    return float(re.findall(r"-?[\d.]+(?:e[-+]?\d+)?", text.replace("\N{MINUS SIGN}", "-"))[-1])
