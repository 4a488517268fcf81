// Draws the sections, and connects their controls.
for (const node of document.querySelectorAll(".traced")) node.hidden = !trace;
showHeader();
showStages();
showSource();
byId("every-stage").addEventListener("change", showStages);

const chooser = byId("layer");
chooser.append(...plan.layers.map((layer) => new Option(layer.name)));
// One in the middle is like most others.
chooser.selectedIndex = Math.floor(plan.layers.length / 2);
const chosenLayer = () => plan.layers[chooser.selectedIndex];

const graph = new TaskGraph();
const schedule = new Schedule();
function showLayer() {
  for (const node of document.querySelectorAll(".layer-name")) node.textContent = chosenLayer().name;
  graph.draw(chosenLayer());
  schedule.draw(chosenLayer());
}
showLayer();
chooser.addEventListener("change", showLayer);
addEventListener("resize", () => schedule.draw(chosenLayer()));

const timeline = trace && new Timeline();
if (trace) {
  showSplits();
  const zoomToLayer = () => timeline.zoomTo(chosenLayer());
  zoomToLayer();
  chooser.addEventListener("change", zoomToLayer);
  byId("zoom-layer").addEventListener("click", zoomToLayer);
  byId("zoom-step").addEventListener("click", () => timeline.zoom(0, trace.step));
  addEventListener("resize", () => timeline.draw());
}
