const FIRST_GROUPS = 25;
const FIRST_FAILURES = 5;
const STEP = 100;

const { titles, groups, texts } = JSON.parse(document.getElementById("data").textContent);
const lowered = texts.map((text) => text.toLowerCase());
const filter = { words: [], verdicts: new Set(), cell: null };

const number = (value) => value.toLocaleString("en");

/** Children that are strings become text nodes, so nothing from a report is ever parsed as HTML. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat(2).filter(Boolean));
  return node;
}

/** Appends the first few items to `parent`, and a button for more. */
function appendPaged(parent, items, first, view) {
  parent.append(...items.slice(0, first).map(view));
  const rest = items.slice(first);
  if (rest.length) {
    const label = `Show more (${number(rest.length)} left)`;
    const more = parent.appendChild(element("button", { type: "button", className: "more" }, label));
    more.onclick = () => {
      more.remove();
      appendPaged(parent, rest, STEP, view);
    };
  }
}

function pastView(past) {
  const bars = past.map(([commit, outcome]) =>
    element("i", { className: outcome, title: `${texts[commit]}: ${outcome}` }),
  );
  return element("span", { className: "past", role: "img", ariaLabel: pastSentence(past) }, bars);
}

function pastSentence(past) {
  const outcomes = Map.groupBy(past, ([, outcome]) => outcome);
  const parts = [...outcomes].map(([outcome, runs]) => `${runs.length} ${outcome}`);
  return `Recent trunk runs: ${parts.join(", ")}`;
}

function commandView(command) {
  const text = element("pre", {}, command);
  const copy = element("button", { type: "button" }, "Copy");
  return element("div", { className: "command" }, text, copy);
}

function errorView([where, message, detail]) {
  const repeated = texts[detail].includes(texts[message].split("\n")[0]);
  const body = [repeated ? "" : texts[message], texts[detail]].filter(Boolean).join("\n\n");
  return [texts[where] && element("p", {}, "In ", element("code", {}, texts[where])), element("pre", {}, body)];
}

function tryView(attempt, ordinal, open) {
  const outcome = element("span", { className: `badge ${attempt.outcome}` }, attempt.outcome.replace("_", " "));
  const hidden = attempt.errorCount - attempt.errors.length;
  return element(
    "details",
    { className: "try", open },
    element("summary", {}, `Try ${ordinal} `, outcome, element("small", {}, `${attempt.seconds ?? "?"} s`)),
    attempt.errors.map(errorView),
    hidden && element("p", {}, `… and ${number(hidden)} more errors`),
    texts[attempt.output] && [element("p", {}, "Output"), element("pre", {}, texts[attempt.output])],
  );
}

function logView({ line, lines }) {
  const rows = lines.map(([position, text]) =>
    element("span", { className: position === line ? "marked failed" : "" }, element("i", {}, `${position}`), texts[text]),
  );
  return element("pre", { className: "log" }, rows);
}

function evidenceView(failure) {
  const { tries, tryCount, past, log } = failure;
  const [url, step, warning, reproduce] = [failure.url, failure.step, failure.warning, failure.reproduce].map((at) => texts[at]);
  const job = element("code", {}, texts[failure.job]);
  return element(
    "div",
    {},
    warning && element("p", { className: "warning" }, warning),
    element("p", {}, element("b", {}, "Evidence: "), texts[failure.reason], past.length && element("small", {}, pastSentence(past))),
    element("p", {}, "Job ", url ? element("a", { href: url }, job) : job, step && [", step ", element("code", {}, step)]),
    reproduce && commandView(reproduce),
    tries.map((attempt, index) => tryView(attempt, tryCount - tries.length + index + 1, index === 0)),
    log && [element("h4", {}, "Log"), logView(log)],
  );
}

function failureView(failure) {
  const summary = element(
    "summary",
    {},
    element("code", {}, texts[failure.test] || texts[failure.job]),
    failure.standing && element("small", {}, failure.standing),
    texts[failure.test] && element("small", {}, texts[failure.job]),
    failure.past.length && pastView(failure.past),
  );
  const view = element("details", { className: "failure" }, summary);
  view.addEventListener("toggle", () => view.append(evidenceView(failure)), { once: true });
  return view;
}

function groupView({ shared, failures }) {
  const [first] = failures;
  const traits = [failures.length > 1 && `${number(failures.length)} failures`, ...shared.map((at) => texts[at])];
  const heading = element(
    "h3",
    {},
    element("span", { className: "badge" }, titles[first.verdict]),
    element("code", {}, texts[first.headline] || texts[first.reason]),
    element("small", {}, traits.filter(Boolean).join(" · ")),
  );
  const view = element("article", { className: `card group ${first.status}` }, heading);
  appendPaged(view, failures, FIRST_FAILURES, failureView);
  return view;
}

/** The positions in `texts` of all that a search looks through. */
function searchable({ test, job, op, backend, headline, reason, warning, tries, log }) {
  const lines = log ? log.lines.map(([, text]) => text) : [];
  return [test, job, op, backend, headline, reason, warning, ...tries.flatMap(({ errors }) => errors.flat()), ...lines];
}

function matchingGroups() {
  const { words, verdicts, cell } = filter;
  const hits = words.map((word) => lowered.map((text) => text.includes(word)));
  const matches = (failure) =>
    (!verdicts.size || verdicts.has(failure.verdict)) &&
    (!cell || (texts[failure.op] === cell.op && (texts[failure.backend] || "any") === cell.backend)) &&
    hits.every((hit) => searchable(failure).some((at) => hit[at]));
  return groups
    .map((group) => ({ ...group, failures: group.failures.filter(matches) }))
    .filter((group) => group.failures.length);
}

function showFailures() {
  const size = (some) => number(some.reduce((sum, group) => sum + group.failures.length, 0));
  const matching = matchingGroups();
  byId("matches").textContent = `${size(matching)} of ${size(groups)}`;
  byId("cell-filter").hidden = !filter.cell;
  byId("groups").replaceChildren(matching.length ? "" : element("p", {}, "No failure matches."));
  appendPaged(byId("groups"), matching, FIRST_GROUPS, groupView);
}

function connectFilters() {
  byId("search").oninput = (event) => {
    filter.words = event.target.value.toLowerCase().split(/\s+/).filter(Boolean);
    showFailures();
  };
  for (const button of document.querySelectorAll("[data-verdict]")) {
    button.onclick = () => {
      const pressed = !filter.verdicts.delete(button.dataset.verdict);
      if (pressed) filter.verdicts.add(button.dataset.verdict);
      button.ariaPressed = pressed;
      showFailures();
    };
  }
  for (const button of document.querySelectorAll("[data-op]")) {
    button.onclick = () => {
      filter.cell = button.dataset;
      byId("cell-filter").textContent = `${filter.cell.op} on ${filter.cell.backend} ✕`;
      showFailures();
      byId("failures").scrollIntoView();
    };
  }
  byId("cell-filter").onclick = () => {
    filter.cell = null;
    showFailures();
  };
}

if (groups.length) {
  connectFilters();
  showFailures();
  document.querySelector(".failure").open = true;
}
