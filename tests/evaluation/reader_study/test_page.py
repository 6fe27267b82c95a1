"""The scoring page, in a real browser. All scores are synthetic."""

import re
import shutil

import numpy as np
import pytest

from monaict.workflows.reader_study import analyze_reader_study, create_reader_study
from tests.evaluation.reader_study.builders import METHOD_NAMES, run_server
from tests.io.builders import create_scan, write_dicom

playwright_api = pytest.importorskip("playwright.sync_api")
expect = playwright_api.expect
TIMEOUT_MS = 60_000
MARKUP = "<b id=x>{{7*7}}</script>"
READ_ROW_SCRIPT = """([role, y]) => {
    const canvas = document.querySelector(`#${role} canvas`);
    const row = canvas.getContext("2d").getImageData(0, y * canvas.height, canvas.width, 1).data;
    return [...row.filter((value, index) => index % 4 === 0)];
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=TIMEOUT_MS)
    with playwright_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport={"width": 1000, "height": 700}), []
    page.set_default_timeout(TIMEOUT_MS)
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


def start_session(page, server, reader):
    page.goto(server.url)
    page.get_by_role("button", name=reader, exact=True).click()
    expect(page.locator("#slice-label")).to_contain_text("Slice")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def wait_until_saved(page):
    expect(page.locator("#save-status")).to_have_text("All scores saved")


def read_gray_levels(page, role="blinded", y=0.5):
    return np.array(page.evaluate(READ_ROW_SCRIPT, [role, y]))


def drag_mouse(page, start, offset, button="left"):
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*np.add(start, offset))
    page.mouse.up(button=button)


@pytest.mark.slow
def test_scores_given_for_the_displayed_pixels_reach_the_right_method(page, study_directory, tmp_path):
    """The synthetic reader sees only the canvas, and gives 1, 3 or 5 for water at 0, 30 or 60 HU."""
    received_texts = []

    def record_response(route):
        response = route.fetch()
        received_texts.append(f"{route.request.url} {response.headers} {response.body()}")
        route.fulfill(response=response)

    page.route("**/*", record_response)
    with run_server(study_directory) as server:
        for reader in server.study.readers:
            start_session(page, server, reader)
            for number in range(1, 7):
                expect(page.locator("#trial-label")).to_have_text(f"Image {number} of 6")
                expect(page.locator("#slice-label")).to_have_text("Slice 3 of 4, 2 mm")
                water_hu = np.median(read_gray_levels(page)[110:250]) * 400 / 255 - 160
                score = "135"[round(water_hu / 30)]
                press_keys(page, score, "2", "2", "2", "4", "Enter")
            expect(page.locator("#notice")).to_contain_text("Every image is scored")
        page.unroute_all(behavior="wait")
    assert len(received_texts) > 40
    assert not re.search("|".join((*METHOD_NAMES, "Jane", "P4711", r"source-\d")), "".join(received_texts))
    metrics = analyze_reader_study(study_directory, tmp_path / "report")
    assert metrics["complete"] and metrics["baseline"] == "Fulldose"
    assert metrics["scales"][0]["means"] == {"Quarterdose": 1, "Smoothnet": 3, "Fulldose": 5}
    assert metrics["scales"][0]["ordinal_alpha"] == 1
    assert set(metrics["scales"][4]["means"].values()) == {4}


def test_a_score_survives_a_server_restart_and_the_reader_resumes(page, study_directory):
    with run_server(study_directory) as server:
        start_session(page, server, "Synthetic 2")
        press_keys(page, *"12345", "1", "ArrowLeft", "4", "Enter")  # the sixth digit is ignored
        expect(page.locator(".scale button").first).to_be_enabled()
        press_keys(page, "9", "2", "Enter")
        expect(page.locator("#trial-label")).to_have_text("Image 2 of 6")
        wait_until_saved(page)
    press_keys(page, "3")
    expect(page.locator("#error")).to_contain_text("not saved")
    expect(page.locator(".scale button").first).to_be_disabled()
    with run_server(study_directory, server.server_address[1]) as server:
        wait_until_saved(page)
        expect(page.locator("#error")).to_be_hidden()
        assert [record.score for record in server.store.read_scores()] == [1, 2, 3, 4, 4, 2, 3]
        start_session(page, server, "Synthetic 2")
        expect(page.locator("#trial-label")).to_have_text("Image 2 of 6")
        expect(page.locator(".scale [aria-pressed=true]")).to_have_text(["2", "3"])
        expect(page.locator(".scale[aria-current=true]")).to_contain_text("Contrast retention")


@pytest.mark.slow
def test_an_image_that_is_not_displayed_cannot_be_scored(page, study_directory):
    with run_server(study_directory) as server:
        start_session(page, server, "Synthetic 1")
        page.route("**/trials/1/**", lambda route: route.abort())
        page.locator("#next").click()
        expect(page.locator("#error")).to_contain_text("cannot be loaded")
        press_keys(page, "3")
        assert not read_gray_levels(page).any()
        page.unroute_all()
        expect(page.locator("#slice-label")).to_contain_text("Slice")
        assert not server.store.read_scores()


@pytest.mark.slow
def test_the_viewer_scrolls_windows_zooms_and_pans_and_labels_stay_text(page, tmp_path):
    source = write_dicom(tmp_path / "scan", create_scan(3, 64, 64, noise_sd_hu=0) + np.c_[[0, 40, 100]][..., None])
    labels = {"readers": [MARKUP], "scales": [MARKUP], "grades": [MARKUP, "good"]}
    create_reader_study(tmp_path / "study", {"a": source, "b": source}, reference=source, **labels)
    with run_server(tmp_path / "study") as server:
        start_session(page, server, MARKUP)
        assert page.locator("#x").count() == 0 and page.locator("aside").inner_text().count(MARKUP) == 3
        box = page.locator("#blinded").bounding_box()
        center, middle = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2), int(box["width"] / 2)
        page.mouse.move(*center)
        page.mouse.wheel(0, 100)
        expect(page.locator("#readout")).to_have_text("0 HU")
        assert read_gray_levels(page)[middle] == 102  # in [-160, 240] HU
        press_keys(page, "ArrowUp", "ArrowUp", "ArrowUp", "l")
        expect(page.locator("#readout")).to_have_text("100 HU")
        assert read_gray_levels(page)[middle] == pytest.approx(255 * 1450 / 1500, abs=0.51)
        page.get_by_role("button", name="Soft tissue").click()
        drag_mouse(page, center, (100, 60))
        expect(page.locator("#window-label")).to_have_text("W 500 L 100")
        assert read_gray_levels(page, "reference")[middle] == pytest.approx(127.5, abs=0.51)

        water_width_px = np.count_nonzero(read_gray_levels(page))
        press_keys(page, "+")
        assert np.count_nonzero(read_gray_levels(page)) == pytest.approx(1.25 * water_width_px, abs=2)
        left_edge_px = np.flatnonzero(read_gray_levels(page))[0]
        drag_mouse(page, center, (30, 0), "right")
        assert np.flatnonzero(read_gray_levels(page, "reference"))[0] == left_edge_px + 30
        press_keys(page, "r")
        assert np.count_nonzero(read_gray_levels(page)) == water_width_px
        press_keys(page, "c")
        expect(page.locator("#reference")).to_be_hidden()
