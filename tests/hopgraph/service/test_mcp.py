"""The MCP tools, through the SDK's client."""

import asyncio
import json
import os
from unittest import mock

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

import hopgraph
from hopgraph.service.backend import Backend
from hopgraph.service.schemas import AskResponse
from hopgraph.service.tools import create_mcp_server
from tests.formats.store import PASSAGE
from tests.helpers import COMMAND, write_file
from tests.hopgraph.service.helpers import (
    AUTHORIZATION,
    CORPUS_QUESTION,
    KB_QUESTION,
    NUMERIC_QUESTION,
    RUNS,
    TOKEN,
    run_server,
)


def call_tools(server, *calls, **options):
    """Return the tools of `server` by name, followed by the result of each `(name, arguments)` in `calls`."""

    async def run_session():
        async with Client(server, **options) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            return tools, *[await client.call_tool(*call) for call in calls]

    return asyncio.run(run_session())


def create_server(answerer):
    return create_mcp_server(Backend(answerer, 1))


def test_command_serves_tools_over_stdio(multihop):
    command = StdioServerParameters(command=COMMAND, args=["serve", str(RUNS / "chain"), "--mcp"], env=dict(os.environ))
    arguments = {"question": CORPUS_QUESTION}
    tools, answer, retrieval = call_tools(command, ("ask", arguments), ("retrieve", arguments | {"k": 2}))
    assert list(tools) == ["ask", "retrieve"] and tools["ask"].annotations.read_only_hint
    assert answer.structured_content["evidence"] == multihop.ask(CORPUS_QUESTION)["evidence"]
    assert json.loads(retrieval.content[0].text) == multihop.retrieve(CORPUS_QUESTION, 2)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_streamable_http_accepts_token(kb, mode):
    with run_server(kb, TOKEN, has_mcp=True) as client:
        http_client = httpx2.AsyncClient(headers=AUTHORIZATION, timeout=120, trust_env=False)
        transport = streamable_http_client(f"{client.url}/mcp", http_client=http_client)
        tools, answer = call_tools(transport, ("ask", {"question": KB_QUESTION}), mode=mode)
    assert list(tools["ask"].input_schema["properties"]) == ["question"]
    assert answer.structured_content == json.loads(json.dumps(kb.ask(KB_QUESTION)))


def test_numeric_tool_requires_text_as_context(numeric):
    calls = [("ask", {"question": NUMERIC_QUESTION, "context": context}) for context in (PASSAGE, "barn.txt", " ")]
    tools, answer, path_error, empty_error = call_tools(create_server(numeric), *calls)
    assert list(tools) == ["ask"] and tools["ask"].input_schema["required"] == ["question", "context"]
    assert answer.structured_content["score"] == numeric.ask(NUMERIC_QUESTION, PASSAGE)["score"]
    assert path_error.is_error and "opens no files" in path_error.content[0].text
    assert empty_error.is_error and "a passage takes" in empty_error.content[0].text


def test_long_lists_are_truncated_and_counted(kb):
    answer = kb.create_blank_answer("Who?") | {"answers": list(map(str, range(130)))}
    with mock.patch.object(kb, "iterate_answers", return_value=[answer]):
        _, result = call_tools(create_server(kb), ("ask", {"question": "Who?"}))
    assert result.structured_content == answer | {"answers": answer["answers"][:100], "omitted": {"answers": 30}}


TABLES = {
    "staff": "id,name,manager\n1,Ida Fenn,2\n2,Tom Roe,\n3,Bo Lind,2\n",
    "customers": "customer_id,name,country\n1,Alder,Peru\n2,Birch,Chile\n3,Cedar,Peru\n",
    "orders": "order_id,customer_id,orderDate,requiredDate,shippedDate\n"
    "10,1,1997-03-01,1997-03-09,1997-03-12\n11,1,1998-01-05,1998-01-20,1998-01-07\n"
    "12,2,1997-06-01,1997-06-09,1997-06-02\n",
    "products": "product_id,name,price\n1,Chai,18\n2,Tofu,24\n",
    "lines": "line_id,product,price,quantity\n1,1,18,2\n2,1,17,3\n3,2,24,1\n",
}


def test_agent_reads_schema_and_runs_programs_of_tool_description(tmp_path):
    files = [write_file(tmp_path / f"{name}.csv", content) for name, content in TABLES.items()]
    hopgraph.build("kb", kb=files, out=tmp_path / "data", workers=1, progress=False)
    server = create_server(hopgraph.load(tmp_path / "data"))
    tools, schema, retrieval, error = call_tools(
        server, ("describe_schema", {}), ("retrieve", {"question": "Birch"}), ("run_program", {"program": "staf | any"})
    )
    assert {item["name"] for item in schema.structured_content["classes"]} == set(TABLES)
    assert retrieval.structured_content["results"][0]["title"] == "Birch"
    assert error.is_error and "staf" in error.content[0].text
    programs = tools["run_program"].description.partition("Examples:\n")[2].splitlines()
    _, *results = call_tools(server, *[("run_program", {"program": program}) for program in programs])
    assert [result.content for result in results if result.is_error] == []
    assert [sorted(AskResponse(**result.structured_content).answers) for result in results] == [
        ["Tom Roe"],
        ["Chile, 1", "Peru, 2"],
        ["Alder", "Birch"],
        ["87"],
        ["Birch", "Cedar"],
        ["Tofu"],
        ["yes"],
    ]
