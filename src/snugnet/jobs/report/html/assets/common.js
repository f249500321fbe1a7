// What every part of the page shares. Text from the model enters the page only as text nodes.
const report = JSON.parse(document.getElementById("report").textContent);
const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child != null && child !== false) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
function refill(id, ...children) {
  byId(id).replaceChildren();
  filled(byId(id), {}, children);
}

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  const digits = value >= 100 ? 0 : value >= 10 ? 1 : 2;
  return `${Number(value.toFixed(digits)).toLocaleString("en")} ${units[unit]}`.trim();
}
const formats = {
  count: (value) => value.toLocaleString("en"),
  macs: (value) => scaled(value, 1000, ["", "k", "M", "G"]),
  bytes: (value) => (value < 1024 ? `${value} B` : scaled(value / 1024, 10240, ["KiB"])),
  seconds: (value) => scaled(value * 1e6, 1000, ["µs", "ms", "s"]),
};
const largest = (items, key) => items.reduce((most, item) => Math.max(most, item[key] ?? 0), 0);
const operatorsOf = (view) => view.nodes.filter((node) => node.step != null);
const placeTag = (node) => html("span", { class: `tag ${node.tone}` }, node.place);

function tensorEntry(tensor, choose) {
  const linked = tensor.node != null;
  return html(
    linked ? "button" : "div",
    { class: "tensor", title: tensor.name, click: linked ? () => choose(tensor.node) : null },
    html("span", { class: "name" }, tensor.name),
    html("span", { class: "quiet" }, `${formats.bytes(tensor.bytes)} · ${tensor.type}`),
    tensor.quant && html("span", { class: "quiet" }, tensor.quant),
  );
}

/** One path for each tone, since thousands of separate shapes are slow to paint. */
function pathsByTone(nodes, outline) {
  return ["end", "plain", "npu", "cpu"].map((tone) =>
    svg("path", { class: tone, d: nodes.filter((node) => node.tone === tone).map(outline).join("") }),
  );
}
