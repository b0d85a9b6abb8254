// Asks for the status once a second, and shows it.

const POLL_MS = 1000;
const GIVE_UP_MS = 5000;
const SHOWN_RUNS = 8;
const SPARK_POINTS = 61;

const byId = (id) => document.getElementById(id);
const rates = [];
let latest = null;

function showState(text, tone) {
  Object.assign(byId("state"), { textContent: text, className: `pill ${tone}` });
  document.title = `${latest?.job ?? "fanfold"}: ${text}`;
}

const notice = (tone, heading, text) => html("p", `alert ${tone}`, html("b", "", heading), text);

function showHeader(status) {
  byId("job").textContent = status.job;
  const mode = status.mode === "follow" ? "continuous" : status.mode;
  byId("about").textContent = `${mode} · up ${duration(status.uptime_seconds)} · fanfold ${status.version}`;
  const tone = { waiting: "good", retrying: "warn", ended: "" }[status.state] ?? "busy";
  if (status.healthy) showState(status.state.replace("_", " "), tone);
  else showState("stuck", "bad");
}

function showAlerts({ stuck, failure, unfinished }) {
  const alerts = unfinished.map(({ run }) =>
    notice("bad", "Unfinished", `The outputs may differ until run ${run} is recovered.`));
  if (stuck) alerts.unshift(notice("bad", "Stuck", stuck));
  if (failure) {
    const where = [failure.part, failure.name].filter(Boolean).join(" ") || "the job";
    alerts.push(notice("warn", "Failed", `An error (${failure.kind}) in ${where} at ${clock(failure.time)}. The log has its message.`));
  }
  byId("alerts").replaceChildren(...alerts);
}

function showTile(id, figure, detail) {
  byId(id).querySelector("b").textContent = figure;
  byId(id).querySelector("p").textContent = detail;
}

function showTiles(status) {
  const sources = status.vertices.filter((vertex) => vertex.kind === "source");
  const read = sum(sources.map((source) => source.rows + source.rejected));
  const rate = sum(sources.map((source) => source.rows_per_second));
  showTile("throughput", `${rough(rate)}/s`, `${exact(read)} since the start`);
  showSpark(rate);

  const rejected = sum(status.rejects.map((reject) => reject.rows));
  showTile("rejected", exact(rejected), read ? `${percent(rejected / read)} of the rows read` : "no rows yet");

  const age = status.seconds_since_commit;
  showTile("commit", age === null ? "none" : `${duration(age)} ago`, `${counted(status.runs.committed, "commit")} since the start`);

  const isFollowing = status.mode === "follow";
  byId("lag").hidden = !isFollowing;
  byId("progress").hidden = isFollowing;
  if (isFollowing) showLag(status.lag_seconds, sources);
  else showProgress(status);
}

function showLag(seconds, sources) {
  const behind = sources.filter((source) => source.backlog > 0).map(({ name, backlog }) => `${name} ${rough(backlog)}`);
  showTile("lag", duration(seconds), behind.length ? `backlog: ${behind.join(", ")}` : "no known backlog");
}

function showProgress({ current, state }) {
  const share = current?.progress ?? (state === "ended" ? 1 : 0);
  const figure = current ? `${Math.floor(share * 100)}%` : state;
  showTile("progress", figure, current ? `${current.tasks_done} of ${counted(current.tasks, "task")} done` : "");
  byId("progress").querySelector("i").style.width = `${share * 100}%`;
}

function showSpark(rate) {
  if (rates.push(rate) > SPARK_POINTS) rates.shift();
  const [highest, left] = [Math.max(...rates) || 1, SPARK_POINTS - rates.length];
  const points = rates.map((value, index) => `${left + index},${20 - (20 * value) / highest}`).join(" ");
  byId("spark").querySelector("polyline").setAttribute("points", points);
  byId("spark").querySelector("polygon").setAttribute("points", `${left},20 ${points} ${SPARK_POINTS - 1},20`);
}

function runRow(run) {
  const hasRows = run.outcome !== "aborted" && run.outcome !== "skipped";
  const written = Object.entries(hasRows ? run.outputs : {}).flatMap(([name, { rows, abandoned }], index) => [
    html("span", "muted", `${index ? " · " : ""}${name} `),
    abandoned ? "abandoned" : exact(rows),
  ]);
  const number = html("td", "", run.sequence === null ? "" : `#${run.sequence} `, html("span", "muted", run.run.slice(0, 8)));
  return html("tr", "",
    Object.assign(number, { title: run.run }),
    html("td", "", clock(run.started)),
    html("td", "", html("span", `pill ${run.outcome}`, run.outcome.replace("_", " ")), run.recovered ? " by recovery" : ""),
    html("td", "number", run.seconds === null ? "" : duration(run.seconds)),
    html("td", "number", hasRows ? exact(run.rejected) : ""),
    html("td", "", ...written),
  );
}

function showRuns({ recent }) {
  const none = html("tr", "", Object.assign(html("td", "muted", "No run has ended yet."), { colSpan: 6 }));
  byId("runs").replaceChildren(...(recent.length ? recent.slice(0, SHOWN_RUNS).map(runRow) : [none]));
}

function showRejects({ rejects }) {
  const item = ({ vertex, reason, rows }) => {
    const share = html("i", "");
    share.style.width = `${(100 * rows) / rejects[0].rows}%`;
    const words = html("p", "", html("span", "", reason), html("span", "muted", vertex), html("b", "", exact(rows)));
    return html("li", "warn", words, html("div", "bar", share));
  };
  byId("rejects").replaceChildren(...(rejects.length ? rejects.map(item) : [html("li", "muted", "None.")]));
}

async function poll() {
  const answer = fetch("api/status", { signal: AbortSignal.timeout(GIVE_UP_MS) });
  const status = await answer.then((response) => (response.ok ? response.json() : null)).catch(() => null);
  setTimeout(poll, POLL_MS);
  const isLost = status === null && latest?.state !== "ended";
  document.body.classList.toggle("lost", isLost);
  if (isLost) {
    showState("no answer", "warn");
    byId("alerts").replaceChildren(notice("warn", "No answer", "The process has ended or cannot be reached. These are its last figures."));
  } else if (status !== null) {
    latest = status;
    [showHeader, showAlerts, showTiles, showDag, showRuns, showRejects].forEach((show) => show(status));
  }
}

poll();
