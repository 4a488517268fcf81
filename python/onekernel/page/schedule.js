// Which worker has which of a layer's tasks, and beside that each worker's bytes in the whole step.
class Schedule {
  totalsWidth = 170;
  gap = 6;

  constructor() {
    this.totals = plan.workers.map((tasks) => sum(tasks, (task) => task.bytes));
    this.lanes = new Lanes(byId("schedule-canvas"), (x, worker) => {
      const tasks = plan.workers[worker];
      const total = `${counted(tasks.length, "task")} and about ${formatBytes(this.totals[worker])} a step`;
      if (x >= this.lanes.right - this.totalsWidth) return `Worker ${worker}\n${total}`;
      const column = this.columns.find(({ from, width }) => from <= x && x < from + width);
      const task = tasks.find((task) => task.stage === column?.stage);
      return task && describeTask(task);
    });
  }

  draw(layer) {
    const { lanes, gap } = this;
    lanes.clear();
    // A stage is as wide as its largest task, beyond what it takes to be seen.
    const largest = (stage) => most(stage.tasks, (task) => task.bytes);
    const room = lanes.right - lanes.left - this.totalsWidth - gap * (layer.stages.length + 2);
    const least = Math.min(56, room / 2 / layer.stages.length);
    const all = sum(layer.stages, largest);
    const spare = room - least * layer.stages.length;
    let from = lanes.left;
    this.columns = layer.stages.map((stage) => {
      const width = least + (all > 0 ? (spare * largest(stage)) / all : 0);
      from += width + gap;
      return { stage, from: from - width - gap, width };
    });
    for (const { stage, from, width } of this.columns) {
      if (lanes.context.measureText(shortName(stage)).width < width + gap) lanes.label(shortName(stage), from, 11);
      const longest = largest(stage);
      lanes.context.fillStyle = stage.colour;
      for (const task of stage.tasks)
        lanes.box(task.worker, from, from + (longest > 0 ? (width * task.bytes) / longest : width));
    }
    this.drawTotals();
    byId("schedule-legend").replaceChildren(...legendOf(layer.stages));
  }

  drawTotals() {
    const { lanes, totals } = this;
    const from = lanes.right - this.totalsWidth;
    const longest = most(totals, (bytes) => bytes);
    lanes.label(`whole step, up to ${formatBytes(longest)}`, from, 11);
    lanes.context.fillStyle = "#9aa3b2";
    totals.forEach((bytes, worker) => lanes.box(worker, from, from + (this.totalsWidth * bytes) / (longest || 1)));
  }
}
