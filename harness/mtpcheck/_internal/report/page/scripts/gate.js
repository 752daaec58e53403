// The cards that say how far a verdict goes: what it rests on, what is blocked, and patch coverage.

const titleFor = (engine, title) => [title, manyEngines && [" ", h("small", engine.label)]];

function basisCard(engine) {
  const more = h("p.about", h("a", { href: address("setup") }, "Setup"), " lists the stand-ins, and what each check covered.");
  return engine.basis.length > 0 && h(".basis", card(titleFor(engine, "What the verdict rests on"), null, facts(engine.basis), h("", more)));
}

function blockedCard() {
  const pairs = engines.flatMap(({ blocked, label }) => blocked.map(([check, text]) => [manyEngines ? `${check} on ${label}` : check, text]));
  if (!pairs.length) return null;
  return h(".blocked", card("Blocked by known bugs", "This was not judged in full, so a new bug could hide in it.", facts(pairs)));
}

/** How many of the changed lines ran, in words and as a bar. */
function patchTally({ patch: { tally, files } }) {
  const measured = files.filter((file) => !file.unmeasured);
  const [reached, unreached] = ["reached", "unreached"].map((name) => sum(measured.map((file) => file[name].length)));
  return [
    h("p", `${tally[0].toUpperCase()}${tally.slice(1)}.`),
    reached + unreached > 0 && h(".meter", h("span", { style: { width: percent(reached / (reached + unreached), 1) } })),
  ];
}

const unmeasuredItem = (engine, file) => h("li", h("", sourceLink(engine, file)), h("small", `Not measured: ${file.unmeasured}`));

/** Lists up to `most` of the changed places that did not run or cannot be measured. */
function patchCard(engine, most = Infinity) {
  const { files } = engine.patch;
  const measured = files.filter((file) => !file.unmeasured);
  const gapItem = (path, gap) => {
    const lines = gap.first < gap.last ? `${gap.first}–${gap.last}` : gap.first;
    const guard = gap.guard_line ? [`Not run, guarded at line ${gap.guard_line}: `, h("code", gap.guard)] : ["Not run", gap.guard && `: ${gap.guard}`];
    const place = sourceLink(engine, { path, line: gap.first }, `${path}:${lines}`);
    return h("li", h("", place, gap.function && [" in ", h("code", gap.function)]), h("small", guard));
  };
  const items = [
    ...measured.flatMap((file) => file.gaps.map((gap) => gapItem(file.path, gap))),
    ...files.filter((file) => file.unmeasured).map((file) => unmeasuredItem(engine, file)),
  ];
  const hasMore = items.length > most || (most < Infinity && measured.some((file) => file.listings.length > 0));
  return card(
    titleFor(engine, "Patch coverage"),
    null,
    patchTally(engine),
    items.length > 0 && h("ul.gaps", items.slice(0, most)),
    hasMore && h("a.more", { href: address("coverage") }, items.length > most ? `All ${number(items.length)}` : "Show the source"),
  );
}
