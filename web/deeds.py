"""What the buttons do. A button acts only on what its page showed, and only once."""

import asyncio
from dataclasses import dataclass
from time import monotonic
from typing import Literal

from temporalio.service import RPCError

from ..client.detached import redrive_detached, resume_detached
from ..client.runs import Runs
from ..core.errors import TimewardError

Verb = Literal["approve", "deny", "answer", "redrive", "discard", "resume", "fork"]
_PATIENCE_S = 8
_SHOWN_S = 120
_CHANGED = "it has changed since the page showed it, so nothing was done"


@dataclass(frozen=True)
class Press:
    """A form, as it was sent."""

    verb: Verb
    id: str
    """Of a run or a dead letter."""
    seen: str
    """An approval's token, the number of a dead letter's redrives, or a run's execution."""
    text: str = ""


@dataclass
class Deed:
    """What has come of a press."""

    id: str
    account: str
    failed: bool = False
    ended_at: float | None = None


class Deeds:
    """Carries presses out, and remembers the recent ones."""

    def __init__(self, runs: Runs, by: str) -> None:
        self.by = by
        self._runs = runs
        self._recent: dict[tuple[str, str], tuple[Press, Deed, asyncio.Task[None]]] = {}
        """By what they act on."""

    @property
    def recent(self) -> list[Deed]:
        """Newest first."""
        for key, (_, deed, _) in list(self._recent.items()):
            if deed.ended_at and monotonic() - deed.ended_at > _SHOWN_S:
                del self._recent[key]
        return [deed for _, deed, _ in reversed(self._recent.values())]

    async def do(self, press: Press) -> None:
        """Return once it is done, or has taken a while. A second press waits for the first."""
        key = (press.id, press.seen)
        earlier, deed, task = self._recent.get(key) or (None, None, None)
        is_new = not deed or (deed.ended_at and (deed.failed or earlier != press))
        if deed and earlier and not deed.ended_at and earlier != press:
            deed.account = f"{earlier.verb} is still under way, so {press.verb} was not done"
        if is_new or not task:
            deed = Deed(press.id, f"{press.verb} is under way; reload to see how it ends")
            task = asyncio.create_task(self._carry_out(press, deed))
            self._recent.pop(key, None)
            self._recent[key] = (press, deed, task)
        await asyncio.wait([task], timeout=_PATIENCE_S)

    async def _carry_out(self, press: Press, deed: Deed) -> None:
        try:
            deed.account = await self._act(press)
        except (TimewardError, RPCError) as error:
            deed.account = str(error)
            deed.failed = True
        finally:
            deed.ended_at = monotonic()

    async def _act(self, press: Press) -> str:
        match press.verb:
            case "approve" | "deny" | "answer":
                return await self._reply(press)
            case "redrive" | "discard":
                return await self._settle(press)
            case "resume" | "fork":
                return await self._resume(press)

    async def _reply(self, press: Press) -> str:
        pending = (await self._runs.read(press.id, whole=False)).pending_approvals
        if not (approval := next((one for one in pending if one.token == press.seen), None)):
            raise TimewardError("that call no longer waits for a person, so nothing was done")
        if press.verb == "answer":
            await self._runs.answer(press.id, press.text, approval, by=self.by)
            return "answered"
        approved = press.verb == "approve"
        await self._runs.decide(press.id, approval, approved=approved, by=self.by, note=press.text)
        return f"{'approved' if approved else 'denied'} {approval.tool}"

    async def _settle(self, press: Press) -> str:
        if str((await self._runs.read(press.id)).endings) != press.seen:
            raise TimewardError(_CHANGED)
        if press.verb == "discard":
            return (await self._runs.discard(press.id, press.text, by=self.by)).status
        await redrive_detached(press.id, self.by)
        after = await self._runs.dead_letter(press.id)
        if after.status == "open":
            raise TimewardError(f"failed again, and stays open: {after.error}")
        return after.status

    async def _resume(self, press: Press) -> str:
        if (await self._runs.read(press.id, whole=False)).last.id != press.seen:
            raise TimewardError(_CHANGED)
        run_id = await resume_detached(press.id, press.text.strip() or None, repeat_writes=press.verb == "fork")
        return "resumed" if run_id == press.id else f"goes on as {run_id}"
