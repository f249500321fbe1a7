// The drawing, its overview strip, and the details of the chosen node.
class GraphView {
  constructor(view, choose) {
    this.view = view;
    this.choose = choose;
    this.scale = 1;
    const mostMacs = largest(view.nodes, "macs");
    const viewBox = `0 0 ${view.width} ${view.height}`;
    this.lines = new Map(view.lines.map(([node, d]) => [node, svg("path", { class: "line", d })]));
    this.boxes = view.nodes.map((node) => this.box(node, mostMacs));
    this.picture = svg("svg", { viewBox }, [...this.lines.values()], this.boxes);
    refill("canvas", this.picture);

    const [width, height] = report.box;
    const outline = (node) => `M${node.x - width / 2} ${node.y - height / 2}h${width}v${height}h${-width}z`;
    this.window = svg("rect", { height: view.height });
    refill("overview", svg("svg", { viewBox, preserveAspectRatio: "none" }, pathsByTone(view.nodes, outline), this.window));
    const fitting = (byId("canvas").clientWidth - 2) / view.width;
    this.zoom(fitting > 0.7 ? Math.min(fitting, 1) : 1);
    this.scrollTo(0);
  }

  box(node, mostMacs) {
    const [width, height] = report.box;
    const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
    const share = node.macs ? Math.max((node.macs / mostMacs) * (width - 8), 1.5) : 0;
    return svg(
      "g",
      {
        class: `node ${node.tone}${node.isPad ? " pad" : ""}`,
        transform: `translate(${node.x} ${node.y})`,
        click: () => this.choose(node.index),
      },
      svg("title", {}, [node.name, node.reason].filter(Boolean).join("\n")),
      svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: node.step == null ? height / 2 : 4 }),
      share > 0 && svg("path", { class: "share", d: `M${4 - width / 2} ${height / 2 - 1.5}h${share}` }),
      svg("text", { y: -3 }, cut(node.title, 20)),
      svg("text", { y: 9.5 }, cut(node.shape, 22)),
    );
  }

  zoom(scale) {
    const canvas = byId("canvas");
    const middle = (canvas.scrollLeft + canvas.clientWidth / 2) / this.scale;
    this.scale = Math.min(Math.max(scale, 0.25), 2);
    this.picture.setAttribute("width", this.view.width * this.scale);
    this.picture.setAttribute("height", this.view.height * this.scale);
    this.scrollTo(middle);
  }

  scrollTo(x) {
    byId("canvas").scrollLeft = x * this.scale - byId("canvas").clientWidth / 2;
    this.moveWindow();
  }

  moveWindow() {
    const canvas = byId("canvas");
    byId("overview").hidden = canvas.scrollWidth <= canvas.clientWidth;
    this.window.setAttribute("x", canvas.scrollLeft / this.scale);
    this.window.setAttribute("width", canvas.clientWidth / this.scale);
  }

  fade(matches) {
    this.boxes.forEach((box, index) => box.classList.toggle("faded", !matches(this.view.nodes[index])));
  }

  mark(node) {
    for (const element of this.picture.querySelectorAll(".chosen")) element.classList.remove("chosen");
    this.boxes[node.index].classList.add("chosen");
    for (const index of [node.index, ...node.inputs.map((tensor) => tensor.node)]) {
      this.lines.get(index)?.classList.add("chosen");
    }
    const canvas = byId("canvas");
    const offset = Math.abs(node.x * this.scale - canvas.scrollLeft - canvas.clientWidth / 2);
    if (offset > (canvas.clientWidth - report.box[0] * this.scale) / 2) this.scrollTo(node.x);
    this.describe(node);
  }

  describe(node) {
    const pairs = (entries) =>
      html("dl", {}, entries.flatMap(([name, value]) => (value ? [html("dt", {}, name), html("dd", {}, value)] : [])));
    const tensors = (title, list) =>
      list.length ? [html("h4", {}, title), ...list.map((tensor) => tensorEntry(tensor, this.choose))] : [];
    const attributes = Object.entries(node.attributes ?? {});
    refill(
      "details",
      html("h3", {}, html("span", {}, node.kind), node.place && placeTag(node)),
      html("p", { class: "name quiet" }, node.name),
      node.remarks.map((text) => html("p", { class: `reason ${node.tone}` }, text)),
      pairs([
        ["operator", node.step != null && `#${node.step}`],
        ["MACs", node.macs && formats.macs(node.macs)],
        ["live activations", node.live && formats.bytes(node.live)],
        ["flash", node.flash && formats.bytes(node.flash)],
        ["arena in use", node.arena && formats.bytes(node.arena)],
        ["instructions, estimated", node.instructions && formats.macs(node.instructions)],
        ["NPU cycles, estimated", node.cycles && formats.macs(node.cycles)],
        ["time on this CPU", node.seconds && formats.seconds(node.seconds)],
        ["kernel", node.kernel],
      ]),
      attributes.length ? [html("h4", {}, "Attributes"), pairs(attributes)] : [],
      tensors("Inputs", node.inputs),
      tensors("Outputs", node.outputs),
    );
  }
}
