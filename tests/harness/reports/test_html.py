"""The HTML report in a real browser that is offline."""

import shutil

import pytest

from sdlm.harness import open_run, report

pytest.importorskip("matplotlib")
playwright_api = pytest.importorskip("playwright.sync_api")


@pytest.fixture(scope="module")
def report_path(runs_dir, tmp_path_factory):
    return report(runs_dir, output=tmp_path_factory.mktemp("page") / "report.html")


@pytest.fixture(scope="module")
def page(report_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        page.goto(report_path.as_uri())
        yield page


def test_page_is_self_contained(page, report_path):
    requests, console_messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))
    page.reload()
    assert (requests, console_messages) == ([report_path.as_uri()], [])
    assert page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth > 0)") == [True] * 5


def test_page_has_every_section(page):
    assert page.locator("#ranking-1 h3").all_inner_texts() == [
        "Accuracy by bucket",
        "Accuracy against difficulty",
        "Boards solved against budget",
        "Leaderboard",
        "Paired comparisons",
        "Protocol status",
        "Failure examples",
    ]


def test_names_and_answers_are_escaped(page, special_text):
    assert page.locator("#ranking-1 .leaderboard tbody th").last.inner_text() == special_text
    assert page.locator("#ranking-1 .legend").first.locator("> span").last.inner_text() == special_text
    prediction_text, set_answer_text, *_ = page.locator("samp").all_text_contents()
    assert prediction_text == set_answer_text.partition(": ")[2] == special_text
    assert page.title() == "sdlm report"


def test_failure_example_shows_the_policys_board(page, runs_dir):
    run = open_run(runs_dir / page.locator("#ranking-1 .protocol td:last-child").nth(1).inner_text())
    page.locator("#ranking-1 .failures summary", has_text=run.name).evaluate(
        "summary => summary.parentNode.open = true"
    )
    board = page.locator("#ranking-1 .failures", has_text=run.name).locator(".board").first
    cells = board.locator("span").evaluate_all("spans => spans.map(span => [span.className, span.textContent])")
    digits = "".join(text[:1] or "0" for _, text in cells)
    (row,) = [row for row in run.answers().to_pylist() if row["board"] == digits]
    digit_pairs = zip(digits, row["solution"], strict=True)
    expected = [digit + correct_digit for digit, correct_digit in digit_pairs if digit not in ("0", correct_digit)]
    assert board.is_visible()
    assert [text for kind, text in cells if kind == "wrong"] == expected != []


def test_reply_with_a_wrong_board_is_shown_as_text(page, create_run, write_report, special_text):
    create_run("chat model", 5, 6, text=special_text)
    other_page = page.context.new_page()
    other_page.goto(write_report(".html").as_uri())
    assert other_page.locator("samp").all_text_contents() == [special_text] * 4
    other_page.goto(write_report(".html", "samples").as_uri())
    assert other_page.locator("h3").all_inner_texts() == ["Accuracy against samples"]
    assert other_page.locator("table").is_visible()


@pytest.mark.parametrize("width", [375, 1280])
def test_page_fits_the_viewport(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_report_is_deterministic(report_path, runs_dir, tmp_path):
    assert report(runs_dir, output=tmp_path / "second.html").read_bytes() == report_path.read_bytes()
