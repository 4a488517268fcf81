// Each worker's traced tasks over time, with the critical path.
class Timeline {
  constructor() {
    const canvas = byId("timeline-canvas");
    this.lanes = new Lanes(canvas, (x, worker) => {
      const time = this.timeAt(x);
      const task = plan.workers[worker].find((task) => task.started <= time && time <= task.finished);
      return task && describeTask(task);
    });
    canvas.addEventListener("pointerdown", (pointer) => {
      if (pointer.button !== 0) return;
      canvas.setPointerCapture(pointer.pointerId);
      this.dragged = [pointer.offsetX, pointer.offsetX];
      // Drawing all tasks again would lag behind the pointer.
      this.picture = this.lanes.context.getImageData(0, 0, canvas.width, canvas.height);
    });
    canvas.addEventListener("pointermove", (pointer) => {
      if (!this.dragged) return;
      this.dragged[1] = pointer.offsetX;
      const { context, top, bottom } = this.lanes;
      context.putImageData(this.picture, 0, 0);
      context.fillStyle = `${INK}30`;
      context.fillRect(this.dragged[0], top, this.dragged[1] - this.dragged[0], bottom - top);
    });
    for (const ending of ["pointerup", "pointercancel"]) canvas.addEventListener(ending, () => this.endDrag());
  }

  endDrag() {
    if (!this.dragged) return;
    const [from, to] = this.dragged.sort((a, b) => a - b);
    this.dragged = null;
    if (to - from > 4) this.zoom(this.timeAt(from), this.timeAt(to));
    else this.draw();
  }

  // From when the stages before it ended. Its tasks may have been waiting since long before.
  zoomTo(layer) {
    const endOf = (stage) => (stage ? most(stage.tasks, (task) => task.finished) : 0);
    const end = most(layer.stages, endOf);
    const begin = Math.min(endOf(plan.stages[layer.begin - 1]), ...layer.stages.map(endOf));
    const margin = (end - begin) * 0.04;
    this.zoom(begin - margin, end + margin);
  }

  zoom(begin, end) {
    this.begin = Math.max(0, Math.min(begin, trace.step));
    this.end = Math.max(Math.min(end, trace.step), this.begin + 20);
    const isSeen = (task) => task.finished > this.begin && task.ready < this.end;
    byId("timeline-legend").replaceChildren(
      ...legendOf(plan.stages.filter((stage) => stage.tasks.some(isSeen))),
      swatched(PART_COLOURS.waiting, "waiting"),
      swatched(INK, "critical path"),
    );
    this.draw();
  }

  x(time) {
    const { left, right } = this.lanes;
    return left + ((time - this.begin) / (this.end - this.begin)) * (right - left);
  }

  timeAt(x) {
    const { left, right } = this.lanes;
    return this.begin + ((x - left) / (right - left)) * (this.end - this.begin);
  }

  draw() {
    const { lanes } = this;
    lanes.clear();
    this.drawAxis();
    lanes.context.fillStyle = PART_COLOURS.waiting;
    for (const task of plan.tasks) lanes.box(task.worker, this.x(task.started), this.x(task.ready));
    for (const stage of plan.stages) {
      lanes.context.fillStyle = stage.colour;
      for (const task of stage.tasks) lanes.box(task.worker, this.x(task.ready), this.x(task.finished));
    }
    this.drawPath();
  }

  drawAxis() {
    const { lanes } = this;
    const least = ((this.end - this.begin) * 110) / Math.max(lanes.right - lanes.left, 110);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least * 0.999);
    const decimals = Math.max(0, 3 - Math.floor(Math.log10(step) + 1e-9));
    for (let tick = Math.ceil(this.begin / step); tick * step < this.end; ++tick) {
      const x = this.x(tick * step);
      lanes.context.fillStyle = GRID;
      lanes.context.fillRect(x, 4, 1, lanes.bottom);
      const text = `${((tick * step) / 1000).toFixed(decimals)} µs`;
      if (x + 4 + lanes.context.measureText(text).width < lanes.right) lanes.label(text, x + 4, 11);
    }
  }

  // Solid along a task, and faint from one to the next.
  drawPath() {
    const { lanes } = this;
    const { context } = lanes;
    const point = (link, time) => [this.x(time), lanes.y(link.task.worker) + lanes.thickness / 2];
    const [runs, handOffs] = [new Path2D(), new Path2D()];
    const seen = trace.path.filter((link) => link.end >= this.begin && link.begin <= this.end);
    seen.forEach((link, i) => {
      runs.moveTo(...point(link, link.ready));
      runs.lineTo(...point(link, link.end));
      handOffs.moveTo(...point(seen[i - 1] ?? link, link.begin));
      handOffs.lineTo(...point(link, link.ready));
    });
    context.save();
    context.rect(lanes.left, 0, lanes.right, lanes.bottom);
    context.clip();
    context.strokeStyle = INK;
    context.lineWidth = 2.5;
    context.stroke(runs);
    context.lineWidth = 1;
    // Many would hide the tasks.
    context.globalAlpha = Math.min(0.8, Math.max(0.15, 30 / seen.length));
    context.stroke(handOffs);
    context.restore();
  }
}
