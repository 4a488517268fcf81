// The data, and what the sections share. Text from the data is only ever set as text, never as markup.
const byId = (id) => document.getElementById(id);
const plan = JSON.parse(byId("data").textContent);
const trace = plan.trace;

const INK = "#1c2330";
const FAINT = "#5b6575";
const GRID = "#eceef2";
const PART_COLOURS = { streaming: "#3b76c4", computing: "#e39b2d", waiting: "#c9ced8", idle: "#eceef2" };
// Stages that stream get the cool colours, and the others the warm ones, as in PART_COLOURS.
const COOL = ["#3b76c4", "#2a9d8f", "#7a68c9", "#63b3e4", "#24508f", "#7cbf7a", "#a9a0e0"];
const WARM = ["#e39b2d", "#d9734e", "#e6c84f", "#b9834f", "#e08fa8"];

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of) => items.reduce((best, item) => Math.max(best, of(item)), 0);
const groupBy = (items, keyOf) => {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
};

// Indices become the things themselves.
for (const stage of plan.stages) Object.assign(stage, { tasks: [], links: [] });
plan.events.forEach((event, id) => {
  Object.assign(event, { id, consumers: [], producers: event.producers.map((task) => plan.tasks[task]) });
});
plan.tasks.forEach((task, id) => {
  task.id = id;
  task.stage = plan.stages[task.stage];
  task.place = task.stage.tasks.push(task) - 1;
  task.waits = task.waits.map((event) => plan.events[event]);
  for (const event of task.waits) event.consumers.push(task);
  if (trace) [task.started, task.ready, task.finished] = trace.times[id];
});
plan.workers = plan.workers.map((tasks, worker) => tasks.map((id) => Object.assign(plan.tasks[id], { worker })));
for (const link of trace?.path ?? []) {
  link.task = plan.tasks[link.task];
  link.task.isCritical = true;
  link.task.stage.links.push(link);
}
plan.stages.forEach((stage, index) => {
  stage.index = index;
  const share = (task) => (task.columns[1] - task.columns[0]) / task.members;
  const whole = sum(stage.tasks, share);
  for (const task of stage.tasks) task.bytes = (stage.bytes * share(task)) / whole;
});
for (const layer of plan.layers) layer.stages = plan.stages.slice(layer.begin, layer.end);

// The kinds that repeat most choose their colours first, so that a layer's differ.
const kinds = [...groupBy(plan.stages, (stage) => `${stage.operator} ${stage.kind}`).values()];
for (const [palette, streams] of [[COOL, true], [WARM, false]]) {
  const own = kinds.filter((stages) => stages[0].streams === streams).sort((a, b) => b.length - a.length);
  own.forEach((stages, i) => stages.forEach((stage) => (stage.colour = palette[i % palette.length])));
}

const formatCount = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatShare = (part, whole) => `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
function formatIn(units, value) {
  let unit = 0;
  for (; unit + 1 < units.length && value >= 999.5; ++unit) value /= 1000;
  return `${unit === 0 ? Math.round(value) : value.toPrecision(3)} ${units[unit]}`;
}
const formatBytes = (bytes) => formatIn(["B", "kB", "MB", "GB", "TB"], bytes);
const formatTime = (nanoseconds) => formatIn(["ns", "µs", "ms", "s"], nanoseconds);

// `children` are nodes, or strings that become text.
function element(tag, className = "", ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

const swatched = (colour, text) => element("span", "", styled(element("span", "swatch"), { background: colour }), text);

// The last part of a stage's name that says what it is.
const shortName = (stage) => stage.kind.split("*.").at(-1);

function legendOf(stages) {
  const unlike = groupBy(stages, (stage) => stage.colour + shortName(stage));
  return [...unlike.values()].map(([stage]) => swatched(stage.colour, shortName(stage)));
}

function describeTask(task) {
  const team = task.members > 1 ? `, in a team of ${task.members}` : "";
  const lines = [
    task.stage.name,
    `Task ${task.id} on worker ${task.worker}`,
    `Columns ${task.columns[0]} to ${task.columns[1]}${team}, about ${formatBytes(task.bytes)}`,
    ...task.waits.map((event) => `Waits for event ${event.id}, of ${counted(event.producers.length, "task")}`),
  ];
  if (trace) {
    lines.push(`Waited ${formatTime(task.ready - task.started)}, and ran ${formatTime(task.finished - task.ready)}`);
    if (task.isCritical) lines.push("On the critical path");
  }
  return lines.join("\n");
}

// Without text, it hides the tip.
function showTip(pointer, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const beside = (at, size, limit) => `${Math.max(0, at + 14 + size > limit ? at - 14 - size : at + 14)}px`;
  styled(tip, { left: "0", top: "0" });
  styled(tip, {
    left: beside(pointer.clientX, tip.offsetWidth, document.documentElement.clientWidth),
    top: beside(pointer.clientY, tip.offsetHeight, innerHeight),
  });
}

// A canvas with a row for each worker, under a line of headings. Elements for 23,000 tasks would be slow.
class Lanes {
  left = 72;
  top = 24;
  pitch = Math.max(4, Math.min(32, Math.floor(400 / plan.workers.length)));
  thickness = this.pitch - (this.pitch > 8 ? 4 : 1);
  bottom = this.top + this.pitch * plan.workers.length;

  // tipAt(x, worker) gives the text for a point.
  constructor(canvas, tipAt) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d", { willReadFrequently: true });
    canvas.addEventListener("pointermove", (pointer) => {
      const worker = Math.floor((pointer.offsetY - this.top) / this.pitch);
      showTip(pointer, worker in plan.workers && pointer.offsetX >= this.left && tipAt(pointer.offsetX, worker));
    });
    canvas.addEventListener("pointerleave", (pointer) => showTip(pointer));
  }

  y(worker) {
    return this.top + worker * this.pitch;
  }

  clear() {
    const { canvas, context } = this;
    const height = this.bottom + 6;
    canvas.style.height = `${height}px`;
    this.right = canvas.clientWidth;
    canvas.width = Math.round(this.right * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";
    const every = this.pitch < 16 ? 10 : 1;
    for (let worker = 0; worker < plan.workers.length; worker += every)
      this.label(`worker ${worker}`, 0, this.y(worker) + this.thickness / 2);
  }

  label(text, x, y) {
    this.context.fillStyle = FAINT;
    this.context.fillText(text, x, y);
  }

  box(worker, from, to) {
    from = Math.max(from, this.left);
    if (to <= from || from >= this.right) return;
    this.context.fillRect(from, this.y(worker), Math.min(to, this.right) - from, this.thickness);
  }
}
