const FIRST_GROUPS = 25;
const FIRST_FAILURES = 5;
const FIRST_REASONS = 10;
const STEP = 100;

const { titles, groups, skips, texts } = JSON.parse(byId("data").textContent);
const lowered = texts.map((text) => text.toLowerCase());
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
      const position = parent.children.length - 1;
      more.remove();
      appendPaged(parent, rest, STEP, view);
      parent.children[position].querySelector("summary")?.focus({ preventScroll: true });
    };
  }
}

/** A `details` whose body is built when it is first opened. */
function fold(className, summary, body, open) {
  const view = element("details", { className, open }, summary);
  if (open) view.append(body());
  else view.addEventListener("toggle", () => view.append(body()), { once: true });
  return view;
}

/* What the reader has chosen lives in the address's fragment alone, which no server sees. */

const chosen = () => new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
const searched = (name) => wordsOf(chosen().get(name) ?? "");

/** An empty value drops its key. Changes of one `kind` in a row, such as keystrokes, are one step for Back. */
function remember(changes, kind) {
  const state = chosen();
  for (const [name, value] of Object.entries(changes)) {
    if (value) state.set(name, value);
    else state.delete(name);
  }
  const method = kind && history.state === kind ? "replaceState" : "pushState";
  history[method](kind ?? null, "", `#${state}`);
}

/* One failure. */

function pastView(past) {
  const bars = past.map(([commit, outcome]) =>
    element("i", { className: outcome, title: `${texts[commit]}: ${outcome}` }),
  );
  return element("span", { className: "past", role: "img", ariaLabel: `Recent trunk runs: ${pastOutcomes(past)}` }, bars);
}

function pastOutcomes(past) {
  const outcomes = Map.groupBy(past, ([, outcome]) => outcome);
  return [...outcomes].map(([outcome, runs]) => `${runs.length} ${outcome}`).join(", ");
}

const commandView = (command) =>
  element("div", { className: "command" }, element("pre", {}, command), element("button", { type: "button" }, "Copy"));
const textView = (...content) => element("pre", { className: "text", tabIndex: 0 }, content);
const factView = (name, ...content) => element("p", {}, element("b", {}, `${name}: `), content);

function errorView([where, message, detail]) {
  const repeated = texts[detail].includes(texts[message].split("\n")[0]);
  const body = [repeated ? "" : texts[message], texts[detail]].filter(Boolean).join("\n\n");
  return [texts[where] && element("p", {}, "In ", element("code", {}, texts[where])), body && textView(body)];
}

function tryView(attempt, ordinal, open) {
  const outcome = element("span", { className: `badge ${attempt.outcome}` }, attempt.outcome.replace("_", " "));
  const hidden = attempt.errorCount - attempt.errors.length;
  return element(
    "details",
    { className: "try", open },
    element("summary", {}, `Try ${ordinal} `, outcome, attempt.time && element("small", {}, ` ${attempt.time}`)),
    attempt.errors.map(errorView),
    hidden && element("p", {}, `… and ${number(hidden)} more errors`),
    texts[attempt.output] && [element("p", {}, element("b", {}, "Output")), textView(texts[attempt.output])],
  );
}

function logView({ line, lines }) {
  const rows = lines.map(([position, text]) => {
    const className = position === line ? "marked tinted failed" : "";
    return element("span", { className }, element("i", {}, `${position}`), texts[text]);
  });
  return element("div", { className: "log" }, textView(rows));
}

function suspectsView({ began, suspects, suspectCount }) {
  const commits = suspects.map(([sha, subject, author]) =>
    element("li", {}, element("code", {}, texts[sha]), ` ${texts[subject]} `, element("small", {}, texts[author])),
  );
  const rest = suspectCount - suspects.length;
  return [
    factView("Began in", element("code", {}, texts[began])),
    commits.length && element("ul", { className: "suspects" }, commits, rest && element("li", {}, `… and ${rest} more`)),
  ];
}

function evidenceView(failure) {
  const { tries, tryCount, past, log, numbers } = failure;
  const [url, step, warning, owners] = ["url", "step", "warning", "owners"].map((name) => texts[failure[name]]);
  const job = element("code", {}, texts[failure.job]);
  return element(
    "div",
    {},
    warning && element("p", { className: "notice warning" }, warning),
    factView("Evidence", texts[failure.reason]),
    past.length && factView("Recent trunk runs", pastOutcomes(past)),
    numbers.length && factView("Numbers", numbers.map((at) => texts[at]).join("; ")),
    factView("Job", url ? element("a", { href: url }, job) : job, step && [", step ", element("code", {}, step)]),
    owners && factView("Owner", owners),
    texts[failure.began] && suspectsView(failure),
    texts[failure.reproduce] && commandView(texts[failure.reproduce]),
    tries.map((attempt, index) => tryView(attempt, tryCount - tries.length + index + 1, index === 0)),
    log && [element("p", {}, element("b", {}, "Log")), logView(log)],
  );
}

/** What names a failure in the address. A job's own failure has no test, and goes by its headline. */
const addressOf = ({ test, headline, job }) => ({ open: texts[test] || texts[headline], job: texts[job] });

function failureView(failure, open) {
  const summary = element(
    "summary",
    {},
    element("code", {}, texts[failure.test] || texts[failure.job]),
    failure.standing && element("small", {}, failure.standing),
    texts[failure.test] && element("small", {}, texts[failure.job]),
    failure.past.length && pastView(failure.past),
  );
  const view = fold("failure", summary, () => evidenceView(failure), open);
  summary.onclick = () => {
    if (!view.open) remember(addressOf(failure), "open");
    else if (isChosen(failure, chosen())) remember({ open: "", job: "" }, "open");
  };
  return view;
}

function isChosen(failure, state) {
  const { open, job } = addressOf(failure);
  return state.get("open") === open && state.get("job") === job;
}

/* The list of failures. */

function groupView({ shared, reproduce, failures }, opened) {
  const [first] = failures;
  const traits = [failures.length > 1 && `${number(failures.length)} failures`, ...shared.map((at) => texts[at])];
  const heading = element(
    "h3",
    {},
    element("span", { className: "badge" }, titles[first.verdict]),
    element("code", {}, texts[first.headline] || texts[first.reason]),
    traits.some(Boolean) && element("small", {}, traits.filter(Boolean).join(" · ")),
  );
  const view = element("article", { className: `card group ${first.status}` }, heading);
  if (failures.length > 1 && failures.every((failure) => texts[failure.reproduce] !== texts[reproduce])) {
    view.append(fold("all", element("summary", {}, "One command for all"), () => commandView(texts[reproduce]), false));
  }
  const shown = Math.max(FIRST_FAILURES, failures.indexOf(opened) + 1);
  appendPaged(view, failures, shown, (failure) => failureView(failure, failure === opened));
  return view;
}

/** The positions in `texts` of all that a search looks through, from the most telling to the least. */
function searchable({ test, job, op, backend, owners, headline, reason, warning, tries, log }) {
  const details = tries.flatMap(({ errors, output }) => [...errors.flat(), output]);
  const lines = log ? log.lines.map(([, text]) => text) : [];
  return [[texts[test] ? test : job], [headline, job, op, backend, owners], [reason, warning, ...details, ...lines]];
}

/** Lower is better, and `Infinity` is no match. `hits` says for each word which texts hold it. */
function rank(failure, hits) {
  const tiers = hits.length ? searchable(failure) : [];
  const found = hits.map((hit) => tiers.findIndex((tier) => tier.some((at) => hit[at])));
  return found.includes(-1) ? Infinity : found.reduce((sum, tier) => sum + tier, 0);
}

function matchingGroups(state, verdicts) {
  const hits = searched("q").map((word) => lowered.map((text) => text.includes(word)));
  const [op, backend] = [state.get("op"), state.get("backend")];
  const passes = (failure) =>
    (!verdicts.length || verdicts.includes(failure.verdict)) &&
    (!op || (texts[failure.op] === op && texts[failure.backend] === backend));
  const ranks = new Map(groups.flatMap(({ failures }) => failures.filter(passes).map((each) => [each, rank(each, hits)])));
  const byRank = (one, other) => ranks.get(one) - ranks.get(other);
  return groups
    .map((group) => ({ ...group, failures: group.failures.filter((each) => ranks.get(each) < Infinity).sort(byRank) }))
    .filter((group) => group.failures.length)
    .sort((one, other) => byRank(one.failures[0], other.failures[0]));
}

const chosenVerdicts = () => chosen().get("verdict")?.split(",") ?? [];

function showFailures() {
  const [state, verdicts] = [chosen(), chosenVerdicts()];
  const matching = matchingGroups(state, verdicts);
  const failures = matching.flatMap((group) => group.failures);
  const opened = failures.find((failure) => isChosen(failure, state)) ?? failures[0];
  const total = groups.reduce((sum, group) => sum + group.failures.length, 0);
  byId("matches").textContent = `${number(failures.length)} of ${number(total)}`;
  for (const button of document.querySelectorAll("[data-verdict]")) {
    button.ariaPressed = verdicts.includes(button.dataset.verdict);
  }
  byId("cell-filter").hidden = !state.get("op");
  byId("cell-filter").textContent = `${state.get("op")} on ${state.get("backend")} ✕`;
  byId("groups").replaceChildren(matching.length ? "" : element("p", {}, "No failure matches."));
  const shown = Math.max(FIRST_GROUPS, matching.findIndex((group) => group.failures.includes(opened)) + 1);
  appendPaged(byId("groups"), matching, shown, (group) => groupView(group, opened));
}

/* Operators, defects and skips. */

function showOperators() {
  const words = searched("operators");
  for (const table of document.querySelectorAll(".grid")) {
    const rows = [...table.tBodies[0].rows];
    for (const row of rows) row.hidden = !holdsAll(row.cells[0].textContent.toLowerCase(), words);
    table.hidden = rows.every((row) => row.hidden);
  }
}

function showDefects({ defects, title }) {
  const dialog = byId("chosen-defects");
  const described = (key) => document.querySelector(`#defects [data-defect="${key}"]`).cloneNode(true);
  byId("chosen-title").textContent = title;
  dialog.lastElementChild.replaceChildren(...JSON.parse(defects).map(described));
  dialog.showModal();
}

function reasonView({ expected, reason, backends, count, tests }, open) {
  const summary = element(
    "summary",
    {},
    element("b", {}, number(count)),
    element("span", {}, expected && element("span", { className: "badge xfailed" }, "expected to fail"), ` ${reason}`),
    element("small", {}, backends),
  );
  const names = () => {
    const list = element("div", { className: "names" });
    appendPaged(list, tests, STEP, (test) => element("code", {}, test));
    return element("div", {}, list, count > tests.length && `… and ${number(count - tests.length)} more`);
  };
  return fold("reason", summary, names, open);
}

function showSkips() {
  const words = searched("skips");
  const narrowed = (row) => {
    if (holdsAll(row.reason.toLowerCase(), words)) return row;
    const tests = row.tests.filter((test) => holdsAll(`${test} ${row.reason}`.toLowerCase(), words));
    return { ...row, tests, count: tests.length, backends: "" };
  };
  const rows = skips.map(narrowed).filter((row) => row.count);
  const cards = [rows.filter((row) => !row.expected), rows.filter((row) => row.expected)].filter((some) => some.length);
  byId("reasons").replaceChildren(cards.length ? "" : element("p", {}, "No skip matches."));
  for (const some of cards) {
    const card = byId("reasons").appendChild(element("div", { className: "card" }));
    appendPaged(card, some, FIRST_REASONS, (row) => reasonView(row, words.length > 0 && rows.length <= 3));
  }
}

/* Wiring. */

const views = { q: showFailures, operators: showOperators, skips: showSkips };
const searches = document.querySelectorAll("[data-search]");

function showAll() {
  for (const input of searches) {
    input.value = chosen().get(input.dataset.search) ?? "";
    views[input.dataset.search]();
  }
}

function choose(changes) {
  remember(changes);
  showAll();
}

function toggleVerdict(verdict) {
  const verdicts = new Set(chosenVerdicts());
  if (!verdicts.delete(verdict)) verdicts.add(verdict);
  choose({ verdict: [...verdicts].join(",") });
}

function chooseCell({ op, backend }) {
  choose({ op, backend, q: "", verdict: "", open: "", job: "" });
  byId("failures").scrollIntoView();
  byId("cell-filter").focus({ preventScroll: true });
}

function showAddress() {
  showAll();
  if (chosen().has("open")) document.querySelector(".failure[open]")?.scrollIntoView({ block: "nearest" });
}

for (const input of searches) {
  const name = input.dataset.search;
  input.oninput = () => {
    remember({ [name]: input.value }, name);
    views[name]();
  };
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.dataset.verdict) toggleVerdict(button.dataset.verdict);
  else if (button?.dataset.op) chooseCell(button.dataset);
  else if (button?.dataset.defects) showDefects(button.dataset);
  else if (button?.id === "cell-filter") choose({ op: "", backend: "" });
  else if (event.target.matches("dialog")) event.target.close();
  else if (event.target.matches("nav a")) {
    // Following the link would replace what the address remembers.
    event.preventDefault();
    const section = document.querySelector(event.target.hash);
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  }
});

addEventListener("popstate", showAddress);
showAddress();
