"""A conversation that outlasts its process: `python chat.py MESSAGE` prints an ID, to put after the next message."""

import asyncio
import sys

from timeward import Agent


async def main(message, id=None):
    agent = Agent(name="chat")
    result = await (agent.resume(id, message) if id else agent.run(message))
    print(f"{result.output}\n{result.id}")


asyncio.run(main(*sys.argv[1:]))
