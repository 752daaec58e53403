// The entry point: routes the URL fragment to a view, and handles the theme and keyboard shortcuts.

const list = new FindingsView(() => (tabs[1].href = list.address));
const VIEWS = [
  { name: "overview", title: "Overview", draw: overviewView },
  { name: "findings", title: "Findings", draw: () => list.element },
  { name: "acceptance", title: "Acceptance", draw: acceptanceView, needs: hasMeasurements },
  { name: "trends", title: "Trends", draw: trendsView, needs: hasNights },
  { name: "coverage", title: "Coverage", draw: coverageView, needs: hasCoverage },
  { name: "faults", title: "Faults", draw: faultsView, needs: hasFaults },
  { name: "setup", title: "Setup", draw: setupView },
].filter((view) => engines.some(view.needs ?? Boolean));

const main = document.querySelector("main");
const tabs = VIEWS.map(({ name, title }) => h("a", { href: address(name) }, title));
let current = null;

function show() {
  const [name, query] = location.hash.slice(1).split(/\?(.*)/);
  const view = VIEWS.find((each) => each.name === name) ?? VIEWS[0];
  const hadFocus = main.contains(document.activeElement);
  if (view !== current) {
    current = view;
    main.className = `view-${view.name}`;
    const titled = view.name === "overview" || view.name === "findings";
    put(main, !titled && h("h1.unseen", view.title), view.draw());
    tabs.forEach((tab, at) => tab.setAttribute("aria-current", VIEWS[at] === view ? "page" : "false"));
    scrollTo(0, 0);
  }
  const left = list.chosen;
  if (view.name === "findings") list.restore(Object.fromEntries(new URLSearchParams(query)));
  // If the focused link is no longer visible, move the keyboard focus to the content that replaced it.
  if (hadFocus && !(main.contains(document.activeElement) && document.activeElement.offsetParent)) {
    const opened = view.name === "findings" && list.choices.id;
    (opened ? main.querySelector(".detail") : (view.name === "findings" && list.rowOf(left)) || main)?.focus({ preventScroll: opened });
    if (opened) scrollTo(0, 0);
  }
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target.matches("input, select");
  const inList = list.list.contains(event.target);
  const by = (!typing && { j: 1, k: -1 }[event.key]) || (inList && { ArrowDown: 1, ArrowUp: -1 }[event.key]);
  if (event.key === "/" && !typing) {
    if (current.name !== "findings") location.hash = tabs[1].hash;
    show();
    list.search.focus();
  } else if (event.target === list.search && ["Enter", "ArrowDown"].includes(event.key)) {
    list.rowOf(list.chosen)?.focus();
  } else if (by && current.name === "findings") {
    list.step(by);
  } else {
    return;
  }
  event.preventDefault();
}

/** The page follows the system's theme until the reader picks the other one. */
function themeButton() {
  const root = document.documentElement;
  const stored = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null; // a sandboxed page has no storage
    }
  };
  root.dataset.theme = stored((storage) => storage.getItem("mtpcheck-theme")) ?? "";
  function onclick() {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
    stored((storage) => storage.setItem("mtpcheck-theme", root.dataset.theme));
  }
  const label = "Switch between light and dark";
  return h("button.theme", { type: "button", "aria-label": label, title: label, onclick }, icon("theme"));
}

tabs[1].append(h("span.count", number(findings.filter(isPresent).length)));
document.querySelector(".bar").append(h("nav.tabs", { "aria-label": "Views" }, tabs), themeButton());
main.tabIndex = -1;
addEventListener("hashchange", show);
addEventListener("keydown", onKey);
show();
