"""The person in the chaos run, who starts runs, answers approvals, cancels calls and redrives dead letters."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

from temporalio.service import RPCError

from timeward import TimewardError
from timeward.core.messages import open_calls

STUCK_AFTER_S = 400


async def despite_outages(work):
    while True:
        try:
            return await work()
        except RPCError:
            await asyncio.sleep(1)


class Operator:
    def __init__(self, runs, seed):
        self._runs = runs
        self._seed = seed
        self.approved = set()
        self.cancelled = set()
        """Both hold calls as the ledger names them."""
        self.dead_letters = []
        self.deeds = Counter()

    async def see_through(self, run):
        """Returns the run's record, or None if it is lost or stuck."""
        with suppress(TimeoutError):
            async with asyncio.timeout(STUCK_AFTER_S):
                await despite_outages(lambda: self._runs.start("chaos", run, id=run))
                while (record := await despite_outages(lambda: self._runs.read(run))).running:
                    with suppress(RPCError, TimewardError):
                        await self._act_on(record)
                    await asyncio.sleep(1)
                for dead_letter in record.dead_letters:
                    await self._redrive(dead_letter)
                return record
        return None

    async def _act_on(self, record):
        name = f"{record.id} {record.state.step}"
        luck = random.Random(f"{self._seed} {name}").random()
        for approval in record.pending_approvals:
            if luck < 0.7:
                self.approved.add(name)
            await self._runs.decide(record.id, approval, approved=luck < 0.7)
            self.deeds["approve" if luck < 0.7 else "deny"] += 1
        for call in open_calls(record.conversation.messages):
            if luck < 0.2 and name not in self.cancelled | self.approved:
                self.cancelled.add(name)
                await self._runs.cancel_call(record.id, call.id)
                self.deeds["cancel a call"] += 1

    async def _redrive(self, entry):
        try:
            await despite_outages(lambda: self._runs.redrive(entry))
            self.deeds["redrive"] += 1
        except TimewardError:
            self.deeds["redrive, refused"] += 1
        self.dead_letters.append(await despite_outages(lambda: self._runs.dead_letter(entry)))
