// Memory, MACs and time for each operator in the order of the run, and the tensors of the peak.
class RunCharts {
  constructor(view, choose) {
    this.operators = operatorsOf(view);
    this.choose = choose;
    this.markers = [];
    const peak = view.nodes[view.peak.node];
    const other = report.views.find((each) => each !== view && each.peak.bytes !== view.peak.bytes);
    const compared = other ? ` · dashed: ${formats.bytes(other.peak.bytes)}, the peak ${other.phrase}` : "";
    const memory = this.chart("live", "chart tall", Math.max(view.peak.bytes, other?.peak.bytes ?? 0));
    if (other) memory.append(svg("path", { class: "level", d: `M0 ${-other.peak.bytes / memory.most}H${this.operators.length}` }));
    const height = view.peak.bytes / memory.most;
    if (peak) memory.append(svg("rect", { class: "peak", x: peak.step, y: -height, width: 1, height }));

    const titled = (title, note, chart) => [
      html("div", { class: "caption" }, html("b", {}, title), html("span", { class: "quiet" }, note)),
      chart,
    ];
    const optional = (title, key, format) => {
      const most = largest(this.operators, key);
      return most ? titled(title, `largest ${format(most)}`, this.chart(key, "chart", most)) : [];
    };
    refill(
      "charts",
      titled("Live activations", `peak ${formats.bytes(view.peak.bytes)}${compared}`, memory),
      optional("MACs", "macs", formats.macs),
      optional("Instructions, estimated", "instructions", formats.macs),
      optional("Flash", "flash", formats.bytes),
      optional("Arena in use", "arena", formats.bytes),
      optional("NPU cycles, estimated", "cycles", formats.macs),
      optional("Measured time on this CPU", "seconds", formats.seconds),
      html("div", { class: "axis" }, html("span", {}, "#0"), html("span", {}, `#${Math.max(this.operators.length - 1, 0)}`)),
    );
    refill(
      "peak",
      html("h3", {}, `The peak: ${formats.bytes(view.peak.bytes)}`),
      peak && html("p", { class: "quiet" }, `Alive during #${peak.step}, ${peak.title}:`),
      view.peak.tensors.map((tensor) => tensorEntry(tensor, choose)),
    );
  }

  chart(key, classes, most) {
    const count = this.operators.length;
    // Bars overlap rather than get thinner than a pixel, which could hide the tallest.
    const width = Math.max(count > 250 ? 1 : 0.84, (1.2 * count) / byId("charts").clientWidth);
    const bar = (node) => (node[key] ? `M${node.step + (1 - width) / 2} 0v${-node[key] / most}h${width}V0z` : "");
    const marker = svg("path", { class: "chosen" });
    const pointedAt = (event) => {
      const frame = chart.getBoundingClientRect();
      return this.operators[Math.floor(((event.clientX - frame.left) / frame.width) * count)];
    };
    const chart = svg(
      "svg",
      {
        class: classes,
        viewBox: `0 -1 ${count} 1`,
        preserveAspectRatio: "none",
        "shape-rendering": width < 1 ? null : "crispEdges",
        mousemove: (event) => this.describe(pointedAt(event)),
        mouseleave: () => this.describe(null),
        click: (event) => pointedAt(event) && this.choose(pointedAt(event).index),
      },
      pathsByTone(this.operators, bar),
      marker,
    );
    this.markers.push(marker);
    return Object.assign(chart, { most: most || 1 });
  }

  describe(node) {
    const parts = node && [
      `#${node.step} ${node.title}`,
      formats.bytes(node.live),
      node.macs && `${formats.macs(node.macs)} MACs`,
      node.instructions && `${formats.macs(node.instructions)} instructions`,
      node.seconds && formats.seconds(node.seconds),
      node.name,
    ];
    refill("pointed", parts?.filter(Boolean).join(" · "));
  }

  mark(node) {
    for (const marker of this.markers) marker.setAttribute("d", node.step == null ? "" : `M${node.step + 0.5} 0v-1`);
  }
}
