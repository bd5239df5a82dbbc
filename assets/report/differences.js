// The paired differences, verdicts and warnings of `agentgym compare`.

const VERDICT_COLOURS = { better: "var(--won)", worse: "var(--lost)", "within noise": "var(--faint)" };

/** In points, as `compare` prints it. */
const inPoints = (value) => `${value < 0 ? "−" : "+"}${hundredths(Math.abs(value))}`;

/** Evaluation files take the colours that follow the methods'. */
function colourOf(name) {
  const at = [...REPORT.methods.map((method) => method.name), ...(REPORT.evaluations?.names ?? [])].indexOf(name);
  return at < 0 ? "var(--faint)" : seriesColour(at);
}

/** A bar from 0, on an axis that runs from -reach to reach. */
function differenceCell({ value, low, high, verdict }, reach) {
  return el("div.rate.difference", el("b", inPoints(value)), el("small", ` ${inPoints(low)} to ${inPoints(high)}`),
    track([-reach, reach], value, [low, high], VERDICT_COLOURS[verdict], 0));
}

/** The first row is the one that the others are set against. */
function differenceTable(evaluation, [baseline, ...others]) {
  const reach = most(others.flatMap((row) => row.differences).map(({ low, high }) => Math.max(-low, high)));
  const cells = ({ name, success }) => {
    const colour = colourOf(name);
    return [named({ name, colour }), success.seeds.length, rateCell(success, colour)];
  };
  const rows = others.filter(isShown).map((row) => {
    const [paired] = row.differences;
    if (!paired) return [...cells(row), "", 0, "no task in common"];
    return [...cells(row), differenceCell(paired, reach), paired.n, el("b", { style: `color:${VERDICT_COLOURS[paired.verdict]}` }, paired.verdict)];
  });
  const heads = ["Method", "Seeds", evaluation || (REPORT.methods.length ? LATEST : "Success"), `Against ${baseline.name}`, "Paired tasks", "Verdict"];
  return table(heads, [[...cells(baseline), "", "", el("small", "baseline")], ...rows]);
}

function chosenComparison() {
  const { baselines } = REPORT.comparison;
  return baselines.find(({ name }) => name === view.baseline) ?? baselines[0];
}

const comparisonWarnings = () => warningList([...REPORT.comparison.warnings, ...(chosenComparison()?.warnings ?? [])]);
const hasDifferences = () => REPORT.comparison.baselines.length > 1;

function differencesCard() {
  const contents = () => {
    const { rows } = chosenComparison();
    const tables = unique(rows.map((row) => row.evaluation))
      .map((evaluation) => [evaluation, rows.filter((row) => row.evaluation === evaluation)])
      .filter(([, own]) => own.length > 1 || REPORT.methods.length) // a lone file's score is shown above
      .map(([evaluation, own]) => differenceTable(evaluation, own));
    return [tables, comparisonWarnings()];
  };
  const body = el("div.stack", contents());
  const onchange = (event) => {
    view.baseline = REPORT.comparison.baselines[event.target.selectedIndex].name;
    redraw(body, contents());
  };
  const options = REPORT.comparison.baselines.map((baseline) => el("option", { selected: baseline === chosenComparison() ? "" : null }, baseline.name));
  const note = "In points, paired by task, as agentgym compare gives them. A difference is within noise if its 95% interval holds 0.";
  return card("Paired differences", note, el("label.picker", "Baseline", el("select", { onchange }, options)), body);
}
