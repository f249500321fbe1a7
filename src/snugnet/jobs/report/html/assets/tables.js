// The headline figures, the changes that optimize would make, and the list of operators.
function difference(figure, other) {
  if (other.value === figure.value) return "";
  const [sign, size] = [other.value < figure.value ? "−" : "+", Math.abs(other.value - figure.value)];
  if (figure.unit === "count" || !figure.value) return sign + formats[figure.unit](size);
  return `${sign}${((100 * size) / figure.value).toFixed(size < figure.value / 10 ? 1 : 0)}%`;
}
const verdict = (figure, other) =>
  figure.value === other.value || !figure.lowerIsBetter ? "quiet" : other.value < figure.value ? "good" : "bad";

function showFigures(view) {
  const [before, after] = report.views;
  const tile = (figure, index) => {
    const format = formats[figure.unit];
    const [from, to] = [before.figures[index], after?.figures[index]];
    const change = view === before ? `${to && format(to.value)} ${after?.phrase}` : `from ${format(from.value)}`;
    return html(
      "div",
      {},
      html("span", { class: "quiet" }, figure.label),
      html("b", {}, format(figure.value)),
      to && from.value !== to.value && html("span", { class: verdict(from, to) }, change),
    );
  };
  refill("figures", view.figures.map(tile));
  refill("warnings", view.warnings.map((text) => html("li", {}, text)));
}

function showChanges() {
  const [before, after] = report.views;
  const list = (lines) => html("ul", {}, lines.map((line) => html("li", {}, line)));
  const cell = (text, tone = "") => html("td", { class: `number ${tone}` }, text);
  const row = (from, to) =>
    html(
      "tr",
      {},
      html("td", {}, from.label),
      [from, to].map((figure) => cell(formats[figure.unit](figure.value))),
      cell(difference(from, to), verdict(from, to)),
    );
  const countOf = (view, kind) => ({
    label: html("code", {}, kind),
    unit: "count",
    value: operatorsOf(view).filter((node) => node.kind === kind).length,
  });
  const kinds = [...new Set(report.views.flatMap((view) => operatorsOf(view).map((node) => node.kind)))];
  const comparison = () =>
    html(
      "table",
      {},
      html("tr", {}, ["", "as given", "optimised", "change"].map((text) => html("th", { class: "number" }, text))),
      before.figures.map((figure, index) => row(figure, after.figures[index])),
      kinds
        .map((kind) => [countOf(before, kind), countOf(after, kind)])
        .filter(([from, to]) => from.value !== to.value)
        .map((pair) => row(...pair)),
    );
  const { outcome, rewrites, staying } = report.changes;
  refill(
    "changes",
    after && html("div", {}, html("h4", {}, "Before and after"), comparison()),
    html(
      "div",
      {},
      html("h4", {}, "Outcome"),
      html("p", {}, outcome),
      rewrites.length ? [html("h4", {}, "Rewrites"), list(rewrites)] : [],
      staying.length ? [html("h4", {}, "What stays, and why"), list(staying)] : [],
    ),
  );
}

class OperatorTable {
  static PAGE = 250;

  constructor(view, choose) {
    this.operators = operatorsOf(view);
    this.choose = choose;
    this.columns = [
      { title: "#", key: "step", format: formats.count },
      { title: "operator", key: "title" },
      { title: "name", key: "name", classes: "name" },
      { title: "output", key: "shape" },
      { title: "MACs", key: "macs", format: formats.macs },
      { title: "live", key: "live", format: formats.bytes },
      largest(this.operators, "flash") && { title: "flash", key: "flash", format: formats.bytes },
      largest(this.operators, "arena") && { title: "arena in use", key: "arena", format: formats.bytes },
      largest(this.operators, "instructions") && { title: "instructions", key: "instructions", format: formats.macs },
      largest(this.operators, "cycles") && { title: "NPU cycles", key: "cycles", format: formats.macs },
      largest(this.operators, "seconds") && { title: "time", key: "seconds", format: formats.seconds },
      { title: "runs on", key: "place" },
      { title: "why", key: "reason" },
    ].filter(Boolean);
    this.order = { key: "step", sign: 1 };
  }

  sortBy({ key, format }) {
    this.order = { key, sign: key === this.order.key ? -this.order.sign : format && key !== "step" ? -1 : 1 };
    this.show(this.matches);
  }

  show(matches, limit = OperatorTable.PAGE) {
    this.matches = matches;
    const { key, sign } = this.order;
    const rows = this.operators.filter(matches);
    rows.sort((a, b) => sign * ((a[key] > b[key]) - (a[key] < b[key])));
    const heading = (column) =>
      html(
        "th",
        { class: column.format && "number", "aria-sort": column.key !== key ? null : sign > 0 ? "ascending" : "descending" },
        html("button", { click: () => this.sortBy(column) }, column.title),
      );
    const more = { id: "more", click: () => this.show(matches, limit * 8) };
    const scrolled = byId("operators").scrollTop;
    refill(
      "operators",
      html(
        "table",
        {},
        html("thead", {}, html("tr", {}, this.columns.map(heading))),
        html("tbody", {}, rows.slice(0, limit).map((node) => this.row(node))),
      ),
      rows.length > limit && html("button", more, `Show more (${formats.count(rows.length - limit)} left)`),
    );
    byId("operators").scrollTop = limit > OperatorTable.PAGE ? scrolled : 0;
    refill("listed", `${formats.count(rows.length)} of ${formats.count(this.operators.length)}`);
  }

  row(node) {
    const cell = ({ key, format, classes }) => {
      if (key === "place") return html("td", {}, placeTag(node));
      if (format) return html("td", { class: "number" }, node[key] || key === "step" ? format(node[key]) : "");
      return html("td", { class: classes, title: classes && node[key] }, node[key]);
    };
    return html("tr", { click: () => this.choose(node.index) }, this.columns.map(cell));
  }
}
