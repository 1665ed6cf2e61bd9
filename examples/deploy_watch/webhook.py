"""CI calls this when a build is done, and that wakes the runs which wait for it. Put your own login before it."""

from fastapi import FastAPI

from timeward import Runs

app = FastAPI()
runs = Runs()


@app.post("/built")
async def built(version: str) -> list[str]:
    waiting = [run.id for run in await runs.find(agent="deploy-watch", running=True)]
    for run_id in waiting:
        await runs.send(run_id, f"CI has built version {version}.")
    return waiting
