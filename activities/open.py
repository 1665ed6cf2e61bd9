"""Opening a run: the agent that it is to have, and the conversation that an execution starts from."""

import os
from dataclasses import dataclass, replace
from time import time, time_ns

from temporalio import activity

from ..config.definition import Definition
from ..config.family import family_terms, label_of
from ..core.conversation import Conversation
from ..core.errors import TimewardError
from ..core.manifest import WAITING_KINDS, server_of
from ..core.messages import CHARS_PER_TOKEN, open_calls
from ..core.protocol import Open, Opening, Reopen
from ..core.revision import (
    FamilyTerms,
    Terms,
    changes_between,
    held_to,
    stricter,
    stricter_family,
    stricter_than_file,
    with_tools_of,
)
from ..history.read import read_run, read_tail
from ..history.record import RunRecord
from ..workflows.lifecycle import BORROW_MS
from ..workflows.model import FREE_WAIT_MS
from ..workflows.page import TASK_CHARS
from .deploy import Deployment
from .tools.toolbox import Toolbox

_COPIED_BYTES_A_TURN = 2000
"""A chat copies its conversation only so often that a turn's share of the copy stays below this."""


@dataclass(frozen=True, kw_only=True)
class Opener:
    """Opens runs of one agent on one worker."""

    definition: Definition
    root: Definition
    """The worker's agent, of which `definition` may be a sub-agent."""
    toolbox: Toolbox
    deployment: Deployment
    indexed: bool
    sealed: bool
    heartbeat_ms: int
    retention_ms: int

    async def open(self, work: Open) -> tuple[Opening, Conversation]:
        """Begin an execution, or a redrive."""
        project = self.deployment.revision.project
        if project and project.is_neighbour_of(work.project):
            raise TimewardError(
                f'a worker of another project on this host, whose agent is also "{self.definition.name}", took this '
                "run; set agent.name in each, and resume it"
            )
        if not (origin := work.origin):
            # A redrive has terms, and no model.
            own = await self._own(work.tool_queue, "" if work.terms else None)
            by_caller = work.family_terms.get(label_of(self.definition, self.root), {})
            terms = work.terms if self.definition is self.root else stricter(work.terms, by_caller)
            opening = _named(own) if self._is_named(work.loosen) else _held(own, terms, work.family_terms)
            return opening, Conversation()
        if work.imported:
            return await self._from_export(work)
        record = await read_run(activity.client(), origin.run, origin.execution, whole=False, before_step=origin.step)
        if not record.opening and (original := record.forked_from):
            # A fork that stopped before it had copied its conversation.
            return await self.open(replace(work, origin=original))
        opening = await self._following(work, record.opening)
        conversation = record.conversation.copy()
        changed = _prepare(conversation, work, record, opening)
        opening = replace(opening, task=record.task[: 8 * TASK_CHARS])
        if not changed and self._may_borrow(work, record):
            return replace(opening, task=opening.task[:TASK_CHARS], borrowed=True), conversation
        opening = replace(
            opening,
            messages=list(conversation.messages),
            user_messages=conversation.user_messages,
            unreadable=conversation.unreadable if open_calls(conversation.messages) else {},
        )
        return opening, conversation

    async def reopen(self, work: Reopen, current: Opening) -> Opening | None:
        """Give a run this worker's tools in the middle of an execution. None if it is to keep its own."""
        if self.deployment.revision.is_foreign_to(current.revision):
            return None
        if work.loosen and not self._is_named(work.loosen):
            return None
        if work.only_if_newer and not await self.deployment.supersedes(current):
            return None
        own = await self._own(current.tool_queue, current.manifest.surroundings)
        # A server that is down just now has not lost its tools.
        kept = {name: spec for name, spec in current.manifest.tools.items() if server_of(name) in own.problems}
        said = {server: text for server, text in current.manifest.instructions.items() if server in own.problems}
        theirs = replace(own.manifest, tools=kept | own.manifest.tools, instructions=said | own.manifest.instructions)
        manifest = with_tools_of(current.manifest, theirs)
        problems = {name: problem for name, problem in own.problems.items() if name not in map(server_of, kept)}
        return _succeeding(replace(own, manifest=manifest, problems=problems), current, loosened=bool(work.loosen))

    async def _from_export(self, work: Open) -> tuple[Opening, Conversation]:
        """Begin a fork whose original came with its input."""
        info = activity.info()
        execution = await read_tail(activity.client(), info.workflow_id or "", info.workflow_run_id or "", None)
        earlier = execution.imported
        assert earlier
        conversation = Conversation(earlier.messages, earlier.user_messages)
        conversation.drop_thinking()
        opening = replace(
            await self._following(work, earlier),
            task=earlier.task,
            messages=list(conversation.messages),
            user_messages=conversation.user_messages,
        )
        return opening, conversation

    async def _own(self, bound_to: str | None, surroundings: str | None = None) -> Opening:
        """The agent as this worker has it, in the surroundings that the run has recorded, or else in today's."""
        surroundings = await self.toolbox.surroundings() if surroundings is None else surroundings
        discovery = await self.toolbox.discover()
        listings = discovery.listings
        specs = {name: tool.spec for listing in listings.values() for name, tool in listing.tools.items()}
        instructions = {server: listing.instructions for server, listing in listings.items() if listing.instructions}
        manifest = self.definition.manifest
        return Opening(
            manifest=replace(
                manifest, tools=manifest.tools | specs, instructions=instructions, surroundings=surroundings
            ),
            revision=self.deployment.revision,
            revision_queue=self.deployment.revision_queue(bound_to),
            tool_queue=self.deployment.tool_queue(bound_to),
            indexed=self.indexed,
            sealed=self.sealed,
            heartbeat_ms=self.heartbeat_ms,
            family_terms=family_terms(self.root) if self.definition.agents else {},
            problems=discovery.problems,
            left_out={name: why for listing in listings.values() for name, why in listing.left_out.items()},
            listed_at=time_ns() // 1_000_000 if self.definition.file.mcp else 0,
        )

    async def _following(self, work: Open, earlier: Opening | None) -> Opening:
        """The agent for an execution that follows another."""
        if not earlier:
            return await self._own(work.tool_queue)
        as_it_was = Opening(
            manifest=earlier.manifest,
            revision=earlier.revision,
            revision_queue=earlier.revision_queue,
            tool_queue=earlier.tool_queue,
            family_terms=earlier.family_terms,
            absent_terms=earlier.absent_terms,
            listed_at=earlier.listed_at,
            indexed=self.indexed,
            sealed=self.sealed,
            heartbeat_ms=self.heartbeat_ms,
        )
        if work.rollover:
            return as_it_was
        is_fork = bool(work.origin and work.origin.step)
        surroundings = earlier.manifest.surroundings
        loosened = self._is_named(work.loosen)
        same = self.deployment.revision.digest == earlier.revision.digest
        among_others = self.deployment.queue and not is_fork
        if among_others and not (same or loosened or await self.deployment.supersedes(earlier)):
            # A rolling deploy is under way, and this worker is one of the old.
            manifest = replace(self.definition.manifest, surroundings=surroundings)
            return replace(as_it_was, manifest=with_tools_of(manifest, earlier.manifest))
        has_moved = is_fork and f"Workspace: {os.path.abspath(self.definition.workspace)}\n" not in surroundings
        own = await self._own(None if is_fork else earlier.tool_queue, None if has_moved else surroundings)
        return _succeeding(own, earlier, loosened=loosened)

    def _is_named(self, revision: str | None) -> bool:
        """Whether an operator has named the very file that this worker has."""
        return revision == self.deployment.revision.digest

    def _may_borrow(self, work: Open, record: RunRecord) -> bool:
        """Whether a chat's next turn can do without a copy of the conversation, so that its cost does not grow."""
        if not work.with_message or record.stop_reason != "end_turn":
            return False
        copy_is_dear = record.conversation.tokens * CHARS_PER_TOKEN > (record.borrowers + 1) * _COPIED_BYTES_A_TURN
        last_copy_is_recent = time() * 1000 - record.copied_at < BORROW_MS
        # The executions that hold the conversation must outlast the longest wait in which this one cannot copy it.
        manifests = [member.manifest for member in self.definition.family]
        tools = [tool for one in manifests for tool in one.tools.values()]
        waits = [FREE_WAIT_MS, *(gate.timeout_ms for tool in tools for gate in tool.gates)]
        waits += [tool.policy.limits.soft_ms for tool in tools if tool.kind in WAITING_KINDS]
        longest_ms = 2 * BORROW_MS + self.definition.manifest.task_timeout_ms + max(waits)
        return copy_is_dear and last_copy_is_recent and 2 * longest_ms < self.retention_ms


def _succeeding(own: Opening, earlier: Opening, *, loosened: bool) -> Opening:
    """This worker's agent, for a run that had another before."""
    terms = earlier.absent_terms | {name: Terms.of(spec) for name, spec in earlier.manifest.tools.items()}
    held = _named(own) if loosened else _held(own, terms, earlier.family_terms)
    return replace(held, changes=changes_between(earlier.manifest, own.manifest))


def _named(own: Opening) -> Opening:
    """This worker's agent, as the one that an operator has just named. Only a later deploy is newer than that."""
    return replace(own, revision=replace(own.revision, changed_at=round(time() * 1000)))


def _held(own: Opening, terms: dict[str, Terms], of_family: FamilyTerms) -> Opening:
    """This worker's agent, under the given terms wherever those are stricter."""
    own = replace(own, family_terms=stricter_family(of_family, own.family_terms))
    manifest = held_to(own.manifest, terms)
    absent = {name: its for name, its in terms.items() if name not in manifest.tools}
    return replace(own, manifest=manifest, absent_terms=absent, notice=stricter_than_file(manifest, own.manifest))


def _prepare(conversation: Conversation, work: Open, record: RunRecord, opening: Opening) -> bool:
    """Take out of a conversation what the model would not accept now. Returns whether that may have changed it."""
    if work.rollover or not record.opening:
        return False
    refused = work.with_message and record.stop_reason == "refusal"
    if refused:
        # Sent again, it would have the new message refused too.
        conversation.unsay()
    new_prefix = record.opening.manifest.prefix != opening.manifest.prefix or record.state.model > 0
    if new_prefix:
        conversation.drop_thinking()
    return refused or new_prefix
