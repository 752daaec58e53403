// The fault matrix: which check caught which injected bug, and how soon.

const hasFaults = (engine) => engine.faults.length > 0;

function faultsView() {
  return perEngine(hasFaults, ({ faults }) => {
    const tried = new Set(faults.flatMap((fault) => [...Object.keys(fault.seconds), ...fault.caught_by]));
    const checks = [...new Set([...report.checks.filter((name) => tried.has(name)), ...tried])];
    const families = [...new Set(faults.map((fault) => fault.family))].map((family) =>
      h(
        "tbody",
        h("tr.family", h("th", { colspan: checks.length + 2, scope: "rowgroup" }, family)),
        faults.filter((fault) => fault.family === family).map((fault) => faultRow(fault, checks)),
      ),
    );
    const head = h("thead", h("tr", h("td"), [...checks, "usual test"].map((name) => h("th", { scope: "col", title: purposeOf(name) }, h("span", name)))));
    const share = (test) => `${number(faults.filter(test).length)} of ${number(faults.length)}`;
    return card(
      "Faults against checks",
      "Each fault is a bug put into a copy of the reference engine. The usual test compares greedy text with and without speculation. " +
        "A number is the seconds that it took.",
      stats([share((f) => f.caught_by.length), "caught by a check"], [share((f) => f.caught_by_usual_test), "caught by the usual test"]),
      wide("Faults against checks", h("table.faults", head, families)),
      legend(["accepted", "caught"], ["dash", "ran, and missed it"], ["untried", "not run"]),
    );
  });
}

function faultRow(fault, checks) {
  const missed = () => h("span.hit.miss", { role: "img", "aria-label": "missed" }, "–");
  const cell = (name) => {
    if (fault.caught_by.includes(name)) {
      return h("span.hit.caught", { title: fault.messages[name] }, icon("pass"), h("span", fault.seconds[name]?.toFixed(1)));
    }
    return name in fault.seconds ? missed() : h("span.hit.untried", { role: "img", "aria-label": "not run" });
  };
  const usual = fault.caught_by_usual_test ? h("span.hit.caught", { role: "img", "aria-label": "caught" }, icon("pass")) : missed();
  return h(
    "tr",
    h(
      "th",
      { scope: "row" },
      h("code", fault.name),
      fault.caught_by.length === 0 && h("span.badge.error", "not caught"),
      h("small", fault.mistake, fault.modelled_on && ` After ${fault.modelled_on}.`),
    ),
    checks.map((name) => h("td", cell(name))),
    h("td.usual", usual),
  );
}
