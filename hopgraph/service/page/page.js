"use strict";

const MAX_SHOWN_ITEMS = 100;
const getElement = (id) => document.getElementById(id);
let currentRequest = new AbortController();

// String children become text nodes. The content security policy forbids all parsing of strings as HTML.
function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  if (["p", "h2", "td"].includes(tag)) element.dir = "auto";
  element.append(...children);
  return element;
}

const createText = (text, className = "") => createElement("p", className, text);
const createSection = (heading, ...nodes) => [createElement("h3", "", heading), ...nodes];
const describeOmitted = (count) => createText(count > 0 ? `and ${count.toLocaleString("en")} more` : "", "muted");

function createList(tag, className, items, renderItem, omittedCount = 0) {
  const entries = items.slice(0, MAX_SHOWN_ITEMS).map((item) => createElement("li", "", ...renderItem(item)));
  return [createElement(tag, className, ...entries), describeOmitted(items.length - entries.length + omittedCount)];
}

function createTable(columns, rows) {
  const createRow = (tag, cells) => createElement("tr", "", ...cells.map((cell) => createElement(tag, "", cell ?? "")));
  const body = rows.slice(0, MAX_SHOWN_ITEMS).map((row) => createRow("td", Object.values(row)));
  const container = createElement("div", "table", createElement("table", "", createRow("th", columns), ...body));
  container.tabIndex = 0;
  return [container, describeOmitted(rows.length - body.length)];
}

function renderSource(item) {
  const position = item.page ? `page ${item.page}` : item.line && `line ${item.line}`;
  const details = [
    item.source ?? [item.file, position].filter(Boolean).join(", "),
    item.score !== undefined && `score ${item.score.toFixed(2)}`,
    item.via && `via “${item.via.text}” in result ${item.via.result + 1}`,
  ];
  return [
    createText([...(item.headings ?? []), item.title].filter(Boolean).join(" › "), "title"),
    createText(item.sentences?.join(" ") || item.text),
    createText(details.filter(Boolean).join(" · "), "muted"),
  ];
}

function renderAnswerValues({ status, answers, columns, rows }) {
  if (status !== "answered") return [createText("No answer", "answer")];
  if (rows?.length) return createTable(columns ?? [], rows);
  if (answers.length <= 1) return [createText(answers[0] ?? "None", "answer answered")];
  return createList("ul", "answer answered", answers, (text) => [createText(text)]);
}

function renderAnswer(answer) {
  const isAnswered = answer.status === "answered";
  const nodes = renderAnswerValues(answer);
  if (isAnswered) nodes.push(createText(`Score ${answer.score.toFixed(2)}`, "muted"));
  if (answer.explanation !== answer.program) nodes.push(...createSection("Reason", createText(answer.explanation)));
  nodes.push(...answer.notes.map((note) => createText(`Note: ${note}`, "muted")));
  if (answer.suggestions.length) nodes.push(...createSection("Did you mean", createText(answer.suggestions.join("; "))));
  if (answer.program) nodes.push(...createSection("Program", createElement("pre", "", answer.program)));
  if (answer.evidence.length) {
    const sources = createList("ol", "", answer.evidence, renderSource, answer.omitted_facts);
    nodes.push(...createSection(isAnswered ? "Sources" : "Closest sources", ...sources));
  }
  return nodes;
}

function renderRetrieval({ results }) {
  if (!results.length) return [createText("No results", "answer")];
  return createSection("Results", ...createList("ol", "", results, renderSource));
}

async function fetchJson(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  if (response.status === 401) {
    getElement("token-field").hidden = false;
    getElement("token").focus();
    throw new Error("The access token is missing or wrong.");
  }
  throw new Error(`The request failed: ${body?.detail ?? `${response.status} ${response.statusText}`}`);
}

// `summary` is announced by screen readers. It is visible only while there is no result.
function showState(summary, nodes = [], error = "") {
  Object.assign(getElement("status"), { textContent: summary, className: nodes.length ? "done" : "" });
  getElement("error").textContent = error;
  getElement("result").replaceChildren(...nodes);
  getElement("result").hidden = !nodes.length;
}

async function submitQuestion(event) {
  event.preventDefault();
  currentRequest.abort();
  const { signal } = (currentRequest = new AbortController());
  const operation = event.submitter?.value ?? "ask";
  const [question, context, token] = ["question", "context", "token"].map((id) => getElement(id).value.trim());
  const hasContext = operation === "ask" && context && getElement("context-field").open;
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const body = JSON.stringify({ question, ...(hasContext && { context }) });
  showState("Working…");
  try {
    const result = await fetchJson(operation, { method: "POST", headers, body, signal });
    const nodes = result.results ? renderRetrieval(result) : renderAnswer(result);
    const summary = result.results ? `${result.results.length} results` : result.answers.slice(0, 5).join(", ");
    showState(summary || "No answer", [createElement("h2", "", result.question), ...nodes]);
  } catch (error) {
    if (!signal.aborted) showState("", [], error.message);
  }
}

function configureForm({ task, model, operations, context, token_required: isTokenRequired }) {
  getElement("model").textContent = `${task} / ${model}`;
  getElement("token-field").hidden = !isTokenRequired;
  getElement("retrieve").hidden = !operations.includes("retrieve");
  if (!operations.includes("ask")) getElement("ask").remove(); // Enter activates the first button.
  else Object.assign(getElement("context-field"), { hidden: context === "unsupported", open: context === "required" });
  if (context === "optional") getElement("context-label").textContent = "Answer from your own text instead";
}

getElement("form").addEventListener("submit", submitQuestion);
fetchJson("health").then(configureForm, (error) => showState("", [], error.message));
