"""The step-through, in a real browser."""

import shutil

import pytest

import tinygrad_mlp as tm
from tinygrad_mlp import study

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

# The text that can be seen in each box, with the rectangles of the text and of the box.
VISIBLE = """() => [...document.querySelectorAll(".node")].map(node => ({
    frame: node.querySelector(".frame").getBoundingClientRect(),
    texts: [...node.querySelectorAll("text")]
        .filter(text => getComputedStyle(text).visibility === "visible")
        .map(text => ({text: text.textContent, area: text.getBoundingClientRect()})),
}))"""


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser, tmp_path):
    page = browser.new_page(viewport={"width": 1920, "height": 1080}, offline=True)
    path, requests, errors = tmp_path / "steps.html", [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))

    def open_page(loss):
        study.draw(loss).save(path)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert (requests, errors) == ([path.as_uri()], [])


def boxes(page):
    return [" ".join(x["text"] for x in box["texts"]) for box in page.evaluate(VISIBLE)]


def lit(page):
    node = page.locator(".node.lit > text").all_text_contents()
    return node, [arrow.get_attribute("data-arrow") for arrow in page.locator(".arrow.lit").all()]


def test_keys_and_buttons_go_through_both_passes(open_page):
    x = tm.Value(3, label="x")
    loss = x**2 + x
    page = open_page(loss)
    page.keyboard.press("ArrowLeft")
    start = boxes(page)
    assert start == ["x value 3", "t1 = x ** 2", "loss = t1 + x"]
    assert page.locator("#back").is_disabled()

    page.click("#next")
    assert lit(page) == (["t1 = x ** 2"], ["0-1"])
    assert boxes(page)[1:] == ["t1 = x ** 2 value 9", "loss = t1 + x"]
    page.click("#next")
    page.keyboard.press("ArrowRight")
    assert boxes(page)[2] == "loss = t1 + x value 12 grad 1"

    expected = [
        ("t1 = x ** 2", "1-2", "x value 3"),
        ("x", "0-2", "x value 3 grad 1"),
        ("x", "0-1", "x value 3 grad 7"),
    ]
    for step, (node, arrow, box) in zip(study.explain(loss).steps, expected, strict=True):
        page.keyboard.press("ArrowRight")
        assert page.locator("section pre:visible").text_content() == str(step)
        assert (lit(page), boxes(page)[0]) == (([node], [arrow]), box)
    assert page.locator("#next").is_disabled()

    page.keyboard.press("ArrowLeft")
    assert boxes(page)[0] == "x value 3 grad 1"
    page.click("#back")
    assert boxes(page)[0] == "x value 3"
    page.locator("#slider").fill("0")
    assert boxes(page) == start


@pytest.mark.parametrize("graph", ["xor_on_values", "xor_on_tensors"])
def test_xor_fits_a_slide_with_no_overlapping_text(open_page, request, graph):
    page = open_page(request.getfixturevalue(graph))
    page.keyboard.press("End")
    for part in ("main", "#captions"):
        overflow = "x => x.scrollWidth - x.clientWidth + x.scrollHeight - x.clientHeight"
        assert page.locator(part).evaluate(overflow) == 0
    for box in page.evaluate(VISIBLE):
        frame, areas = box["frame"], [text["area"] for text in box["texts"]]
        for i, a in enumerate(areas):
            assert a["height"] > 12
            assert frame["left"] < a["left"] and a["right"] < frame["right"]
            assert frame["top"] < a["top"] and a["bottom"] < frame["bottom"]
            for b in areas[:i]:
                assert b["bottom"] <= a["top"] + 1 or b["right"] < a["left"]


def test_a_hostile_label_stays_text(open_page, hostile, spelled_out):
    page = open_page(-tm.Value(1, label=hostile + "$frames"))
    page.keyboard.press("End")
    assert boxes(page)[0] == f"{spelled_out}$frames value 1 grad -1"
    assert f"back to {spelled_out}$frames" in page.locator("section pre:visible").text_content()
    assert (page.locator("b").count(), page.locator("script").count()) == (0, 1)


def test_it_runs_in_a_notebooks_frame(browser, hostile, spelled_out):
    page = browser.new_page(offline=True)
    page.set_content(study.draw(-tm.Value(1, label=hostile)).html._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#next").click()
    assert frame.locator("section pre:visible").text_content() == f"loss = -{spelled_out} = -1"
    page.close()
