// The list of findings, with its search and filters. Rows are added to the DOM a page at a time.

const PAGE = 100;
const FILTERS = { status: "status", severity: "own_severity", engine: "engine" };

function searchText(finding) {
  const { check, rule, subject, message, notes, steps } = finding;
  const words = [`${check}/${rule}`, placeOf(finding), subject, message, engines[finding.engine].label];
  return [...words, ...notes.map((note) => `${placeOf(note)} ${note.text}`), ...steps].join(" ").toLowerCase();
}

function matching(choices) {
  const terms = (choices.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  return findings.filter(
    (finding) =>
      Object.entries(FILTERS).every(([name, key]) => !choices[name] || String(finding[key]) === choices[name]) &&
      (!choices.check || finding.checks.includes(choices.check)) &&
      terms.every((term) => (finding.text ??= searchText(finding)).includes(term)),
  );
}

class FindingsView {
  choices = {};
  shown = [];
  span = [0, 0];

  constructor() {
    const oninput = () => this.choose({ q: this.search.value, id: null });
    const box = { type: "search", placeholder: "Search findings", "aria-label": "Search findings", "aria-keyshortcuts": "/" };
    this.search = h("input", { ...box, oninput });
    const present = (name) => [...new Set(findings.map((finding) => finding[name]))];
    const statuses = Object.entries({ ...STATUSES, found: "No earlier run" });
    this.selects = [
      this.select("status", "Any status", statuses.filter(([status]) => present("status").includes(status))),
      this.select("severity", "Any severity", [["error", "Errors"], ["warning", "Warnings"]]),
      this.select("check", "Any check", [...new Set([...report.checks, ...present("check")])].map((c) => [c, c])),
      this.select("engine", "Any engine", engines.map((engine, at) => [at, engine.label])),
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

  select(name, any, options) {
    const onchange = (event) => this.choose({ [name]: event.target.value, id: null });
    const all = [["", any], ...options].map(([value, text]) => h("option", { value }, text));
    return h("select", { name, "aria-label": `Filter by ${name}`, hidden: options.length < 2, onchange }, all);
  }

  /** Changes the filters or the selection without adding an entry to the browser's history. */
  choose(change) {
    const choices = { ...this.choices, ...change };
    this.update(choices);
    try {
      history.replaceState(null, "", address("findings", choices));
    } catch {
      // Some browsers limit how often the URL may change. The view has been updated regardless.
    }
  }

  update(choices) {
    const filter = address("findings", { ...choices, id: null });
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
    this.chosen = choices.id ? findings.find((finding) => finding.id === choices.id) : this.shown[0];
    const at = this.shown.indexOf(this.chosen);
    if (refiltered || (at >= 0 && (at < this.span[0] || at >= this.span[1]))) {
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
    const row = (finding) => findingRow(finding, address("findings", { ...this.choices, id: finding.id }));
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
  mark() {
    const [rows, current] = [this.list.querySelectorAll(".row"), this.rowOf(this.chosen)];
    for (const row of rows) {
      row.tabIndex = row === (current ?? rows[0]) ? 0 : -1;
      row.setAttribute("aria-current", row === current);
    }
    current?.scrollIntoView({ block: "nearest" });
  }

  step(by) {
    const next = this.shown[this.shown.indexOf(this.chosen) + by];
    if (!next) return;
    this.choose({ id: next.id });
    this.rowOf(next).focus();
  }
}

/** Scrolls a wide picture sideways until this part of it shows. */
function reveal(part) {
  const frame = part.closest(".wide");
  frame.scrollLeft += Math.max(0, part.getBoundingClientRect().right + 12 - frame.getBoundingClientRect().right);
}
