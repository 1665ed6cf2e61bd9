"""`timeward ui`, as an operator's browser and as another site would use it."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from support import browser, by_step, sh, until
from timeward.testkit import call

HOSTILE = "</pre><script>document.title='pwned'</script><a href=http://elsewhere.test>x</a>\"'"
TOOLS = {
    "refund": sh('echo "$1" >> refunds', "{order}", parameters={"order": None}, approval="human"),
    "ask": {"builtin": "ask"},
    "ship": sh('echo try >> tries; test -e open || { echo "$1"; exit 3; }', "{to}", parameters={"to": None})
    | {"classify": [{"exit_code": [3], "as": "permanent"}], "failures": {"permanent": {"then": "dead_letter"}}},
}


@pytest.fixture
def serve(project, own_home):
    def start():
        serving = project.start("ui")
        return until(lambda: serving.out.endswith("\n") and serving.out.splitlines()[0])

    return start


def form_of(card):
    return {name: card.locator(f"[name={name}]").last.input_value() for name in ("id", "seen")}


def post(link, form, **headers):
    return httpx2.post(f"{link}act", data=form, headers=headers, timeout=60)


def test_an_approval_and_a_question_are_answered_and_their_text_stays_text(project, serve):
    script = [call("refund", order=HOSTILE), call("ask", question=HOSTILE, choices=["eu", HOSTILE]), "Done."]
    project.prepare(TOOLS, script)
    link = serve()
    running = project.start("run", "agent.yaml", HOSTILE, "--id", project.id).says("waits for approval")
    with browser() as page:
        until(lambda: page.goto(link) and page.locator(".approval").count())
        assert "<script>document.title='pwned'</script>" in page.inner_text(".approval pre")
        page.get_by_label("Note").press("Enter")
        assert project.cli("show", project.id, "--json").json["pending_approvals"], "Enter decides nothing"
        page.get_by_role("button", name="Approve").dblclick()
        running.says("[ask]")
        until(lambda: page.goto(link) and page.locator(".question").count())
        assert page.inner_text(".question h3") == HOSTILE
        assert page.locator("script, a[href*=elsewhere]").count() == 0
        page.get_by_role("link", name="Report").click()
        assert "It waits for an answer" in page.inner_text("#step-2")
        page.go_back()
        page.get_by_role("button", name=HOSTILE).click()
        assert running.wait().code == 0
    assert project.lines("refunds") == [HOSTILE]
    assert HOSTILE in project.model.requests[-1]["messages"][-1]["content"]


def test_dead_letters_are_grouped_and_a_redrive_that_is_sent_twice_runs_once(project, serve):
    project.prepare(TOOLS, by_step(call("ship", to=HOSTILE), "Done."))
    link = serve()
    for run in ("one", "two"):
        project.cli("run", "agent.yaml", "Ship.", "--id", run)
    with browser() as page:
        until(lambda: page.goto(link) and page.locator(".dead-letter").count() == 2)
        assert page.locator(".cause").count() == 1
        assert page.locator("script, a[href*=elsewhere]").count() == 0
        form = form_of(page.locator(".dead-letter").first) | {"verb": "redrive"}
        with ThreadPoolExecutor() as presses:
            assert [one.status_code for one in presses.map(lambda _: post(link, form), range(2))] == [303, 303]
        until(lambda: page.goto(link) and "failed again" in page.inner_text("body"))
        post(link, form)
        assert len(project.lines("tries")) == 3

        (project.folder / "open").touch()
        page.goto(link)
        page.get_by_role("button", name="Redrive").first.click()
        until(lambda: page.goto(link) and page.locator(".dead-letter").count() == 1)
        page.get_by_role("button", name="Discard").click()
        until(lambda: page.goto(link) and "Nothing needs a person" in page.inner_text("body"))
    assert len(project.lines("tries")) == 4


def test_a_run_that_stopped_short_is_resumed_once(project, serve):
    project.prepare({"note": sh("echo x >> notes")}, by_step(call("note")), max_steps=1)
    link = serve()
    project.cli("run", "agent.yaml", "Note.", "--id", project.id, code=1)
    with browser() as page:
        until(lambda: page.goto(link) and page.locator(".stopped").count())
        form = form_of(page.locator(".stopped")) | {"verb": "resume", "text": "Again."}
        page.get_by_role("button", name="Resume").click()
        until(lambda: page.goto(link) and "after 2 steps" in page.inner_text("body"))
        post(link, form)
        page.goto(link)
        assert "it has changed since the page showed it" in page.inner_text("body")
    assert project.lines("notes") == ["x", "x"]


def test_nothing_is_shown_or_done_without_the_token_or_for_another_site(project, serve):
    project.prepare(TOOLS, [call("refund", order="9"), "Done."])
    link = serve()
    project.start("run", "agent.yaml", "Refund.", "--id", project.id).says("waits for approval")
    [approval] = project.cli("show", project.id, "--json").json["pending_approvals"]
    form = {"verb": "approve", "id": project.id, "seen": approval["token"]}
    root = link.rsplit("/", 2)[0]
    project.cli("export", project.id, "-o", "run.json")

    assert httpx2.get(f"{root}/").status_code == 404
    assert httpx2.get(f"{root}/wröng/").status_code == 403
    assert httpx2.get(f"{root}/wrong/report", params={"run": project.id}).status_code == 403
    assert httpx2.get(f"{link}report", params={"run": "run.json"}).status_code == 404
    assert httpx2.get(link, headers={"Host": "elsewhere.test"}).status_code == 400
    assert httpx2.get(f"{link}act", params=form).status_code == 405
    assert post(f"{root}/wrong/", form).status_code == 403
    assert post(link, form, Origin="http://127.0.0.1:1").status_code == 403
    assert post(link, form, Origin="null").status_code == 403
    assert post(link, form | {"verb": "explode"}).status_code == 400
    assert "frame-ancestors 'none'" in httpx2.get(link).headers["content-security-policy"]
    assert project.cli("show", project.id, "--json").json["pending_approvals"] == [approval]

    assert post(link, form, Origin=root).status_code == 303
    until(lambda: project.lines("refunds") == ["9"])
