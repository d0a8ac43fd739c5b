"""Asks the scripted model through a vendor's SDK, in each way that the SDK has.

Usage: ask.py SDK PROMPT...  Prints a line of JSON for each way and prompt.
"""

import json
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol

URL = "http://127.0.0.1:4010"
KEY = "not-a-real-key"
MODEL = "claude-haiku-4-5"

# The way, the text, and each call's name and arguments.
Answer = tuple[str, str, list[tuple[str, Any]]]


class ChatMessage(Protocol):
    content: str
    tool_calls: list[Any] | None


def with_anthropic(prompt: str) -> Iterator[Answer]:
    import anthropic

    def read(way: str, message: anthropic.types.Message) -> Answer:
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        if (message.stop_reason == "tool_use") != bool(calls):
            raise ValueError(message.stop_reason)
        return way, text, calls

    client = anthropic.Anthropic(base_url=URL, api_key=KEY)
    messages: Any = [{"role": "user", "content": prompt}]
    yield read("whole", client.messages.create(model=MODEL, max_tokens=99, messages=messages))
    with client.messages.stream(model=MODEL, max_tokens=99, messages=messages) as stream:
        yield read("stream", stream.get_final_message())


def read_chat(way: str, message: ChatMessage) -> Answer:
    functions = [call.function for call in message.tool_calls or []]
    return way, message.content, [(it.name, json.loads(it.arguments)) for it in functions]


def with_openai(prompt: str) -> Iterator[Answer]:
    import openai

    def read(way: str, response: openai.types.responses.Response) -> Answer:
        calls = [item for item in response.output if item.type == "function_call"]
        return way, response.output_text, [(it.name, json.loads(it.arguments)) for it in calls]

    client = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY)
    messages: Any = [{"role": "user", "content": prompt}]
    whole = client.chat.completions.create(model=MODEL, messages=messages)
    yield read_chat("chat", whole.choices[0].message)
    with client.chat.completions.stream(model=MODEL, messages=messages) as chunks:
        yield read_chat("chat stream", chunks.get_final_completion().choices[0].message)
    yield read("responses", client.responses.create(model=MODEL, input=prompt))
    with client.responses.stream(model=MODEL, input=prompt) as events:
        list(events)
        yield read("responses stream", events.get_final_response())


def with_gemini(prompt: str) -> Iterator[Answer]:
    from google import genai

    def read(way: str, chunks: list[Any]) -> Answer:
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        calls = [part.function_call for part in parts if part.function_call]
        return way, "".join(part.text or "" for part in parts), [(it.name, it.args) for it in calls]

    client = genai.Client(api_key=KEY, http_options={"base_url": URL})
    yield read("whole", [client.models.generate_content(model=MODEL, contents=prompt)])
    yield read("stream", list(client.models.generate_content_stream(model=MODEL, contents=prompt)))


def with_bedrock(prompt: str) -> Iterator[Answer]:
    import boto3

    def read(way: str, events: list[Any], piece: Callable[[Any], str | None]) -> Answer:
        text, calls = "", []
        for event in events:
            tool = event.get("start", {}).get("toolUse") or event.get("content_block", {})
            delta = event.get("delta", {})
            text += delta.get("text", "")
            if "name" in tool:
                calls.append([tool["name"], ""])
            elif more := piece(delta):
                calls[-1][1] += more
        return way, text, [(name, json.loads(arguments)) for name, arguments in calls]

    def read_whole(way: str, blocks: list[Any]) -> Answer:
        tools = [block.get("toolUse", block) for block in blocks]
        calls = [(tool["name"], tool["input"]) for tool in tools if "name" in tool]
        return way, "".join(block.get("text", "") for block in blocks), calls

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY}
    client = boto3.client("bedrock-runtime", region_name="us-east-1", endpoint_url=URL, **keys)
    model = f"us.anthropic.{MODEL}-20251001-v1:0"
    messages = [{"role": "user", "content": [{"text": prompt}]}]
    whole = client.converse(modelId=model, messages=messages)
    yield read_whole("converse", whole["output"]["message"]["content"])
    stream = client.converse_stream(modelId=model, messages=messages)["stream"]
    events = [body for event in stream for body in event.values()]
    yield read("converse stream", events, lambda delta: delta.get("toolUse", {}).get("input"))
    body = json.dumps({"messages": [{"role": "user", "content": prompt}]})
    whole = json.load(client.invoke_model(modelId=model, body=body)["body"])
    yield read_whole("invoke", whole["content"])
    stream = client.invoke_model_with_response_stream(modelId=model, body=body)["body"]
    events = [json.loads(event["chunk"]["bytes"]) for event in stream]
    yield read("invoke stream", events, lambda delta: delta.get("partial_json"))


def with_mistral(prompt: str) -> Iterator[Answer]:
    from mistralai.client import Mistral

    client = Mistral(server_url=f"{URL}/mistral", api_key=KEY)
    messages: Any = [{"role": "user", "content": prompt}]
    yield read_chat(
        "whole", client.chat.complete(model=MODEL, messages=messages).choices[0].message
    )
    events = client.chat.stream(model=MODEL, messages=messages)
    parts = [read_chat("stream", event.data.choices[0].delta) for event in events]
    yield "stream", "".join(it[1] or "" for it in parts), [call for it in parts for call in it[2]]


SDKS = {
    "anthropic": with_anthropic,
    "openai": with_openai,
    "gemini": with_gemini,
    "bedrock": with_bedrock,
    "mistral": with_mistral,
}

for prompt in sys.argv[2:]:
    for way, text, calls in SDKS[sys.argv[1]](prompt):
        print(json.dumps({"prompt": prompt, "way": way, "text": text, "calls": calls}))
