import base64
import io
import re
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image as Pillow
from playwright.sync_api import expect, sync_playwright

from medmrf.review.listing import key_of

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    """Start the Chromium that is on the PATH."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


# Names each control that lies beyond the page's width, or under something else once it is scrolled to.
HIDDEN_CONTROLS = """() => [...document.querySelectorAll("button, input, select")].filter((control) => {
  if (!control.checkVisibility()) return false;
  control.scrollIntoView({ block: "center" });
  const { left, right, top, bottom } = control.getBoundingClientRect();
  const covers = (x) => control.contains(document.elementFromPoint(x, (top + bottom) / 2));
  return right > innerWidth || scrollX > 0 || ![left + 3, (left + right) / 2, right - 3].every(covers);
}).map((control) => control.outerHTML)"""


class Viewer:
    """The page, as a user works it."""

    def __init__(self, browser, width=1280, height=720, **options):
        self.page = browser.new_context(viewport={"width": width, "height": height}, **options).new_page()
        self.faults = []
        own = ("file:", "blob:", "data:", "http://127.0.0.1:")
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("request", lambda request: request.url.startswith(own) or self.faults.append(request))

    def open(self, address):
        self.page.goto("about:blank")
        self.page.goto(address)
        expect(self.page.locator("#facts details").first).to_be_attached(timeout=60_000)
        return self.page

    def names(self):
        return self.page.locator("#list .name").all_text_contents()

    def expect_case(self, name):
        """Wait until the chosen row, the heading and the picture are all of one case."""
        expect(self.page.locator("#list [aria-selected=true] .name")).to_have_text(name)
        expect(self.page.locator("#case-name")).to_have_text(name)
        expect(self.page.locator(".plane").first).to_have_attribute("data-shows", re.compile(key_of(name)))

    def at(self, x, y, size=(60, 40), plane=0):
        """Return where the centre of a pixel is on the screen."""
        expect(self.page.locator(".plane").nth(plane)).to_have_attribute("data-shows", re.compile("."))
        box = self.page.locator(".plane canvas").nth(plane).bounding_box()
        return box["x"] + box["width"] * (x + 0.5) / size[0], box["y"] + box["height"] * (y + 0.5) / size[1]

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()

    def pixels(self, plane=0):
        """Return what a plane's canvas holds."""
        address = self.page.locator(".plane canvas").nth(plane).evaluate("(canvas) => canvas.toDataURL()")
        return np.asarray(Pillow.open(io.BytesIO(base64.b64decode(address.split(",")[1]))))[..., :3].astype(
            int
        )

    def hidden_controls(self):
        """Return the controls that cannot be reached, in the window as it is and at 200% zoom."""
        hidden = self.page.evaluate(HIDDEN_CONTROLS)
        self.page.set_viewport_size({"width": 640, "height": 360})
        hidden += self.page.evaluate(HIDDEN_CONTROLS)
        self.page.set_viewport_size({"width": 1280, "height": 720})
        return hidden
