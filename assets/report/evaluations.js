// The page on evaluation files: scores in the papers' columns, and what each file holds.

const EVALUATIONS = REPORT.evaluations;

function scoreCell(cell, column, colour) {
  if (!cell) return el("small", { title: "no score" }, "–");
  const node = column.is_rate ? rateCell({ ...cell, n: cell.tasks }, colour) : el("div", el("b", number(cell.value, 4)));
  if (cell.partial) node.querySelector("b").append("*");
  return node;
}

function scoresCard({ name, columns }) {
  const rows = EVALUATIONS.names.flatMap((row, at) => {
    if (!columns.some((column) => column.cells[at])) return [];
    const colour = colourOf(row);
    return [[named({ name: row, colour }), ...columns.map((column) => scoreCell(column.cells[at], column, colour))]];
  });
  return card(name ? `Success on ${name}` : "Success", "", el("div.scores", table(["Name", ...columns.map((column) => column.heading)], rows)));
}

function filesCard() {
  const { files } = EVALUATIONS;
  const link = (count, at, ending) => (count ? el("a", { href: `#failures?${new URLSearchParams({ file: files[at].name, ending })}` }, count) : 0);
  const rows = files.map((file, at) =>
    [el("span", { title: file.path }, file.name), file.agent, file.env, file.won, link(file.lost, at, LOSSES), link(file.errors, at, "error")]);
  const departures = files.filter((file) => file.departures.length)
    .map((file) => `${file.name} departs from the published protocol: ${file.departures.join("; ")}.`);
  return card("Episodes", "An episode that ended in an error has no score, and is in no success rate.",
    el("div.files", table(["Evaluation", "Agent", "Environment", "Won", "Lost", "Errors"], rows)),
    warningList(departures));
}

function numbersCard() {
  const files = EVALUATIONS.files.filter((file) => file.numbers.length);
  const names = unique(files.flatMap((file) => file.numbers.map(([name]) => name)));
  const cell = (numbers, name) => (numbers.has(name) ? number(numbers.get(name), 4) : "–");
  return files.length > 0 && card("The environment's own numbers", "Each is a mean over the scored episodes that have it.",
    table(["Evaluation", ...names], files.map((file) => [file.name, ...names.map((name) => cell(new Map(file.numbers), name))])));
}

function evaluationsPage() {
  return el("div.stack",
    EVALUATIONS.groups.map(scoresCard),
    el("p.note", `Success with its 95% interval. ${EVALUATIONS.legend}`),
    !hasDifferences() && warningList(EVALUATIONS.warnings),
    filesCard(), numbersCard(),
    hasDifferences() && differencesCard());
}
