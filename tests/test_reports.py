"""Text from an input stays text, and the HTML page works in a real browser."""

import shutil
from pathlib import Path

import pytest

from tests import synth

NASTY = ["<script>document.title='ran'</script>", "=1+1", "\x1b]0;owned\x07\x1b[2J", "a|b`c`[d](e)"]


@pytest.fixture
def wheel(write):
    files = {
        f"{name.replace('/', '')}.so": synth.library("sm_70", synth.fatbin("sm_89", [name])) for name in NASTY
    }
    write("dist/good.whl", synth.wheel("good", {"good.so": synth.library("sm_70 sm_80")}))
    return write("dist/bad.whl", synth.wheel("bad", files))


@pytest.mark.parametrize(
    "command",
    ["check -v --gpu V100", "inspect --kernels --modules", "extract -o out", "prune --dry-run --gpu V100"],
)
def test_terminals_get_no_control_characters(wheel, run, command):
    ran = run(*command.split(), wheel)
    assert "=1+1" in ran.out or command.startswith("extract")
    assert not {"\x1b", "\x07"} & set(ran.out + ran.err)


def test_markdown(wheel, run):
    text = run("check", wheel, "--gpu", "V100", "--markdown", "-").out
    assert "&lt;script&gt;" in text and "a\\|b\\`c\\`\\[d\\](e)" in text
    assert "<script" not in text and "\x1b" not in text


def test_html_in_chromium(wheel, run):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    assert run("check", "dist", "--gpu", "V100", "--gpu", "L4", "--html", "report.html").status == 1
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("report.html").absolute().as_uri())
        assert page.locator("#matrix tr").nth(2).locator("a").all_inner_texts() == ["partial", "partial"]
        assert page.locator(".detail:visible").count() == 0
        page.locator("#matrix tr").nth(2).locator("a").first.click()
        detail = page.locator(".detail:visible").inner_text()
        assert all(
            text in detail for text in ("gpu-older-than-code", NASTY[0], "=1+1", "-gencode=arch=compute_70")
        )
        assert page.locator("#chart .bar i").first.bounding_box()["width"] > 10
        assert page.locator("script").count() == 0 and page.title() != "ran" and len(requests) == 1
