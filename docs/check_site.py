"""Try the built site in Chromium. After `make docs`, run `pytest -n0 docs/check_site.py`."""

import io
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from tests.browser import DESKTOP, PHONE, Visit, browser

__all__ = ["browser"]

SITE = Path(__file__).parents[1] / "build/site"


@pytest.fixture(scope="module")
def address():
    """Search and the clipboard do not work in a page that is opened as a file."""
    assert (SITE / "index.html").exists(), "Run `make docs` first."
    handler = partial(SimpleHTTPRequestHandler, directory=SITE)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def page(browser, address):
    with browser.new_context(
        base_url=address,
        viewport={"width": DESKTOP, "height": 800},
        permissions=["clipboard-read", "clipboard-write"],
    ) as context:
        yield context.new_page()


@pytest.mark.parametrize("schemes", [("light", "dark"), ("dark", "light")])
def test_text_and_pictures_follow_the_colour_scheme_at_each_visit(schemes, page):
    for scheme in schemes:
        page.emulate_media(color_scheme=scheme)
        page.goto("guides/classifier.html")
        for part in (page, page.locator("article img").first):
            brightness = np.median(imread(io.BytesIO(part.screenshot()))[..., :3])
            assert brightness < 0.25 if scheme == "dark" else brightness > 0.9


def test_the_copy_button_takes_only_the_command(page):
    page.goto("guides/compare.html")
    block = page.locator(".highlight", has_text="Models, best first").first
    shown = block.inner_text()
    block.get_by_title("Copy to clipboard").click()
    copied = page.evaluate("navigator.clipboard.readText()").strip()
    assert copied.startswith("howsure audit")
    assert shown.startswith(f"$ {copied}\nFAIL")


def test_a_search_for_unsure_gives_its_definition_first(page):
    page.goto("index.html")
    page.locator(".md-search__button").click()
    page.get_by_role("combobox").fill("unsure")
    assert "unsure means that" in page.get_by_role("option").first.inner_text()


def test_the_entry_of_fit_leads_to_the_role_keywords(page):
    page.goto("reference.html")
    entry = page.locator('[id="howsure.fit"]').locator("..")
    entry.get_by_role("link", name="Input columns").click()
    page.wait_for_url("**/columns.html")
    for role in ("outcome", "prob", "mean", "quantiles", "time"):
        assert f"--{role}" in page.inner_text("article")


def test_no_page_is_wider_than_a_phone(page):
    seen, too_wide = Visit(page, []), []
    seen.resize(PHONE)
    for path in sorted(SITE.rglob("*.html")):
        page.goto(name := path.relative_to(SITE).as_posix())
        if seen.scrolls_sideways():
            too_wide.append(name)
    assert too_wide == []
