"""What an operator sees in a browser. With SCREENSHOTS set to a folder, the pictures for the docs are saved there."""

import os
from pathlib import Path

import pytest

from support import browser, sh
from timeward.testkit import Turn, call

HOSTILE = "<script>document.title='pwned'</script> [link](http://elsewhere.test)"
TOOLS = {
    "stock": sh("echo 12 in stock", **{"class": "quick_read"}),
    "checkout": sh(
        'trap "" TERM; echo "$NOTE"; sleep 300', parameters={"sku": None}, timeout="1s", grace_timeout_ms=500
    )
    | {"effect": "idempotent", "fallback": "health", "failures": {"timeout": {"backoff_ms": 600}}},
    "health": sh("echo the shop answers", **{"class": "quick_read"}),
}


@pytest.fixture
def failed(project):
    def run(note, sku):
        tools = {**TOOLS, "checkout": {**TOOLS["checkout"], "env": {"NOTE": note}}}
        script = [
            Turn(["Is it in stock?", call("stock")], pause=0.05),
            Turn(["Now checkout.", call("checkout", sku=sku)], pause=0.05),
        ]
        project.prepare(tools, script, max_steps=2, name="release-check")
        return project.cli("run", "agent.yaml", f"Check {sku}.", "--id", project.id, code=1).err.split()[-1]

    return run


def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder) / name)


def test_the_temporal_ui_shows_the_tool_its_failure_its_tail_and_the_stop_reason(failed):
    link = failed("waiting for #pay-button", "[A-17](http://elsewhere.test)")
    with browser() as page:
        page.goto(link)
        page.get_by_text("max_steps").first.wait_for()
        page.get_by_text("checkout").first.wait_for()
        picture(page, "temporal-ui.png")
        page.goto(f"{page.url.rpartition('/')[0]}/history")
        page.get_by_text("Activity Task Failed").first.click()
        page.get_by_text("waiting for #pay-button").first.wait_for()
        shown = page.inner_text("body")
        assert all(word in shown for word in ("Failed", "checkout", "timeout", "max_steps"))
        assert [frame.locator("a[href*=elsewhere]").count() for frame in page.frames] == [0] * len(page.frames)


def test_the_report_draws_each_wait_and_keeps_markup_as_text(project, failed):
    failed(HOSTILE, "A-17")
    project.cli("report", project.id, "-o", "report.html")
    with browser() as page:
        page.goto((project.folder / "report.html").as_uri())
        picture(page, "report.png")
        assert (HOSTILE in page.inner_text("body"), page.locator("script, a").count()) == (True, 0)
        assert [page.locator(f".track .{part}").count() for part in ("work", "grace", "backoff")] == [6, 2, 1]
