// The detail pane, which shows one finding in full.

const SOURCE_CHECKS = ["calls", "aliasing", "init"];
/** The labels of the notes whose text is prose. Other notes are drawn as code. */
const PROSE = [
  "fix", "known", "confirmed", "unsure", "because", "baseline", "workload", "model", "if intended", "behind it", "not shrunk",
  "happened", "worse", "time budget",
];

const lowerFirst = (text) => text[0].toLowerCase() + text.slice(1);
const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);
const pathWord = (path) => shellWord(path.startsWith("-") ? `./${path}` : path);

/** The page's folder on the reader's disk, so that a command works wherever it was unpacked. */
function ownFolder() {
  if (location.protocol !== "file:") return "";
  try {
    return decodeURIComponent(new URL(".", location.href).pathname).replace(/^\/(?=\w:)/, "");
  } catch {
    return "";
  }
}

function commandOf(finding) {
  if (finding.replay) {
    const where = ownFolder() ? "" : "The file's path starts from the report's folder. ";
    const debug = finding.check === "compare" ? "" : "Add --trace to print each step, or --pdb to stop in the engine. ";
    const about = `${where}${debug}To use another engine, add its path and --python.`;
    const target = engines[finding.engine].replay_target;
    return { text: `mtpcheck replay ${pathWord(ownFolder() + finding.replay)}`, about, target };
  }
  if (!SOURCE_CHECKS.includes(finding.check) || !finding.path || finding.status === "fixed") return null;
  const text = `mtpcheck scan ${pathWord(finding.path)} --checks ${finding.check}`;
  return { text, about: "Run it in the engine's root." };
}

function historyOf({ status, since }) {
  const first = since && `first seen ${when(since)}`;
  return [first, status === "fixed" && "gone in the latest run"].filter(Boolean).join("; ");
}

function notesOf(finding) {
  const excerpts = finding.picture?.excerpts ?? [];
  const isDrawn = (note) => excerpts.some((e) => e.path === note.path && e.line === note.line && e.label === note.label);
  const value = (note) => [
    notePlace(linkedEngine(finding), note),
    PROSE.includes(note.label) ? note.text : h("code", note.text),
  ];
  return facts(finding.notes.filter((note) => !isDrawn(note) && note.text !== finding.doubt).map((note) => [note.label, value(note)]));
}

function reproduction(finding) {
  const command = commandOf(finding);
  const steps = finding.picture?.slots ? [] : finding.steps; // the slots picture already shows the steps
  if (!command && !steps.length) return null;
  return [
    steps.length > 0 && h("ol.steps", steps.map((step) => h("li", step))),
    command && h(".command", h("code", command.text), copyButton("Copy", "copy", () => command.text)),
    command?.target && h(".target", facts(command.target)),
    command && h("p.about", command.about),
  ];
}

function findingDetail(finding, back) {
  const { slots, alias, divergence, shares, call, excerpts = [] } = finding.picture ?? {};
  const part = (title, content) => content && h("section", h("h3", title), content);
  const rest = finding.message.split("\n").slice(1).join("\n");
  const isQuoted = excerpts.some((excerpt) => excerpt.lines.some((line) => line.trim() === rest.trim()));
  const link = () => new URL(address("findings", { id: finding.id }), location.href).href;
  const source = excerpts.length > 0 && excerptBlocks(finding);
  return h(
    "article.detail",
    { tabindex: -1, "aria-label": "The chosen finding" },
    h("a.back", { href: back }, icon("back"), "All findings"),
    h(
      ".kind",
      h(`span.badge.${toneOf(finding)}`, finding.label),
      !(finding.known && isPresent(finding)) && statusBadge(finding),
      isConfirmed(finding) && h(`span.badge.${finding.known ? "known" : "error"}`, "confirmed by a run"),
      h("code", `${finding.check}/${finding.rule}`),
      copyButton("Copy link", "link", link),
    ),
    h("h2", headOf(finding)),
    h(
      "p.where",
      finding.path ? sourceLink(linkedEngine(finding), finding) : finding.subject && h("span.place", finding.subject),
      h("span", engines[finding.engine].label),
      historyOf(finding) && h("span", historyOf(finding)),
    ),
    purposeOf(finding.check) && h("p.about.check", h("b", finding.check), ` looks for ${lowerFirst(purposeOf(finding.check))}.`),
    finding.doubt && h("p.doubt", `Not rechecked: ${finding.doubt}.`),
    rest.trim() && !isQuoted && h("pre", rest),
    finding.story && h("p.story", finding.story),
    slots && slotsPicture(slots, finding.steps),
    alias && aliasPicture(alias),
    divergence && divergencePicture(divergence),
    shares && sharesPicture(shares),
    dropPicture(finding),
    call && source,
    notesOf(finding),
    part("Every call", call && callSites(call, linkedEngine(finding))),
    part("The fix", call?.diff && diffBlock(call.diff)),
    part("Reproduce", reproduction(finding)),
    part("Suspects, the likeliest first", suspectList(finding)),
    part("The engine's steps", stepTable(finding)),
    part("Source", !call && source),
    finding.traceback && h("details", h("summary", "Traceback"), h("pre", finding.traceback)),
  );
}
