// Asks the admin API once a second while the page is in view, and shows the answers.
// The gateway filters and pages every list, so the page's cost does not grow with the config.

import { amount, chart, counted, el, millis, set, show, span, table, whole } from "./draw.js";
import { Trend } from "./trend.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 10_000;
const OUTPUT_LINES = 500;
const STATES = ["ready", "starting", "draining", "stopping"];

const $ = (selector) => document.querySelector(selector);
const queries = {
  functions: { q: "", sort: "requests", offset: 0, limit: 25 },
  routes: { q: "", offset: 0, limit: 10 },
  // Leases are paged by id, so `starts` holds the way back.
  leases: { offset: 0, limit: 10, starts: [""] },
};
const overall = new Trend();
let trends = new Map();
// The function whose instances and output are open.
let chosen = null;
let timer, round;

async function get(path, query, signal) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(`api/${path}?${new URLSearchParams(query)}`, { headers, signal });
  const body = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(body.error), { status: reply.status });
  return { body, total: Number(reply.headers.get("X-Total-Count")) };
}

// A new round takes the place of one that is under way.
async function refresh() {
  clearTimeout(timer);
  round?.abort();
  const own = (round = new AbortController());
  const signal = AbortSignal.any([own.signal, AbortSignal.timeout(PATIENCE_MS)]);
  try {
    const status = await get("status", queries.functions, signal);
    showStatus(status);
    showRoutes(await get("routes", queries.routes, signal));
    await refreshLeases(status.body.leases, signal);
    await refreshOutput(signal);
  } catch (error) {
    if (own.signal.aborted) return;
    if (error.status === 401) return askForToken();
    $("main").classList.add("stale");
    notify(error.status ? error.message : "The gateway does not answer. Trying again…");
  }
  if (own === round && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function notify(text) {
  if ($("#notice").textContent !== text) $("#notice").textContent = text;
  $("#notice").hidden = !text;
}

function askForToken() {
  const wasWrong = sessionStorage.getItem("token");
  $("#login-note").textContent = wasWrong ? "That token is wrong." : "It is kept in this tab only.";
  sessionStorage.removeItem("token");
  $("main").hidden = true;
  $("#login").hidden = false;
  $("#token").focus();
}

const state = (name, text = name) => el(`span.state.${name}`, text);

function showStatus({ body: status, total }) {
  $("#login").hidden = true;
  $("main").hidden = false;
  $("main").classList.remove("stale");
  const stale = "The saved config is broken, so an older one runs. “fngate check” shows why.";
  notify(status.configStale ? stale : "");
  const facts = [
    counted(status.connections, "connection"),
    `${counted(status.workers, "worker")} on ${status.io.split(" ")[0]}`,
    `up ${span(status.uptimeMs)}`,
    `v${status.version}`,
  ];
  const stage = state(status.stage, `${status.stage} on ${status.listen}`);
  show($("#about"), stage, ...facts.map((fact) => el("span", fact)));

  const advance = (trend, traffic) => trend.add(traffic, status.uptimeMs, status.latencyBoundsMs);
  advance(overall, status.traffic);
  const trendOf = (it) => [it.name, advance(trends.get(it.name) ?? new Trend(), it)];
  trends = new Map(status.functions.map(trendOf));
  showTiles(status);
  showFunctions(status.functions, total);
  showFailures(status.failures);
  const open = status.functions.find((it) => it.name === chosen?.name);
  if (open) showInstances(open);
  else choose(null);
}

function showTiles({ traffic }) {
  const [now, series] = [(name) => overall.now(name), (name) => overall.series(name)];
  const tile = (title, value, aside, picture) =>
    el("div.card.tile", el("div", title), el("div", el("strong", value), el("span.faint", aside)), picture);
  const inAll = (count) => `${whole(count)} in all`;
  show(
    $("#tiles"),
    tile("Requests per second", amount(now("rate")), inAll(traffic.requests), chart("rate", series("rate"))),
    tile("5xx per second", amount(now("errors")), inAll(traffic.errors), chart("bad", series("errors"))),
    tile("p99 to first byte", millis(now("p99")), `p50 ${millis(now("p50"))}`, chart("time", series("p99"), series("p50"))),
    tile("In flight", whole(traffic.inFlight), `${whole(traffic.queued)} queued`, chart("wait", series("inFlight"), series("queued"))),
  );
}

function showFunctions(functions, total) {
  const rows = functions.map((it) => {
    const trend = trends.get(it.name);
    const cell = (isQuiet, ...content) => el(isQuiet ? "td.number.faint" : "td.number", content);
    const measure = (name, colour, value = trend.now(name)) =>
      cell(!value, chart(colour, trend.series(name)), el("span", amount(value)));
    const [p50, p99] = [trend.now("p50") ?? it.p50Ms, trend.now("p99") ?? it.p99Ms];
    const latency = p50 === null ? "–" : `${millis(p50)} / ${millis(p99)}`;
    const row = el(
      it.name === chosen?.name ? "tr.chosen" : "tr",
      el("td", el("button.name", it.name)),
      el("td", instanceStates(it)),
      cell(!it.inFlight, whole(it.inFlight)),
      measure("queued", "wait", it.queued),
      measure("rate", "rate"),
      measure("errors", "bad"),
      cell(!trend.now("rate"), chart("time", trend.series("p99"), trend.series("p50")), el("span", latency)),
    );
    return set(row, { "data-name": it.name });
  });
  const headings = ["Name", "Instances", ">In flight", ">Queue", ">Requests/s", ">5xx/s", ">p50 / p99"];
  showList("functions", total, table(headings, rows, "No function matches."));
}

function instanceStates({ instances, kind, failing }) {
  const counts = STATES.map((name) => [name, instances.filter((it) => it.state === name).length]);
  const present = counts.filter(([, count]) => count);
  if (present.length) return present.map(([name, count]) => state(name, `${count} ${name}`));
  if (failing) return state("failing", "failed");
  return state("asleep", { run: "asleep", executor: "in the cluster" }[kind] ?? "none");
}

function showInstances(it) {
  const counts = it.kind === "run" && [
    counted(it.starts, "start"),
    counted(it.startFailures, "failed start"),
    `${whole(it.crashes)} lost`,
  ];
  show($("#detail .pager"), el("span", [counted(it.requests, "request"), ...(counts || [])].join(" · ")));
  const code = (text) => el("td", el("code", text ?? "–"));
  const rows = it.instances.map((instance) =>
    el("tr", el("td", state(instance.state)), ["address", "pid", "lease", "log"].map((key) => code(instance[key]))),
  );
  const fault = it.lastFault ? [el("p.empty", el("span.bad", "Last fault: "), it.lastFault)] : [];
  const headings = ["Instance", "Address", "Pid", "Lease", "Log file"];
  show($("#detail .rows"), table(headings, rows, "No instance is running."), ...fault);
  chosen.hasOutput = it.kind === "run";
  $("#output").hidden = !chosen.hasOutput;
}

async function refreshOutput(signal) {
  const open = chosen;
  if (!open?.hasOutput) return;
  const from = open.cursor === undefined ? { lines: OUTPUT_LINES } : { cursor: open.cursor };
  const { body } = await get("logs", { function: open.name, ...from }, signal);
  if (open !== chosen) return;
  open.cursor = body.cursor;
  const output = $("#output");
  const isAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 8;
  for (const { instance, text } of body.lines.slice(-OUTPUT_LINES)) {
    const plain = text.slice(0, 4000).replace(/\x1b\[[0-9;]*m/g, "");
    output.append(el("div", el("span.faint", instance.slice(0, 6)), plain));
  }
  while (output.childElementCount > OUTPUT_LINES) output.firstChild.remove();
  if (isAtEnd) output.scrollTop = output.scrollHeight;
}

function choose(name) {
  chosen = name === null ? null : { name };
  $("#detail").hidden = !chosen;
  $("#detail h2").textContent = name;
  $("#output").replaceChildren();
}

function showFailures(failures) {
  const rows = failures.map((it) =>
    el(
      "tr",
      el("td", el(it.status >= 500 ? "span.bad" : "span.wait", it.status), " ", el("code", it.reason)),
      el("td", it.function ?? el("span.faint", "–")),
      el("td", it.cause, it.raise && el("small", "The limit is ", el("code", it.raise))),
      el("td", el("code", it.request), el("small", el("code", it.requestId))),
      el("td.number", whole(it.count)),
      el("td.number.faint", `${span(Date.now() - Date.parse(it.at))} ago`),
    ),
  );
  const headings = ["Answer", "Function", "Cause", "Last request", ">Times", ">Last seen"];
  show($("#failures .rows"), table(headings, rows, "The gateway has failed no request."));
}

function showRoutes({ body: routes, total }) {
  const rows = routes.map(({ route, trigger, to }) => {
    const sum = to.reduce((sum, target) => sum + target.weight, 0);
    const share = (weight) => (to.length > 1 ? ` ${Math.round((100 * weight) / sum)}%` : "");
    const pattern = trigger?.path && el("small", `${trigger.methods} ${trigger.host}${trigger.path}`);
    const targets = to.map((it) => it.function + share(it.weight)).join(", ");
    return el("tr", el("td", el("code", route), pattern), el("td", targets));
  });
  showList("routes", total, table(["Route", "Function"], rows, "No route matches."));
}

async function refreshLeases(total, signal) {
  const { offset, limit, starts } = queries.leases;
  const after = starts[offset / limit];
  const page = total ? (await get("leases", after ? { limit, after } : { limit }, signal)).body : { leases: [] };
  starts[offset / limit + 1] = page.next;
  const rows = page.leases.map((it) =>
    el(
      "tr",
      el("td", el("code", it.id)),
      el("td", it.instances.map((instance) => state(instance.state, instance.function))),
      el("td.number", span(it.ttlMs)),
      el("td.number", span(Date.parse(it.expiresAt) - Date.now())),
    ),
  );
  showList("leases", total, table(["Lease", "Instances", ">TTL", ">Expires in"], rows, "No lease lives."));
}

function showList(name, total, content) {
  const { offset, limit } = queries[name];
  // The list has shrunk under the page.
  if (offset > 0 && offset >= total) queries[name].offset = 0;
  const step = (text, label, by, disabled) =>
    set(el("button", text), { "aria-label": label, "data-step": by, disabled });
  const end = Math.min(offset + limit, total);
  const pager = [
    el("span", `${whole(offset + 1)}–${whole(end)} of ${whole(total)}`),
    step("‹", "Previous page", -limit, offset === 0),
    step("›", "Next page", limit, end === total),
  ];
  show($(`#${name} .pager`), ...(total > limit ? pager : [el("span", whole(total))]));
  show($(`#${name} .rows`), content);
}

for (const [name, query] of Object.entries(queries)) {
  const change = (changes) => {
    Object.assign(query, changes);
    refresh();
  };
  $(`#${name} .pager`).addEventListener("click", ({ target }) => {
    const step = Number(target.dataset.step);
    if (step) change({ offset: Math.max(0, query.offset + step) });
  });
  $(`#${name} .bar`).addEventListener("input", ({ target }) => {
    change({ [target.type === "search" ? "q" : "sort"]: target.value, offset: 0 });
  });
}

$("#functions .rows").addEventListener("click", async ({ target }) => {
  const name = target.closest("tr")?.dataset.name;
  if (name === undefined) return;
  choose(name === chosen?.name ? null : name);
  await refresh();
  $("#detail").scrollIntoView({ block: "nearest" });
});

$("#detail button").addEventListener("click", () => {
  choose(null);
  refresh();
});

$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  // Anything else is no token, and not fit for a header.
  sessionStorage.setItem("token", $("#token").value.trim().replace(/[^!-~]/g, "?"));
  $("#token").value = "";
  refresh();
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
