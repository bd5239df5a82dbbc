// The page of results: success before and after training, along the way, by category and by length.

const TRAINING = "Training rollouts";
const [BEFORE, LATEST] = ["Before training", "Last evaluation"];

const scoresAt = (method, moment) => (moment === TRAINING ? method.training_success : new Map(method.scores).get(moment));
const moments = () => unique([BEFORE, LATEST, ...REPORT.methods.flatMap((method) => method.scores.map(([name]) => name))])
  .filter((moment) => REPORT.methods.some((method) => scoresAt(method, moment)));
const momentsByCategory = () => [...moments(), TRAINING].filter((moment) =>
  REPORT.methods.some((method) => Object.keys(scoresAt(method, moment)?.categories ?? {}).length));

function rateCell(cell, colour) {
  if (!cell) return "";
  const interval = cell.low != null && [cell.low, cell.high];
  const node = el("div.rate", { tabindex: 0 },
    el("b", percent(cell.value)), interval && el("small", ` ${hundredths(cell.low)}–${hundredths(cell.high)}`),
    track([0, 1], cell.value, interval, colour));
  return withTip(node, () => table(null, [
    [interval ? "tasks" : "episodes", cell.n.toLocaleString("en")],
    ...(cell.seeds ? [["by seed", cell.seeds.map(percent).join(", ")]] : []),
  ]));
}

function scoreWarnings(moment) {
  return shownMethods().flatMap((method) => {
    const { errors, dropped, updates, all, env } = scoresAt(method, moment) ?? {};
    const place = `${method.name}, ${moment.toLowerCase()}:`;
    const early = moment === LATEST && updates?.some((each) => each !== method.planned_updates);
    return [
      errors && `${place} ${counted(errors, "episode")} ended in an error and got no score.`,
      dropped && `${place} ${counted(dropped, "task")} left out, as not every seed has a score.`,
      early && `${place} made after ${updates.join(" and ")} of ${method.planned_updates} updates.`,
      env && env !== method.env && `${place} made on ${env}, and not on ${method.env}.`,
      all?.seeds.length < method.runs.length && `${place} ${all.seeds.length} of ${method.runs.length} seeds have it.`,
    ].filter(Boolean);
  });
}

function resultsCard() {
  const last = (method, column) => mean(method.runs.map((run) => run.training[column].at(-1) ?? 0));
  const splitsAt = (moment) => unique(shownMethods().map((method) => scoresAt(method, moment)?.split))
    .filter((split) => split && split !== moment).join(", ");
  const heads = moments().map((moment) => [moment, splitsAt(moment) && el("small", ` (${splitsAt(moment)})`)]);
  const rows = shownMethods().map((method) => [
    named(method),
    method.runs.length,
    ...moments().map((moment) => rateCell(scoresAt(method, moment)?.all, method.colour)),
    number(last(method, "update")),
    number(last(method, "completions")),
    duration(last(method, "elapsed")),
  ]);
  const note = "Success with its 95% interval, over episodes and seeds.";
  return card(`Results on ${unique(REPORT.methods.map((method) => method.env)).join(", ")}`, moments().length ? note : "These runs have no evaluation.",
    table(["Method", "Seeds", ...heads, "Updates", "Replies", "Time"], rows),
    warningList(moments().flatMap(scoreWarnings)), !hasDifferences() && comparisonWarnings());
}

function categoryCard() {
  const options = momentsByCategory();
  if (!options.length) return null;
  view.moment ??= options.includes(LATEST) ? LATEST : options.at(-1);
  const contents = () => {
    const methods = shownMethods().filter((method) => scoresAt(method, view.moment));
    const cells = methods.map((method) => new Map(Object.entries(scoresAt(method, view.moment).categories)));
    const rows = unique(cells.flatMap((each) => [...each.keys()])).sort()
      .map((name) => [name, ...methods.map((method, at) => rateCell(cells[at].get(name), method.colour))]);
    return table(["Category", ...methods.map(named)], rows);
  };
  const body = el("div.categories", contents());
  const onChange = (moment) => ((view.moment = moment), redraw(body, contents()));
  const picker = choice("Which episodes", options.map((each) => [each, each]), view.moment, onChange);
  return card("Success by category", "", picker, body);
}

function lengthCards() {
  const pointsOf = (run) => run.bin.map((key, at) => ({ key, x: run.length[at], y: run.success_rate[at], episodes: run.episodes[at] }));
  return REPORT.lengths.map(([title, methods]) => {
    const series = REPORT.methods.map((method, at) => ({ ...method, points: overSeeds(methods[at].map(pointsOf)) }))
      .filter(isShown);
    return card(title, "", lineChart("Success", series, { xLabel: title.toLowerCase(), yLabel: "success", share: true, height: 210 }));
  });
}

function overviewPage() {
  const bands = REPORT.methods.some((method) => method.runs.length > 1) ? " A band spans the seeds." : "";
  const imitating = REPORT.methods.filter((method) => method.imitates).map((method) => method.name).join(", ");
  const imitation = imitating && ` While imitating, ${imitating} has no line, as that success would be the demonstrator's.`;
  return chartPage(() => [
    resultsCard(),
    hasDifferences() && differencesCard(),
    el("div.grid.wide",
      card("Held-out success", "Evaluations during training. A band is the 95% interval, over episodes and seeds.", heldOutCurve(270)),
      card("Training success", `Rollouts without hints.${bands}${imitation}`, trainingCurve("success_rate", 270))),
    categoryCard(),
    REPORT.lengths.length > 0 && [
      el("h2", "Success by length", el("small", " of stored training rollouts, in bins of at least five")),
      el("div.grid", lengthCards()),
    ],
  ]);
}
