"use strict";
// The table of cases. Text from the run only ever enters the page as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const PAGE = 30;
const byId = (id) => document.getElementById(id);
const whole = (number) => Math.round(number).toLocaleString("en");
const mean = (values) => (values.length ? values.reduce((a, b) => a + b) / values.length : null);

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

function armLabel(arm) {
  const mark = make("span", { "aria-hidden": true, style: `color: ${arm.colour}` }, arm.glyph);
  const parts = arm.name.split(/(?<=[:,])/).flatMap((part) => [part, make("wbr", {})]);
  return make("span", { class: "arm" }, mark, "\u00a0", ...parts);
}

for (const item of data.cases) {
  item.trials = item.trials.map(([arm, repeat, success, turns, tokens, stop, found], place) => ({
    arm, repeat, success, turns, tokens, stop, place,
    diagnoses: found ? found.split(" ") : [],
  }));
  item.arms = data.arms.map((_, arm) => {
    const trials = item.trials.filter((trial) => trial.arm === arm);
    const known = (name) => trials.map((trial) => trial[name]).filter((value) => value !== null);
    const scores = known("success");
    return { trials, scores, success: mean(scores), tokens: mean(known("tokens")) };
  });
  item.diagnoses = [...new Set(item.trials.flatMap((trial) => trial.diagnoses))];
  item.tokens = mean(item.arms.map((arm) => arm.tokens).filter((value) => value !== null));
  item.words = [item.id, ...new Set(item.trials.map((trial) => trial.stop))].join("\n").toLowerCase();
}

function armCell({ trials, scores, tokens }) {
  const solved = scores.filter(Boolean).length;
  const outcome = scores.length ? `${solved}/${scores.length}` : trials.length ? "not scored" : "";
  return [make(solved ? "strong" : "span", {}, outcome), tokens !== null && make("small", {}, whole(tokens))];
}

function caseCell(item) {
  if (!item.transcripts) return [item.id, data.has_store && make("small", {}, "left out")];
  return [make("button", { type: "button", onclick: () => openCase(item) }, item.id)];
}

const scenarios = [...new Set(data.cases.map((item) => item.scenario))];
const columns = [
  { title: "Case", key: (item) => item.id, cell: caseCell, rising: true },
  scenarios.length > 1 && { title: "Scenario", key: (item) => item.scenario, rising: true },
  { title: "Gap in success", key: (item) => item.gap, cell: (item) => [`${whole(item.gap * 100)} points`] },
  ...data.arms.map((arm, n) => ({
    title: armLabel(arm),
    key: (item) => item.arms[n].success,
    cell: (item) => armCell(item.arms[n]),
  })),
  data.cases.some((item) => item.tokens !== null) && {
    title: "Mean tokens",
    key: (item) => item.tokens,
    cell: (item) => [item.tokens !== null && whole(item.tokens)],
  },
  Object.keys(data.diagnoses).length && {
    title: "Diagnoses",
    key: (item) => item.diagnoses.length,
    cell: (item) => [item.diagnoses.map((name) => data.diagnoses[name]).join(", ")],
  },
].filter(Boolean);
const kinds = [
  ["all cases", () => true],
  ["arms disagree", (item) => item.gap > 0],
  ["no arm succeeds", (item) => item.trials.every((trial) => !trial.success)],
  ...Object.entries(data.diagnoses).map(([name, label]) => [label, (item) => item.diagnoses.includes(name)]),
  ...(data.left_out ? [["transcripts left out", (item) => !item.transcripts]] : []),
];
const collator = new Intl.Collator("en", { numeric: true });
let sorted = data.cases;
let shown = PAGE;

function sortBy(column, header) {
  const before = header.getAttribute("aria-sort");
  const rising = before ? before === "descending" : Boolean(column.rising);
  for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", rising ? "ascending" : "descending");
  const order = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a ?? -1) - (b ?? -1));
  sorted = [...data.cases].sort((a, b) => (rising ? 1 : -1) * order(column.key(a), column.key(b)));
  draw(PAGE);
}

function draw(count) {
  shown = count;
  const words = byId("find").value.trim().toLowerCase();
  const scenario = scenarios[byId("scenario").selectedIndex - 1];
  const [, isOfKind] = kinds[byId("kind").selectedIndex];
  const matching = sorted.filter(
    (item) => item.words.includes(words) && (!scenario || item.scenario === scenario) && isOfKind(item),
  );
  const rows = matching.slice(0, shown).map((item) => {
    const cells = columns.map(({ cell, key }, n) =>
      make(n ? "td" : "th", n ? {} : { scope: "row" }, ...(cell ? cell(item) : [key(item)])),
    );
    return make("tr", {}, ...cells);
  });
  byId("case-table").tBodies[0].replaceChildren(...rows);
  byId("count").textContent = `Showing ${whole(rows.length)} of ${whole(matching.length)} cases.`;
  byId("more").hidden = rows.length === matching.length;
}

for (const column of columns) {
  const header = make("th", { scope: "col" });
  header.append(make("button", { type: "button", onclick: () => sortBy(column, header) }, column.title));
  if (column.title === "Gap in success") header.setAttribute("aria-sort", "descending");
  byId("case-table").tHead.rows[0].append(header);
}
byId("scenario").append(...["all", ...scenarios].map((name) => make("option", {}, name)));
byId("kind").append(...kinds.map(([label]) => make("option", {}, label)));
for (const id of ["find", "scenario", "kind"]) byId(id).oninput = () => draw(PAGE);
byId("more").onclick = () => draw(shown + Math.max(PAGE, Math.min(shown, 500)));
draw(PAGE);
