// Line coverage as source: each function by name, with the lines that ran and those that did not.

const CONTEXT_LINES = 3;
const MOST_OPEN = 12;

/** A `details` element whose content is drawn when it is first opened. */
function lazyDetails(kind, summary, draw, open = false) {
  const details = h(`details.${kind}`, { open }, h("summary.summary", summary));
  const fillIn = () => details.open && details.children.length === 1 && details.append(h(".inside", draw()));
  details.addEventListener("toggle", fillIn);
  fillIn();
  return details;
}

function coverageSummary(name, reached, total) {
  return [
    name,
    h("span.meter", h("span", { style: { width: percent(reached / total, 1) } })),
    h("span.tally", `${number(reached)} of ${number(total)}`),
  ];
}

/** Splits a file's measured lines among its functions. Those with the most lines left come first. */
function functionsOf(listings, reached, unreached) {
  const within = ({ first, last }, lines) => lines.filter((line) => first <= line && line <= last);
  return listings
    .map((listing) => ({ ...listing, reached: within(listing, reached), unreached: within(listing, unreached) }))
    .filter((each) => each.reached.length + each.unreached.length > 0)
    .sort((a, b) => b.unreached.length - a.unreached.length);
}

const functionName = ({ name }) => (name ? h("code", breakable(name)) : h("span", "outside any function"));

/** One function. `file` has its `path`, and may have `gaps`, which say why lines did not run. */
function functionRow(engine, file, listed, { open = false, marksReached = false } = {}) {
  const head = coverageSummary(functionName(listed), listed.reached.length, listed.reached.length + listed.unreached.length);
  const draw = () =>
    listed.lines.length ? listingBlock(engine, file, listed, marksReached) : facts([["did not run", lineLinks(engine, file.path, listed.unreached)]]);
  return lazyDetails("function", head, draw, open);
}

/** The source around the marked lines, under the function's first line. The rest is folded. */
function listingBlock(engine, { path, gaps = [] }, { first, lines, reached, unreached }, marksReached) {
  const [ran, left] = [new Set(marksReached ? reached : []), new Set(unreached)];
  const guards = gaps.filter((gap) => left.has(gap.first)).map((gap) => gap.guard_line);
  const near = (line) => range(line - CONTEXT_LINES, line + CONTEXT_LINES + 1);
  const shown = new Set([first, ...guards, ...[...ran, ...left].flatMap(near)]);
  const indent = Math.min(...lines.filter((text) => text.trim()).map((text) => text.search(/\S/)));
  const rows = lines.map((text, at) => {
    const line = first + at;
    if (!shown.has(line)) return shown.has(line - 1) && h(".line.hunk", h("span.gutter"), h("code", "⋯"));
    const gap = gaps.find((each) => each.first === line);
    const why = gap?.guard_line ? `not run, guarded at line ${gap.guard_line}` : gap && ["not run", gap.guard].filter(Boolean).join(": ");
    return codeLine(left.has(line) ? "missed" : ran.has(line) ? "ran" : "", line, text.slice(indent), why ? [why] : []);
  });
  const place = sourceLink(engine, { path, line: unreached[0] ?? reached[0] });
  return h("figure.code", h("figcaption", place), wide(path, h(".lines", rows)));
}

/** Line numbers as ranges, for a result that holds no source. */
function lineLinks(engine, path, lines) {
  const spans = [];
  for (const line of lines) {
    if (spans.at(-1)?.[1] === line - 1) spans.at(-1)[1] = line;
    else spans.push([line, line]);
  }
  const link = ([first, last]) => sourceLink(engine, { path, line: first }, first < last ? `${first}–${last}` : first);
  return spans.length ? spans.map((span, at) => [at > 0 && ", ", link(span)]) : null;
}
