"""Records the histories that must replay for ever. It adds those that are missing, and never replaces one."""

import asyncio
import json
import os
import re
import tempfile
from pathlib import Path

from timeward import Agent, LockWaitError, RateLimitedError, tool
from timeward.core.protocol import FORMAT_VERSION
from timeward.history.export import export_run
from timeward.testkit import TIMEOUT, ApiError, Hang, Kit, Turn, call, thinking
from timeward.worker.server import stop_server

FOLDER = Path(__file__).resolve().with_name("recorded") / f"version{FORMAT_VERSION}"


@tool("quick_read")
def read() -> str: ...


@tool(effect="idempotent", fallback=read, reset=read)
def flaky() -> str: ...


@tool("migration")
def migrate() -> str: ...


async def failures(kit):
    script = [
        ApiError(529),
        Turn("Half", fault="break"),
        [call("flaky"), call("read"), call("read"), call("nope")],
        "Done.",
    ]
    agent = kit.agent(
        Agent([flaky, read]), script, {"flaky": [RateLimitedError, TIMEOUT], "read": "fine"}, backoff=True
    )
    return (await agent.run("Go.", id="failures")).id


async def long_run(kit):
    helper = Agent(name="helper")
    script = [*[[thinking(), call("read")]] * 4, call("helper", task="Help."), "Helped.", "Done."]
    agent = kit.agent(
        Agent([read, helper], history_events=40, context_tokens=700, max_steps=4), script, {"read": "words " * 150}
    )
    await agent.run("Go.", id="long_run")
    return (await agent.resume("long_run")).id


async def approvals(kit, run="approvals"):
    agent = kit.agent(
        Agent([migrate]), [call("migrate"), "Done."], {"migrate": [LockWaitError, LockWaitError, "migrated"]}
    )
    async for event in agent.stream("Go.", id=run):
        if event.approval:
            await agent.get(run).approve(by="operator")
    for _ in range(2):
        await agent.redrive(*event.result.dead_letters, by="operator")
    await agent.resume(run)
    return run if run == "approvals" else event.result.dead_letters[0]


async def dead_letter(kit):
    return await approvals(kit, "dead_letter")


async def cancelled(kit):
    agent = kit.agent(Agent([read]), [call("read")], {"read": Hang()})
    running = asyncio.create_task(agent.run("Go.", id="cancelled"))
    await kit.running("read")
    await agent.get("cancelled").send("Stop.")
    await (await agent.hosting.connect()).client.get_workflow_handle("cancelled").cancel()
    return (await running).id


def anonymous(value):
    """Without the name of the machine that recorded it."""
    if isinstance(value, str):
        return re.sub(r"^\d+@[\w.-]+$", "worker", value)
    if isinstance(value, dict):
        return {key: anonymous(item) for key, item in value.items()}
    return list(map(anonymous, value)) if isinstance(value, list) else value


async def main(home):
    FOLDER.mkdir(exist_ok=True)
    for scenario in (failures, long_run, approvals, dead_letter, cancelled):
        if not (file := FOLDER / f"{scenario.__name__}.json").exists():
            with Kit(home, keep_server=True) as kit:
                run = await scenario(kit)
                client = (await kit.agent(Agent()).hosting.connect()).client
                file.write_text(json.dumps(anonymous(await export_run(client, run))) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            asyncio.run(main(Path(folder)))
        finally:
            stop_server(Path(folder))
