"""An agent inside a FastAPI service: a shared pool, the signed-in user as context, and approvals over HTTP.

DATABASE_URL=postgresql://… uvicorn refund_service:app
"""

import os
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException
from psycopg_pool import AsyncConnectionPool

from timeward import Agent, TimewardError, ToolContext, ToolError, tool


@tool("api_call", effect="destructive", isolation="inline", approval=lambda amount: amount > 100)
async def refund(order: int, amount: int, call: ToolContext) -> str:
    """Refund an amount on one of the customer's orders."""
    async with call.deps.connection() as database:
        changed = await database.execute(
            "UPDATE orders SET refunded = refunded + %s WHERE id = %s AND customer = %s",
            (amount, order, call.context["user"]),
        )
    if not changed.rowcount:
        raise ToolError("This customer has no such order.")
    return f"Refunded {amount}."


agent = Agent([refund], name="refunds", system="You help a customer with refunds.")


@asynccontextmanager
async def lifespan(_):
    async with AsyncConnectionPool(os.environ["DATABASE_URL"], open=False) as pool, agent.worker(deps=pool):
        yield


app = FastAPI(lifespan=lifespan)


def signed_in(x_user: Annotated[str, Header()]) -> str:
    """Your own authentication goes here. This one trusts a proxy's header."""
    return x_user


def staff(user: Annotated[str, Depends(signed_in)]) -> str:
    if not user.startswith("staff-"):
        raise HTTPException(403)
    return user


@app.post("/requests")
async def ask(text: Annotated[str, Body(embed=True)], user: Annotated[str, Depends(signed_in)]):
    return {"id": (await agent.start(text, context={"user": user})).id}


@app.get("/requests/{id}", dependencies=[Depends(staff)])
async def status(id: str):
    return (await agent.get(id).status()).to_dict()


@app.post("/requests/{id}/approve/{call}")
async def approve(id: str, call: str, user: Annotated[str, Depends(staff)]):
    try:
        await agent.get(id).approve(call, by=user)
    except TimewardError as error:
        raise HTTPException(409, str(error)) from None
