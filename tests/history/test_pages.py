"""What an operator sees, and can do, in the Temporal UI and in a report."""

import json

import pytest

from support import browser, by_step, sh, until
from timeward.testkit import Turn, call

HOSTILE = (
    "</pre><script>document.title='pwned'</script><a href=http://elsewhere.test>x</a> [link](http://elsewhere.test)"
)
TOOLS = {
    "stock": sh("echo 12 in stock", **{"class": "quick_read"}),
    "checkout": sh(
        'trap "" TERM; echo "$NOTE"; sleep 300', parameters={"sku": None}, timeout="1s", grace_timeout_ms=500
    )
    | {"effect": "idempotent", "fallback": "health", "failures": {"timeout": {"backoff_ms": 600}}},
    "health": sh("echo the shop answers", **{"class": "quick_read"}),
}
REFUND = {"refund": sh('echo "$1" >> refunds', "{order}", parameters={"order": None}, approval="human")}


@pytest.fixture
def failed(project):
    def run(note, sku):
        tools = {**TOOLS, "checkout": {**TOOLS["checkout"], "env": {"NOTE": note}}}
        script = [
            Turn(["Is it in stock?", call("stock")], pause=0.05),
            Turn([f"Now checkout {sku}.", call("checkout", sku=sku)], pause=0.05),
        ]
        project.prepare(tools, script, max_steps=2, name="release-check")
        return project.cli("run", "agent.yaml", f"Check {sku}.", "--id", project.id, code=1).err.split()[-1]

    return run


def links_elsewhere(page):
    return sum(frame.locator("a[href*=elsewhere]").count() for frame in page.frames)


def text_of_frames(page):
    page.wait_for_timeout(100)
    return "\n".join(frame.inner_text("body") for frame in page.frames)


def open_report(page, project):
    project.cli("report", project.id, "-o", "report.html")
    page.goto((project.folder / "report.html").as_uri())


def test_the_temporal_ui_shows_the_tool_its_failure_its_tail_and_the_stop_reason(failed):
    link = failed("waiting for #pay-button", "[A-17](http://elsewhere.test)")
    with browser() as page:
        page.goto(link)
        page.get_by_text("max_steps").first.wait_for()
        page.get_by_text("checkout").first.wait_for()
        page.goto(f"{page.url.rpartition('/')[0]}/history")
        page.get_by_text("Activity Task Failed").first.click()
        page.get_by_text("waiting for #pay-button").first.wait_for()
        shown = page.inner_text("body")
        assert all(word in shown for word in ("Failed", "checkout", "timeout", "max_steps"))
        assert links_elsewhere(page) == 0


def test_a_call_is_approved_from_the_temporal_ui_of_a_server_that_needs_no_signature(project, cluster):
    project.prepare(REFUND, [call("refund", order=f"```\n{HOSTILE}"), "Done."])
    running = project.start("run", "agent.yaml", "Refund it.", "--id", project.id).says("waits for approval")
    [approval] = project.cli("show", project.id, "--json").json["pending_approvals"]
    with browser() as page:
        page.goto(f"{cluster.ui}/namespaces/default/workflows/{project.id}")
        page.get_by_role("tab", name="User Metadata").click()
        until(lambda: "Waiting for approval of" in text_of_frames(page))
        shown = text_of_frames(page)
        assert json.dumps(approval["input"]["order"]) in shown
        assert json.dumps({"call": approval["call"], "by": "NAME"}) in shown
        assert f"timeward resume {project.id}" in shown
        assert links_elsewhere(page) == 0

        page.get_by_role("button", name="More Actions").click()
        page.get_by_role("menuitem", name="Send a Signal").click()
        page.get_by_role("button", name="Select a signal").click()
        page.get_by_role("option", name="approve").click()
        page.locator("dialog[open] .cm-content").click()
        page.keyboard.insert_text(json.dumps({"call": approval["call"], "by": "ops"}))
        page.locator("dialog[open] .cm-content").blur()
        page.locator("dialog[open]").get_by_role("button", name="Submit").click()
        assert running.wait().code == 0
    assert len(project.lines("refunds")) == 2, "the order has two lines, and was refunded once"
    assert project.cli("show", project.id, "--json").json["receipts"][0]["approved_by"] == "ops"


def test_a_failure_at_the_top_of_a_report_leads_to_its_step_and_markup_stays_text(project, failed):
    failed(HOSTILE, HOSTILE)
    with browser() as page:
        open_report(page, project)
        step = page.locator("#step-2")
        assert not step.get_by_text("attempt 2").is_visible()
        page.locator("#failures").get_by_role("link", name="step 2").click()
        assert step.get_by_text("attempt 2").is_visible()
        assert HOSTILE in step.inner_text()
        assert "the shop answers" in step.inner_text()
        assert [step.locator(f".attempt .{part}").count() for part in ("work", "grace", "backoff")] == [4, 2, 1]
        assert page.title() == f"{project.id} · timeward"
        assert links_elsewhere(page) == 0


def test_a_long_report_is_short_until_it_is_searched_and_fits_a_phone(project):
    tools = {"look": sh('echo "saw $1"; test "$1" != item-77', "{item}", parameters={"item": None}, effect="read")}
    script = by_step(*(call("look", item=f"item-{number}") for number in range(1, 121)), "Done.")
    project.prepare(tools, script, max_steps=200)
    project.cli("run", "agent.yaml", "Look.", "--id", project.id)
    with browser() as page:
        page.set_viewport_size({"width": 380, "height": 800})
        open_report(page, project)
        assert page.evaluate("document.documentElement.scrollHeight") < 2000
        shown = page.locator(".step:visible")
        page.get_by_label("Failures only").check()
        assert shown.evaluate_all("steps => steps.map(step => step.id)") == ["step-77"]
        page.get_by_label("Failures only").uncheck()
        page.get_by_label("Search the steps").fill("SAW item-103")
        assert shown.evaluate_all("steps => steps.map(step => step.id)") == ["step-103"]
        page.locator("#failures a").click()
        assert page.locator("#step-77").get_by_text("saw item-77").first.is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_report_covers_a_sub_agent_a_dead_letter_a_wait_and_a_running_call(project):
    project.write({"bad": sh("echo no such table; exit 1", effect="read")}, file="helper.yaml", model="openai:scripted")
    tools = {
        "helper": {"agent": "helper.yaml", "description": "Helps."},
        "gone": sh("exit 3", effect="read", classify=[{"exit_code": [3], "as": "permanent"}]),
        "slow": sh("touch began; sleep 300", effect="read", timeout="5m"),
        "wait": {"builtin": "wait"},
    }
    tools["gone"]["failures"] = {"permanent": {"then": "dead_letter"}}
    script = [call("helper", task="Try."), call("bad"), "No luck.", call("gone"), call("wait", seconds=3600)]
    project.prepare(tools, [*script, call("slow")])
    project.start("run", "agent.yaml", "Go.", "--id", project.id).says("[wait]")
    with browser() as page:
        open_report(page, project)
        assert "It waits until" in page.inner_text("#step-3")
        page.locator("#failures").get_by_role("link", name="helper step 1").click()
        assert "no such table" in page.inner_text("#agent-1-step-1")
        page.locator("#failures").get_by_role("link", name="step 2", exact=True).click()
        assert "Dead letter" in page.inner_text("#step-2")
        project.cli("send", project.id, "Go on now.")
        until((project.folder / "began").exists)
        open_report(page, project)
        assert "slow, attempt 1, has been due or running" in page.inner_text("#step-4")
        assert "Go on now." in page.inner_text("#steps")
    project.cli("cancel", project.id)
