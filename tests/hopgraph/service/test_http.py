"""The HTTP routes, through a real client and the stored runs."""

import json
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx2
import jsonschema
import pytest

import hopgraph
from hopgraph.service.schemas import MAX_BATCH_SIZE, MAX_BODY_BYTES
from tests.formats.store import PARAGRAPHS, PASSAGE
from tests.helpers import REPOSITORY, wait_until, write_file
from tests.hopgraph.service.helpers import (
    AUTHORIZATION,
    CORPUS_QUESTION,
    KB_QUESTION,
    NUMERIC_QUESTION,
    RUNS,
    TOKEN,
    run_server,
)

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def clients(kb, numeric, multihop):
    with run_server(kb) as kb_client, run_server(numeric) as numeric_client, run_server(multihop) as multihop_client:
        yield {"kb": kb_client, "numeric": numeric_client, "multihop": multihop_client}


def post_json(client, path, body):
    """Return the response's JSON, after validating both bodies against the OpenAPI document."""
    document, response = client.get("/openapi.json").json(), client.post(path, json=body)
    operation = document["paths"][path]["post"]
    bodies = [(response.json(), operation["responses"][str(response.status_code)])]
    for value, description in bodies + [(body, operation["requestBody"])] * response.is_success:
        jsonschema.validate(value, description["content"]["application/json"]["schema"] | document)
    return response.json()


@pytest.mark.parametrize(
    ("task", "record"),
    [
        ("kb", {"question": KB_QUESTION, "id": 7}),
        ("kb", {"question": "who made [Nothing]"}),
        ("kb", {"question": "what did Bo make", "topics": ["Bo"], "graph": [["Fog", "made_by", "Bo"]]}),
        ("numeric", {"question": NUMERIC_QUESTION, "context": PASSAGE}),
        ("numeric", {"question": NUMERIC_QUESTION, "passage": PASSAGE}),
        ("multihop", {"question": CORPUS_QUESTION}),
        ("multihop", {"question": CORPUS_QUESTION, "paragraphs": PARAGRAPHS}),
    ],
)
def test_ask_returns_answer_of_python_api(request, clients, task, record):
    expected = json.loads(json.dumps(request.getfixturevalue(task).ask(record)))
    assert post_json(clients[task], "/ask", record) == expected


def test_retrieve_returns_results_of_python_api(clients, multihop):
    body, expected = {"question": CORPUS_QUESTION, "k": 2}, multihop.retrieve(CORPUS_QUESTION, 2)
    assert len(expected["results"]) == 2
    assert post_json(clients["multihop"], "/retrieve", body) == expected
    assert post_json(clients["multihop"], "/retrieve/batch", [body, body]) == [expected, expected]


def test_batch_continues_after_bad_question(clients):
    record = {"question": NUMERIC_QUESTION, "context": PASSAGE}
    bad, good = post_json(clients["numeric"], "/ask/batch", [{"question": NUMERIC_QUESTION, "id": "a"}, record])
    assert (bad["status"], bad["id"]) == ("bad_question", "a")
    assert good == post_json(clients["numeric"], "/ask", record)


def test_health_describes_what_each_task_supports(clients):
    health = {task: client.get("/health").json() for task, client in clients.items()}
    assert [item["context"] for item in health.values()] == ["unsupported", "required", "optional"]
    assert (health["numeric"]["operations"], health["multihop"]["operations"]) == (["ask"], ["ask", "retrieve"])
    assert clients["numeric"].post("/retrieve", json={"question": "Who?"}).status_code == 501
    assert {clients["kb"].get(path).status_code for path in ("/docs", "/redoc", "/mcp")} == {404}


def test_corpus_is_searchable_when_its_reader_cannot_be_loaded():
    answerer = hopgraph.load(RUNS / "multihop")
    with (
        mock.patch.object(answerer.source, "load_model", side_effect=hopgraph.InputError("the hub is unreachable")),
        run_server(answerer) as client,
    ):
        assert client.post("/retrieve", json={"question": CORPUS_QUESTION}).json()["results"]
        response = client.post("/ask", json={"question": CORPUS_QUESTION})
    assert response.status_code == 501 and "the hub is unreachable" in response.text


@pytest.mark.parametrize(
    ("task", "path", "body", "expected"),
    [
        ("kb", "/ask", {}, "question: Field required"),
        ("kb", "/ask", {"question": " "}, "a question is text"),
        ("kb", "/ask", {"question": float("nan")}, "valid string"),
        ("kb", "/ask", {"question": "\ud800"}, "question"),
        ("kb", "/ask", {"question": "Who?", "topics": ["\ud800"]}, "topics"),
        ("kb", "/ask", {"question": "Who?", "context": "Text."}, "takes no context"),
        ("kb", "/ask", {"question": "Who?", "graph": [[1]]}, "three texts"),
        ("kb", "/ask", {"question": "Who?", "dataset": "other"}, "dataset: Extra inputs"),
        ("kb", "/ask/batch", [{"question": "Who?"}] * (MAX_BATCH_SIZE + 1), f"at most {MAX_BATCH_SIZE}"),
        ("numeric", "/ask", {"question": "Who?"}, "send its text as context"),
        ("numeric", "/ask", {"question": "Who?", "context": "A.", "passage": "B."}, "only one of"),
        ("multihop", "/ask", {"question": "Who?", "paragraphs": []}, "no paragraphs"),
        ("multihop", "/retrieve", {"question": "Who?", "k": 101}, "k: Input should be less"),
        ("multihop", "/retrieve", {"question": "Who?", "k": True}, "k: Input should be a valid integer"),
    ],
)
def test_invalid_request_gets_one_line_of_detail(clients, task, path, body, expected):
    response = clients[task].post(path, content=json.dumps(body), headers=JSON)
    assert response.status_code == 422 and expected in response.json()["detail"]


@pytest.mark.parametrize("task", ["kb", "numeric", "multihop"])
@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b"\xff\xfe\xfd",
        b"[" * 100_000,
        b'{"question": "Who?", "id": "\\ud800"}',
        b'{"question": "Who?", "\\ud800": 1}',
        b'{"question": "Who?", "context": "\\ud800"}',
        b'{"question": "Who?", "paragraphs": [{"title": "\\ud800", "text": NaN}, null]}',
        b'{"question": "Who?", "graph": ' + b"[" * 500 + b"]" * 500 + b"}",
    ],
)
def test_malformed_body_is_client_error(clients, task, content):
    assert clients[task].post("/ask", content=content, headers=JSON).is_client_error


def test_body_must_be_declared_as_json(clients):
    assert "Content-Type" in clients["kb"].post("/ask", content=b'{"question": "Who?"}').json()["detail"]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_large_body_is_refused(clients, is_chunked):
    chunks = [b'{"question": "Who?"', b" " * MAX_BODY_BYTES, b"}"]
    response = clients["kb"].post("/ask", content=iter(chunks) if is_chunked else b"".join(chunks), headers=JSON)
    assert response.status_code == 413


@pytest.mark.parametrize("task", ["kb", "numeric", "multihop"])
def test_no_field_is_opened_as_file(clients, task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # `Answerer` recognizes the first name as a path, but not the others.
    files = [write_file(tmp_path / name, "The barn held 7391 goats.") for name in ("barn.txt", "barn", "the barn.md")]
    names = [str(files[0]), files[1].name, files[2].name]
    for name in names:
        texts = [name, f"The barn [held]({name}) ![goats]({name}).\n\n{{% include '{name}' %}}"]
        bodies = [{key: text} for key in ("context", "passage", "question", "id") for text in texts]
        bodies += [{key: value} for key in ("paragraphs", "graph", "topics") for value in (name, [name])]
        bodies.append({"paragraphs": [{"title": name, "text": name, "file": name}]})
        for body in bodies:
            response = clients[task].post("/ask", json={"question": "How many goats did the barn hold?"} | body)
            assert response.status_code in (200, 422) and "held 7391" not in response.text
    assert "opens no files" in clients[task].post("/ask", json={"question": "Who?", "context": names[0]}).text


def test_concurrent_clients_get_responses_of_single_client(clients):
    requests = [
        (path, {"question": question})
        for path in ("/ask", "/retrieve")
        for question in (CORPUS_QUESTION, "Is Elmsea a port?", "Who made Mill Pond?")
    ]

    def send_request(request):
        return clients["multihop"].post(request[0], json=request[1]).raise_for_status().content

    expected = list(map(send_request, requests))
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(send_request, requests * 4)) == expected * 4


@pytest.fixture
def blocked(kb):
    """A client of a server with a queue of 2, whose model blocks in a first request until `client.release` is set."""
    release, iterate_answers = threading.Event(), kb.iterate_answers
    with (
        mock.patch.object(kb, "iterate_answers", side_effect=lambda *args: release.wait() and iterate_answers(*args)),
        run_server(kb, max_queue=2) as client,
        ThreadPoolExecutor() as pool,
    ):
        client.release = release
        client.submit_question = lambda **options: pool.submit(
            client.post, "/ask", json={"question": KB_QUESTION}, **options
        )
        client.running = client.submit_question()
        try:
            wait_until(lambda: kb.iterate_answers.called)
            yield client
        finally:
            release.set()


def wait_for_queue_length(client, expected):
    wait_until(lambda: client.get("/health").json()["queue_length"] == expected)


def test_full_queue_refuses_questions_but_not_health(blocked):
    waiting = blocked.submit_question()
    wait_for_queue_length(blocked, 2)
    refused = blocked.submit_question().result()
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    blocked.release.set()
    assert blocked.running.result().status_code == waiting.result().status_code == 200


def test_question_of_disconnected_client_is_skipped(blocked, kb):
    assert isinstance(blocked.submit_question(timeout=httpx2.Timeout(60, read=0.1)).exception(), httpx2.ReadTimeout)
    wait_for_queue_length(blocked, 2)
    blocked.release.set()
    wait_for_queue_length(blocked, 0)
    assert kb.iterate_answers.call_count == 1


def test_shutdown_completes_running_question_and_refuses_waiting_one(blocked):
    waiting = blocked.submit_question()
    wait_for_queue_length(blocked, 2)
    blocked.server.should_exit = True
    wait_until(lambda: not blocked.server.servers[0].is_serving())
    blocked.release.set()
    assert (blocked.running.result().status_code, waiting.result().status_code) == (200, 503)


def test_model_failure_does_not_stop_server_or_reach_client(clients, kb):
    with mock.patch.object(kb, "iterate_answers", side_effect=RuntimeError("private detail")):
        response = clients["kb"].post("/ask", json={"question": KB_QUESTION}, headers={"Connection": "close"})
    assert response.status_code == 500 and "private detail" not in response.json()["detail"]
    assert clients["kb"].post("/ask", json={"question": KB_QUESTION}).status_code == 200


def test_policy_applies_to_every_route(kb):
    with run_server(kb, TOKEN, has_mcp=True) as client:
        for path in ("/ask", "/ask/batch", "/retrieve", "/retrieve/batch", "/mcp", "/openapi.json"):
            assert client.post(path, json={}).headers["WWW-Authenticate"] == "Bearer"
            assert client.post(path, headers=AUTHORIZATION | {"Host": "a.example"}).status_code == 400
            assert client.post(path, headers=AUTHORIZATION | {"Origin": "http://a.example"}).status_code == 403
        assert client.post("/mcp", json=" " * MAX_BODY_BYTES, headers=AUTHORIZATION).status_code == 413
        assert client.get("/").is_success and client.get("/health").json()["token_required"]
        assert client.post("/ask", json={"question": KB_QUESTION}, headers=AUTHORIZATION).is_success
        assert client.get("/openapi.json", headers=AUTHORIZATION).json()["paths"]["/ask"]["post"]["security"]


def test_langchain_example_returns_documents(clients, multihop, monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    retriever_class = runpy.run_path(REPOSITORY / "examples/langchain_retriever.py")["HopgraphRetriever"]
    documents = retriever_class(url=clients["multihop"].url, k=2).invoke(CORPUS_QUESTION)
    expected = multihop.retrieve(CORPUS_QUESTION, 2)["results"]
    assert [document.metadata | {"text": document.page_content} for document in documents] == expected
