import base64
import csv
import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from demur import load
from demur.bundle.locate import sample_images
from support import tiny
from support.console import MARKUP, card, decision, drop, exported, pick, places
from support.server import serve

pytestmark = pytest.mark.slow

MIXED = {"a.png": tiny.RED, "b.png": tiny.DARK, "c.png": tiny.AMBIGUOUS, "d.png": tiny.BLUE}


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
    expect(card(page, "Where the doubt")).to_contain_text("nat: 0 is no doubt, and 0.693 is a coin")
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


def test_an_oblong_model_s_spoilt_picture_has_its_shape_and_its_crop(page):
    picture = tiny.flat(tiny.CENTRES[0], 32)
    picture[:8] = picture[24:] = 0
    picture[8:24, :16] += 20
    page.get_by_label("Model").select_option("wide")
    pick(page, {"red.png": picture})
    decision(page).to_contain_text("Accept")
    page.get_by_label("Blur", exact=True).fill("1")
    read = "c => [c.height, c.width, [...c.getContext('2d').getImageData(0, 0, 32, 16).data]]"
    *shape, values = page.locator("canvas").evaluate(read)
    reds = np.reshape(values, (*shape, 4))[..., 0]
    assert (shape, (reds == reds[0]).all()) == ([16, 32], True)
    assert 180 == reds[0, 0] > reds[0, 15] > reds[0, 16] > reds[0, 31] == 160


def test_a_dropped_folder_becomes_a_table_and_the_csv_of_demur_predict(
    page, models, demur, tmp_path, monkeypatch
):
    folder = tmp_path / "tray"
    folder.mkdir()
    for name, image in MIXED.items():
        (folder / name).write_bytes(tiny.encode(image))
    (folder / "e.png").write_text("no image")
    (folder / "__MACOSX").mkdir()
    for name in (".hidden", "Thumbs.db", "DESKTOP.INI", "__MACOSX/a.png", "README", "labels.CSV"):
        (folder / name).write_text("no image")
    drop(page, folder)
    expect(page.locator("#tally")).to_have_text(
        "5 images: 1 referred, 1 to retake, 2 accepted, 1 failed; 1 urgent"
    )
    expect(page.locator("tbody .badge")).to_have_text(
        ["Accept", "Error", "Refer", "Retake", "Accept"]  # The first is urgent.
    )
    expect(page.get_by_role("alert")).to_contain_text("Left out, as not images: tray/")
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


def test_an_uncertified_model_with_no_heads_and_a_file_with_no_preview(page):
    page.get_by_label("Model").select_option("bare")
    pick(page, {"scan.tif": tiny.encode(tiny.RED, "TIFF")})
    decision(page).to_contain_text("No certificate covers it")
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
    expect(page.get_by_text("The scale is logarithmic")).to_have_count(2)
    pick(page, {"white.png": tiny.flat(250)})
    decision(page).to_contain_text("do not trust the added detail")

    page.get_by_label("Model").select_option("fashion")
    expect(card(page, "Probabilities")).to_be_visible()


@pytest.mark.parametrize("font", ["15px sans-serif", "bold 21px monospace"])
def test_every_view_fits_a_phone_in_any_font(page, font):
    page.set_viewport_size({"width": 320, "height": 640})
    page.evaluate("font => document.documentElement.style.font = font", font)
    widths = [page.evaluate(width := "document.documentElement.scrollWidth")]
    for model, shown in (("fashion", "Probabilities"), ("<i> #1", "Probab"), ("x4", "Enlarged")):
        page.get_by_label("Model").select_option(model)
        pick(page, {"long" * 30: tiny.RED, "b.png": b"no image"})
        expect(card(page, shown)).to_be_visible()
        widths.append(page.evaluate(width))
    assert widths == [320] * 4


def test_the_risk_outlives_a_change_of_model(page):
    page.get_by_role("radio", name="10%").check()
    for model in ("x4", "<i> #1", "fashion"):
        page.get_by_label("Model").select_option(model)
    expect(page.get_by_role("radio", name="10%")).to_be_checked()
    page.get_by_role("radio", name="5%").first.check()
    page.get_by_label("Model").select_option("<i> #1")  # Its own risk is 10%.
    with page.expect_request("**/predict?*risk=0.05"):
        pick(page, {"red.png": tiny.RED})


def test_risks_that_the_server_refuses_are_not_offered(tab, models):
    with serve(models / "fashion", "--max-risk", 0.07) as server:
        tab.goto(server.url)
        expect(tab.locator("#risks strong").last).to_have_text("5%")


def test_a_referral_is_explained_by_the_check_that_stopped_it(page, models):
    answer = load(models / "fashion").predict(tiny.encode(tiny.RED)).model_dump() | {
        "label": None,
        "decision": {"action": "refer", "abstain": True, "reasons": ["out_of_distribution"]},
        "why": ["The server's own words."],
        "quality": {"flag": True, "known": 0.1, "spoilt": 0.1, "foreign": 0.8},
    }
    page.route("**/predict?*", lambda route: route.fulfill(json=answer), times=1)
    pick(page, {"red.png": tiny.RED})
    decision(page).to_contain_text("The server's own words.")
    lines = card(page, "Among known").locator("p")
    expect(lines).to_contain_text(
        ["check stopped it. It looks 10.0% spoilt and 80.0%", "passed it"]
    )
    pick(page, {"yellow.png": tiny.FOREIGN})
    first, *others = load(models / "fashion").predict(tiny.encode(tiny.FOREIGN)).why
    assert "the novelty check scores it" in first
    decision(page).to_contain_text(first)
    expect(card(page, "The other reasons").locator("p")).to_have_text(others)


def test_maps_come_on_request_and_never_stay_over_another_picture(page, models):
    spotted, maps = tiny.RED.copy(), page.locator("#maps img")
    spotted[:4, :4, 2] = 255
    pick(page, {"spotted.png": spotted})
    decision(page).to_contain_text("red")
    expect(maps).to_have_count(0)
    page.get_by_role("button", name="Show the maps").click()
    expect(page.get_by_alt_text("Evidence for red")).to_have_js_property("naturalWidth", 448)
    page.locator("#mapped-class").select_option("blue")
    own = load(models / "fashion").explain(tiny.encode(spotted), class_name="blue", overlays=True)
    for title, png in zip(
        ("Evidence for blue", "Unfamiliar"), dict(own.overlays).values(), strict=True
    ):
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        expect(page.get_by_alt_text(title)).to_have_attribute("src", source)
    expect(page.locator("#maps")).to_contain_text("an absent class has a peak too")
    expect(page.locator("#maps")).not_to_contain_text("not shown to the model")
    page.get_by_label("Darkness").fill("0.5")
    expect(maps).to_have_count(0)

    held = []
    page.route("**/explain?*", lambda route: held.append(route), times=1)
    with page.expect_request("**/explain?*"):
        page.get_by_role("button", name="Show the maps").click()
    with page.expect_event("requestfailed"):
        pick(page, {"broken.png": b"?"})
    expect(page.locator("#maps")).to_be_empty()
    page.get_by_role("button", name="Show the maps").click()
    expect(page.locator("#maps")).to_contain_text("No maps. ")


def test_the_api_opens_beside_the_list(page):
    pick(page, MIXED)
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="API").click()
    opened.value.close()
    expect(page.locator("tbody tr")).to_have_count(4)


def test_each_probability_says_what_it_is_of(page):
    pick(page, {"red.png": tiny.RED})
    expect(page.locator("#decision .soft")).to_contain_text(
        ["Probability of red: ", "Probability of a critical class (blue): "]
    )


@pytest.mark.parametrize("width", [360, 1200])
def test_no_control_moves_when_an_answer_or_a_message_comes(page, width):
    page.set_viewport_size({"width": width, "height": 1400})
    page.evaluate("document.documentElement.style.fontSize = '19px'")
    pick(page, {"blue.png": tiny.BLUE})
    decision(page).to_contain_text("Accept")
    controls = page.locator("#choose, #spoil input, #risks input")
    before = places(controls)
    page.route("**/predict?*", lambda route: route.abort())
    page.get_by_label("Blur", exact=True).fill("0.05")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    assert places(controls) == before


def test_a_server_with_no_review_has_no_link_to_it_and_no_monitor(page):
    expect(page.locator("#review, #monitor").filter(visible=True)).to_have_count(0)
