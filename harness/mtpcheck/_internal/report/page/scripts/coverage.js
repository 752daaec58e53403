// The Coverage view: the changed lines, feature combinations and speculative lines that scenarios reached.

const hasCoverage = (engine) => engine.patch || engine.unreached.length > 0 || engine.checks.some((check) => check.mixes);

function coverageView() {
  const patchFirst = (engine) => [
    engine.patch && patchSourceCard(engine),
    engine.unreached.length > 0 && linesCard(engine),
    engine.checks.filter((check) => check.mixes).map(mixesCard),
  ];
  return perEngine(hasCoverage, (engine) => h(".cards", patchFirst(engine)));
}

/** The changed lines with their source. A result that holds no source gets the overview's list. */
function patchSourceCard(engine) {
  const measured = engine.patch.files.filter((file) => !file.unmeasured);
  if (!measured.length || measured.some((file) => !file.listings.length)) return patchCard(engine);
  let opened = 0;
  const fileRows = (file) => [
    h("h3.changed", sourceLink(engine, file)),
    functionsOf(file.listings, file.reached, file.unreached).map((listed) =>
      functionRow(engine, file, listed, { open: opened++ < MOST_OPEN, marksReached: true }),
    ),
  ];
  const unmeasured = engine.patch.files.filter((file) => file.unmeasured);
  return card(
    "Patch coverage",
    null,
    patchTally(engine),
    legend(["accepted", "changed, and ran"], ["rejected", "changed, and did not run"]),
    h(".files", measured.toSorted((a, b) => b.unreached.length - a.unreached.length).map(fileRows)),
    unmeasured.length > 0 && h("ul.gaps", unmeasured.map((file) => unmeasuredItem(engine, file))),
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
    "Pairs of settings reached",
    `How many scenarios of ${check} had each pair of settings in effect, as the engine itself reported them.`,
    stats([`${number(pairs.filter(Boolean).length)} of ${number(pairs.length)}`, "pairs reached"]),
    wide("Pairs of settings", table),
    legend(["reached", "reached"], ["missed", "never reached"]),
  );
}

function linesCard(engine) {
  const files = engine.unreached.toSorted((a, b) => b.lines.length - a.lines.length);
  const total = sum(files.map((file) => file.total));
  const left = sum(files.map((file) => file.lines.length));
  const row = (file) => {
    const head = coverageSummary(h("span.place", file.path), file.total - file.lines.length, file.total);
    return file.lines.length ? lazyDetails("file", head, () => linesLeft(engine, file)) : h(".file", h(".summary", head));
  };
  return card(
    "Lines reached",
    "The lines of speculative code that ran in some scenario. Open a file for its functions, and a function for the lines that did not run.",
    stats([percent(Math.floor(100 * (1 - left / total)) / 100), `of ${count(total, "line")}`], [number(sum(files.map((f) => f.calls.length))), "calls never run"]),
    h(".files", files.map(row)),
  );
}

function linesLeft(engine, file) {
  const { path, lines, calls } = file;
  if (!file.listings.length) {
    const sites = calls.map(({ line, callee }) => h("", sourceLink(engine, { path, line }, line), " ", h("code", `${callee}()`)));
    return facts([["did not run", lineLinks(engine, path, lines)], calls.length > 0 && ["calls on them", sites]]);
  }
  const functions = functionsOf(file.listings, file.reached, lines);
  const partial = functions.filter((listed) => listed.unreached.length > 0);
  const whole = functions.length - partial.length;
  return [
    partial.map((listed, at) => functionRow(engine, file, listed, { open: at === 0 })),
    whole > 0 && h("p.about", `Every line ran in ${count(whole, "other function")}.`),
  ];
}
