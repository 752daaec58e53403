// Bar and line charts. Widths are percentages, so a chart fits any screen while its text keeps its size.

/** `groups` are { label, note, bars: [{ value, text, kind }] }, with values from 0 to `top`. */
function barChart(groups, top) {
  const bar = ({ value, text, kind }) =>
    h(`.column.${kind}`, { style: { height: percent(Math.min(value / top, 1), 2) } }, h("span", text));
  return h(
    ".bars",
    groups.map(({ label, note, bars }) =>
      h(".group", h(".columns", bars.filter(Boolean).map(bar)), h("b", label), note && h("small", note)),
    ),
  );
}

/** The smallest round axis step such that four steps reach `value`. With `whole`, it is an integer. */
function roundStep(value, whole) {
  const power = 10 ** Math.floor(Math.log10(value / 4 || 1));
  const step = [1, 2, 2.5, 5, 10].map((n) => n * power).find((n) => 4 * n >= value && !(whole && n % 1));
  return step ?? 1;
}

/** `series` are { name, kind, values }, with a value or null for each label. */
function lineChart(labels, series, { format = figure, top, whole = false } = {}) {
  const [height, margin] = [150, 10];
  const highest = Math.max(0, ...series.flatMap(({ values }) => values.filter(Number.isFinite)));
  const step = top ? top / 4 : roundStep(highest, whole);
  const x = (at) => percent((at + 0.5) / labels.length, 2);
  const y = (value) => margin + height * (1 - value / (4 * step));
  const every = Math.ceil(labels.length / 4);

  const grid = range(0, 5).map((n) => [
    svg("line.rule", { x1: 0, x2: "100%", y1: y(n * step), y2: y(n * step) }),
    svg("text", { x: -8, y: y(n * step) + 4, "text-anchor": "end" }, format(n * step)),
  ]);
  const ticks = labels.map(
    (label, at) =>
      (labels.length - 1 - at) % every === 0 && svg("text", { x: x(at), y: y(0) + 20, "text-anchor": "middle" }, label),
  );
  const lines = series.map(({ name, kind, values }) =>
    svg(
      `g.series.${kind}`,
      values.map((value, at) => {
        if (!Number.isFinite(value)) return null; // a night without a value is a gap, and not a zero
        const joins = Number.isFinite(values[at - 1]);
        const title = svg("title", `${name}, ${labels[at]}: ${format(value)}`);
        return [
          joins && svg("line", { x1: x(at - 1), y1: y(values[at - 1]), x2: x(at), y2: y(value) }),
          svg("circle", { cx: x(at), cy: y(value), r: labels.length > 30 ? 2 : 3.5 }, title),
        ];
      }),
    ),
  );
  const said = (value) => (Number.isFinite(value) ? format(value) : "none");
  const spoken = series.map(({ name, values }) => `${name}: ${values.slice(-7).map(said).join(", ")}`).join(". ");
  return [
    h(".plot", svg("svg", { height: height + margin + 26, role: "img", "aria-label": spoken }, grid, ticks, lines)),
    legend(...series.map(({ name, kind, values }) => [kind, [`${name} `, h("b", said(values.at(-1)))]])),
  ];
}

function stats(...items) {
  return h(".stats", items.filter(Boolean).map(([value, name]) => h("p", h("b", value), h("span", name))));
}
