// Illustrations of run-time findings: batch slots, aliased fields, token streams and token frequencies.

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

function divergencePicture(divergence) {
  const { expected, got, prompt } = divergence;
  const ends = [expected, got].flatMap((s) => [s.tokens.length, ...s.rounds.map((r) => r.start + r.drafts.length)]);
  const focus = divergence.at ?? divergence.round ?? 0;
  const end = Math.min(Math.max(...ends, focus + 1), focus + 6);
  const shown = range(Math.max(0, Math.min(focus - 7, end - 12)), end);
  const row = (name, cell, kind = "") =>
    h(`tr.${kind}`, h("th", { scope: "row" }, name), shown.map((at) => h(`td.${at === focus ? "focus" : ""}`, cell(at))));

  const tokensAtFault = ["token_ids", "finish_reason"].includes(divergence.field);
  const stream = (own, kind) => [
    row(own.name, (at) => {
      const mark = at === divergence.at && tokensAtFault ? kind : "";
      if (at < own.tokens.length) return h(`span.token.${mark}`, own.tokens[at]);
      return at === own.tokens.length && h(`span.token.end.${mark}`, "end");
    }, "stream"),
    own.logprobs.length > 0 &&
      row(divergence.field === "draft_logprobs" ? "draft logprob" : "logprob", (at) => {
        const mark = at === divergence.at && divergence.field.endsWith("logprobs") ? kind : "";
        return at < own.logprobs.length && h(`span.logprob.${mark}`, own.logprobs[at]?.toFixed(3) ?? "not finite");
      }),
    lanesOf(own.rounds, shown).map((lane, n) => row(n ? "" : "drafts", (at) => draftChip(lane, at, own === got && divergence))),
  ];
  const clean = divergence.clean_draft;
  const table = h(
    "table.streams",
    row("output", (at) => at, "indices"),
    stream(expected, "right"),
    stream(got, "wrong"),
    clean != null && row("a clean cache drafts", (at) => at === focus && h("span.token.draft.right", clean)),
  );
  const drafts = expected.rounds.length + got.rounds.length > 0;
  return h(
    "figure.picture",
    wide("Both token streams", table),
    drafts && legend(["accepted", "accepted draft"], ["rejected", "rejected"], ["dropped", "dropped after it"], ["bad", "at fault"]),
    marginOf(divergence),
    h("figcaption", "The prompt is ", h("code", `[${prompt.join(", ")}]`), "."),
  );
}

/** Packs rounds of drafts into as few rows as possible. A round with rejected drafts overlaps the next. */
function lanesOf(rounds, shown) {
  const lanes = [];
  for (const round of rounds.filter((r) => r.start <= shown.at(-1) && r.start + r.drafts.length > shown[0])) {
    let lane = lanes.find((each) => each.at(-1).start + each.at(-1).drafts.length <= round.start);
    if (!lane) lanes.push((lane = []));
    lane.push(round);
  }
  return lanes;
}

function draftChip(lane, at, divergence) {
  const round = lane.find(({ start, drafts }) => start <= at && at < start + drafts.length);
  if (!round) return null;
  const place = at - round.start;
  const fate = place < round.accepted ? "accepted" : place === round.accepted ? "rejected" : "dropped";
  const wrong = divergence && round.start === divergence.round && (divergence.at ?? at) === at;
  return h(`span.token.draft.${fate}.${wrong ? "wrong" : ""}`, { title: `draft ${place}, ${fate}` }, round.drafts[place]);
}

function marginOf({ margin, margin_is_least: least, tolerance, field }) {
  if (!(margin > 0)) return null;
  const meaning = field.endsWith("logprobs") ? "gap between logprobs" : "margin between the two tokens, in logprob";
  return stats(
    [`${least ? "≥ " : ""}${figure(margin)}`, meaning],
    tolerance > 0 && [figure(tolerance), "counts as a tie"],
    tolerance > 0 && [`${least ? "≥ " : ""}${figure(margin / tolerance)}×`, "the tolerance"],
  );
}

function sharesPicture({ among, draws, expected, got }) {
  const groups = expected.map((share, token) => ({
    label: `token ${token}`,
    bars: [
      { value: share, text: percent(share), kind: "before" },
      { value: got[token] ?? 0, text: percent(got[token] ?? 0), kind: "bad" },
    ],
  }));
  return h(
    "figure.picture",
    wide("Shares of tokens", barChart(groups, Math.max(...expected, ...got))),
    legend(["before", "the target's distribution"], ["bad", "drawn"]),
    h("figcaption", `From ${count(draws, "draw")} ${among}.`),
  );
}
