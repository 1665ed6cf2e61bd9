"""Reading many streams at once. To wake for each token costs more than to parse it, so busy workers read in bursts."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable
from time import monotonic

_UNPACED_STREAMS = 8
_PAUSE_FOR_EACH_S = 0.005
_LONGEST_PAUSE_S = 0.3
_QUICK_REPLY_S = 0.5
"""A reply that is over by then is never held up."""
_HAD_TO_WAIT_S = 0.002

_streams: set[object] = set()


async def paced[T](events: AsyncIterable[T]) -> AsyncGenerator[T]:
    """The same events. Whenever it has caught up with the server, it lets some gather."""
    token = object()
    _streams.add(token)
    began = asked = monotonic()
    try:
        async for event in events:
            now = monotonic()
            yield event
            if len(_streams) > _UNPACED_STREAMS and now - asked > _HAD_TO_WAIT_S and now - began > _QUICK_REPLY_S:
                await asyncio.sleep(min(_LONGEST_PAUSE_S, len(_streams) * _PAUSE_FOR_EACH_S))
            asked = monotonic()
    finally:
        _streams.discard(token)
