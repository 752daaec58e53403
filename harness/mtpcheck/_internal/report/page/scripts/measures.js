// The Acceptance and Trends views: acceptance and speed in the latest run, and across nights.

const MOST_NIGHTS = 60;

const acceptance = (measured, place) => (measured?.drafted[place] ? measured.accepted[place] / measured.drafted[place] : null);
const speed = (measured, times) => (measured?.[times].length ? measured.tokens / median(measured[times]) : null);
const inNight = (night, workload) => night?.measurements.find((each) => each.workload === workload);
const hasMeasurements = (engine) => engine.nights.at(-1).measurements.length > 0;
const hasNights = (engine) => engine.nights.length > 1;

function acceptanceView() {
  return perEngine(hasMeasurements, (engine) =>
    engine.nights.at(-1).measurements.map((now) => {
      const before = engine.nights.slice(0, -1).map((night) => inNight(night, now.workload)).findLast(Boolean);
      return h(".grid", now.drafted.length > 0 && acceptanceCard(now, before), speedCard(now, engine));
    }),
  );
}

function acceptanceCard(now, before) {
  const bar = (measured, place, kind) => {
    const value = acceptance(measured, place);
    return value != null && { value, text: percent(value), kind };
  };
  const groups = now.drafted.map((drafted, place) => ({
    label: `draft ${place}`,
    note: `${number(now.accepted[place] ?? 0)} of ${number(drafted)}`,
    bars: [bar(before, place, "before"), bar(now, place, "now")],
  }));
  const perStep = (measured) => figure(1 + sum(measured.accepted) / measured.drafted[0]);
  return card(
    "Acceptance by draft position",
    `On ${now.workload}.`,
    now.drafted[0] > 0 && stats([perStep(now), "tokens a step"], before?.drafted[0] > 0 && [perStep(before), "in the run before"]),
    wide("Acceptance by draft position", barChart(groups, 1)),
    before && legend(["before", "the run before"], ["now", "this run"]),
  );
}

function speedCard(now, engine) {
  const [fast, plain] = [speed(now, "seconds"), speed(now, "plain_seconds")];
  if (!Number.isFinite(fast)) return null;
  const group = (label, value, kind) => ({ label, bars: [{ value, text: figure(value), kind }] });
  const groups = [plain && group("without drafts", plain, "before"), group("with drafts", fast, "now")].filter(Boolean);
  const timing = now.seconds.length > 1 ? `the median of ${now.seconds.length} timings` : "from one timing";
  return card(
    "Speed",
    `Output tokens a second on ${engine.info?.device ?? "an unknown device"}, ${timing}, for the same requests.`,
    plain && stats([`${figure(fast / plain)}×`, "the speed without drafts"]),
    barChart(groups, Math.max(fast, plain ?? 0)),
  );
}

function trendsView() {
  return perEngine(hasNights, (engine) => {
    const nights = engine.nights.slice(-MOST_NIGHTS);
    const labels = nightLabels(nights);
    const tally = [
      { name: "errors", kind: "bad", values: nights.map((night) => night.errors) },
      { name: "warnings", kind: "unsure", values: nights.map((night) => night.warnings) },
      ...(nights.some((night) => night.known) ? [{ name: "known", kind: "known", values: nights.map((night) => night.known) }] : []),
    ];
    const workloads = new Set(nights.flatMap((night) => night.measurements.map((each) => each.workload)));
    const measured = [...workloads].map((workload) => {
      const charts = trendsOf(engine, workload);
      return [
        charts.acceptance && card("Acceptance", `On ${workload}.`, charts.acceptance),
        card("Speed-up", "Against the same requests without drafts, which evens out a busy machine.", charts.gain),
        card("Speed", `Output tokens a second, on ${workload}.`, charts.speed),
      ];
    });
    const counted = card("Findings", "Errors and warnings in each run.", lineChart(labels, tally, { whole: true }));
    return h(".grid.trends", verdictsCard(nights, labels), counted, measured);
  });
}

function trendsOf(engine, workload) {
  const nights = engine.nights.slice(-MOST_NIGHTS);
  const [labels, measured] = [nightLabels(nights), nights.map((night) => inNight(night, workload))];
  const line = (name, kind, value) => ({ name, kind, values: measured.map(value) });
  const places = range(0, Math.max(...measured.map((each) => each?.drafted.length ?? 0)));
  const rates = places.map((place) => line(`draft ${place}`, `hue-${place % 6}`, (each) => acceptance(each, place)));
  const [fast, plain] = ["seconds", "plain_seconds"].map((times) => (each) => speed(each, times));
  const gain = line("speed-up", "now", (each) => fast(each) / plain(each));
  return {
    acceptance: places.length > 0 && lineChart(labels, rates, { format: percent, top: 1 }),
    gain: lineChart(labels, [gain], { format: (value) => `${figure(value)}×` }),
    speed: lineChart(labels, [line("with drafts", "now", fast), line("without", "before", plain)]),
  };
}

/** Illustrates a drop in acceptance or speed with a chart of the nights that it was compared with. */
function dropPicture(finding) {
  const engine = engines[finding.engine];
  const workload = finding.notes.find((note) => note.label === "workload")?.text;
  if (!["acceptance", "speed"].includes(finding.check) || !hasNights(engine)) return null;
  const name = finding.subject.startsWith("speed-up") ? "gain" : finding.check;
  const chart = engine.nights.some((night) => inNight(night, workload)) && trendsOf(engine, workload)[name];
  return chart && h("figure.picture", chart);
}

/** Labels each night with its date, or with its time if two runs have the same date. */
function nightLabels(nights) {
  const days = nights.map((night) => when(night.started, { day: "numeric", month: "short" }));
  const distinct = new Set(days).size;
  const label = (night, at) => {
    if (!night.started) return `run ${at + 1}`;
    if (distinct === days.length) return days[at];
    return `${distinct > 1 ? `${days[at]} ` : ""}${when(night.started, { timeStyle: true })}`;
  };
  return nights.map(label);
}

function verdictsCard(nights, labels) {
  const verdicts = nights.map((night) => new Map(night.verdicts));
  const names = new Set(verdicts.flatMap((each) => [...each.keys()]));
  const dot = (name, at) => {
    const verdict = verdicts[at].get(name);
    const title = `${labels[at]}: ${VERDICTS[verdict ?? "not-run"]}`;
    return h(`span.dot.${verdict ?? "absent"}`, { role: "img", title, "aria-label": title }, icon(verdict ?? "not-run"));
  };
  const row = (name, cell) => h("tr", h("th", { scope: "row" }, name), nights.map((night, at) => h("td", cell(night, at))));
  const table = h(
    "table.nights",
    h("tr", h("td"), nights.map((night, at) => h("th", { scope: "col", title: night.commit }, labels[at]))),
    [...names].map((name) => row(name, (_, at) => dot(name, at))),
    row("new", (night, at) => (at ? number(night.new) : "–")),
    row("fixed", (night, at) => (at ? number(night.fixed) : "–")),
  );
  const frame = wide("Verdicts by run", table);
  requestAnimationFrame(() => (frame.scrollLeft = frame.scrollWidth));
  return card("Verdicts", "Each check in each run, the latest last.", frame);
}
