// The browser of an evaluation's failures: a list with filters, and one episode step by step.

const LOSSES = "losses";
const FAILURE_FILTERS = { file: "All evaluations", category: "All categories", ending: "Losses and errors" };

const endingText = (ending) => (ending === "terminated" ? "ended without success" : Object.hasOwn(ENDINGS, ending) ? ENDINGS[ending] : ending);
const headingOf = (category) => new Map(EVALUATIONS.categories).get(category);

function failureSteps(failure, opened) {
  const { replies, observations, invalid, reasoning, failures } = failure;
  const seen = (at) => observations?.[at] && [el("h4", at < replies.length ? "Saw" : "Then"), observation(observations[at], opened, at)];
  const steps = replies.map((reply, at) => el("li", { class: invalid?.includes(at) ? "invalid" : null },
    el("small", at + 1),
    el("div.cell", seen(at),
      el("h4", "Replied ", invalid?.includes(at) && el("span.badge.bad", "invalid")),
      reasoning[at] && el("details", el("summary", "Reasoning"), el("pre", reasoning[at])),
      reply ? el("p.reply", reply) : el("p.note", "An empty reply."),
      failures?.[at] && el("p.warning", failures[at]))));
  const last = seen(replies.length);
  return (steps.length > 0 || last) && el("section.card.flush", el("ol.transcript", steps, last && el("li", el("small"), el("div.cell", last))));
}

function failureCards(failure) {
  const facts = [
    EVALUATIONS.files[failure.file].name, headingOf(failure.category), failure.task && `task ${failure.task_id}`,
    failure.seed != null && `seed ${failure.seed}`, counted(failure.replies.length, "step"),
    failure.invalid_steps && `${failure.invalid_steps} invalid`, failure.return != null && `return ${number(failure.return, 4)}`,
  ];
  return [
    el("section.card",
      el("div.title", el("h3", failure.task || failure.task_id), el("p.note", facts.filter(Boolean).join(" · "))),
      failure.ending === "error"
        ? [el("p.verdict.warning", "An error, which has no score."), el("pre", failure.error)]
        : el("p.verdict.lost", `Lost: ${endingText(failure.ending)}.`),
      !failure.observations && el("p.note", "This file has the replies alone. Evaluate again to see the task, the observations and which steps were invalid.")),
    failureSteps(failure, new Set()),
  ];
}

class FailureBrowser {
  constructor() {
    const { files, categories } = EVALUATIONS;
    this.kinds = files.flatMap((file, at) => file.kinds.map((kind) => ({ ...kind, file: at })));
    const endings = unique(this.kinds.map((kind) => kind.ending)).filter((ending) => ending !== "error").sort();
    const options = {
      file: unique(files.map((file) => file.name)).map((name) => [name, name]),
      category: categories.filter(([name]) => name),
      ending: [[LOSSES, "Losses"], ...endings.map((ending) => [ending, `Lost: ${endingText(ending)}`]), ["error", "Errors"]],
    };
    const onchange = () => this.show(this.current);
    this.filters = Object.fromEntries(Object.entries(FAILURE_FILTERS).map(([key, all]) =>
      [key, el("select", { "aria-label": all, onchange }, [["", all], ...options[key]].map(([value, text]) => el("option", { value }, text)))]));
    this.filters.search = el("input", { type: "search", placeholder: "Search tasks and replies", "aria-label": "Search tasks and replies", oninput: onchange });
    Object.assign(this, { items: el("div.groups"), count: el("p.note.count"), detail: el("div.stack.detail") });
    const filters = el("div.filters", Object.values(this.filters).filter((input) => !input.options || input.options.length > 2));
    this.node = el("div.browser.failures", el("aside.card", filters, this.count, this.items), this.detail);
    this.show();
  }

  parameters() {
    const { current } = this;
    const place = current ? [["in", EVALUATIONS.files[current.file].name], ["episode", current.episode], ["task", current.task_id]] : [];
    return [...Object.entries(this.filters).map(([key, input]) => [key, input.value]), ...place];
  }

  /** Shows what a link names, and returns the parts of it that this page lacks. */
  restore(parameters) {
    const absent = [];
    for (const [key, input] of Object.entries(this.filters)) {
      const value = parameters.get(key) ?? "";
      const offered = !input.options || [...input.options].some((option) => option.value === value);
      input.value = offered && input.parentNode ? value : "";
      if (!offered) absent.push(`${key} ${value}`);
    }
    const wanted = EVALUATIONS.failures.find(({ file, episode, task_id }) =>
      EVALUATIONS.files[file].name === parameters.get("in") && String(episode) === parameters.get("episode") && task_id === parameters.get("task"));
    if (parameters.has("episode") && !wanted) absent.push(`episode ${parameters.get("episode")} of ${parameters.get("in")}`);
    this.show(wanted);
    return absent;
  }

  passes({ file, category, ending }) {
    const chosen = (key) => this.filters[key].value;
    return ["", EVALUATIONS.files[file].name].includes(chosen("file")) && ["", category].includes(chosen("category")) &&
      ["", ending, ending !== "error" && LOSSES].includes(chosen("ending"));
  }

  /** Lists what the filters leave, and opens `wanted` if it is among that, or else the first. */
  show(wanted) {
    const text = this.filters.search.value.toLowerCase();
    const held = EVALUATIONS.failures.filter((failure) => this.passes(failure));
    this.listed = held.filter(({ task, task_id, error, replies }) => !text || [task, task_id, error, ...replies].join("\n").toLowerCase().includes(text));
    const total = (isError) => sum(this.kinds.filter((kind) => this.passes(kind) && (kind.ending === "error") === isError).map((kind) => kind.count));
    const [losses, errors] = [total(false), total(true)];
    fill(this.count, `${losses.toLocaleString("en")} lost, ${counted(errors, "error")}.`,
      held.length < losses + errors && [` The page holds ${held.length.toLocaleString("en")} of them. `, el("code.flag", "--failures"), " and ", el("code.flag", "--task"), " choose others."],
      text && ` The search finds ${this.listed.length}.`);
    const several = EVALUATIONS.files.length > 1;
    const items = this.listed.map((failure) => el("button", { onclick: () => this.choose(failure) },
      el("span.task", failure.task || failure.task_id),
      el("small", [several && EVALUATIONS.files[failure.file].name, headingOf(failure.category), endingText(failure.ending)].filter(Boolean).join(" · ")),
      el("span.marks", outcomeMark(failure.ending === "error" ? null : false))));
    fill(this.items, items.length ? items : el("p.empty", this.kinds.length ? "No episode matches." : "Every episode was won."));
    this.open(this.listed.includes(wanted) ? wanted : this.listed[0]);
  }

  open(failure) {
    this.current = failure;
    this.listed.forEach((listed, at) => this.items.children[at].setAttribute("aria-pressed", listed === failure));
    fill(this.detail, failure && failureCards(failure));
    this.keepInList();
  }

  keepInList() {
    const item = this.items.querySelector("[aria-pressed=true]");
    if (item) this.items.scrollTop = clamp(this.items.scrollTop, item.offsetTop + item.offsetHeight - this.items.clientHeight, item.offsetTop);
  }

  choose(failure) {
    notify("");
    this.open(failure);
    scrollTo(0, Math.min(scrollY, this.detail.offsetTop - document.querySelector("main").offsetTop));
  }

  onKey({ key, target, ctrlKey, metaKey, altKey }) {
    if (!this.node.isConnected || target.matches("input, select") || ctrlKey || metaKey || altKey) return;
    const next = this.listed[this.listed.indexOf(this.current) + { j: 1, k: -1 }[key.toLowerCase()]];
    if (next) this.choose(next);
  }
}
