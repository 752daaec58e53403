// The list of findings, with its search and filters. Rows are added to the DOM a page at a time.

const PAGE = 100;
/** On a narrow screen, the list and the chosen finding take turns. The width is that in findings.css. */
const narrow = matchMedia("(max-width: 860px)");
const FILTERS = {
  status: (finding, status) => (status === "present" ? isPresent(finding) : finding.status === status),
  severity: (finding, severity) => finding.own_severity === severity,
  check: (finding, check) => finding.checks.includes(check),
  engine: (finding, at) => String(finding.engine) === at,
  folder: (finding, folder) => folderOf(finding).startsWith(folder),
};

/** A term with a slash is a path or a rule. It matches the finding's own, and not a path in its notes. */
function hasTerm(finding, term) {
  const { check, rule, subject, message, notes, steps } = finding;
  finding.name ??= `${check}/${rule} ${placeOf(siteOf(finding))}`.toLowerCase();
  if (term.includes("/")) return finding.name.includes(term);
  finding.text ??= [finding.name, subject, message, finding.story, engines[finding.engine].label, ...steps]
    .concat(notes.map((note) => `${placeOf(note)} ${note.text}`))
    .concat(finding.suspects.map((suspect) => `${placeOf(suspect)} ${suspect.function}`))
    .join(" ")
    .toLowerCase();
  return finding.text.includes(term);
}

function matching(choices) {
  const terms = (choices.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const filters = Object.entries(FILTERS).filter(([name]) => choices[name]);
  const found = findings.filter(
    (finding) => filters.every(([name, test]) => test(finding, choices[name])) && terms.every((term) => hasTerm(finding, term)),
  );
  // The folders come in the order of their most important findings.
  return choices.group === "folder" ? [...Map.groupBy(found, folderOf).values()].flat() : found;
}

/** Every folder that has a finding in it or under it, as options of a menu. */
function folderOptions() {
  const withParents = (folder) => folder.split(/(?<=\/)/).map((_, at, parts) => parts.slice(0, at + 1).join(""));
  const folders = new Set([...new Set(findings.map(folderOf))].flatMap(withParents));
  return [...folders].sort().map((folder) => [folder, folderName(folder)]);
}

const filterOf = (choices) => address("findings", { ...choices, id: null });
const sameFilters = (one, other) => filterOf(one) === filterOf(other);

class FindingsView {
  choices = {};
  shown = [];
  span = [0, 0];
  /** Names the history entries that share their filters. See `restore`. */
  visit = null;

  /** `onChange` is called whenever the filters or the selection may have changed. */
  constructor(onChange) {
    this.onChange = onChange;
    const oninput = () => this.choose({ q: this.search.value, id: null });
    const box = { type: "search", placeholder: "Search findings", "aria-label": "Search findings", "aria-keyshortcuts": "/" };
    this.search = h("input", { ...box, oninput });
    const present = (name) => [...new Set(findings.map((finding) => finding[name]))];
    const statuses = Object.entries({ ...STATUSES, found: "No earlier run" }).filter(([status]) => present("status").includes(status));
    if (!findings.every(isPresent)) statuses.unshift(["present", "In this run"]);
    const folders = folderOptions();
    this.selects = [
      this.select("status", "Any status", statuses),
      this.select("severity", "Any severity", [["error", "Errors"], ["warning", "Warnings"]]),
      this.select("check", "Any check", [...new Set([...report.checks, ...present("check")])].map((c) => [c, c])),
      this.select("engine", "Any engine", engines.map((engine, at) => [at, engine.label])),
      this.select("folder", "Any folder", folders),
      this.select("group", "No groups", [["folder", "By folder"]], "Group the findings", new Set(findings.map((finding) => siteOf(finding).path)).size < 2),
    ];
    this.total = h("p.total", { role: "status" });
    this.list = h("nav.list", { "aria-label": "Findings" });
    this.pane = h(".pane");
    this.element = h(
      ".findings",
      h("h1.unseen", "Findings"),
      h(".tools", { role: "search" }, h("label.search", this.search, h("kbd", { "aria-hidden": "true" }, "/")), this.selects, this.total),
      this.list,
      this.pane,
    );
  }

  select(name, any, options, label = `Filter by ${name}`, hidden = options.length < 2) {
    const onchange = (event) => this.choose({ [name]: event.target.value, id: null });
    const all = [["", any], ...options].map(([value, text]) => h("option", { value }, text));
    return h("select", { name, "aria-label": label, hidden, onchange }, all);
  }

  /** Changes the filters or the selection without adding an entry to the browser's history. */
  choose(change) {
    this.update({ ...this.choices, ...change });
    this.onChange();
    try {
      history.replaceState({ visit: this.visit }, "", address("findings", this.choices));
    } catch {
      // Some browsers limit how often the URL may change. The view has been updated regardless.
    }
  }

  /**
   * Shows what the address holds. Changing a filter adds no history entry, so Back and Forward
   * within one visit to the list keep today's filters, and bring back only the selection.
   */
  restore(choices) {
    const visit = history.state?.visit;
    if (visit && visit === this.visit) {
      const fits = sameFilters(choices, this.choices) || this.shown.includes(findingById(choices.id ?? ""));
      return this.choose({ id: fits ? choices.id : null });
    }
    if (visit || !this.visit || !sameFilters(choices, this.choices)) this.visit = visit ?? String(Math.random());
    this.choices = {};
    this.choose(choices);
  }

  /** The address to which the Findings tab leads. */
  get address() {
    return narrow.matches ? this.filter : address("findings", this.choices);
  }

  update(choices) {
    const filter = filterOf(choices);
    const refiltered = filter !== this.filter;
    [this.choices, this.filter] = [choices, filter];
    if (refiltered) {
      this.shown = matching(choices);
      if (this.search.value !== (choices.q ?? "")) this.search.value = choices.q ?? "";
      for (const select of this.selects) select.value = choices[select.name] ?? "";
      const all = count(findings.length, "finding");
      const past = findings.filter((finding) => !isPresent(finding)).length;
      const whole = past ? `${number(findings.length - past)} now, ${number(past)} earlier` : all;
      put(this.total, this.shown.length === findings.length ? whole : `${number(this.shown.length)} of ${all}`);
    }
    this.chosen = choices.id ? findingById(choices.id) : this.shown[0];
    const at = this.shown.indexOf(this.chosen);
    const isOutOfPage = at >= 0 && (at < this.span[0] || at >= this.span[1]);
    if (refiltered || (isOutOfPage && (choices.id || !narrow.matches))) {
      const start = Math.max(0, at - (at % PAGE));
      this.drawList(start, start + PAGE);
      this.list.scrollTop = 0;
    }
    this.element.classList.toggle("opened", Boolean(choices.id));
    this.element.classList.toggle("bare", !this.chosen && !choices.id);
    this.mark();
    const gone = h(".empty", h("p", "This report has no such finding."), h("a", { href: filter }, "Show the others"));
    put(this.pane, this.chosen ? findingDetail(this.chosen, filter) : choices.id && gone);
    this.pane.scrollTop = 0;
    for (const cell of this.pane.querySelectorAll("tr:first-child > .focus, .slot.wrong")) reveal(cell);
  }

  drawList(start, end) {
    this.span = [start, Math.min(end, this.shown.length)];
    const more = (text, from, to, next) => {
      const onclick = () => {
        this.drawList(from, to);
        this.mark();
        this.rowOf(this.shown[next]).focus();
      };
      return h("button.more", { type: "button", onclick }, text);
    };
    const groups = this.choices.group === "folder" && Map.groupBy(this.shown, folderOf);
    const row = (finding, at, page) => {
      const folder = folderOf(finding);
      const startsGroup = groups && (at === 0 || folderOf(page[at - 1]) !== folder);
      return [
        startsGroup && h("h2.folder", h("span", folderName(folder)), h("span.count", number(groups.get(folder).length))),
        findingRow(finding, address("findings", { ...this.choices, id: finding.id })),
      ];
    };
    const none = findings.length
      ? [h("p", "No finding matches."), h("a", { href: "#findings" }, "Clear the filters")]
      : h("p", "No check reported a finding.");
    put(
      this.list,
      start > 0 && more(`Show earlier (${number(start)})`, Math.max(start - PAGE, 0), end, start - 1),
      this.shown.slice(start, end).map(row),
      end < this.shown.length && more(`Show more (${number(this.shown.length - end)} left)`, start, end + PAGE, end),
      this.shown.length === 0 && h(".empty", none),
    );
  }

  rowOf(finding) {
    return finding && this.list.querySelector(`[data-id="${finding.id}"]`);
  }

  /** The list is one stop for the Tab key, and the arrow keys move within it. */
  mark(finding = this.chosen) {
    const [rows, current] = [this.list.querySelectorAll(".row"), this.rowOf(finding)];
    for (const row of rows) {
      row.tabIndex = row === (current ?? rows[0]) ? 0 : -1;
      row.setAttribute("aria-current", row === current);
    }
    current?.scrollIntoView({ block: "nearest" });
  }

  /** Moves to a neighbouring finding. Where the list has the screen to itself, only the focus moves. */
  step(by) {
    const onlyList = narrow.matches && !this.choices.id;
    const focused = onlyList && this.shown.find((finding) => finding.id === document.activeElement.dataset.id);
    const at = onlyList && !focused ? 0 : this.shown.indexOf(focused || this.chosen) + by;
    const next = this.shown[at];
    if (!next) return;
    if (!onlyList) this.choose({ id: next.id });
    else if (!this.rowOf(next)) this.drawList(Math.max(Math.min(this.span[0], at - PAGE + 1), 0), Math.max(this.span[1], at + PAGE));
    if (onlyList) this.mark(next);
    (narrow.matches && !onlyList ? this.pane.querySelector(".detail") : this.rowOf(next)).focus();
  }
}

/** Scrolls a wide picture sideways until this part of it shows. */
function reveal(part) {
  const frame = part.closest(".wide");
  frame.scrollLeft += Math.max(0, part.getBoundingClientRect().right + 12 - frame.getBoundingClientRect().right);
}
