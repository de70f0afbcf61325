"""Open pages in headless Chromium."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

PHONE, DESKTOP = 390, 1280
PAPER = {"width": 680, "height": 1000}  # A4 within its margins
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Each plot's texts that leave its frame or run into one another.
_CLASHES = """() => [...document.querySelectorAll('svg')].flatMap(svg => {
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll('text')]
        .map(t => [t.textContent, t.getBoundingClientRect()]);
    const cut = texts.filter(([, box]) => box.left < frame.left - 1 || box.right > frame.right + 1
        || box.top < frame.top - 2 || box.bottom > frame.bottom + 2)
        .map(([text]) => `cut: ${text}`);
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
    return cut.concat(texts.flatMap(([one, a], i) =>
        texts.slice(0, i).filter(([, b]) => meet(a, b)).map(([other]) => `${one} over ${other}`)));
})"""


@dataclass
class Visit:
    """`problems` are console messages, script errors, dialogs and requests for anything else."""

    page: object
    problems: list

    def resize(self, width):
        self.page.set_viewport_size({"width": width, "height": 800})

    @contextmanager
    def as_printed(self):
        self.page.set_viewport_size(PAPER)
        self.page.emulate_media(media="print")
        try:
            yield
        finally:
            self.page.emulate_media(media="screen")

    @contextmanager
    def in_the_dark(self):
        self.page.emulate_media(color_scheme="dark")
        try:
            yield
        finally:
            self.page.emulate_media(color_scheme="light")

    def scrolls_sideways(self):
        root = "document.documentElement"
        return self.page.evaluate(f"{root}.scrollWidth > {root}.clientWidth")

    def cut_tables(self):
        """The titles of those that must be scrolled sideways."""
        cut = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth)"
        return self.page.locator(".scroll").evaluate_all(f"{cut}.map(box => box.ariaLabel)")

    def first_screen(self):
        """The text that is wholly in view before any scrolling."""
        in_view = "part => part.getBoundingClientRect().bottom <= innerHeight"
        texts = self.page.locator("h1, .answer dt, .answer p, tr").evaluate_all(
            f"parts => parts.filter({in_view}).map(part => part.innerText)"
        )
        return " ".join(" ".join(texts).split())

    def clashes(self):
        return self.page.evaluate(_CLASHES)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("there is no chromium on the PATH")
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, args=_OFFLINE)
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def visit(browser):
    """A function from a page's path to a `Visit`. All use one tab, since each is a new process."""
    page = browser.new_context(offline=True).new_page()
    problems, address = [], None
    note = problems.append
    page.on("console", lambda message: note(message.text))
    page.on("pageerror", lambda error: note(str(error)))
    page.on("dialog", lambda dialog: (note(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url == address or note(request.url))

    def open_page(path):
        nonlocal address
        address, seen = path.resolve().as_uri(), Visit(page, problems)
        seen.resize(DESKTOP)
        problems.clear()
        page.goto(address)
        return seen

    return open_page
