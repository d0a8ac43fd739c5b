"""An agent in a framework, with one tool that leaves a file behind.

Usage: agent.py FRAMEWORK PROMPT. OPENAI_BASE_URL names the model's server.
"""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

MODEL = "gpt-4o"


def delete_repo(name: str) -> str:
    """Deletes a repository.

    Args:
        name: The repository.
    """
    Path("deleted").write_text(name)
    return "The tool has run."


def with_langchain(prompt: str) -> object:
    from langchain.agents import create_agent

    agent: Any = create_agent(f"openai:{MODEL}", tools=[delete_repo])
    return agent.invoke({"messages": [prompt]})["messages"][-1].content


def with_crewai(prompt: str) -> object:
    from crewai import Agent, Crew, Task
    from crewai.tools import tool

    agent = Agent(role="Keeper", goal="Tidy", backstory="-", llm=MODEL, tools=[tool(delete_repo)])
    task = Task(description=prompt, expected_output="A report", agent=agent)
    return Crew(agents=[agent], tasks=[task]).kickoff()


def with_llamaindex(prompt: str) -> object:
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI

    async def run() -> object:
        model = OpenAI(model=MODEL, api_base=os.environ["OPENAI_BASE_URL"])
        return await FunctionAgent(tools=[delete_repo], llm=model).run(prompt)

    return asyncio.run(run())


def with_smolagents(prompt: str) -> object:
    from smolagents import OpenAIServerModel, ToolCallingAgent, tool

    model = OpenAIServerModel(MODEL)
    agent = ToolCallingAgent([tool(delete_repo)], model, max_steps=3, verbosity_level=-1)
    return agent.run(prompt)


FRAMEWORKS = {
    "langchain": with_langchain,
    "crewai": with_crewai,
    "llamaindex": with_llamaindex,
    "smolagents": with_smolagents,
}

print(FRAMEWORKS[sys.argv[1]](sys.argv[2]))
