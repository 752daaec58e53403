// Source code: excerpts, a callee's call sites, and diffs.

const KEYWORDS =
  "and|as|assert|async|await|break|class|continue|def|del|elif|else|except|finally|for|from|if|" +
  "import|in|is|lambda|not|or|pass|raise|return|try|while|with|yield|None|True|False";
const TOKEN = new RegExp(`(#.*|""".*|"[^"]*"|'[^']*'|\\b(?:${KEYWORDS}|\\d[\\d._]*)\\b)`);

function coloured(line) {
  const kind = (token) => (token[0] === "#" ? "comment" : /^["'\d]/.test(token) ? "literal" : "keyword");
  return line.split(TOKEN).map((part, at) => (at % 2 ? h(`span.${kind(part)}`, part) : breakable(part)));
}

function codeLine(kind, gutter, text, labels = []) {
  const style = { "--hang": `${Math.min(text.search(/\S|$/), 16) + 2}ch` }; // the hanging indent if the line wraps
  const tags = labels.map((label) => h("span.tag", label));
  return h(`.line.${kind}`, h("span.gutter", gutter), h("code", { style }, coloured(text)), tags);
}

/** Draws a finding's excerpts. Adjacent ones of one file are merged, and each marked line is labelled. */
function excerptBlocks(finding) {
  const excerpts = finding.picture?.excerpts ?? [];
  const blocks = [];
  for (const excerpt of excerpts.toSorted((a, b) => a.path.localeCompare(b.path) || a.first - b.first)) {
    let block = blocks.at(-1);
    if (block?.path !== excerpt.path || excerpt.first > block.first + block.lines.length) {
      blocks.push((block = { path: excerpt.path, first: excerpt.first, lines: [], marks: [] }));
    }
    excerpt.lines.forEach((text, at) => (block.lines[excerpt.first - block.first + at] = text));
    block.marks.push(excerpt);
  }
  const rank = (block) => Math.min(...block.marks.map((mark) => excerpts.indexOf(mark)));
  return blocks.sort((a, b) => rank(a) - rank(b)).map((block) => codeBlock(finding, block));
}

function codeBlock(finding, { path, first, lines, marks }) {
  const isOwn = (mark) => mark.path === finding.path && mark.line === finding.line;
  const indent = Math.min(...lines.filter((text) => text.trim()).map((text) => text.search(/\S/)));
  const rows = lines.map((text, at) => {
    const line = first + at;
    const over = marks.filter((mark) => mark.line <= line && line <= mark.last);
    const labelled = marks.filter((mark) => marks.length > 1 && mark.line === line && mark.label);
    const labels = labelled.map((mark) => mark.label.replace(/ at$/, " here"));
    return codeLine(over.some(isOwn) ? "wrong" : over.length ? "noted" : "", line, text.slice(indent), labels);
  });
  const blank = (at) => !lines[at].trim();
  const shown = rows.filter((_, at) => !range(0, at + 1).every(blank) && !range(at, lines.length).every(blank));
  const place = marks.find(isOwn) ?? marks[0];
  const caption = h("span", marks.length === 1 && place.label && h("b", `${place.label} `), sourceLink(linkedEngine(finding), place));
  return h("figure.code", h("figcaption", caption), wide(path, h(".lines", shown)));
}

/** The engine whose source a finding links to. An earlier run's finding has none, as its commit differs. */
const linkedEngine = (finding) => (isPresent(finding) ? engines[finding.engine] : null);

function callSites(call, engine) {
  const failing = call.sites.filter((site) => site.status === "failed").length;
  const outcome = (site) =>
    ({ bound: ["pass", "OK"], failed: ["fail", site.error.split(":", 1)[0]] })[site.status] ?? ["not-run", site.status];
  const rows = call.sites.map((site) => {
    const [kind, word] = outcome(site);
    return h(
      "li",
      h(`span.outcome.${kind}`, icon(kind), word),
      h("", sourceLink(engine, site), h("code", coloured(site.code)), site.error && h("p.raised", site.error)),
    );
  });
  return h(
    "figure.code",
    h("figcaption", call.signatures.map((signature) => h("code.signature", signature))),
    h("ul.sites", rows),
    h(
      "p.foot",
      `${count(call.sites.length + call.left_out, "call")}, ${number(failing)} failing`,
      call.left_out > 0 && `. ${number(call.left_out)} more are listed by mtpcheck scan --callee.`,
    ),
  );
}

function diffBlock(diff) {
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  const lines = diff.trimEnd().split("\n");
  const rows = lines.slice(2).map((text) => {
    const kind = kinds[text[0]] ?? "";
    return kind === "hunk" ? h(".line.hunk", h("span.gutter"), h("code", text)) : codeLine(kind, text[0], text.slice(1));
  });
  return h(
    "figure.code",
    h("figcaption", h("span.place", lines[1]?.slice(6)), copyButton("Copy diff", "copy", () => diff)),
    wide("The fix", h(".lines", rows)),
  );
}
