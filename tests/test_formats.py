"""The page in a real browser, and the LaTeX in a real compiler."""

import subprocess
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from tests.helpers import record
from urbanbench import Leaderboard
from urbanbench.cli import commands

ODD = "=<script>window.ran=1</script>|a_b"
SCORES = {"slow": (0.8, 0.2, 90), "fast": (0.3, 0.6, 2), ODD: (0.1, 0.1, 10)}


def records():
    return [
        record(
            method,
            score + (protocol == "paper") / 10,
            city=city,
            task=task,
            protocol=protocol,
            machine="another" if method == ODD else "usual",
            timings={"finished": datetime(2027, 1, 1, tzinfo=UTC), "training_seconds": seconds},
        )
        for method, (*scores, seconds) in SCORES.items()
        for city, score in zip(["chi", 'n"y<c'], scores, strict=True)
        for task in ("crime", "service")
        for protocol in ("standard", "paper")
    ]


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser, tmp_path):
    path = tmp_path / "board.html"
    path.write_text(Leaderboard(records()).html(), "utf-8")
    page, requests, errors = browser.new_page(viewport={"width": 375, "height": 700}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    yield page
    assert (requests, errors) == ([path.as_uri()], [])


def column(page, number):
    return page.locator("table:visible").first.locator(f"td:nth-child({number})").all_inner_texts()


def test_filters_rank_again_and_protocols_stay_apart(page):
    assert (column(page, 2), column(page, 3)) == (["slow", "fast", ODD], ["0.500", "0.450", "0.100"])
    assert page.locator("table:visible").count() == 5
    assert not page.get_by_text("Optimistic.", exact=True).is_visible()
    page.select_option("#city", 'n"y<c')
    assert column(page, 2) == ["fast", "slow", ODD]
    page.select_option("#task", "crime")
    assert page.locator("table:visible").count() == 1
    page.select_option("#protocol", "paper (optimistic)")
    assert column(page, 4) == ["0.700", "0.300", "0.200"]
    assert page.get_by_text("Optimistic.", exact=True).is_visible()


def test_columns_sort_as_numbers_both_ways(page):
    header = page.locator("table:visible").first.get_by_role("button", name="seconds")
    header.click()
    assert column(page, 7) == ["2", "10§", "90"]
    header.click()
    assert column(page, 2) == ["slow", ODD, "fast"]


def test_the_plot_follows_the_filters_and_the_page_fits_a_phone(page):
    def front():
        return sorted(page.locator("#plot .front text").all_text_contents())

    assert front() == ["fast", "slow"]
    assert f"{ODD} §" in page.locator("#plot text").all_text_contents()
    page.select_option("#city", 'n"y<c')
    assert front() == ["fast"]
    assert page.evaluate("[document.documentElement.scrollWidth, window.ran]") == [375, None]


def test_latex_compiles_whatever_the_names(program, tmp_path):
    every_latin_letter = "".join(map(chr, range(32, 0x180)))
    names = [r"\input{nothing} 100% a&b #1 $x^2$ ~{", "[3pt]", "*", "--<<", "城市 Ωж🙂", every_latin_letter]
    many = [record(f"m{number}") for number in range(50)]
    text = Leaderboard([*records(), *many, *map(record, names), record(names[1], None, seed=1)]).latex()
    assert r"=<script>window.ran=1</script>|a\_b" in text
    (tmp_path / "board.tex").write_text(text, "utf-8")
    done = subprocess.run(
        [program("pdflatex"), "-halt-on-error", "board.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-1500:]
    assert b"Overfull \\vbox" not in done.stdout


@pytest.mark.parametrize(
    ("name", "start"), [("b.HTML", "<!doctype"), ("b.tex", r"\documentclass"), ("b.csv", "method,"), ("b", "## ")]
)
def test_a_files_ending_chooses_the_format(tmp_path, name, start):
    record().write(tmp_path)
    assert CliRunner().invoke(commands, ["leaderboard", str(tmp_path), "-o", str(tmp_path / name)]).exit_code == 0
    assert (tmp_path / name).read_text("utf-8").startswith(start)
