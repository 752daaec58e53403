// The Coverage view: the changed lines, feature combinations and speculative lines that scenarios reached.

const hasCoverage = (engine) => engine.patch || engine.unreached.length > 0 || engine.checks.some((check) => check.mixes);

function coverageView() {
  return perEngine(hasCoverage, (engine) =>
    [
      engine.patch && h(".grid", patchCard(engine)),
      h(".grid", engine.checks.filter((check) => check.mixes).map(mixesCard), engine.unreached.length > 0 && linesCard(engine)),
    ],
  );
}

function mixesCard({ check, mixes: { values, cases } }) {
  const feature = (at) => values[at].split("=", 1)[0];
  const all = range(0, values.length);
  const isPair = (row, column) => column < row && feature(row) !== feature(column);
  const pairs = all.flatMap((row) => all.filter((column) => isPair(row, column)).map((column) => cases[row]?.[column] ?? 0));
  const most = Math.max(1, ...pairs);
  const rows = all.filter((row) => all.some((column) => isPair(row, column)));
  const columns = all.filter((column) => all.some((row) => isPair(row, column)));
  const cell = (row, column) => {
    if (!isPair(row, column)) return h("td");
    const seen = cases[row]?.[column] ?? 0;
    const title = `${values[row]} with ${values[column]}: ${count(seen, "scenario")}`;
    return h(`td.${seen ? "reached" : "missed"}`, { title, style: { "--share": percent(0.08 + (0.42 * seen) / most) } }, seen);
  };
  const table = h(
    "table.mixes",
    rows.map((row) => h("tr", h("th", { scope: "row" }, values[row]), columns.map((column) => cell(row, column)))),
    h("tr.under", h("td"), columns.map((column) => h("th", { scope: "col" }, h("span", values[column])))),
  );
  return card(
    "Flag mixes reached",
    `How many scenarios of ${check} had each pair of settings in effect, as the engine itself reported them.`,
    stats([`${number(pairs.filter(Boolean).length)} of ${number(pairs.length)}`, "pairs reached"]),
    wide("Pairs of settings", table),
    legend(["reached", "reached"], ["missed", "never reached"]),
  );
}

/** Groups consecutive numbers into [first, last] ranges. */
function spansOf(lines) {
  const spans = [];
  for (const line of lines) {
    if (spans.at(-1)?.[1] === line - 1) spans.at(-1)[1] = line;
    else spans.push([line, line]);
  }
  return spans;
}

function linesCard(engine) {
  const files = engine.unreached.toSorted((a, b) => b.lines.length - a.lines.length);
  const total = sum(files.map((file) => file.total));
  const left = sum(files.map((file) => file.lines.length));
  const row = ({ path, total, lines, calls }) => {
    const reached = total - lines.length;
    const head = [
      h("span.place", path),
      h("span.meter", h("span", { style: { width: percent(reached / total, 1) } })),
      h("span.tally", `${number(reached)} of ${number(total)}`),
    ];
    if (!lines.length) return h(".file", h(".summary", head));
    const link = (line, text) => sourceLink(engine, { path, line }, text);
    const spans = spansOf(lines).map(([first, last], at) => [at > 0 && ", ", link(first, first < last ? `${first}–${last}` : first)]);
    const sites = calls.map((call) => h("", link(call.line, call.line), " ", h("code", `${call.callee}()`)));
    return h("details.file", h("summary.summary", head), facts([["lines left", spans], calls.length > 0 && ["calls on them", sites]]));
  };
  return card(
    "Lines reached",
    "The lines of speculative code that a law ran. Open a file to see what only the source checks have read.",
    stats([percent(Math.floor(100 * (1 - left / total)) / 100), `of ${count(total, "line")}`], [number(sum(files.map((f) => f.calls.length))), "calls never run"]),
    h(".files", files.map(row)),
  );
}
