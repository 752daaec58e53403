// The first screen: the verdict, what changed, and every check on every engine.

const MOST_ON_OVERVIEW = 6;
const columns = engines.filter((engine) => !engine.is_row);

function overviewView() {
  const { word, tally, against } = report;
  const kind = { Passed: "pass", Failed: "fail" }[word] ?? "not-run";
  const started = engines.flatMap((engine) => engine.shards.map((shard) => shard.started)).filter(Boolean).sort()[0];
  const subject = columns.length > 1 ? count(columns.length, "engine") : `${columns[0].label} ${revisionOf(columns[0])}`;
  const first = ["new", "found"].map(changeList).filter(Boolean);
  const where = [subject, against && `against ${against}`, started && when(started)].filter(Boolean);
  return [
    h(
      `.verdict.${kind}`,
      h("span.seal", icon(kind)),
      h("", h("h1", word, " ", h("span", tally.split(/(?<=,) /).map((part) => [h("span.tallied", part), " "]))), h("p.where", where.map((text) => h("span", text)))),
      tiles(),
    ),
    h(
      `.overview.${columns.length > 2 ? "stacked" : columns.length > 1 ? "broad" : ""}`,
      matrix(),
      h(
        ".changes.first",
        first.length ? first : nothingNew(),
        blockedCard(),
        engines.filter((engine) => engine.patch).map((engine) => patchCard(engine, MOST_ON_OVERVIEW)),
        ["known", "fixed", "unchecked"].map(changeList),
      ),
      h(".changes.second", engines.map(basisCard)),
    ),
  ];
}

function revisionOf({ info }) {
  const commit = info?.commit !== `v${info?.version}` && info?.commit?.slice(0, 9);
  return [info?.version, commit].filter(Boolean).join(" · ");
}

const having = (status) => findings.filter((finding) => finding.status === status);

function tiles() {
  const always = report.compared ? ["new", "fixed", "known"] : [];
  const statuses = ["new", "fixed", "known", "unchecked"].filter((s) => always.includes(s) || having(s).length);
  const tile = (status) => {
    const total = having(status).length;
    const content = [h("b", number(total)), h("span", STATUSES[status].toLowerCase())];
    return total ? h(`a.tile.${status}`, { href: address("findings", { status }) }, content) : h(".tile", content);
  };
  return h(".tiles", statuses.map(tile));
}

function matrix() {
  const head = columns.map((engine) => h("th", { scope: "col" }, breakable(engine.label), h("small", revisionOf(engine))));
  const rows = report.checks.map((name) =>
    h("tr", h("th", { scope: "row" }, checkName(name)), columns.map((engine) => h("td", matrixCell(name, engine)))),
  );
  for (const suite of engines.filter((engine) => engine.is_row)) {
    const [{ check }] = suite.checks;
    rows.push(h("tr", h("th", { scope: "row" }, checkName(check)), h("td", { colspan: columns.length }, matrixCell(check, suite))));
  }
  const style = { "--engines": columns.length };
  return card("Checks", null, wide("Checks by engine", h("table.matrix", { style }, h("tr", h("td"), head), rows)));
}

/** A cell of the matrix. Only a pass is green. A check without a verdict is hatched, and shows the reason. */
function matrixCell(name, engine) {
  const at = engines.indexOf(engine);
  const check = engine.checks.find((each) => each.check === name);
  const absent = engine.not_selected.includes(name) ? "Not selected" : "Not run";
  if (!check) return h(".cell.absent", { title: "It was not part of this run" }, icon("not-run"), absent);
  const own = findings.filter((finding) => finding.engine === at && finding.checks.includes(name) && isPresent(finding));
  const errors = own.filter((finding) => finding.severity === "error").length;
  const verdict = errors ? "fail" : check.verdict;
  const decided = verdict === "pass" || verdict === "fail";
  const allowed = !decided && engine.allowed.includes(name);
  const against = check.notes.find((note) => note.label === "against");
  const covered = against ? `against ${against.text}` : count(check.cases, "case");
  let about = engine.remarks[engine.checks.indexOf(check)].join(", ") || covered;
  if (!decided) about = `${allowed ? "allowed: " : ""}${check.reason ?? "no reason was given"}`;
  const filters = { status: findings.every(isPresent) ? null : "present", check: name, engine: manyEngines ? at : null };
  const href = own.length && decided ? address("findings", filters) : "#setup";
  return h(
    `a.cell.${verdict}`,
    { href, title: check.reason },
    icon(verdict),
    h("b", VERDICTS[verdict]),
    h("small", about),
  );
}

/** Counts findings by their labels, as in ["1 warning", "3 known errors"]. */
function tallyByLabel(some) {
  const labels = some.map((finding) => finding.label);
  return [...new Set(labels)].map((label) => count(labels.filter((each) => each === label).length, label));
}

function changeList(status) {
  const last = engines.map((engine) => engine.nights.at(-2)?.started).filter(Boolean).sort().at(-1);
  const own = having(status);
  const [title, aside] = {
    new: ["New", report.against ? `against ${report.against}` : last && `since ${when(last)}`],
    found: ["Findings", "with no earlier run to compare"],
    known: ["Known", tallyByLabel(own).join(", ")],
    unchecked: ["Not rechecked", "they may still be there"],
  }[status] ?? [STATUSES[status]];
  const most = status === "new" || status === "found" ? MOST_ON_OVERVIEW : MOST_ON_OVERVIEW / 2;
  const rows = own.slice(0, most).map((finding) => findingRow(finding, address("findings", { id: finding.id })));
  const all = own.length > most && h("a.more", { href: address("findings", { status }) }, `All ${number(own.length)}`);
  return own.length > 0 && card([title, " ", h("small", aside)], null, h(".rows", rows, all));
}

function nothingNew() {
  const undecided = engines.some(({ checks }) => checks.some((c) => c.verdict !== "pass" && c.verdict !== "fail"));
  const compared = findings.length > 0 || report.compared;
  const said = compared ? "Nothing new was found" : "Nothing was found";
  const words = `${said}${undecided ? ", but not every check gave a verdict" : ""}.`;
  return card(compared ? "New" : "Findings", null, h("p.nothing", words));
}
