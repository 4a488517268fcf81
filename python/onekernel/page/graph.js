// A layer's tasks and events. A stage is a row, and a wedge joins an event to a run of tasks in one.
class TaskGraph {
  width = 1200;
  left = 210;
  pitch = 74;
  boxHeight = 16;

  constructor() {
    this.svg = byId("graph-svg");
    this.svg.addEventListener("pointermove", (pointer) => this.pointAt(pointer, this.things.get(pointer.target)));
    this.svg.addEventListener("pointerleave", (pointer) => this.pointAt(pointer));
  }

  draw(layer) {
    this.things = new Map(); // by their shapes
    this.shapes = new Map(); // the reverse
    this.wedges = new Map(); // of each event
    this.lit = [];
    const own = new Set(layer.stages);
    this.events = [...new Set(layer.stages.flatMap((stage) => stage.tasks.flatMap((task) => task.waits)))];
    const sources = this.events.flatMap((event) => event.producers.map((task) => task.stage));
    this.rows = [...new Set([...sources, ...own])].sort((a, b) => a.index - b.index);
    this.svg.replaceChildren();
    this.svg.setAttribute("viewBox", `0 0 ${this.width} ${this.y(this.rows.at(-1)) + this.boxHeight + 14}`);

    const consumersOf = (event) => event.consumers.filter((task) => own.has(task.stage));
    // An event lies above the first stage that waits for it.
    for (const [stage, events] of groupBy(this.events, (event) => consumersOf(event)[0].stage)) {
      const y = this.y(stage) - (this.pitch - this.boxHeight) / 2;
      const middleOf = (event) => sum(consumersOf(event), (task) => this.x(task, 0.5)) / consumersOf(event).length;
      const spacing = (this.width - this.left) / events.length;
      const placed = events.map((event) => [event, middleOf(event)]).sort((a, b) => a[1] - b[1]);
      placed.forEach(([event], i) =>
        this.drawEvent(event, consumersOf(event), this.left + (i + 0.5) * spacing, y, Math.min(5, spacing / 3)),
      );
    }
    for (const stage of this.rows) this.drawStage(stage, own.has(stage));
  }

  x(task, within) {
    return this.left + ((task.place + within) / task.stage.tasks.length) * (this.width - this.left);
  }

  y(stage) {
    return 8 + this.rows.indexOf(stage) * this.pitch;
  }

  add(tag, attributes, thing) {
    const shape = document.createElementNS(this.svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    if (thing) {
      this.things.set(shape, thing);
      this.shapes.set(thing, shape);
    }
    return this.svg.appendChild(shape);
  }

  drawEvent(event, consumers, x, y, radius) {
    const wedgesTo = (tasks, edge) => {
      const runs = [];
      for (const task of tasks) {
        const last = runs.at(-1)?.[1];
        if (last?.stage === task.stage && last.id + 1 === task.id) runs.at(-1)[1] = task;
        else runs.push([task, task]);
      }
      return runs.map(([first, last]) => {
        const base = this.y(first.stage) + edge;
        return this.add("polygon", { points: `${x},${y} ${this.x(first, 0)},${base} ${this.x(last, 1)},${base}` });
      });
    };
    this.wedges.set(event, [...wedgesTo(event.producers, this.boxHeight), ...wedgesTo(consumers, 0)]);
    this.add("circle", { cx: x, cy: y, r: radius, class: event.polled ? "polled" : "counted" }, event);
  }

  drawStage(stage, isOwn) {
    const y = this.y(stage);
    const name = isOwn ? shortName(stage) : stage.name;
    this.add("text", { x: 0, y: y + 8 }).textContent = name.length > 28 ? `…${name.slice(-27)}` : name;
    const note = `${counted(stage.tasks.length, "task")}, ${formatBytes(stage.bytes)}`;
    this.add("text", { x: 0, y: y + 23, class: "note" }).textContent = isOwn ? note : "before this layer";
    for (const task of stage.tasks) {
      const room = this.x(task, 1) - this.x(task, 0);
      const gap = Math.min(4, room / 6);
      const box = { x: this.x(task, 0) + gap / 2, y, width: room - gap, height: this.boxHeight };
      this.add("rect", { ...box, fill: stage.colour, class: isOwn ? "task" : "outside" }, task);
    }
  }

  // At a task, an event or nothing.
  pointAt(pointer, thing) {
    for (const shape of this.lit) shape.classList.remove("lit");
    let [tasks, events, text] = [[], [], ""];
    if (thing?.producers) {
      [tasks, events] = [[...thing.producers, ...thing.consumers], [thing]];
      text =
        `Event ${thing.id}, ${thing.polled ? "polled" : "counted"}\n` +
        `After ${counted(thing.producers.length, "task")}${thing.spans_ranks ? " on every rank" : ""}\n` +
        `Before ${counted(thing.consumers.length, "task")}`;
    } else if (thing) {
      [tasks, events] = [[thing, ...thing.waits.flatMap((event) => event.producers)], thing.waits];
      text = describeTask(thing);
    }
    const wedges = events.flatMap((event) => this.wedges.get(event) ?? []);
    this.lit = [...tasks, ...events].flatMap((one) => this.shapes.get(one) ?? []).concat(wedges);
    for (const shape of this.lit) shape.classList.add("lit");
    showTip(pointer, text);
  }
}
