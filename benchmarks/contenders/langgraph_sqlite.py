"""LangGraph's prebuilt agent, with a SQLite checkpoint before each step goes on. Its tools have no timeout."""

import asyncio

import job
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


async def main():
    async with AsyncSqliteSaver.from_conn_string("store.sqlite") as saver:
        agent = create_agent(f"anthropic:{job.MODEL}", [job.work], checkpointer=saver)

        def invoke(name, state):
            config = {"configurable": {"thread_id": name}, "recursion_limit": job.NO_LIMIT}
            return agent.ainvoke(state, config, durability="sync")

        await job.take_orders(
            lambda name, task: invoke(name, {"messages": [("user", task)]}), lambda name, _: invoke(name, None)
        )


asyncio.run(main())
