// Which version of the model is shown, which node is chosen, and what is searched for.
let view, graph, charts, table, chosen;

function choose(index) {
  chosen = view.nodes[index];
  graph.mark(chosen);
  charts.mark(chosen);
}

function reveal(index) {
  choose(index);
  byId("canvas").closest("section").scrollIntoView({ block: "nearest" });
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const onlyCpu = byId("only-cpu").checked;
  const matches = (node) => {
    const text = [node.title, node.kind, node.name, node.place, node.reason].join(" ").toLowerCase();
    return words.every((word) => text.includes(word)) && (!onlyCpu || node.tone === "cpu");
  };
  const found = view.nodes.filter(matches);
  graph.fade(matches);
  table.show(matches);
  refill("found", words.length > 0 && `${formats.count(found.length)} found; Enter steps through them`);
  return found;
}

function show(shown) {
  view = shown;
  const button = (each) => html("button", { "aria-pressed": each === view, click: () => show(each) }, each.name);
  refill("views", report.views.length > 1 && report.views.map(button));
  showFigures(view);
  graph = new GraphView(view, choose);
  charts = new RunCharts(view, reveal);
  table = new OperatorTable(view, reveal);
  search();
  const same = view.nodes.find((node) => node.name === chosen?.name && node.kind === chosen?.kind);
  const first = same ?? view.nodes.find((node) => node.tone === "cpu") ?? view.nodes[view.peak.node] ?? view.nodes[0];
  if (first) choose(first.index);
}

function dragOverview(event) {
  const frame = byId("overview").getBoundingClientRect();
  if (event.buttons) graph.scrollTo(((event.clientX - frame.left) / frame.width) * view.width);
}

function stepByKey(event) {
  const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
  if (!step || !view.nodes[chosen?.index + step]) return;
  event.preventDefault();
  choose(chosen.index + step);
}

function stepThroughFound(event) {
  if (event.key !== "Enter") return;
  const found = search();
  const next = found.find((node) => node.index > chosen.index) ?? found[0];
  if (next) choose(next.index);
}

for (const each of report.views) each.nodes.forEach((node, index) => (node.index = index));
filled(byId("search"), { input: search, keydown: stepThroughFound }, []);
filled(byId("only-cpu"), { change: search }, []);
filled(byId("zoom-in"), { click: () => graph.zoom(graph.scale * 1.25) }, []);
filled(byId("zoom-out"), { click: () => graph.zoom(graph.scale / 1.25) }, []);
filled(byId("canvas"), { scroll: () => graph.moveWindow(), keydown: stepByKey }, []);
filled(byId("overview"), { pointerdown: dragOverview, pointermove: dragOverview }, []);
addEventListener("resize", () => graph.moveWindow());

byId("cpu-filter").hidden = !report.hasNpu;
refill("legend", report.legend.map(([classes, text]) => html("span", { class: `tag ${classes}` }, text)));
refill("notes", report.notes.map((text) => html("p", {}, text)));
showChanges();
show(report.views[0]);
