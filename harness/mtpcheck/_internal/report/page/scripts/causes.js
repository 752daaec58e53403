// What leads from a law's finding to its cause: the suspect lines, and the engine's steps.

/** How many suspects show their source at first, and how many steps show around the one at fault. */
const OPEN_SUSPECTS = 3;
const STEPS_BEFORE = 6;
const STEPS_AFTER = 1;

function suspectList(finding) {
  const item = (suspect, at) => {
    const { excerpt, why } = suspect;
    const name = suspect.function ? h("code", breakable(suspect.function)) : "Outside any function";
    const source = excerpt
      ? codeBlock(finding, { ...excerpt, marks: [{ ...excerpt, label: "" }] })
      : h("p", sourceLink(linkedEngine(finding), suspect));
    return h("li", h("details", { open: at < OPEN_SUSPECTS && "" }, h("summary", `${at + 1}. `, name), h("p", why), source));
  };
  return finding.suspects.length > 0 && h("ol.suspects", finding.suspects.map(item));
}

/** A table with a row for each request in each step. A long trace is first cut down to the failure. */
function stepTable(finding) {
  const { steps = [], wrong_step: wrong } = finding.trace ?? {};
  if (!steps.length) return null;
  const columns = report.step_columns;
  const group = ({ number: step, events, rows }) => {
    const isWrong = step === wrong;
    const remarks = [events, isWrong && "The failure first shows in this step."].filter(Boolean).join(" ");
    const lines = rows.map((cells) =>
      cells.map((text) => h(isWrong && cells[0] === finding.request ? "td.own" : "td", text)),
    );
    if (remarks) lines.unshift([h("td.events", { colspan: columns.length }, h("span", remarks))]);
    lines[0]?.unshift(h("th", { scope: "rowgroup", rowspan: lines.length }, String(step)));
    return h(isWrong ? "tbody.fail" : "tbody", lines.map((cells) => h("tr", cells)));
  };
  const table = h("table");
  const head = h("thead", h("tr", ["step", ...columns].map((name) => h("th", { scope: "col" }, name))));
  const centre = wrong ?? steps.length - 1;
  const near = steps.slice(Math.max(centre - STEPS_BEFORE, 0), centre + STEPS_AFTER + 1);
  put(table, head, near.map(group));
  const frame = wide("The engine's steps", table);
  function onclick(event) {
    put(table, head, steps.map(group));
    frame.focus({ preventScroll: true });
    event.target.remove();
  }
  return [
    h(
      "figure.code.trace",
      frame,
      near.length < steps.length && h("button.more", { type: "button", onclick }, `Show all ${number(steps.length)} steps`),
    ),
    h("p.about", "Cached counts the earlier tokens whose KV slots a step reads. [i] is the index of the first new token in the request's output."),
  ];
}
