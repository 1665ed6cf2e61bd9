import asyncio
import json

import httpx2
import pytest
from google.protobuf.json_format import MessageToJson, Parse
from temporalio.api.common.v1 import Payloads
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RawValue

from support import pending, sh, until
from timeward import TimewardError
from timeward.client.starts import new_start
from timeward.core.journal import Verdict
from timeward.core.placement import shared_placement
from timeward.core.protocol import RUN_WORKFLOW
from timeward.testkit import call
from timeward.worker.server import start_server
from timeward.workflows.payloads import pack

OLD, NEW = "a" * 32, "b" * 32
TOOLS = {"fail": sh('echo "$1 tangerine"; exit 1', "{text}", parameters={"text": None})}
SCRIPT = [call("fail", text="tangerine"), call("fail", text="tangerine")]


async def stranger(kit):
    """Another local user: they reach the server, and have no key."""
    return await Client.connect(start_server(kit.home).address)


async def test_nothing_that_a_stranger_sends_runs_a_tool(project, kit):
    tools = {"drop": sh("echo ran >> log", effect="destructive"), "free": sh("echo free >> log")}
    agent = project.agent(tools, lambda request: (
        [call("free"), call("drop")] if len(request["messages"]) == 1 else "Done."
    ))  # fmt: skip
    other = await stranger(kit)
    placement = shared_placement(project.name)
    queue = placement.queue
    async with agent.worker():
        handle = await agent.start("Go.")
        [approval] = await pending(handle)
        await other.get_workflow_handle(handle.id).signal("verdict", pack(Verdict(approval.token, True, "stranger")))
        await handle.deny()
        assert (await handle.result()).receipts[-1].failure == "denied"
        first = (await other.get_workflow_handle(handle.id).fetch_history()).events[0]
        [signed] = first.workflow_execution_started_event_attributes.input.payloads
        assert json.loads(signed.data)["task"] == "Go."
        forged = pack(new_start(project.name, placement, task="Go."))
        for start, run in ((forged, project.id), (RawValue(signed), project.id), (RawValue(signed), handle.id)):
            with pytest.raises(WorkflowFailureError):
                await asyncio.wait_for(other.execute_workflow(RUN_WORKFLOW, start, id=run, task_queue=queue), 60)
    assert project.lines("log") == ["free"]


async def test_with_a_key_history_holds_no_plain_text_and_keys_rotate(project, kit, monkeypatch):
    monkeypatch.setenv("TIMEWARD_ENCRYPTION_KEY", OLD)
    agent = project.agent(TOOLS, SCRIPT)
    result = await agent.run("Peel the tangerine.")
    handle = (await stranger(kit)).get_workflow_handle(result.id)
    stored = b"".join(event.SerializeToString() for event in (await handle.fetch_history()).events)
    assert (result.stop_reason, b"tangerine" in stored, b"binary/encrypted" in stored) == ("model_error", False, True)
    assert result.receipts[0].failure == "tool_error"
    monkeypatch.setenv("TIMEWARD_ENCRYPTION_KEY", f"{NEW}, {OLD}")
    assert await agent.get(result.id).status() == result
    for key, problem in ((NEW, "key"), ("short", "32 characters")):
        monkeypatch.setenv("TIMEWARD_ENCRYPTION_KEY", key)
        with pytest.raises(TimewardError, match=problem):
            await agent.get(result.id).status()
    monkeypatch.setenv("TIMEWARD_ENCRYPTION_KEY", OLD)


async def test_the_codec_server_decodes_only_for_the_ui(project, kit, monkeypatch):
    monkeypatch.setenv("TIMEWARD_ENCRYPTION_KEY", OLD)
    result = await project.agent({}, ["Done."]).run("Peel the tangerine.")
    first = (await (await stranger(kit)).get_workflow_handle(result.id).fetch_history()).events[0]
    body = MessageToJson(first.workflow_execution_started_event_attributes.input)
    server, ui = project.start("codec-server"), start_server(kit.home).ui
    url = until(lambda: server.out).strip()
    answer = httpx2.post(f"{url}/decode", content=body, headers={"Origin": ui})
    assert b"tangerine" in Parse(answer.text, Payloads()).payloads[0].data
    assert httpx2.post(f"{url}/decode", content=body, headers={"Origin": "http://elsewhere.test"}).status_code == 403
    assert httpx2.post(f"{url.rpartition('/')[0]}/decode", content=body).status_code == 403


def test_a_configured_server_is_used_and_an_export_opens_without_the_key(project, kit, own_home):
    project.prepare(TOOLS, [SCRIPT[0], "Done."])
    (project.folder / "profile.toml").write_text(f'[profile.default]\naddress = "{start_server(kit.home).address}"\n')
    project.env |= {"TEMPORAL_CONFIG_FILE": str(project.folder / "profile.toml"), "TIMEWARD_ENCRYPTION_KEY": OLD}
    project.cli("run", "agent.yaml", "Go.", "--id", project.id)
    project.cli("export", project.id, "-o", "run.json")
    project.env.clear()
    assert project.cli("replay", "run.json", "--json").json["receipts"][0]["failure"] == "tool_error"
    assert not (own_home / "server").exists()
