"""The report, in a real browser."""

import shutil

import numpy as np
import pytest

from monaict.evaluation.comparison.run import compare_scans
from monaict.evaluation.report.content import Report, View
from monaict.evaluation.report.writer import render_page
from tests.io.builders import create_scan, write_dicom

MARKUP = "<b id=x>{{7*7}}"
READ_PIXEL_SCRIPT = """([id, x, y]) => {
    const pane = document.getElementById(id);
    return pane.getContext("2d").getImageData(x * pane.width, y * pane.height, 1, 1).data[0];
}"""


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    """Water at 0 HU before and 100 HU after, in a directory named after its patient."""
    root, hu = tmp_path_factory.mktemp("page"), create_scan(4, 64, 64, noise_sd_hu=0)
    original = write_dicom(root / "Doe_Jane", hu, ConvolutionKernel=MARKUP, SeriesDescription="Doe Jane")
    denoised, reference = write_dicom(root / "b", hu + 100), write_dicom(root / "c", hu + 4)
    compare_scans(original, denoised, root / "report", reference=reference, rois=[f"</script>{MARKUP}:10,30,2"])
    return root / "report"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, report_directory):
    page, errors, url = (
        browser.new_page(viewport={"width": 1200, "height": 1400}),
        [],
        (report_directory / "report.html").as_uri(),
    )
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: request.url == url or errors.append(request.url))
    page.goto(url)
    page.locator("#viewer[data-shown]").wait_for()
    yield page
    page.close()
    assert errors == []


def read_gray_level(page, x, y=0.65, pane="compare"):
    return page.evaluate(READ_PIXEL_SCRIPT, [pane, x, y])


def test_the_verdict_comes_first_and_header_text_stays_text(page):
    assert page.locator("section h2").first.inner_text().startswith("Flagged: CT numbers")
    assert page.locator("#x").count() == 0
    assert page.get_by_role("cell", name=MARKUP, exact=True).count() == 1
    assert page.get_by_role("cell", name=f"</script>{MARKUP}", exact=True).count() == 1
    assert page.locator(".plots svg").count() >= 3


def test_the_viewer_offers_coronal_and_sagittal_reformats(page):
    for label in ("Series 1, sagittal at x = 10", "Series 1, coronal at y = 30"):
        page.locator("#view").select_option(label=label)
        index = page.evaluate("document.getElementById('view').selectedIndex")
        page.locator(f"#viewer[data-shown='{index}']").wait_for()
        assert read_gray_level(page, 0.4, 0.2) == 0
    assert read_gray_level(page, 0.75, 0.5) == 166


def test_the_slider_and_the_presets_show_the_expected_gray_levels(page):
    # In [-160, 240] HU, 0 HU is 102 of 255 and 100 HU is 166.
    assert (read_gray_level(page, 0.4), read_gray_level(page, 0.6)) == (102, 166)
    page.locator("#slider").fill("80")
    assert read_gray_level(page, 0.6) == 102
    page.get_by_role("button", name="lung").click()
    assert read_gray_level(page, 0.6) == round(255 * 1350 / 1500)
    page.locator("#range").fill("200")
    assert read_gray_level(page, 0.6, pane="difference") == 64
    page.locator("#left").select_option("reference")
    assert read_gray_level(page, 0.6, pane="difference") == 66


def test_zoom_and_pan_move_both_panes_and_the_readout_follows(page):
    box = page.locator("#difference").bounding_box()
    center = np.array([box["x"] + box["width"] / 2 + 1, box["y"] + box["height"] / 2 + 1])
    assert read_gray_level(page, 0.05, 0.95) == 0
    page.locator("#zoom-in").click(click_count=2)
    assert read_gray_level(page, 0.05, 0.95) == 102
    page.mouse.move(*center)
    assert page.locator("#readout").inner_text() == "x 32, y 32: before 0, after 100, reference 4 HU"
    page.mouse.down()
    page.mouse.move(*(center - [box["width"] / 4, 0]))
    page.mouse.up()
    page.mouse.move(*center)
    assert page.locator("#readout").inner_text().startswith("x 36, y 32")


def test_a_view_without_a_denoised_image_shows_one_pane(browser):
    page, view = browser.new_page(), View("only", np.zeros((8, 8)), None, None, (1, 1))
    page.set_content(render_page(Report(title="", subtitle="", summary="", scope="", views=[view])))
    page.locator("#viewer.single-image[data-shown]").wait_for()
    assert not page.locator("#difference").is_visible()
    assert read_gray_level(page, 0.5) == 102


def test_the_page_does_not_overflow_on_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.parametrize("name", ["report.html", "metrics.json", "results.csv"])
def test_no_patient_detail_or_path_is_written(report_directory, name):
    text = (report_directory / name).read_text()
    assert [
        word for word in ("Jane", "P4711", "19551105", "ACC90210", str(report_directory.parent)) if word in text
    ] == []
