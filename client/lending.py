"""Sharing what is costly to start between the callers that need it at the same time."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field


@dataclass
class _Loan[T]:
    value: T | None = None
    users: int = 0
    starting: asyncio.Lock = field(default_factory=asyncio.Lock)
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)


class Lender[T]:
    """Makes a thing for its first user, and closes it after its last. Each event loop has things of its own."""

    def __init__(self) -> None:
        self._loans: dict[tuple[asyncio.AbstractEventLoop, Hashable], _Loan[T]] = {}

    def everything(self) -> list[T]:
        return [loan.value for loan in list(self._loans.values()) if loan.value]

    def on_this_loop(self) -> list[T]:
        loop = asyncio.get_running_loop()
        return [loan.value for (its, _), loan in list(self._loans.items()) if its is loop and loan.value]

    @asynccontextmanager
    async def lend(self, key: Hashable, make: Callable[[], AbstractAsyncContextManager[T]]) -> AsyncGenerator[T]:
        key = (asyncio.get_running_loop(), key)
        loan = self._loans.setdefault(key, _Loan())
        loan.users += 1
        try:
            async with loan.starting:
                loan.value = loan.value or await loan.stack.enter_async_context(make())
            yield loan.value
        finally:
            loan.users -= 1
            if not loan.users:
                del self._loans[key]
                await loan.stack.aclose()
