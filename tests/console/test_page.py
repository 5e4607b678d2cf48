import base64
import csv
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from demur import load
from demur.bundle.locate import sample_images
from demur.bundle.store import write_bundle
from demur.schema.manifest import Policy
from support import enlarger, tiny
from support.browser import chromium
from support.bundles import variant
from support.server import serve

pytestmark = pytest.mark.slow

KEY = "clé"
MARKUP = ("<script>", "=1+1", '"><img src=x>')
MIXED = {"a.png": tiny.RED, "b.png": tiny.DARK, "c.png": tiny.AMBIGUOUS, "d.png": tiny.BLUE}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """`fashion` is the tiny model, under the name that the samples belong to."""
    folder = tmp_path_factory.mktemp("console")
    write_bundle(tiny.make_bundle(), folder / "fashion")
    policy = Policy(risk=0.1, critical=MARKUP[:1], critical_risk=0.2)
    write_bundle(variant(classes=MARKUP, policy=policy), folder / "<i> #1")
    write_bundle(variant(methods=["sync"], policy=Policy(risk=0.001)), folder / "bare")
    write_bundle(enlarger.make_bundle(), folder / "x4")
    return folder


@pytest.fixture(scope="module")
def borderline(models):
    """An image that is referred at a risk of 5% and accepted at 10%."""
    model = load(models / "fashion")
    images = (tiny.flat((125 + step, 125 - step, 90)) for step in range(35))
    image = next(each for each in images if model.predict(each, channels="rgb", risk=0.1).label)
    assert model.predict(image, channels="rgb").label is None
    return {"borderline.png": image}


@pytest.fixture(scope="module")
def tab(models):
    with serve(models, env={"DEMUR_API_KEYS": KEY}) as server, chromium() as browser:
        yield browser.new_page(base_url=server.url, permissions=["clipboard-write"])


@pytest.fixture
def page(tab):
    """The console, signed in. A script error or a breach of its security policy fails the test."""
    tab.set_viewport_size({"width": 1200, "height": 800})
    tab.goto("/")
    tab.get_by_label("API key").fill(KEY)
    tab.keyboard.press("Enter")
    expect(tab.locator("#welcome")).to_be_visible()
    yield tab
    tab.unroute_all(behavior="ignoreErrors")
    assert not tab.page_errors()
    assert not [each.text for each in tab.console_messages() if "Security Policy" in each.text]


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


def test_a_wrong_key_shows_nothing_of_the_models(tab):
    tab.goto("/")
    tab.get_by_label("API key").fill("wrong")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("alert")).to_contain_text("does not know that key")
    assert "fashion" not in tab.content()


def test_an_image_shows_the_server_s_answer(page, models):
    model = load(models / "fashion")
    answer = model.predict(tiny.encode(tiny.AMBIGUOUS))
    pick(page, {"doubt.png": tiny.AMBIGUOUS})
    decision(page).to_contain_text("A person should look")
    decision(page).to_contain_text("not sure enough")
    expect(card(page, "Probabilities")).to_contain_text(f"{answer.confidence:.1%}")
    doubt = answer.uncertainty
    expect(card(page, "Where the doubt").locator(".bar")).to_contain_text(
        [f"(aleatoric){doubt.aleatoric:.3f}", f"(epistemic){doubt.epistemic:.3f}"]
    )
    critical = card(page, "by class").locator(".critical")
    expect(critical).to_have_text(f"blue{doubt.per_class['blue'].c:.3f}")
    plainer = np.sum(model._task.ood_reference < answer.ood.score)
    expect(card(page, "Among known")).to_contain_text(f"than {plainer // 9}% of 900 known")
    expect(page.locator("#guarantee")).to_contain_text(
        f"accepted {answer.guarantee.accepted} images and got {answer.guarantee.errors} wrong"
    )


def test_the_keyboard_alone_opens_a_sample_and_changes_the_risk(page, models, borderline):
    page.get_by_role("button", name="Choose images").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#file-name")).to_have_text(sample_images()[0].name)

    pick(page, borderline)
    decision(page).to_contain_text("Refer")
    loosest = load(models / "fashion").info.certificates[-1]
    page.get_by_role("radio", checked=True).press("ArrowRight")
    expect(page.get_by_role("radio", name=f"10% answers {loosest.accept_rate:.0%}")).to_be_checked()
    decision(page).to_contain_text("Accept")
    expect(page.locator("#guarantee")).to_contain_text("at most 10% of accepted")


def test_the_sliders_spoil_the_picture_that_is_sent(page):
    edged = tiny.RED.copy()
    edged[:, :8] += 20
    pick(page, {"red.png": edged})
    decision(page).to_contain_text("Accept")
    page.get_by_label("Darkness").fill("0.8")
    decision(page).to_contain_text("Take the picture again")
    page.get_by_role("button", name="Restore").click()
    decision(page).to_contain_text("Accept")

    def reds(slider):
        page.get_by_role("button", name="Restore").click()
        expect(page.locator("canvas")).to_have_count(0)
        page.get_by_label(slider, exact=True).fill("0.5")
        read = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 16, 16).data]"
        return np.reshape(page.locator("canvas").evaluate(read), (16, 16, 4))[..., 0]

    blurred = reds("Blur")
    assert (blurred[:, 0] == 180).all()
    assert (blurred[:, 7] < 180).all()
    assert (blurred[:, 8] > 160).all()
    assert np.std(reds("Noise") - edged[..., 0]) == pytest.approx(25, rel=0.2)


def test_a_dropped_folder_becomes_a_table_and_the_csv_of_demur_predict(
    page, models, demur, tmp_path, monkeypatch
):
    folder = tmp_path / "tray"
    folder.mkdir()
    for name, image in MIXED.items():
        (folder / name).write_bytes(tiny.encode(image))
    (folder / "e.png").write_text("no image")
    (folder / ".hidden").write_text("no image")
    drag = {
        "x": 300,
        "y": 300,
        "data": {"items": [], "files": [str(folder)], "dragOperationsMask": 1},
    }
    devtools = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": step, **drag})
    expect(page.locator("#tally")).to_have_text(
        "5 images: 1 referred, 1 to retake, 2 accepted, 1 failed"
    )
    expect(page.locator("tbody .badge")).to_have_text(
        ["Error", "Refer", "Retake", "Accept", "Accept"]
    )
    page.get_by_role("button", name="tray/b.png").press("Enter")
    decision(page).to_contain_text("Retake")
    expect(page.locator("tr[aria-current=true] button")).to_be_focused()

    page.get_by_role("button", name="Image", exact=True).click()
    monkeypatch.chdir(tmp_path)
    printed = csv.reader(io.StringIO(demur("predict", models / "fashion", "tray", "--csv").out))
    for saved, expected in zip(exported(page), printed, strict=True):
        for cell, wanted in zip(saved, expected, strict=True):
            assert cell == wanted or float(cell) == pytest.approx(float(wanted), rel=1e-3)
    page.get_by_role("button", name="Image", exact=True).click()
    expect(page.locator("tbody th").first).to_have_text("tray/e.png")


def test_a_pasted_image_is_answered(page):
    copy = """bytes => navigator.clipboard.write([
        new ClipboardItem({"image/png": new Blob([new Uint8Array(bytes)], {type: "image/png"})})
    ])"""
    page.evaluate(copy, list(tiny.encode(tiny.GREEN)))
    page.keyboard.press("Control+V")
    expect(page.locator("#decision h2")).to_have_text("green")


def test_names_stay_text_on_a_phone_and_in_a_spreadsheet(page):
    page.set_viewport_size({"width": 320, "height": 640})
    page.get_by_label("Model").select_option("<i> #1")
    pick(page, {"<b>" + "long" * 30: tiny.RED, "=A1.png": tiny.GREEN})
    expect(page.locator("#decision h2")).to_have_text("<script>")
    expect(card(page, "Probabilities").locator(".name")).to_have_count(3)
    assert set(card(page, "Probabilities").locator(".name").all_inner_texts()) == set(MARKUP)
    header, *rows = exported(page)
    assert header[-3:] == [f"p_{name}" for name in MARKUP]
    assert ["'=A1.png", "accept", "'=1+1"] in [row[:3] for row in rows]
    assert page.locator("body :is(script, b, i, [src=x])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_an_uncertified_model_with_no_heads_and_a_file_with_no_preview(page):
    page.get_by_label("Model").select_option("bare")
    pick(page, {"scan.tif": tiny.encode(tiny.RED, "TIFF")})
    decision(page).to_contain_text("no certificate")
    expect(page.get_by_role("radio", name="0.1% not certified")).to_be_checked()
    expect(page.get_by_text("This model does not measure it.")).to_have_count(3)
    expect(page.get_by_label("Blur", exact=True)).to_be_disabled()
    expect(page.locator("#samples")).to_be_hidden()


def test_a_late_reply_does_not_pass_for_one_at_the_new_risk(page, borderline):
    page.route("**/predict?*risk=0.05", lambda route: None)  # Never answered.
    with page.expect_request("**/predict?*"):
        pick(page, borderline)
    with page.expect_event("requestfailed"):
        page.get_by_role("radio", name="10%").check()
    decision(page).to_contain_text("Accept")


def test_a_busy_server_is_asked_again_and_a_lost_one_is_named(page):
    page.route("**/predict?*", lambda route: route.fulfill(status=503), times=1)
    pick(page, {"red.png": tiny.RED})
    decision(page).to_contain_text("Accept")
    page.route("**/predict?*", lambda route: route.abort())
    pick(page, {"green.png": tiny.GREEN})
    decision(page).to_contain_text("cannot be reached")
    expect(page.locator("#evidence")).to_be_empty()


def test_more_images_than_the_table_holds_are_refused_whole(page):
    page.evaluate("""() => {
        const dataTransfer = new DataTransfer();
        for (let i = 0; i <= 2000; i++) dataTransfer.items.add(new File([], `${i}.png`));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }""")
    expect(page.get_by_role("alert")).to_contain_text("2,000 images at most")
    expect(page.locator("#list")).to_be_hidden()


def test_an_enlargement_stands_beside_its_two_maps(page, models):
    sample = sample_images()[0]
    page.get_by_role("button", name=sample.name).click()
    page.get_by_label("Model").select_option("x4")
    decision(page).to_contain_text("Enlarged 4 times")
    expect(page.get_by_role("radio")).to_have_count(0)
    answer = load(models / "x4").upscale(sample)
    tops = set()
    for name, alt in {
        "image": "enlarged",
        "aleatoric": "aleatoric",
        "epistemic": "epistemic",
    }.items():
        picture = page.get_by_alt_text(alt)
        shown = base64.b64decode(picture.get_attribute("src").partition(",")[2])
        pair = [
            np.array(Image.open(io.BytesIO(png)), int) for png in (shown, getattr(answer, name))
        ]
        assert np.abs(pair[0] - pair[1]).max() <= 1
        tops.add(picture.bounding_box()["y"])
    assert len(tops) == 1
    expect(card(page, "aleatoric").locator(".ends")).to_contain_text(
        f"{answer.map_scales.aleatoric.high:g}"
    )
    pick(page, {"white.png": tiny.flat(250)})
    decision(page).to_contain_text("do not trust the added detail")

    page.get_by_label("Model").select_option("fashion")
    expect(card(page, "Probabilities")).to_be_visible()
