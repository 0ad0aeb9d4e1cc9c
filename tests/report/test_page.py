"""The reports, in a real browser."""

import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.cli.test_commands import run
from tests.fakes.models import messy, table
from vipcop_remote import Budget, compare, optimize

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = '<img src=x onerror="document.title=1">{{ 7 * 7 }}'


@pytest.fixture
def show():
    if not CHROMIUM:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)

        def open_page(path, width=1100):
            page, fetched = browser.new_page(viewport={"width": width, "height": 800}), []
            page.on("request", lambda request: fetched.append(request.url))
            page.goto(Path(path).absolute().as_uri())
            assert len(fetched) == 1
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield open_page
        browser.close()


@pytest.fixture
def marked_up():
    frame, labels = messy(900)
    frame = frame.rename(columns={"size": MARKUP + "w" * 200}).assign(colour="secret " + frame["colour"])
    return frame, labels.replace("churn", f"</td>{MARKUP}").rename(f"</title>{MARKUP}")


@pytest.mark.parametrize("width", [1100, 360])
def test_a_runs_page_says_what_the_terminal_and_json_say_and_keeps_text_as_text(show, marked_up, width):
    result = optimize(*marked_up, max_rows=60, run_dir="run")
    page, fields = show("run/report.html", width), json.loads(run("report", "run", "--json").stdout)
    assert page.inner_text("h1") == str(result).splitlines()[0] == fields["verdict"]
    assert float(page.inner_text(".figures b")) == pytest.approx(fields["check"]["value"], abs=1e-4)
    assert [title.split()[0] for title in page.locator("h2").all_inner_texts()] == [
        "Score",
        "Gain",
        "Subgroups",
        "Column",
        "Why",
        "Class",
        "Most",
        "Least",
        "Most",
        "The",
    ]
    assert MARKUP in page.inner_text("table")
    assert MARKUP in page.title()
    assert not page.locator("img").count()


def test_a_notebook_shows_the_same_page(show, marked_up):
    result = optimize(*marked_up, max_rows=60, budget=Budget(calls=7))
    Path("cell.html").write_text(result._repr_html_())
    assert show("cell.html").frame_locator("iframe").locator("h1").inner_text() == str(result).splitlines()[0]


def test_a_comparisons_page(show, marked_up):
    comparison = compare(*marked_up, max_rows=60, draws=2, run_dir="both")
    page = show("both/report.html", 360)
    assert page.inner_text("h1") == str(comparison).splitlines()[0]
    assert page.locator("tr").count() == 1 + len(comparison.table())
    assert not page.locator("img").count()


def test_the_version_to_share_holds_no_rows(marked_up):
    optimize(*marked_up, max_rows=60, budget=Budget(calls=7), run_dir="run")
    run("report", "run", "--share")
    assert "secret" in Path("run/report.html").read_text()
    assert "secret" not in Path("run/share.html").read_text()
    assert "<table" not in Path("run/share.html").read_text()


@pytest.mark.parametrize(
    ("classes", "options"), [(0, {"max_rows": 50}), (2, {}), (2, {"max_rows": 50, "budget": Budget(calls=1)})]
)
def test_every_kind_of_ending_has_a_page(classes, options):
    result = optimize(*table(classes=classes), **options)
    assert f"<h1>{str(result).splitlines()[0]}</h1>" in result.report()
