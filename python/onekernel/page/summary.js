// The parts that are text and tables.
function showHeader() {
  document.title = `${plan.model} · onekernel`;
  byId("model").textContent = plan.model;
  const subject = [`One step of ${plan.architecture} in ${plan.dtype}, planned for ${plan.target}.`];
  if (trace) subject.push(`Traced on ${trace.device}, at position ${plan.position}.`);
  if (plan.ranks > 1) subject.push(`This is the first of ${plan.ranks} ranks, which all run the same plan.`);
  if (plan.drafts > 0) subject.push("The drafts' steps are not shown.");
  byId("subject").textContent = subject.join(" ");
  const facts = {
    ...(trace && { "Traced step": formatTime(trace.step) }),
    "Bytes a step": formatBytes(plan.bytes_per_step),
    Workers: formatCount(plan.workers.length),
    Stages: formatCount(plan.stages.length),
    Tasks: formatCount(plan.tasks.length),
    Dependencies: formatCount(plan.dependencies),
    Events: formatCount(plan.events.length),
    ...(plan.ring_slots > 0 && { "Ring slots": formatCount(plan.ring_slots) }),
  };
  for (const [name, value] of Object.entries(facts))
    byId("facts").append(element("div", "", element("dt", "", name), element("dd", "", value)));
  byId("version").textContent = `Made by onekernel ${plan.version}.`;
}

function showSplit(title, split, parts) {
  const piece = (part) => styled(element("div"), { flexGrow: split[part], background: PART_COLOURS[part] });
  const caption = (part) =>
    swatched(PART_COLOURS[part], `${part} ${formatTime(split[part])} (${formatShare(split[part], trace.step)})`);
  byId("splits").append(
    element("div", "", title),
    element("div", "split", ...parts.map(piece)),
    element("div", "legend", ...parts.map(caption)),
  );
}

function showSplits() {
  showSplit("Critical path", trace.path_split, ["streaming", "computing", "waiting"]);
  showSplit("Mean worker", trace.worker_split, Object.keys(PART_COLOURS));
}

// Each row is a list of stages.
function showStages() {
  const each = byId("every-stage").checked;
  const rows = each ? plan.stages.map((stage) => [stage]) : kinds;
  const bytes = (row) => sum(row, (stage) => stage.bytes);
  const onPath = (row, from, to) => sum(row, (stage) => sum(stage.links, (link) => link[to] - link[from]));
  const time = (row) => onPath(row, "begin", "end");
  const meter = (of) => {
    const longest = most(rows, of) || 1;
    const draw = (row) => styled(element("div"), { width: `${(100 * of(row)) / longest}%`, background: row[0].colour });
    return ["", "meter", draw];
  };
  const mean = (of) => (row) => of(row) / row.length;
  const ofOne = (heading) => (each ? heading : `${heading} each`);
  const columns = [
    ["Stage", "text", (row) => swatched(row[0].colour, row.length > 1 ? row[0].kind : row[0].name)],
    ["Operator", "text", (row) => row[0].operator],
    each ? ["Body", "", (row) => `${row[0].body}`] : ["Count", "", (row) => formatCount(row.length)],
    [ofOne("Tasks"), "", (row) => formatCount(Math.round(sum(row, (stage) => stage.tasks.length) / row.length))],
    [ofOne("Bytes"), "", (row) => formatBytes(mean(bytes)(row))],
    ["Of all bytes", "", (row) => formatShare(bytes(row), bytes(plan.stages))],
    meter(bytes),
  ];
  if (trace)
    columns.push(
      [ofOne("Time"), "", (row) => formatTime(mean(time)(row))],
      ["Of that, waiting", "", (row) => formatTime(onPath(row, "begin", "ready") / row.length)],
      ["Of the step", "", (row) => formatShare(time(row), trace.step)],
      meter(time),
    );
  const line = (tag, content) =>
    element("tr", "", ...columns.map((column) => element(tag, column[1], content(column))));
  byId("stages-table").replaceChildren(
    line("th", ([heading]) => heading),
    ...rows.map((row) => line("td", ([, , cell]) => cell(row))),
  );
  byId("stages-hint").textContent =
    `Bytes are the weights and KV cache that one stage needs at position ${plan.position}.` +
    (trace ? " Times are its part of the critical path." : "");
}

function showSource() {
  byId("source-text").textContent = plan.source;
  byId("source-text").hidden = !plan.source;
  byId("source-hint").textContent = plan.source
    ? "The step kernel. It has code for each body, which the stages of all layers share."
    : "There is none for the CPU, which interprets the stages' formulas.";
}
