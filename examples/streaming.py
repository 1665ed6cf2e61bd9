"""Show a run as it happens."""

import asyncio

from timeward import Agent, bash


async def main():
    async for event in Agent([bash]).stream("How much disk space is free?"):
        match event.type:
            case "text":
                print(event.text, end="", flush=True)
            case "retract":
                print(" [that reply was cut off, and is tried again]")
            case "attempt" if event.attempt.role == "call":
                print(f"\n$ {event.attempt.call.input.get('command')}")
            case "end":
                print(f"\n{event.result.stop_reason}")


asyncio.run(main())
