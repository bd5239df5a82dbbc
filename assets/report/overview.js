// The pages about whole runs: results, diagnostics and settings.

const REPORT = stored("report-data");
REPORT.methods.forEach((method, index) => (method.colour = seriesColour(index)));

const AXES = [["update", "Updates"], ["completions", "Replies"], ["elapsed", "Minutes"]];
const TRAINING = "Training rollouts";
const [BEFORE, LATEST] = ["Before training", "Last evaluation"];
const SHARES = /success_rate$|_share$|^flat_groups$|^gap_clipped$/;
const DIAGNOSTICS = {
  Methods: {
    evidence_mean: "OPPO. A scored token's evidence, in nats. Below 0, the belief sinks on long outputs.",
    saturated_share: "OPPO. Tokens met with a belief near 0 or 1, which get almost no credit.",
    lambda: "StepOPSD. How much of the advantage is rescaled. At 0 the method is GRPO.",
    gap_mean: "StepOPSD. The teacher's log-probability less the policy's. It should be below 0.",
    gap_variance: "StepOPSD. The gap's variance over span tokens.",
    gap_clipped: "StepOPSD. Span tokens whose weight is at the bound.",
    teacher_steps: "OPPO and StepOPSD. Steps that were scored.",
    teacher_too_long: "OPPO and StepOPSD. Steps that no longer fitted in the context.",
    buffer_hard: "AVATAR. Stored rollouts of Hard tasks.",
    buffer_medium: "AVATAR. Stored rollouts of Medium tasks.",
    buffer_easy: "AVATAR. Stored rollouts of Easy tasks.",
    replayed_rollouts: "AVATAR. Drawn from the buffer.",
    retried_groups: "AVATAR. Hard tasks that were played again.",
    hinted_groups: "AVATAR. Tasks that were shown a hint.",
    hinted_success_rate: "AVATAR. It should be above the success without hints.",
    stuck_kl: "AVATAR. The lowest KL among tasks that could get a hint.",
    groups_played: "DAPO. Played in search of groups that are not flat.",
    groups_kept: "DAPO. Those that were learnt from.",
    value_loss: "PPO. The critic's mean squared error.",
    value_mean: "PPO. The critic's mean value of a step.",
    explained_variance: "PPO. The share of its targets' variance that the critic foresaw.",
  },
  Rollouts: {
    reward: "Mean reward, less penalties.",
    episode_steps: "If it falls while success does not rise, a discount is rewarding haste.",
    reply_tokens: "Tokens in a reply.",
    cut_share: "Replies that were cut off at sampling.max_new_tokens.",
    invalid_share: "Steps that the environment refused.",
    flat_groups: "Groups with equal rewards, from which little is learnt.",
    context_full: "Episodes cut short by the context limit.",
    errors: "Episodes that ended in an environment error.",
    grader_timeouts: "Answers on which the grader overran.",
  },
  Learner: {
    loss: "The objective that was minimised.",
    entropy: "Mean over trained tokens.",
    grad_norm: "Before clipping.",
    grad_agreement: "The cosine between the gradients of two halves of a batch. At 0 they are noise.",
    approx_kl: "How far the update moved the policy, in nats for each token.",
    clip_share: "Tokens whose ratio was clipped.",
    kl: "To the starting model.",
    logprob_gap: "Between the sampler's and the learner's log-probabilities.",
    lr: "Learning rate.",
    staleness: "How many updates old the sampler's weights were.",
    skipped_steps: "Optimiser steps with values that were not finite.",
  },
  Cost: {
    seconds: "For a whole update.",
    rollout_seconds: "Playing the episodes.",
    credit_seconds: "Giving credit, with any teacher pass.",
    trained_tokens: "Run by the learner.",
  },
};

const longestRun = most(REPORT.methods.flatMap((method) => method.runs.map((run) => run.training.update.length)));
const view = { axis: "update", reach: Math.min(10, Math.floor(longestRun / 30)), hidden: new Set(), moment: null };
const shownMethods = () => REPORT.methods.filter((method) => !view.hidden.has(method));
const named = (method) => [swatch(method.colour), method.name];
const scoresAt = (method, moment) => (moment === TRAINING ? method.training_success : new Map(method.scores).get(moment));
const moments = () => unique([BEFORE, LATEST, ...REPORT.methods.flatMap((method) => method.scores.map(([name]) => name))])
  .filter((moment) => REPORT.methods.some((method) => scoresAt(method, moment)));

function curve(kind, metric, height) {
  const x = (columns, at) => columns[view.axis][at] / (view.axis === "elapsed" ? 60 : 1);
  const pointsOf = ({ [kind]: columns }) => {
    const points = (columns[metric] ?? []).map((y, at) => ({ key: columns.update[at], x: x(columns, at), y }));
    return smoothed(points.filter((each) => each.y != null), kind === "training" ? view.reach : 0);
  };
  const series = shownMethods().map((method) => ({ ...method, points: overSeeds(method.runs.map(pointsOf)) }));
  const marks = new Map();
  for (const { stages, runs: [{ training }] } of shownMethods()) {
    for (const { name, start } of stages) {
      const at = training.update.findIndex((update) => update >= start);
      if (at >= 0 && !marks.has(name)) marks.set(name, { name, x: x(training, at) });
    }
  }
  const xLabel = new Map(AXES).get(view.axis).toLowerCase();
  return lineChart(series, { xLabel, wholeX: view.axis !== "elapsed", share: SHARES.test(metric), height, marks: [...marks.values()] });
}

/** A page under the controls that all charts share. `contents` is called again when they change. */
function chartPage(contents) {
  const body = el("div.stack", contents());
  const redraw = () => fill(body, contents());
  const toggle = (method) => (event) => {
    view.hidden.delete(method) || view.hidden.add(method);
    event.currentTarget.setAttribute("aria-pressed", !view.hidden.has(method));
    redraw();
  };
  const onSmoothing = (event) => ((view.reach = +event.target.value), redraw());
  const controls = el("div.controls",
    el("div.legend", REPORT.methods.map((method) =>
      el("button", { "aria-pressed": !view.hidden.has(method), title: "Show or hide", onclick: toggle(method) }, named(method)))),
    choice("Horizontal axis", AXES, view.axis, (axis) => ((view.axis = axis), redraw())),
    el("label", "Smoothing", el("input", { type: "range", min: 0, max: 20, value: view.reach, oninput: onSmoothing })),
  );
  return [controls, body];
}

function rateCell(cell, colour) {
  if (!cell) return "";
  const at = (value) => `${100 * value}%`;
  const interval = cell.low != null;
  const onpointermove = (event) => tip.show(event, table(null, [
    [interval ? "tasks" : "episodes", cell.n.toLocaleString("en")],
    ["by seed", cell.seeds.map(percent).join(", ")],
  ]));
  return el("div.rate", { onpointermove, onpointerleave: () => tip.hide() },
    el("b", percent(cell.value)), interval && el("small", ` ${(100 * cell.low).toFixed(1)}–${(100 * cell.high).toFixed(1)}`),
    el("div.track", { style: `--colour:${colour}` },
      el("i.bar", { style: `width:${at(cell.value)}` }),
      interval && el("i.interval", { style: `left:${at(cell.low)};width:${at(cell.high - cell.low)}` })));
}

function scoreWarnings(moment) {
  return shownMethods().flatMap((method) => {
    const { errors, dropped, updates, all } = scoresAt(method, moment) ?? {};
    const place = `${method.name}, ${moment.toLowerCase()}:`;
    const early = moment === LATEST && updates?.some((each) => each !== method.planned_updates);
    return [
      errors && `${place} ${counted(errors, "episode")} ended in an error and got no score.`,
      dropped && `${place} ${counted(dropped, "task")} left out, as not every seed has a score.`,
      early && `${place} made after ${updates.join(" and ")} of ${method.planned_updates} updates.`,
      all?.seeds.length < method.runs.length && `${place} ${all.seeds.length} of ${method.runs.length} seeds have it.`,
    ].filter(Boolean);
  });
}

function resultsCard() {
  const last = (method, column) => mean(method.runs.map((run) => run.training[column].at(-1) ?? 0));
  const splitsAt = (moment) => unique(shownMethods().map((method) => scoresAt(method, moment)?.split).filter(Boolean));
  const heads = moments().map((moment) => [moment, el("small", ` ${splitsAt(moment).filter((each) => each !== moment).join(", ")}`)]);
  const rows = shownMethods().map((method) => [
    named(method),
    method.runs.length,
    ...moments().map((moment) => rateCell(scoresAt(method, moment)?.all, method.colour)),
    number(last(method, "update")),
    number(last(method, "completions")),
    duration(last(method, "elapsed")),
  ]);
  const note = "Success with its 95% interval, over tasks and seeds. For paired differences, use agentgym compare.";
  return card(`Results on ${unique(REPORT.methods.map((method) => method.env)).join(", ")}`, moments().length ? note : "These runs have no evaluation.",
    table(["Method", "Seeds", ...heads, "Updates", "Replies", "Time"], rows),
    moments().flatMap(scoreWarnings).map((text) => el("p.warning", text)));
}

function categoryCard() {
  const options = [...moments(), TRAINING].filter((moment) =>
    REPORT.methods.some((method) => Object.keys(scoresAt(method, moment)?.categories ?? {}).length));
  if (!options.length) return null;
  view.moment ??= options.includes(LATEST) ? LATEST : options.at(-1);
  const body = el("div.categories");
  const draw = () => {
    const methods = shownMethods().filter((method) => scoresAt(method, view.moment));
    const cells = methods.map((method) => new Map(Object.entries(scoresAt(method, view.moment).categories)));
    const rows = unique(cells.flatMap((each) => [...each.keys()])).sort()
      .map((name) => [name, ...methods.map((method, at) => rateCell(cells[at].get(name), method.colour))]);
    fill(body, table(["Category", ...methods.map(named)], rows));
  };
  draw();
  const picker = choice("Which episodes", options.map((each) => [each, each]), view.moment, (moment) => ((view.moment = moment), draw()));
  return card("Success by category", "", picker, body);
}

function lengthCards() {
  const pointsOf = (run) => run.bin.map((key, at) => ({ key, x: run.length[at], y: run.success_rate[at], episodes: run.episodes[at] }));
  return REPORT.lengths.map(([title, methods]) => {
    const series = REPORT.methods.map((method, at) => ({ ...method, points: overSeeds(methods[at].map(pointsOf)) }))
      .filter((_, at) => !view.hidden.has(REPORT.methods[at]));
    return card(title, "", lineChart(series, { xLabel: title.toLowerCase(), share: true, height: 210 }));
  });
}

function overviewPage() {
  const bands = REPORT.methods.some((method) => method.runs.length > 1) ? " A band spans the seeds." : "";
  return chartPage(() => [
    resultsCard(),
    el("div.grid.wide",
      card("Held-out success", `Evaluations during training.${bands}`, curve("evaluation", "success_rate", 270)),
      card("Training success", `Rollouts without hints${view.reach ? `, smoothed over ${2 * view.reach + 1} points` : ""}.${bands}`, curve("training", "success_rate", 270))),
    categoryCard(),
    REPORT.lengths.length > 0 && [
      el("h2", "Success by length", el("small", " of stored training rollouts, in bins of at least five")),
      el("div.grid", lengthCards()),
    ],
  ]);
}

function diagnosticsPage() {
  const logged = unique(REPORT.methods.flatMap((method) => method.runs.flatMap((run) => Object.keys(run.training))));
  const placed = new Set([...AXES.map(([name]) => name), "success_rate", ...Object.values(DIAGNOSTICS).flatMap(Object.keys)]);
  const others = Object.fromEntries(logged.filter((name) => !placed.has(name)).map((name) => [name, ""]));
  const valuesOf = (name) => shownMethods().flatMap((method) => method.runs.flatMap((run) => run.training[name] ?? []));
  return chartPage(() => Object.entries({ ...DIAGNOSTICS, Other: others }).map(([title, meanings]) => {
    const present = Object.keys(meanings).filter((name) => valuesOf(name).length);
    const moving = present.filter((name) => valuesOf(name).some(Boolean));
    const zero = present.filter((name) => !moving.includes(name));
    return present.length > 0 && [
      el("h2", title, zero.length > 0 && el("small", ` always 0: ${zero.join(", ")}`)),
      el("div.grid.metrics", moving.map((name) => card(name, meanings[name], curve("training", name, 180)))),
    ];
  }));
}

function settingsPage() {
  const { methods } = REPORT;
  const text = (value) => (value === undefined ? "" : typeof value === "string" && value ? value : JSON.stringify(value));
  const rows = unique(methods.flatMap((method) => Object.keys(method.settings)))
    .map((key) => [key, ...methods.map((method) => text(method.settings[key]))]);
  const differs = ([, ...values]) => unique(values).length > 1;
  const runs = methods.flatMap((method) => method.runs.map((run) =>
    [run.name, named(method), text(run.seed), `${run.training.update.at(-1) ?? 0} of ${method.planned_updates}`]));
  return el("div.stack.settings",
    card("Runs", "Runs that differ only in seed, saving or hardware are pooled.", table(["Folder", "Method", "Seed", "Updates"], runs)),
    rows.some(differs) && card("Settings that differ", "", table(["Setting", ...methods.map(named)], rows.filter(differs))),
    card(methods.length > 1 ? "Shared settings" : "Settings", "", table(null, rows.filter((row) => !differs(row)).map((row) => row.slice(0, 2)))),
  );
}
