// Showing the page that the address names.

const PAGES = new Map([["overview", overviewPage], ["diagnostics", diagnosticsPage], ["settings", settingsPage], ["audit", auditPage]]);
const browser = REPORT.groups.length ? new Browser() : null;

function route() {
  const [name, index, method] = location.hash.slice(1).split("/");
  const offered = [...document.querySelectorAll("nav a")].map((link) => link.hash.slice(1));
  const page = offered.includes(name) ? name : offered[0];
  const main = document.querySelector("main");
  for (const link of document.querySelectorAll("nav a")) link.setAttribute("aria-current", link.hash === `#${page}`);
  tip.hide();
  if (page !== "trajectories") return fill(main, PAGES.get(page)());
  if (!browser) return fill(main, card("Trajectories", REPORT.coverage));
  fill(main, browser.node);
  const chosen = /^\d+$/.test(index) && index < REPORT.groups.length ? +index : (browser.index ?? browser.matching()[0].index);
  browser.open(chosen, method?.replaceAll("%3A", ":"));
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  route();
}

const runCount = sum(REPORT.methods.map((method) => method.runs.length));
const subjects = unique(REPORT.methods.map((method) => `${method.env} from ${method.model}`));
fill(document.querySelector("footer"),
  el("p", runCount > 0 && `${counted(runCount, "run")} on ${subjects.join("; ")}. ${counted(REPORT.episodes, "stored episode")}. `,
    `Made by agentgym ${REPORT.version}.`),
  REPORT.notes.length > 0 && el("details", { open: REPORT.notes.length <= 5 ? "" : null },
    el("summary", "What was left out"), el("ul", REPORT.notes.map((note) => el("li", note)))));

document.getElementById("theme").addEventListener("click", () => setTheme(!document.documentElement.classList.contains("dark")));
systemIsDark.addEventListener("change", () => setTheme(systemIsDark.matches));
addEventListener("hashchange", route);
addEventListener("keydown", (event) => browser?.onKey(event));
setTheme(systemIsDark.matches);
