// Asks for the job's status every second, and shows it.

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
const TONES = { committed: "good", aborted: "bad", unfinished: "bad" };
const PHASES = { waiting: "waiting for input" };

const byId = (id) => document.getElementById(id);

function showAlert(id, text) {
  byId(id).hidden = !text;
  // A screen reader announces every change.
  if (byId(id).textContent !== (text || "")) byId(id).textContent = text || "";
}

function showState(text, tone) {
  byId("state").className = `pill ${tone}`;
  if (byId("state").textContent !== text) byId("state").textContent = text;
}

function show(status) {
  const { problem, unfinished } = status;
  document.title = `${problem ? "Stuck: " : ""}${status.job} · fanfold`;
  byId("job").textContent = status.job;
  const mode = status.following ? "following" : "batch run";
  byId("about").textContent = `${mode} · up ${duration(status.uptime_seconds)} · version ${status.version}`;
  if (problem) showState("stuck", "bad");
  else if (status.phase === "ended") showState("ended", "quiet");
  else showState("healthy", "good");
  showAlert("problem", problem && `Commits are stuck: ${problem.message}. The job's log has the details.`);
  showAlert("unfinished", unfinished && `Run ${unfinished.run} is unfinished, and no other can begin before it is recovered.`);
  byId("tiles").replaceChildren(...tiles(status));
  drawGraph(byId("graph"), status);
  showRuns(status);
  showRejects(status);
}

function tiles(status) {
  const tile = (title, figure, detail) =>
    element("div", "", element("dt", "", title), element("dd", "figure", figure), element("dd", "", detail));
  const { current, outcomes, vertices } = status;
  const sources = vertices.filter((vertex) => vertex.role === "source");
  const read = sum(sources, (source) => source.rows + source.rejected);
  const rejected = sum(vertices, (vertex) => vertex.rejected);
  const behind = sources.filter((source) => source.backlog).map((source) => `${backlog(source)} in ${source.name}`);
  const age = (Date.parse(status.time) - Date.parse(status.last_commit)) / 1000;
  const when = status.phase === "ended" ? clock(status.last_commit) : `${duration(age)} ago`;
  const troubles = [[outcomes.aborted, "aborted"], [status.retries, "retried"]].filter(([count]) => count);
  const runs = [counted(outcomes.committed, "commit"), ...troubles.map(([count, what]) => `${number(count)} ${what}`)];
  const tasks = current ? `${number(current.tasks_done)} of ${counted(current.tasks, "task")} done` : "no run under way";
  const share = current?.size ? `${Math.floor((100 * current.read) / current.size)}%` : "–";
  return [
    tile("Now", PHASES[status.phase] ?? status.phase, tasks),
    status.following
      ? tile("Lag", duration(status.lag_seconds), behind.join(", ") || "no backlog")
      : tile("Input read", share, "of its size"),
    tile("Last commit", status.last_commit ? when : "none yet", `${runs.join(", ")} since the start`),
    tile("Rows read", number(read), `from ${counted(sources.length, "source")}`),
    tile("Rejected", number(rejected), read ? `${((100 * rejected) / read).toFixed(2)}% of the rows read` : "no rows yet"),
  ];
}

// A column is its title and its class.
function fillTable(id, columns, rows, whenEmpty) {
  const line = (tag, cells) => element("tr", "", ...cells.map((cell, index) => element(tag, columns[index][1], cell)));
  const head = element("thead", "", line("th", columns.map(([title]) => title)));
  const body = element("tbody", "", ...rows.map((cells) => line("td", cells)));
  byId(id).replaceChildren(...(rows.length ? [head, body] : [element("caption", "quiet", whenEmpty)]));
}

function showRuns({ runs, outputs }) {
  const columns = [["#", "quiet"], ["Started", ""], ["Outcome", ""], ["Took", "count"]];
  columns.push(...outputs.map((output) => [output.name, "count"]));
  const rows = runs.map((run) => {
    const outcome = element("span", "", element("span", `pill ${TONES[run.outcome] ?? "quiet"}`, run.outcome.replace("_", " ")));
    outcome.title = `run ${run.run}`;
    if (run.recovered) outcome.append(" in recovery");
    if (run.error?.place) outcome.append(` at ${run.error.place}`);
    const written = outputs.map(({ name }) => {
      if (!Object.hasOwn(run.outputs, name) || run.outcome === "aborted") return "–";
      return run.outputs[name].abandoned ? "abandoned" : number(run.outputs[name].rows);
    });
    return [run.sequence ?? "–", clock(run.started), outcome, run.seconds === null ? "–" : duration(run.seconds), ...written];
  });
  fillTable("runs", columns, rows, "No run has ended yet.");
}

function showRejects({ vertices }) {
  const reasons = vertices.flatMap(({ name, reasons }) => Object.entries(reasons).map(([reason, rows]) => ({ name, reason, rows })));
  reasons.sort((one, other) => other.rows - one.rows);
  const rows = reasons.map(({ name, reason, rows }) => {
    const bar = element("div", "");
    bar.style.width = `${(100 * rows) / reasons[0].rows}%`;
    return [reason, name, number(rows), bar];
  });
  fillTable("rejects", [["Reason", ""], ["Vertex", "quiet"], ["Rows", "count"], ["", "share"]], rows, "No row was rejected.");
}

async function fetchStatus() {
  try {
    const response = await fetch("api/status", { signal: AbortSignal.timeout(PATIENCE_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

// It goes on asking after a failure, so that the page finds the job again when that restarts.
async function poll(last) {
  const status = await fetchStatus();
  setTimeout(poll, POLL_MS, status ?? last);
  if (status) {
    showAlert("offline", "");
    show(status);
  } else if (last?.phase === "ended") {
    showAlert("offline", `The process ended at ${clock(last.time)}. This is its final state.`);
  } else {
    showState("no answer", "warn");
    showAlert("offline", `The job does not answer.${last ? ` This was its state at ${clock(last.time)}.` : ""}`);
  }
}

poll(null);
