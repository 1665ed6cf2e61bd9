"""`timeward worker`, except that a run named `…-before-N` or `…-after-N` is held at its Nth activity.

It touches `held/RUN` and waits for the file `go`. So a test can act on a run at any await of its workflow.
"""

import asyncio
from pathlib import Path

from temporalio import activity

from timeward.cli.main import main
from timeward.worker.dispatch import Dispatch


async def hold(when, request):
    run = activity.info().workflow_id
    if run.endswith(f"-{when}-{request.number}") and not Path("go").exists():
        Path("held", run).touch()
        while not Path("go").exists():
            await asyncio.sleep(0.05)


def held(method, applies):
    async def between_holds(self, request, *arguments):
        if applies(request):
            await hold("before", request)
        result = await method(self, request, *arguments)
        if applies(request):
            await hold("after", request)
        return result

    return between_holds


Dispatch._observe = held(Dispatch._observe, lambda request: request.work is None)
Dispatch._other_work = held(Dispatch._other_work, lambda request: True)
Dispatch._respond = held(Dispatch._respond, lambda request: True)
main()
