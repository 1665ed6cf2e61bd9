"""Takes the pictures for the docs, of a scripted run of 300 steps. Run it by hand, with the folder to put them in."""

import os
import random
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from support import CODER, Project, bash, browser, by_step, sh, until
from timeward.testkit import Turn, call
from timeward.worker.server import stop_server

MODULES = ["billing", "cart", "catalog", "checkout", "coupons", "invoices", "orders", "refunds", "shipping", "tax"]
TASK = "Move every module from the old money helpers to Decimal, keep the tests green, then deploy to staging."
SOURCE = "from money import cents\n\n" + "".join(f"def total_{n}(x):\n    return cents(x)  # {n}\n\n" for n in range(9))
TOOLS = CODER | {
    "run_tests": sh(
        'echo "collected 41 items"; case $1 in tax) echo "tests/test_tax.py::test_rates"; sleep 60;; '
        'refunds) echo "FAILED test_partial - assert 9.99 == 10.00"; exit 1;; esac; sleep 0.2; echo "41 passed"',
        "{module}",
        parameters={"module": None},
        effect="read",
        timeout="2s",
        max_retries=0,
        failures={"timeout": {"then": "report"}},
    ),
    "update_ticket": sh("echo 'HTTP 403: the token may not edit PAY-812'; exit 3", parameters={"ticket": None})
    | {"classify": [{"exit_code": [3], "as": "permanent"}], "failures": {"permanent": {"then": "dead_letter"}}},
    "deploy": sh("echo deployed", parameters={"environment": None, "version": None}, approval="human"),
    "ask": {"builtin": "ask"},
}


def migration():
    """Thirty steps for each module."""
    pauses = random.Random(1)
    for module in MODULES:
        path = f"shop/{module}.py"
        turns = [(f"Next is {module}. I will look at its callers first.", bash(f"grep -c cents {path}"))]
        for n in range(9):
            change = call("edit_file", path=path, old_string=f"cents(x)  # {n}", new_string="Decimal(x)")
            turns.append((f"Reading total_{n}.", call("read_file", path=path)))
            turns.append((f"total_{n} rounds too early, so it gets a Decimal.", change))
            turns.append(("Checking what is left.", bash(f"grep -n 'cents(' {path} | wc -l")))
        turns.append((f"Running the tests of {module}.", call("run_tests", module=module)))
        last = call("update_ticket", ticket="PAY-812") if module == "orders" else bash(f"wc -l {path}")
        turns.append((f"{module} is done.", last))
        yield from (Turn(list(turn), pause=pauses.uniform(0.001, 0.012)) for turn in turns)


def take(project, folder):
    (project.folder / "shop").mkdir()
    for module in MODULES:
        (project.folder / "shop" / f"{module}.py").write_text(SOURCE)
    keys = {"name": "coder", "model": "claude-sonnet-5-6", "max_steps": 300}
    turns = migration()
    project.prepare(TOOLS, lambda _: next(turns), **keys, context_tokens=900_000)
    project.cli("run", "agent.yaml", TASK, "--id", "decimal-migration", code=1)
    project.cli("report", "decimal-migration", "-o", "report.html")

    project.prepare(TOOLS, by_step(call("deploy", environment="staging", version="2027.1.4")), **keys)
    project.start("run", "agent.yaml", "Deploy the release to staging.", "--id", "release").says("waits for approval")
    question = call(
        "ask", question="Two invoices have the number 4471. Which one stays?", choices=["The older", "The newer"]
    )
    project.prepare(TOOLS, by_step(question), **keys)
    project.start("run", "agent.yaml", "Clean up last month's invoices.", "--id", "invoices").says("[ask]")
    ui = project.start("ui")
    link = until(lambda: ui.out.strip())

    with browser() as page:
        until(lambda: page.goto(link) and page.locator(".question").count())
        temporal = page.locator(".approval").get_by_role("link", name="Temporal UI").get_attribute("href")
        report = (project.folder / "report.html").as_uri()
        for name, address in (("ui", link), ("report", report), ("report-step", f"{report}#step-299")):
            for suffix, width, scheme in (("", 1200, "light"), ("-phone", 390, "dark")):
                page.set_viewport_size({"width": width, "height": 1100})
                page.emulate_media(color_scheme=scheme)
                page.goto("about:blank")
                page.goto(address)
                page.screenshot(path=folder / f"{name}{suffix}.png")
        page.set_viewport_size({"width": 1400, "height": 1300})
        page.emulate_media(color_scheme="light")
        page.goto(temporal)
        page.get_by_role("tab", name="User Metadata").click()
        page.wait_for_timeout(3000)
        page.screenshot(path=folder / "temporal-ui.png")


if __name__ == "__main__":
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["TIMEWARD_HOME"] = str(root / "home")
        stack.callback(stop_server, root / "home")
        (root / "work").mkdir()
        take(stack.enter_context(Project(root / "work", None)), Path(sys.argv[1]).resolve())
