"""What a chat's turn costs, early and late."""

import asyncio
import statistics
import time

from rig import table

from timeward import Agent, Runs
from timeward.client.chat import Chat
from timeward.testkit import Kit

TURNS = 200
COMPARED = 20


def chat(rig):
    with Kit(rig.home) as kit:
        agent = kit.agent(Agent(name="chat"), lambda _: "A sentence of an answer. " * 40)
        kit.model.keeps_requests = False
        early_ms, late_ms, sizes = asyncio.run(_talk(agent))
    early_kb = statistics.mean(sizes[1 : COMPARED + 1]) / 1000
    return table(
        ("", f"turns 2 to {COMPARED + 1}", f"the {COMPARED} after turn {TURNS}", "ratio"),
        _row("ms a turn, median", statistics.median(early_ms), statistics.median(late_ms)),
        _row("KB of payloads a turn, median", *(statistics.median(part) / 1000 for part in _ends(sizes))),
        _row("KB a turn, mean; on the right, of all turns", early_kb, statistics.mean(sizes) / 1000),
    )


def _ends(sizes):
    return sizes[1 : COMPARED + 1], sizes[-COMPARED:]


def _row(what, early, late):
    return what, f"{early:.1f}", f"{late:.1f}", f"{late / early:.2f}x"


async def _talk(agent):
    """A long chat and a new one take turns, so that both meet the same machine."""
    async with Chat.open(agent, "long") as long:
        new = Chat(agent, "new")
        for _ in range(TURNS):
            await _turn(long)
        await _turn(new)
        pairs = [(await _turn(new), await _turn(long)) for _ in range(COMPARED)]
    record = await Runs.on(agent.hosting).read("long")
    return *zip(*pairs, strict=True), [execution.size for execution in record.executions]


async def _turn(chat):
    began = time.perf_counter()
    result = await chat.say("A question of ordinary length, as a person would type it?", lambda _: None)
    assert result.stop_reason == "end_turn", result.error
    return 1000 * (time.perf_counter() - began)
