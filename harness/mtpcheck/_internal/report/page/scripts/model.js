// The report's data, and the labels, links and finding rows that all views share.

const report = JSON.parse(document.getElementById("data").textContent);
const { engines, findings } = report;
const manyEngines = engines.length > 1;
const findingsDiffer = findings.some((finding) => finding.engine !== findings[0].engine);

const STATUSES = { new: "New", known: "Known", unchecked: "Not rechecked", fixed: "Fixed" };
const VERDICTS = { pass: "Pass", fail: "Fail", "not-run": "Not run", inconclusive: "Inconclusive" };

const isPresent = (finding) => finding.status !== "fixed" && finding.status !== "unchecked";
const isConfirmed = (finding) => finding.notes.some((note) => note.label === "confirmed");
/** A finding that is excused is grey, whatever its own severity. */
const toneOf = (finding) => (finding.known ? "known" : finding.severity);
const headOf = (finding) => finding.message.split("\n", 1)[0] || finding.subject || finding.rule;
const placeOf = ({ path, line }) => (line ? `${path}:${line}` : (path ?? ""));
const NO_FOLDER = "-";
/** What has a finding's place: the finding itself, or else its likeliest suspect. */
const siteOf = (finding) => (finding.path ? finding : (finding.suspects[0] ?? finding));
function folderOf(finding) {
  const { path } = siteOf(finding);
  return path ? path.slice(0, path.lastIndexOf("/") + 1) || "./" : NO_FOLDER;
}
const folderName = (folder) => (folder === NO_FOLDER ? "No file" : folder);
const purposeOf = (check) => (Object.hasOwn(report.purposes, check) ? report.purposes[check] : null);
/** A check's name, with what it looks for. */
const checkName = (check) => [check, purposeOf(check) && h("small.purpose", purposeOf(check))];

/** Finds a finding by the id in a link, even if the report's columns have changed since. */
function findingById(id) {
  const bugOf = (text) => text.split(".")[0];
  return findings.find((each) => each.id === id || each.old_id === id) ?? findings.find((each) => bugOf(each.id) === bugOf(id));
}

/** The URL fragment of a view. It holds the filters and the selection, so that a link restores them. */
function address(view, choices = {}) {
  const query = new URLSearchParams(Object.entries(choices).filter(([, value]) => value != null && value !== ""));
  return `#${view}${query.size ? "?" : ""}${query}`;
}

/** A source location. It links to the code host, unless the file differs from the checked commit. */
function sourceLink(engine, place, text = placeOf(place)) {
  if (!engine?.source || engine.info.edited.includes(place.path)) return h("span.place", text);
  const path = place.path.split("/").map(encodeURIComponent).join("/");
  const href = `${engine.source}${path}${place.line ? `#L${place.line}` : ""}`;
  return h("a.place", { href, target: "_blank", rel: "noreferrer" }, text);
}

/** A note's place, if it has one. A scenario file is the user's own, and no part of the engine's source. */
const notePlace = (engine, note) => note.path && [sourceLink(note.label === "scenario" ? null : engine, note), " "];

function statusBadge(finding) {
  return finding.status in STATUSES && h(`span.badge.${finding.status}`, STATUSES[finding.status]);
}

function findingRow(finding, href) {
  const fixed = finding.status === "fixed";
  const site = siteOf(finding);
  const mark = { role: "img", "aria-label": fixed ? "fixed" : finding.label };
  const [tone, symbol] = { fixed: ["pass", "pass"], unchecked: ["unchecked", "inconclusive"] }[finding.status] ?? [
    toneOf(finding),
    finding.own_severity ?? "error",
  ];
  return h(
    "a.row",
    { href, "data-id": finding.id },
    h(`span.mark.${tone}`, mark, icon(symbol)),
    h("span.said", headOf(finding)),
    statusBadge(finding),
    h(
      "span.where",
      h("span", `${finding.check}/${finding.rule}`),
      isConfirmed(finding) && h("span", h("b", "confirmed")),
      !finding.path && finding.subject && h("span", finding.subject),
      finding.models.some((name) => name !== "default") && h("span", finding.models.join(", ")),
      findingsDiffer && h("span", engines[finding.engine].label),
    ),
    site.path && h("small.path", site !== finding && "suspect: ", placeOf(site).split(/(?<=\/)/).map((part) => [part, h("wbr")])),
    finding.doubt && h("small.doubt", finding.doubt),
  );
}

/** Draws a section with `draw(engine)` for each engine for which `has(engine)` is true. */
function perEngine(has, draw) {
  return engines.filter(has).map((engine) => h(".part", manyEngines && h("h2.engine", engine.label), draw(engine)));
}
