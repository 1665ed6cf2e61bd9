import asyncio
import ctypes
import datetime
import os
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from pydantic import BaseModel

from support import QUICK, story, texts
from timeward import Agent, TimewardError, ToolContext, tool
from timeward.testkit import call


def spin():
    Path("pid").write_text(str(os.getpid()))
    while True:
        pass


async def spin_async():
    spin()


def stubborn():
    subprocess.Popen(["sleep", "300"], start_new_session=True)
    while True:
        try:
            spin()
        except BaseException:
            continue


def leave():
    os._exit(3)


def segfault():
    ctypes.string_at(0)


def unserialisable():
    return object()


def quits():
    raise SystemExit(2)


def fine():
    print("noise")
    return {"day": datetime.date(2027, 1, 31)}


async def run(kit, tools, *calls, **options):
    return await kit.agent(Agent(tools), [*calls, "Done."]).run("Go.", **options)


@pytest.mark.parametrize("function", [spin, spin_async, stubborn])
async def test_a_busy_function_is_stopped_at_its_deadline(kit, project, function):
    @tool(isolation="inline")
    def alive():
        return psutil.pid_exists(int(Path("pid").read_text())) or bool(project.processes("sleep"))

    result = await run(kit, [tool(**QUICK, name="busy")(function), alive], call("busy"), call("alive"))
    assert (result.receipts[0].failure, texts(result)[1]) == ("timeout", "false")


@pytest.mark.parametrize(
    ("function", "unknown"), [(leave, True), (segfault, True), (unserialisable, False), (quits, False)]
)
async def test_a_function_that_crashes_gives_an_error_and_the_next_call_works(kit, function, unknown):
    result = await run(kit, [function, fine], call(function.__name__), call("fine"))
    assert [(r.failure, r.outcome_unknown) for r in result.receipts] == [("tool_error", unknown), (None, False)]
    assert texts(result)[1] == '{"day":"2027-01-31"}'


@pytest.mark.parametrize("isolation", ["process", "inline"])
async def test_an_exception_reaches_the_model_without_secrets_hosts_or_frames(kit, isolation):
    @tool(isolation=isolation)
    def connect():
        raise RuntimeError("postgres://app:" + "hunter" + "2@db1.prod.internal:5432/x refused (10.2.3.4)")

    result = await run(kit, [connect], call("connect"))
    assert not any(leak in texts(result)[0] for leak in ("hunter2", "db1", "10.2.3.4", "Traceback", "line "))
    tail = result.receipts[0].captured_tail
    assert ("refused" in texts(result)[0], "Traceback" in tail, "db1.prod" in tail, "hunter2" in tail) == (
        True,
        True,
        True,
        False,
    )


@pytest.mark.parametrize("is_async", [False, True])
async def test_finally_runs_at_the_deadline(kit, project, is_async):
    def wait():
        try:
            time.sleep(300)
        finally:
            Path("cleaned").touch()

    async def wait_async():
        try:
            await asyncio.sleep(300)
        finally:
            Path("cleaned").touch()

    result = await run(kit, [tool(timeout="500ms", name="wait")(wait_async if is_async else wait)], call("wait"))
    assert (result.receipts[0].signal, (project.folder / "cleaned").exists()) == ("SIGTERM", True)


async def test_a_tool_that_cannot_be_copied_is_an_error_at_start_up(kit):
    lock = threading.Lock()

    def locked():
        return lock.locked()

    with pytest.raises(TimewardError, match='isolation="inline"'):
        await run(kit, [locked])


async def test_changing_captured_state_is_an_error_unless_inline(kit):
    seen = []

    def note():
        seen.append(1)

    result = await run(kit, [note], call("note"))
    assert (result.receipts[0].failure, 'isolation="inline"' in texts(result)[0], seen) == ("tool_error", True, [])
    await run(kit, [tool(isolation="inline")(note)], call("note"))
    assert seen == [1]


class Address(BaseModel):
    city: str


@pytest.mark.parametrize("isolation", ["process", "inline"])
async def test_hints_give_the_schema_and_the_context_is_hidden_from_the_model(kit, isolation):
    @tool(isolation=isolation)
    def ship(to: Address, call: ToolContext, day: datetime.date | None = None) -> str:
        """Send a parcel.

        Args:
            to: Where it goes.
        """
        assert 0 < call.time_left <= 15
        return f"{to.city} {day.year} {call.context['user']} {call.deps} {len(call.idempotency_key)}"

    asked = call("ship", to={"city": "Oslo"}, day="2027-01-31")
    result = await run(kit, [ship], asked, context={"user": "u-7"}, deps="pool")
    assert texts(result) == [f"Oslo 2027 u-7 {'pool' if isolation == 'inline' else None} 32"]
    [offered] = kit.model.requests[0]["tools"]
    assert (offered["description"], list(offered["input_schema"]["properties"])) == ("Send a parcel.", ["to", "day"])
    assert "u-7" not in str(kit.model.requests[0])


@pytest.mark.parametrize("isolation", ["process", "inline"])
async def test_progress_counts_as_output(kit, isolation):
    @tool(isolation=isolation, stall_timeout_ms=600)
    def crawl(pages: int, call: ToolContext):
        for page in range(12):
            if page < pages:
                call.progress(f"page {page}")
            time.sleep(0.1)

    result = await run(kit, [crawl], call("crawl", pages=12), call("crawl", pages=1))
    assert [(r.failure, r.captured_tail) for r in result.receipts][1:] == [("stalled", "page 0")]
    assert result.receipts[0].result == "ok"


async def test_an_inline_tool_that_blocks_past_its_deadline_has_still_timed_out(kit):
    @tool(isolation="inline", **QUICK)
    async def block():
        time.sleep(0.7)
        return "late"

    assert story(await run(kit, [block], call("block"))) == [("block", "timeout", "report")]


async def test_a_module_that_starts_a_thread_is_loaded_in_each_process_and_not_forked(project):
    (project.folder / "shop.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "pool = ThreadPoolExecutor(1)\n"
        "pool.submit(int).result()\n"
        "def total(): return pool.submit(sum, [1, 2]).result()\n"
    )
    assert texts(await project.run({"total": {"python": "shop:total"}}, [call("total"), "Done."])) == ["3"]


async def gives_up():
    def write_late():
        Path("began").touch()
        time.sleep(1.5)
        Path("written").touch()

    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.to_thread(write_late), 0.2)
    return "gave up"


async def test_a_thread_that_an_async_tool_gave_up_on_does_not_write_past_the_deadline(project, kit):
    tools = [tool(timeout="700ms", grace_timeout_ms=100)(gives_up), tool(timeout="10s")(wait_a_while)]
    result = await run(kit, tools, call("gives_up"), call("wait_a_while"))
    assert result.receipts[1].result == "ok"
    assert Path("began").exists()
    assert not Path("written").exists()


def wait_a_while():
    time.sleep(2)
