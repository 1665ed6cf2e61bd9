"""A run's events from another process: decisions from its history, live output from its heartbeats."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from temporalio.client import Client
from temporalio.service import RPCError

from ..core.events import Event, events_of
from ..core.outcome import Outcome
from ..core.protocol import Attempt, Pulse, Request
from ..workflows.payloads import unpack
from .events import Facts, codec_for
from .reader import ride_out

Peek = Callable[[str, str], Pulse | None]
"""Gives an activity's pulse at once, if it runs in this process."""
_ASK_SERVER_S = 0.25
_PEEK_S = 0.02


class _Shown:
    """What has been told of one attempt."""

    def __init__(self, run: str, attempt: Attempt, publish: Callable[[Event], None]) -> None:
        self._run, self._attempt, self._publish = run, attempt, publish
        self._chars, self._line, self._signals = 0, "", list[str]()

    def pulse(self, pulse: Pulse) -> None:
        if self._attempt.role == "model":
            if pulse.offset <= self._chars < pulse.offset + len(pulse.output):
                self._publish(Event("text", self._run, pulse.output[self._chars - pulse.offset :], self._attempt))
                self._chars = pulse.offset + len(pulse.output)
        elif pulse.output != self._line:
            self._line = pulse.output
            self._publish(Event("output", self._run, pulse.output, self._attempt))
        for signal in pulse.signals:
            if signal not in self._signals:
                self._signals.append(signal)
                self._publish(Event("signal", self._run, signal, self._attempt))

    def end(self, outcome: Outcome | None) -> None:
        if outcome and outcome.signal:
            self.pulse(Pulse(output=self._line, signals=(outcome.signal,)))
        if self._attempt.role == "model" and outcome and outcome.reply and outcome.reply.stop != "cut_off":
            self.pulse(Pulse(output=outcome.reply.text))
            self._publish(Event("reply", self._run, outcome.reply.text, self._attempt))
        elif self._chars:
            self._publish(Event("retract", self._run, attempt=self._attempt))


async def follow(client: Client, run: str, publish: Callable[[Event], None], peek: Peek | None = None) -> None:
    """From the start of the run's current execution to its end, sub-agents included."""
    running: dict[str, _Shown] = {}
    tasks = [asyncio.create_task(_take_pulses(client, run, running, peek))]
    execution = None
    try:
        while True:
            facts, seen = Facts(codec_for(client, run)), 0
            while not facts.closed:
                try:
                    async for event in client.get_workflow_handle(run, run_id=execution).fetch_history_events(
                        wait_new_event=True
                    ):
                        if event.event_id > seen:
                            seen, children = event.event_id, len(facts.children)
                            _tell(run, facts, await facts.take(event), running, publish)
                            tasks += [
                                asyncio.create_task(follow(client, c, publish, peek)) for c in facts.children[children:]
                            ]
                except RPCError as error:
                    await ride_out(error, run)
            if not (execution := facts.successor):
                break
        if tasks[1:]:
            await asyncio.wait(tasks[1:], timeout=2)
    finally:
        for task in tasks:
            task.cancel()


def _tell(
    run: str,
    facts: Facts,
    taken: Request | Outcome | None,
    running: dict[str, _Shown],
    publish: Callable[[Event], None],
) -> None:
    if isinstance(taken, Request):
        for event in events_of(run, taken):
            publish(event)
            if event.attempt:
                running[taken.activity] = _Shown(run, event.attempt, publish)
        return
    still_open = {activity for activity, _, _ in facts.open_activities.values()}
    for activity in running.keys() - still_open:
        running.pop(activity).end(taken)


async def _take_pulses(client: Client, run: str, running: dict[str, _Shown], peek: Peek | None) -> None:
    codec, asked = codec_for(client, run), monotonic()
    while True:
        await asyncio.sleep(_PEEK_S if peek else _ASK_SERVER_S)
        elsewhere: dict[str, _Shown] = {}
        for activity, shown in running.items():
            shown.pulse(pulse) if (pulse := peek and peek(run, activity)) else elsewhere.update({activity: shown})
        if not elsewhere or monotonic() - asked < _ASK_SERVER_S * 0.9:
            continue
        asked = monotonic()
        with suppress(RPCError, ValueError):
            for pending in (await client.get_workflow_handle(run).describe()).raw_description.pending_activities:
                payloads = pending.heartbeat_details.payloads
                if payloads and (shown := elsewhere.get(pending.activity_id)):
                    pulse = unpack(Pulse, (await codec.decode(payloads))[0] if codec else payloads[0])
                    if running.get(pending.activity_id) is shown:
                        shown.pulse(pulse)
