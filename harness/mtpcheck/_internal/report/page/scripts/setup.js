// The Setup view: versions, device, seeds and stand-ins, and what each check covered.

function setupView() {
  return perEngine(Boolean, (engine) => h(".grid", engineCard(engine), coveredCard(engine), engine.checks.map(modelsCard)));
}

function modelsCard({ check, models }) {
  const row = ({ name, verdict, reason, cases, seconds, method, weights, chosen_by: why }) =>
    outcomeRow(h("code", breakable(name)), { verdict, reason, cases, seconds }, [["draft method", method], ["weights", weights], ["why it ran", why]]);
  const about = "An extra model without a verdict does not change the check's verdict.";
  return models.length > 0 && h(".models", card(`Models of ${check}`, about, h(".files", models.map(row))));
}

/** The verdict of a check or of one of its models, which opens to show its reason and `details`. */
function outcomeRow(name, { verdict, reason, cases, seconds }, details) {
  const head = [
    name,
    h(`span.outcome.${verdict}`, icon(verdict), VERDICTS[verdict]),
    h("span.tally", cases > 0 && `${count(cases, "case")} in ${seconds?.toFixed(1)} s`),
  ];
  const more = facts([["reason", reason], ...details]);
  if (!more) return h(".file.covered", h(".summary", head));
  return h("details.file.covered", { open: Boolean(reason) }, h("summary.summary", head), more);
}

function engineCard(engine) {
  const { info, shards, stats: read } = engine;
  const code = (text) => text != null && text !== "" ? h("code", text) : null;
  const lines = (texts, draw) => (texts?.length ? texts.map((text) => h("", draw(text))) : null);
  const commit = engine.source ? h("a.place", { href: engine.source, target: "_blank", rel: "noreferrer" }, info.commit) : code(info?.commit);
  const shard = ({ checks, seed, profile, started, interrupted }) => [
    [seed != null && `seed ${seed}`, profile && `profile ${profile}`, started && when(started), interrupted && "stopped early"]
      .filter(Boolean)
      .join(" · "),
    shards.length > 1 && h("small", ` (${checks.join(", ")})`),
  ];
  return card(
    "What ran",
    null,
    facts([
      ["engine", [info?.name ?? engine.label, " ", info?.version]],
      ["commit", commit],
      ["edited since", lines(info?.edited, code)],
      ["imported", code(info?.imported)],
      ["root", info?.imported ? null : code(info?.root)],
      ["python", code(info?.python)],
      ["device", info?.device],
      ["runner", code(info?.runner)],
      ["model", code(info?.model)],
      ["settings", lines(info?.args, code)],
      info?.imported && ["stand-ins", info.stand_ins.length ? h("ul.items", info.stand_ins.map((text) => h("li", text))) : "none"],
      shards.some((each) => each.started || each.seed != null) && [shards.length > 1 ? "shards" : "run", lines(shards, shard)],
      read.files > 0 && ["source", `${count(read.files, "file")}, ${count(read.call_sites ?? 0, "call site")}, ${number(read.resolved ?? 0)} resolved`],
      ["report by", document.querySelector("meta[name=generator]").content],
    ]),
  );
}

function coveredCard(engine) {
  const noted = (note) => [note.label, [notePlace(engine, note), note.text]];
  // The overview counts the hidden warnings.
  const row = (check) => outcomeRow(h("b", { title: purposeOf(check.check) }, check.check), check, check.notes.filter((note) => note.label !== "hidden warning").map(noted));
  return card("What each check covered", null, h(".files", engine.checks.map(row)));
}
