"""The page at `/`, in Chromium at phone width."""

from unittest import mock

import pytest

from tests.formats.store import PASSAGE
from tests.hopgraph.service.helpers import CORPUS_QUESTION, KB_QUESTION, NUMERIC_QUESTION, TOKEN, run_server

MARKUP = "<img src=x onerror=alert(1)></script><b>bold</b>"


@pytest.fixture
def tab(browser):
    """A tab whose `urls` lists its requests, and whose `errors` lists script errors and policy violations."""
    tab = browser.new_page(viewport={"width": 390, "height": 800})
    tab.set_default_timeout(120_000)
    tab.urls, tab.errors = [], []
    tab.on("request", lambda request: tab.urls.append(request.url))
    tab.on("pageerror", lambda error: tab.errors.append(error))
    tab.on("console", lambda message: message.type == "error" and tab.errors.append(message.text))
    yield tab
    assert [error for error in tab.errors if "Failed to load resource" not in str(error)] == []
    tab.close()


def open_page(tab, client):
    response = tab.goto(client.url)
    tab.wait_for_selector("#model:not(:empty)")
    return response


def submit_question(tab, question, button_index=0):
    """Submit with the keyboard, and return the text of the result or the error."""
    tab.get_by_label("Question").fill(question)
    for key in [*["Tab"] * (button_index + bool(button_index)), "Enter"]:
        tab.keyboard.press(key)
    return tab.wait_for_selector("#result:not([hidden]), #error:not(:empty)").inner_text()


def test_page_shows_all_parts_of_answer_as_text(tab, kb):
    answer = kb.create_blank_answer(MARKUP) | {
        "answers": [MARKUP, "x" * 300],
        "score": 0.875,
        "explanation": MARKUP,
        "program": f"{MARKUP} {'y' * 300}",
        "notes": [MARKUP],
        "evidence": [{"title": MARKUP, "text": MARKUP, "source": MARKUP}],
    }
    table = answer | {"columns": [MARKUP, "count"], "rows": [[MARKUP, 3], ["x" * 300, None]]}
    with mock.patch.object(kb, "iterate_answers", side_effect=[[answer], [table]]), run_server(kb) as client:
        assert "default-src 'none'" in open_page(tab, client).headers["content-security-policy"]
        assert tab.locator("#context-field").is_hidden() and tab.locator("#token").is_hidden()
        for expected_count in (8, 9):
            text = submit_question(tab, KB_QUESTION)
            assert text.count(MARKUP) == expected_count and "Score 0.88" in text
            assert tab.locator("#result img, #result b").count() == 0
            assert tab.evaluate("document.documentElement.scrollWidth") == 390
    assert set(tab.urls) == {f"{client.url}/{path}" for path in ("", "health", "ask")}


def test_page_asks_for_token_and_reports_errors(tab, kb):
    with run_server(kb, TOKEN) as client:
        open_page(tab, client)
        assert "token is missing or wrong" in submit_question(tab, KB_QUESTION)
        tab.keyboard.type(TOKEN)
        text = submit_question(tab, "who made [Nothing]")
        assert "No answer" in text and kb.ask("who made [Nothing]")["explanation"] in text
    assert "cannot be reached" in submit_question(tab, KB_QUESTION)


def test_page_takes_passage_for_numeric_run(tab, numeric):
    with run_server(numeric) as client:
        open_page(tab, client)
        assert "answers from a passage" in submit_question(tab, NUMERIC_QUESTION)
        tab.get_by_role("textbox", name="Passage").fill(PASSAGE)
        assert numeric.ask(NUMERIC_QUESTION, PASSAGE)["explanation"] in submit_question(tab, NUMERIC_QUESTION)


def test_page_searches_corpus(tab, multihop):
    with run_server(multihop) as client:
        open_page(tab, client)
        text = submit_question(tab, CORPUS_QUESTION, button_index=1)
    results = multihop.retrieve(CORPUS_QUESTION)["results"]
    assert results and all(result["text"] in text for result in results)
