// Asks for the job's status every second, and shows it.

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
// What the first columns of the runs need, and the least for an output's.
const RUN_COLUMNS_PX = 340;
const COUNT_PX = 72;
const TONES = { committed: "good", aborted: "bad", unfinished: "bad" };
const PHASES = { waiting: "waiting for input" };

const byId = (id) => document.getElementById(id);

function showAlert(id, text) {
  byId(id).hidden = !text;
  patch(byId(id), prose(text || ""));
}

// The words and the tone of the job's state.
function state({ phase, problem, exit_status, waiting_for, outcomes }) {
  if (phase === "no answer") return [phase, "warn"];
  if (phase === "ended") return exit_status ? ["failed", "bad"] : ["ended", "quiet"];
  // This process has not yet failed at it.
  if (problem?.reason === "unfinished" && !outcomes.unfinished && phase !== "retrying") return ["recovering", "warn"];
  if (problem) return ["stuck", "bad"];
  return waiting_for.some((wait) => wait.seconds > 1 && wait.loaded_percent === null) ? ["waiting", "warn"] : ["healthy", "good"];
}

function trouble({ phase, problem, exit_status }, words) {
  if (words === "failed") return `The process exited with status ${exit_status}${problem ? `: ${problem.message}` : ""}`;
  return problem && phase !== "ended" && words !== "recovering" ? `Commits are stuck: ${problem.message}` : "";
}

function show(status) {
  const { unfinished } = status;
  const [words, tone] = state(status);
  const isLive = !["ended", "no answer"].includes(status.phase);
  document.title = `${tone === "good" ? "" : `${words[0].toUpperCase()}${words.slice(1)}: `}${status.job} · fanfold`;
  document.body.className = status.phase === "no answer" ? "stale" : "";
  patch(byId("job"), [status.job]);
  const mode = status.following ? "following" : "batch run";
  patch(byId("about"), [`${mode} · ${isLive ? "up" : "ran for"} ${duration(status.uptime_seconds)} · version ${status.version}`]);
  byId("state").className = `pill ${tone}`;
  patch(byId("state"), [words]);
  showAlert("problem", trouble(status, words) && `${trouble(status, words)}. The job's log has the details.`);
  showAlert("unfinished", unfinished && `Run ${unfinished.run} is unfinished, and no other can begin before it is recovered.`);
  patch(byId("tiles"), tiles(status, isLive));
  const still = (edge) => ({ ...edge, rows_per_second: null });
  drawGraph(byId("graph"), isLive ? status : { ...status, edges: status.edges.map(still) });
  showRuns(status);
  showRejects(status);
}

function doing({ phase, current, waiting_for, exit_status }) {
  if (phase === "no answer") return "it may have been killed";
  if (phase === "ended") return `exit status ${exit_status}`;
  const awaited = ({ output, seconds, loaded_percent }) =>
    loaded_percent === null ? `waiting for output ${output}, for ${seconds} s` : `output ${output} is ${loaded_percent}% loaded`;
  if (waiting_for.length) return waiting_for.map(awaited).join("; ");
  return current ? `${number(current.tasks_done)} of ${counted(current.tasks, "task")} done` : "no run under way";
}

// Input that came after the job's last look is not known to it.
function pending({ phase, vertices }) {
  const behind = vertices.filter((source) => source.backlog).map((source) => `${backlog(source)} in ${source.name}`);
  if (behind.length) return behind.join(", ");
  if (phase === "waiting") return "a file is awaited, or is still being written";
  return ["idle", "checking"].includes(phase) ? "nothing was left at the last look" : "input is not yet committed";
}

function tiles(status, isLive) {
  const tile = (title, figure, detail) =>
    element("div", "", element("dt", "", title), element("dd", "figure", figure), element("dd", "", detail));
  const { current, outcomes, vertices } = status;
  const sources = vertices.filter((vertex) => vertex.role === "source" && !vertex.lookup);
  const read = sum(sources, (source) => source.rows + source.rejected);
  const rejected = sum(vertices, (vertex) => (vertex.lookup ? 0 : vertex.rejected));
  const age = (Date.parse(status.time) - Date.parse(status.last_commit)) / 1000;
  const when = isLive ? `${duration(age)} ago` : clock(status.last_commit);
  const troubles = [[outcomes.aborted, "aborted"], [status.retries, "retried"]].filter(([count]) => count);
  const runs = [counted(outcomes.committed, "commit"), ...troubles.map(([count, what]) => `${number(count)} ${what}`)];
  const share = current?.size ? `${Math.floor((100 * current.read) / current.size)}%` : "–";
  return [
    tile("Now", PHASES[status.phase] ?? status.phase, doing(status)),
    status.following
      ? tile("Lag", isLive ? duration(status.lag_seconds) : "–", isLive ? pending(status) : "not known")
      : tile("Input read", share, "of its size"),
    tile("Last commit", status.last_commit ? when : "none yet", `${runs.join(", ")} since the start`),
    tile("Rows read", number(read), `from ${counted(sources.length, "source")}${vertices.some((vertex) => vertex.lookup) ? ", lookups aside" : ""}`),
    tile("Rejected", number(rejected), read ? `${((100 * rejected) / read).toFixed(2)}% of the rows read` : "no rows yet"),
  ];
}

// A column is its title and its class.
function fillTable(id, columns, rows, whenEmpty) {
  const line = (tag, cells) => element("tr", "", ...cells.map((cell, index) => element(tag, columns[index][1], cell)));
  const head = element("thead", "", line("th", columns.map(([title]) => title)));
  const body = element("tbody", "", ...rows.map((cells) => line("td", cells)));
  patch(byId(id), rows.length ? [head, body] : [element("caption", "quiet", whenEmpty)]);
}

function showRuns({ runs, outputs }) {
  const room = byId("runs").parentNode.clientWidth - RUN_COLUMNS_PX;
  const hasRoom = sum(outputs, ({ name }) => Math.max(widest([name], "500 12px", 16), COUNT_PX)) <= room;
  const columns = [["#", "quiet"], ["Started", ""], ["Outcome", hasRoom ? "" : "wraps"], ["Took", hasRoom ? "count" : "count wide"]];
  columns.push(...(hasRoom ? outputs.map((output) => [output.name, "count"]) : [["Rows", "wraps"]]));
  const rows = runs.map((run) => {
    const outcome = element("span", "", element("span", `pill ${TONES[run.outcome] ?? "quiet"}`, run.outcome.replace("_", " ")));
    outcome.title = `run ${run.run}`;
    if (run.recovered) outcome.append(" in recovery");
    if (run.error?.place) outcome.append(...prose(` at ${run.error.place}`));
    const written = outputs.map(({ name }) => {
      if (!Object.hasOwn(run.outputs, name) || run.outcome === "aborted") return "–";
      return run.outputs[name].abandoned ? "abandoned" : number(run.outputs[name].rows);
    });
    const line = ({ name }, index) => element("div", "gained", element("span", "quiet", name), element("span", "", written[index]));
    const cells = hasRoom ? written : [element("div", "", ...outputs.map(line))];
    return [run.sequence ?? "–", clock(run.started), outcome, run.seconds === null ? "–" : duration(run.seconds), ...cells];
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
  fillTable("rejects", [["Reason", "wraps"], ["Vertex", "quiet wraps"], ["Rows", "count"], ["", "share wide"]], rows, "No row was rejected.");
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
    if (last) show({ ...last, phase: "no answer" });
    else patch(byId("state"), ["no answer"]);
    showAlert("offline", `The job does not answer.${last ? ` This was its state at ${clock(last.time)}.` : ""}`);
  }
}

poll(null);
