"""Driving the console's page."""

import csv
import io
from pathlib import Path

from playwright.sync_api import expect

from support import tiny

KEY = "clé"
MARKUP = ("<script>", "=1+1", '"><img src=x>')


def pick(page, images):
    files = [
        {
            "name": name,
            "mimeType": "application/octet-stream",
            "buffer": image if isinstance(image, bytes) else tiny.encode(image),
        }
        for name, image in images.items()
    ]
    page.locator("#files").set_input_files(files)


def decision(page):
    return expect(page.get_by_role("status"))


def card(page, title):
    return page.locator("#evidence section", has=page.get_by_role("heading", name=title))


def exported(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    return list(csv.reader(io.StringIO(Path(download.value.path()).read_text("utf-8-sig"))))


def drop(page, *paths):
    drag = {"items": [], "files": [*map(str, paths)], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": step, "x": 100, "y": 300, "data": drag})


def places(locator):
    """Where each element is in the window."""
    return locator.evaluate_all("all => all.map((each) => each.getBoundingClientRect().toJSON())")
