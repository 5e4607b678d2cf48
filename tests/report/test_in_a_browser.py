import csv
import re

import pytest

from demur.bundle.store import write_bundle
from demur.schema.manifest import Policy
from support import hues, tiny
from support.browser import chromium

pytestmark = pytest.mark.slow

PRINTED_WIDTH = 688  # A4 less its margins, in CSS pixels


@pytest.fixture(scope="module")
def page():
    with chromium() as browser:
        yield browser.new_page(viewport={"width": PRINTED_WIDTH, "height": 900})


def write_table(folder, classes, *, mislabelled):
    """`mislabelled` spoils one device's labels, which gives the page many warnings."""
    with (folder / "new.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label", "group", "device"])
        for row, (image, label) in enumerate(zip(*hues.draw(860, classes, seed=3), strict=True)):
            (folder / f"{row}.png").write_bytes(tiny.encode(image))
            device = f"dermatoscope_of_the_clinic_number_{row % 5}"
            stated = 0 if mislabelled and row % 15 == 0 else label
            table.writerow([f"{row}.png", classes[stated], row // 2, device])
    return folder / "new.csv"


@pytest.fixture
def show(page, demur, tmp_path):
    """Open the fullest report of a model with these classes, and return its figures."""

    def run(classes, *, mislabelled=True):
        policy = Policy(
            risk=0.1, critical=tuple(classes[:2]), critical_risk=0.2, false_alarm_risk=0.05
        )
        write_bundle(hues.make_bundle(classes, policy, wrapped=True), tmp_path / "hues")
        data = write_table(tmp_path, classes, mislabelled=mislabelled)
        foreign = tiny.write_class_folders(tmp_path / "foreign", 9, seed=3)
        file = tmp_path / "report.html"
        flags = "--prevalence", f"{classes[2]}=50%", "--ood", f"<i>={foreign}", "--thumbnails"
        flags += "--by", "device"
        found = demur(
            "evaluate", tmp_path / "hues", data, "--json", "--report", file, *flags
        ).json()
        page.goto(file.as_uri())
        return found

    return run


@pytest.mark.parametrize("count", [8, 43])
def test_page_one_fits_one_sheet_and_nothing_runs_off_the_paper(page, show, count):
    show([f"{index} end_of_no_passing_for_vehicles_over_3.5_tonnes" for index in range(count)])
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= PRINTED_WIDTH
    sizes = "all => all.map(each => parseFloat(getComputedStyle(each).fontSize))"
    assert min(page.locator(".sheet :is(p, li, dd, td, th)").evaluate_all(sizes)) * 0.75 >= 7.99
    page.locator(".sheet").last.evaluate("details => details.remove()")
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1


def test_on_a_phone_no_figure_is_cut_and_charts_stay_legible(page, show):
    show([f"{index} end_of_no_passing_for_vehicles_over_3.5_tonnes" for index in range(8)])
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 390, "height": 800})
    try:
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        cut = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText)"
        assert page.locator(".table, .table td, th, th span").evaluate_all(cut) == []
        scales = page.locator("svg").evaluate_all("all => all.map(svg => svg.getScreenCTM().a)")
        assert 11 * min(scales) >= 9.5
    finally:
        page.set_viewport_size({"width": PRINTED_WIDTH, "height": 900})


def test_long_names_that_differ_at_the_end_stay_apart(page, show):
    classes = [
        f"carcinome épidermoïde infiltrant bien différencié stade {'I' * n}" for n in (1, 2, 3)
    ]
    show(classes)
    confusion = page.locator(".matrix").first
    for names in ("thead th", "tbody th"):
        shown = confusion.locator(names).all_inner_texts()[:3]
        assert [name.split()[-1] for name in shown] == ["I", "II", "III"]
    cut = "all => all.filter(e => getComputedStyle(e).overflow == 'hidden').length"
    assert page.locator("h1, th, th span").evaluate_all(cut) == 0


def test_names_stay_text_and_nothing_is_fetched(page, show):
    classes = ["<script>", '"><img src=x>', "a&amp;b"]
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    show(classes)
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.locator("script, i, img:not([src^='data:'])").count() == 0
    shown = page.locator(".mix tbody th").all_inner_texts()
    assert [name.removeprefix("◆ ") for name in shown] == classes
    assert page.locator("img").evaluate_all("all => all.length && all.every(i => i.naturalWidth)")


def test_the_page_agrees_with_the_json(page, show):
    found = show(["a", "b", "c", "d"], mislabelled=False)
    (served,) = (each for each in found["certificates"] if each["risk"] == 0.1)
    front = page.locator(".sign-off").inner_text()
    assert (
        f"{served['bounds']['errors']['count']}/{served['bounds']['errors']['total']} = " in front
    )
    referred = f"Referred to a person\t{found['decisions']['actions']['refer'] * 1000:.0f}\t"
    assert referred in page.locator("body").inner_text()

    confusion, signatures = page.locator(".matrix").all()
    rows = zip(confusion.locator("tbody tr").all(), found["classes"], strict=True)
    for index, (row, figures) in enumerate(rows):
        *answers, withheld = (int(text or 0) for text in row.locator("td").all_inner_texts())
        assert sum(answers) - answers[index] == figures["bounds"]["errors"]["count"]
        assert sum(answers) + withheld == figures["images"]
    # The classes lie on a line, so b is only ever confused with a and c.
    a, b, c, d = signatures.locator("tr", has_text="a → b").locator("td").all_inner_texts()[:4]
    assert (int(a) + int(b) >= 99, c, d) == (True, "", "")

    drawn = page.locator("[data-series]").evaluate_all("all => all.map(g => g.dataset.series)")
    assert {"Certified points", "CBEC", "C_crit_max", "MI", "entropy", "<i>"} <= set(drawn)
