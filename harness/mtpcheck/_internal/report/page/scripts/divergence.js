// The picture of two outputs that differ: in their tokens, their logprobs or their drafts.

const FATES = { accepted: "accepted draft", rejected: "rejected", dropped: "dropped after it", unverified: "never verified" };

function divergencePicture(divergence) {
  const { expected, got, prompt, field } = divergence;
  const ends = [expected, got].flatMap((s) => [s.tokens.length, s.logprobs.length, ...s.rounds.map((r) => r.start + r.drafts.length)]);
  const focus = divergence.at ?? divergence.round ?? 0;
  const end = Math.min(Math.max(...ends, focus + 1), focus + 6);
  const shown = range(Math.max(0, Math.min(focus - 7, end - 12)), end);
  const row = (name, cell, kind = "") =>
    h(`tr.${kind}`, h("th", { scope: "row" }, name), shown.map((at) => h(`td.${at === focus ? "focus" : ""}`, cell(at))));

  const isOfLogprobs = field.endsWith("logprobs");
  const rows = (isOfLogprobs ? logprobRows : tokenRows)(divergence, shown, row);
  if (!rows) return null;
  const table = h("table.streams", row("output index", (at) => at, "indices"), rows);
  const fates = Object.entries(FATES).filter(([fate]) => table.querySelector(`.draft.${fate}:not(.wrong)`));
  return h(
    "figure.picture",
    wide("Both outputs", table),
    table.querySelector(".draft") && legend(...fates, table.querySelector(".wrong") && ["bad", "at fault"]),
    isOfLogprobs && entryTable(divergence),
    marginOf(divergence),
    h("figcaption", "The prompt is ", h("code", `[${prompt.join(", ")}]`), "."),
  );
}

function tokenChip({ tokens }, at, mark = "") {
  if (at < tokens.length) return h(`span.token.${mark}`, tokens[at]);
  return at === tokens.length && h(`span.token.end.${mark}`, "end");
}

/** Tokens that both outputs share are drawn once. Returns null if no token or draft shows the fault. */
function tokenRows(divergence, shown, row) {
  const { expected, got, field, clean_draft: wanted } = divergence;
  const differ = shown.some((at) => expected.tokens[at] !== got.tokens[at]);
  const tokensAtFault = field === "token_ids" || (field === "finish_reason" && differ);
  if (!tokensAtFault && !differ && divergence.round == null) return null;
  // Later rounds of drafts say nothing about a fault in this one.
  const roundsOf = (own) => own.rounds.filter((round) => round.start <= (divergence.round ?? Infinity));
  const stream = (own, mark) => [
    row(own.name, (at) => tokenChip(own, at, tokensAtFault && at === divergence.at ? mark : ""), "stream"),
    tokensAtFault && own.logprobs.length > 0 && row("logprob", (at) => at < own.logprobs.length && logprobChip(own.logprobs[at], 3)),
    lanesOf(roundsOf(own), shown).map((lane, n) => row(n ? "" : "drafts", (at) => draftChip(lane, at, own === got && divergence))),
  ];
  return [
    (differ || expected.rounds.length > 0) && stream(expected, "right"),
    stream(got, "wrong"),
    wanted != null && wanted !== draftAtFault(divergence) && row("expected draft", (at) => at === divergence.at && h("span.token.wanted", wanted)),
  ];
}

/** It is the expected draft if only the drafter's logits are wrong. */
const draftAtFault = ({ got, round, at }) => got.rounds.findLast(({ start }) => start === round)?.drafts[at - round];

const logprobText = (value, digits) => value?.toFixed(digits) ?? "not finite";
const logprobChip = (value, digits, mark = "") => h(`span.logprob.${mark}`, logprobText(value, digits));
const logprobsDiffer = (one, other, tolerance) => one == null || other == null || Math.abs(one - other) >= (tolerance || 1e-6);
/** Enough decimals to show a difference as small as the tolerance. */
const digitsFor = (tolerance) => Math.min(Math.max(3, Math.ceil(-Math.log10(tolerance || 1))), 6);

function logprobRows({ expected, got, field, at: fault, tolerance }, shown, row) {
  if (!expected.logprobs.length && !got.logprobs.length) return null;
  const isAtFault = logprobsDiffer(expected.logprobs[fault], got.logprobs[fault], tolerance);
  const values = (own, mark) => (at) => {
    const marked = at === fault && isAtFault ? mark : "";
    if (at < own.logprobs.length) return logprobChip(own.logprobs[at], digitsFor(tolerance), marked);
    return at === fault && h(`span.logprob.absent.${marked}`, "no entry");
  };
  const name = field.replaceAll("_", " ").replace(/s$/, "");
  return [
    field !== "prompt_logprobs" && row("token", (at) => at < got.tokens.length && tokenChip(got, at)),
    row(`${name}, ${expected.name}`, values(expected, "right"), "stream"),
    row(`${name}, ${got.name}`, values(got, "wrong"), "stream"),
  ];
}

/** Both logprob entries at the fault, value by value. The fault may be in a rank or in a top logprob. */
function entryTable({ expected, got, at, tolerance }) {
  const [right, wrong] = [expected.entry, got.entry];
  if (!right || !wrong) return null;
  const row = (name, value, isLogprob) => {
    const pair = [value(right), value(wrong)];
    const differ = isLogprob ? logprobsDiffer(...pair, tolerance) : pair[0] !== pair[1];
    const text = (each) => (each === undefined ? "none" : isLogprob ? logprobText(each, digitsFor(tolerance)) : each);
    const cells = pair.map((each, side) => h("td", h(`span.logprob.${differ ? ["right", "wrong"][side] : ""}`, text(each))));
    return h("tr", h("th", { scope: "row" }, name), cells);
  };
  // The expected entry may have more top logprobs than the request asked for.
  const tops = range(0, wrong.top_tokens.length);
  return wide(
    "The logprobs at the fault",
    h(
      "table.streams.entries",
      h("tr", h("th", `at index ${at}`), [expected, got].map(({ name }) => h("th", { scope: "col" }, name))),
      row("token", (entry) => entry.token),
      row("logprob", (entry) => entry.logprob, true),
      right.rank > 0 && wrong.rank > 0 && row("rank", (entry) => entry.rank),
      tops.map((n) => [row(`top ${n + 1} token`, (entry) => entry.top_tokens[n]), row(`top ${n + 1} logprob`, (entry) => entry.top_logprobs[n], true)]),
    ),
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

/** A draft at fault is red whatever became of it, so it says that in words. */
function draftChip(lane, at, divergence) {
  const round = lane.find(({ start, drafts }) => start <= at && at < start + drafts.length);
  if (!round) return null;
  const place = at - round.start;
  let fate = place < round.accepted ? "accepted" : place === round.accepted ? "rejected" : "dropped";
  if (!round.verified) fate = "unverified";
  const atFault = divergence && divergence.got.rounds.findLast((each) => each.start === divergence.round);
  const wrong = round === atFault && (divergence.at ?? at) === at;
  const chip = h(`span.token.draft.${fate}.${wrong ? "wrong" : ""}`, { title: `draft ${place}, ${fate}` }, round.drafts[place]);
  return [chip, wrong && h("small.fate", fate)];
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
