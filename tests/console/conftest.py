import pytest
from playwright.sync_api import expect

from demur import load
from demur.bundle.store import write_bundle
from demur.schema.manifest import Policy
from support import enlarger, tiny
from support.browser import chromium
from support.bundles import oblong, variant
from support.console import KEY, MARKUP
from support.server import serve


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """`fashion` is the tiny model, under the name that the samples belong to."""
    folder = tmp_path_factory.mktemp("console")
    write_bundle(tiny.make_bundle(), folder / "fashion")
    policy = Policy(risk=0.1, critical=MARKUP[:1], critical_risk=0.2)
    write_bundle(variant(classes=MARKUP, policy=policy), folder / "<i> #1")
    write_bundle(variant(methods=["sync"], policy=Policy(risk=0.001)), folder / "bare")
    write_bundle(oblong(), folder / "wide")
    write_bundle(enlarger.make_bundle(), folder / "x4")
    return folder


@pytest.fixture(scope="session")
def borderline(models):
    """An image that is referred at a risk of 5% and accepted at 10%."""
    model = load(models / "fashion")
    images = (tiny.flat((125 + step, 125 - step, 90)) for step in range(35))
    image = next(each for each in images if model.predict(each, channels="rgb", risk=0.1).label)
    assert model.predict(image, channels="rgb").label is None
    return {"borderline.png": image}


@pytest.fixture(scope="session")
def server(models):
    with serve(models, env={"DEMUR_API_KEYS": KEY}) as running:
        yield running


@pytest.fixture(scope="module")
def tab(server):
    with chromium() as browser:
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
