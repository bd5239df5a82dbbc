// Showing the tab that the address names, and keeping the address on what is shown.

const main = document.querySelector("main");
const browser = REPORT.groups.length ? new Browser() : null;
const failureBrowser = EVALUATIONS && new FailureBrowser();
const TAB_NAMES = [...document.querySelectorAll("nav a")].map((link) => link.hash.slice(1));

/** A tab has `draw`. If it has state, `parameters` gives that for a link, and `restore` takes it from one. */
const TABS = {
  overview: { draw: overviewPage, parameters: viewParameters, restore: restoreView },
  diagnostics: { draw: diagnosticsPage, parameters: viewParameters, restore: restoreView },
  settings: { draw: settingsPage },
  evaluations: { draw: evaluationsPage },
  failures: {
    draw: () => failureBrowser.node,
    parameters: () => failureBrowser.parameters(),
    restore: (parameters) => failureBrowser.restore(parameters),
  },
  audit: { draw: auditPage },
};

const places = new Map(); // for each tab that was left, its address and how far it was scrolled
let current = null; // the tab that is shown, and the address as it was last read or written

const sayAbsent = (absent) => absent.length && notify(`The link names what is not in this page: ${absent.join("; ")}.`);

function addressOf(tab) {
  const entries = tab === "trajectories" ? browser?.parameters() : TABS[tab].parameters?.();
  const query = String(new URLSearchParams((entries ?? []).filter(([, value]) => value != null && value !== "")));
  return `#${tab}${query && "?"}${query.replaceAll("%2F", "/")}`;
}

function writeAddress() {
  if (location.hash !== current.hash) return; // another address is about to be shown
  const address = addressOf(current.tab);
  if (address !== location.hash || history.state?.top !== scrollY) history.replaceState({ top: scrollY }, "", address);
  current.hash = location.hash;
}

/** `position` and `method` are from an address of the form #trajectories/3/grow. */
function showTrajectories(parameters, position, method) {
  if (!browser) return fill(main, parameters.size > 0 && absentGroupCard(parameters), card("Trajectories", REPORT.coverage));
  fill(main, browser.node);
  if (position) {
    const entry = /^\d+$/.test(position) && REPORT.groups[+position];
    const named = entry ? groupParameters(entry) : { group: "none" };
    parameters = new URLSearchParams({ ...named, ...(method && { method: method.replaceAll("%3A", ":") }) });
    if (entry) notify("The link gives a group by its position in one page. If this page was built in another way, it is another group.");
  }
  if (!parameters.size && (browser.group || browser.absent)) return browser.resume();
  sayAbsent(browser.restore(parameters));
}

function route() {
  if (current) places.set(current.tab, { address: addressOf(current.tab), top: scrollY });
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const [name, ...positional] = path.split("/");
  const tab = TAB_NAMES.includes(name) ? name : TAB_NAMES[0];
  const left = places.get(tab);
  const returning = !positional.length && (!query || left?.address === location.hash);
  const parameters = new URLSearchParams(returning && tab === "trajectories" ? "" : query);

  tip.pin(null);
  notify("");
  scrollTo(0, 0);
  for (const link of document.querySelectorAll("nav a")) link.setAttribute("aria-current", link.hash === `#${tab}`);
  if (name && name !== tab) sayAbsent([`the tab ${name}`]);
  if (tab === "trajectories") {
    showTrajectories(parameters, ...positional);
  } else {
    if (query) sayAbsent(TABS[tab].restore?.(parameters) ?? []);
    fill(main, TABS[tab].draw());
    if (tab === "failures") failureBrowser.keepInList();
  }
  fitTables();
  stackBars();
  // An entry of the history has a state if it was shown before, as on going back or reloading.
  const top = returning && left ? left.top : history.state?.top;
  if (top != null) scrollTo(0, top);
  current = { tab, hash: location.hash };
  writeAddress();
}

function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  if (browser?.group) browser.drawMaps(); // a canvas keeps the colours that it was painted with
}

const runCount = sum(REPORT.methods.map((method) => method.runs.length));
const subjects = unique(REPORT.methods.map((method) => `${method.env} from ${method.model}`));
fill(document.querySelector("footer"),
  el("p", runCount > 0 && `${counted(runCount, "run")} on ${subjects.join("; ")}. ${counted(REPORT.episodes, "stored episode")}. `,
    `Made by agentgym ${REPORT.version}.`),
  REPORT.notes.length > 0 && el("details", { open: REPORT.notes.length <= 5 ? "" : null },
    el("summary", "What was left out"), el("ul", REPORT.notes.map((note) => el("li", note)))));

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
let windowWidth = innerWidth;

document.getElementById("theme").addEventListener("click", () => setTheme(!document.documentElement.classList.contains("dark")));
systemIsDark.addEventListener("change", () => setTheme(systemIsDark.matches));
addEventListener("hashchange", route);
addEventListener("keydown", (event) => [browser, failureBrowser].forEach((shown) => shown?.onKey(event)));
// Not on every move of a slider or a held key: browsers limit how often the address may change.
for (const type of ["click", "keyup", "change", "search", "scrollend"]) addEventListener(type, writeAddress);
addEventListener("resize", () => {
  // A phone changes the height alone as it scrolls.
  if (windowWidth !== (windowWidth = innerWidth)) fitTables();
  if (browser?.group && browser.node.isConnected) browser.steps.fit();
  stackBars();
  tip.refresh();
});
history.scrollRestoration = "manual";
setTheme(systemIsDark.matches);
route();
