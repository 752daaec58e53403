// Illustrations of run-time findings: batch slots, aliased fields and token frequencies.

const CELL = { width: 76, gap: 8, link: 34 };

const isRequest = (name) => /^[A-Z]/.test(name);
const hueOf = (name) => (isRequest(name) ? `hue-${(name.charCodeAt(0) - 65) % 6}` : "");

function slotsPicture({ field, frames }, steps) {
  const size = Math.max(1, ...frames.map((frame) => frame.requests.length));
  const slots = Math.max(1, ...frames.filter((f) => !f.step.startsWith("recover")).map((f) => f.requests.length));
  const head = h(".frame.head", h("span.step"), range(0, slots).map((slot) => h("span.slot", `slot ${slot}`)));
  const rows = frames.map((frame, at) => [
    at > 0 && slotLinks(frames[at - 1], frame, size),
    h(
      ".frame",
      h("span.step", h("b", at + 1), h("span", frame.step)),
      range(0, Math.max(frame.requests.length, at < frames.length - 1 ? slots : 0)).map((slot) => slotCell(frame, slot)),
    ),
  ]);
  const recovers = frames.at(-1)?.step.startsWith("recover");
  const about = recovers
    ? ["The last row is ", h("code", field), ": what belongs in each entry, and under it what is there."]
    : field && ["Under each request is what ", h("code", field), " holds in its slot."];
  const setting = steps.slice(0, Math.max(steps.indexOf(frames[0]?.step), 0));
  const caption = [about, setting.length > 0 && ` Here ${setting.join(" and ")}.`];
  const style = { "--cell": `${CELL.width}px`, "--gap": `${CELL.gap}px` };
  return h("figure.picture.slots", { style }, wide("Slots, step by step", head, rows), h("figcaption", caption));
}

function slotCell({ requests, values, wrong }, slot) {
  const [name, value, isWrong] = [requests[slot] ?? "", values[slot] ?? "", wrong.includes(slot)];
  let holds = "";
  if (value === "?") holds = "nobody's";
  else if (isRequest(value)) holds = name ? `${value}'s value` : `left by ${value}`;
  else if (value) holds = `got ${value}`;
  return h(
    `.slot.${name ? "taken" : "empty"}.${hueOf(name)}.${isWrong ? "wrong" : ""}`,
    h("b", name),
    holds && h(`small.${hueOf(value)}`, holds),
    isWrong && h("span.flag", { role: "img", "aria-label": "wrong" }, icon("fail")),
  );
}

/** A curve for each request, from its slot before a step to its slot after it. */
function slotLinks(before, after, size) {
  const middle = (slot) => slot * (CELL.width + CELL.gap) + CELL.width / 2;
  const curves = after.requests.map((name, slot) => {
    const from = isRequest(name) ? before.requests.indexOf(name) : -1;
    const [a, b, end] = [middle(from), middle(slot), CELL.link];
    const d = `M${a} 0C${a} ${end * 0.55} ${b} ${end * 0.45} ${b} ${end}`;
    return from >= 0 && svg(`path.${hueOf(name)}.${from === slot ? "stays" : ""}`, { d });
  });
  const box = { width: size * (CELL.width + CELL.gap), height: CELL.link, "aria-hidden": "true" };
  return h(".frame.links", h("span.step"), svg("svg", box, curves));
}

function aliasPicture({ field, in_place: inPlace, writer, holders, before, after }) {
  const node = (kind, role, ...content) => h(`.node.${kind}`, h("small", role), content);
  const values = before != null && h("span.values", h("s", before), h("b", after));
  const caption = inPlace
    ? "Both reach the same memory, so a shallow copy of the object would not part them."
    : "Both hold the same object, so the new value shows through the other's name too.";
  return h(
    "figure.picture",
    h(
      ".alias",
      node("writer", "writer", h("b", breakable(writer))),
      h(".arrow.writes", h("span", inPlace ? "writes in place" : "rebinds")),
      node("shared", inPlace ? "shared tensor" : "field of a shared object", h("code", breakable(field)), values),
      h(".arrow.holds", h("span", "holds")),
      h(".holders", holders.map((holder) => node("holder", "other holder", h("b", breakable(holder))))),
    ),
    h("figcaption", caption),
  );
}

/** Colours the tokens whose share is furthest from the expected one, in standard errors. */
function sharesPicture({ among, draws, expected, got }) {
  const gaps = expected.map((share, token) => (got[token] ?? 0) - share);
  const errors = gaps.map((gap, token) => Math.abs(gap) / Math.sqrt(Math.max(expected[token] * (1 - expected[token]), 1 / draws) / draws));
  const worst = Math.max(...errors);
  const isOff = (token) => errors[token] >= Math.min(worst, Math.max(worst / 2, 3));
  const groups = expected.map((share, token) => ({
    label: `token ${token}`,
    note: isOff(token) && (gaps[token] > 0 ? "too often" : "too rarely"),
    bars: [
      { value: share, text: percent(share), kind: "before" },
      { value: got[token] ?? 0, text: percent(got[token] ?? 0), kind: isOff(token) ? "bad" : "now" },
    ],
  }));
  return h(
    "figure.picture",
    wide("Shares of tokens", barChart(groups, Math.max(...expected, ...got))),
    legend(["before", "the target's distribution"], ["now", "drawn"], ["bad", "drawn, and furthest from it"]),
    h("figcaption", `From ${count(draws, "draw")} ${among}.`),
  );
}
