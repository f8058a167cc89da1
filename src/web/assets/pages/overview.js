// What is down, and how the work is flowing.

import { pause, probe } from "../actions.js";
import { messages, now, series } from "../api.js";
import { bars } from "../charts.js";
import { h } from "../dom.js";
import { clock, count, distance, moment, number, relative } from "../format.js";
import {
  STATES, badge, button, buttons, dim, facts, heading, jobsUrl, linkButton, none, outcome, section, table, tone, when,
} from "../parts.js";

const RANGES = [[600, "10m"], [3600, "1h"], [21_600, "6h"], [86_400, "24h"]];
const OUTAGES_SHOWN = 3;

const troubled = (status) => status.targets.filter((target) => target.state !== "open");
const jobsOf = (target) => jobsUrl({ target: target.name, state: "waiting" });
const nextProbe = ({ next_probe }) => {
  if (!next_probe) return "under way";
  return new Date(next_probe) > now() ? relative(next_probe) : "with the next due job";
};

function outage(target, message) {
  const isDown = target.state === "holding";
  return h(
    `article.card.outage.${tone(target.state)}`,
    { "data-key": target.name },
    h(
      "div.story",
      h("h2", target.name, isDown ? " is down" : " is recovering"),
      target.last_error && h("p", outcome(target.last_error), " ", message),
    ),
    facts([
      ["Since", target.since && when(target.since)],
      ["Held back", count(target.backlog, "job")],
      isDown ? ["Next probe", nextProbe(target)] : ["Let through", `${target.window} at once`],
    ]),
    buttons(isDown && button("Probe now", () => probe(target.name)), linkButton("View jobs", jobsOf(target))),
  );
}

function tiles({ counts }) {
  const tile = (state) => h(
    `a.card.tile.${counts[state] ? tone(state) : "zero"}`,
    { href: jobsUrl({ state }) },
    h("span", state),
    h("strong", number(counts[state])),
  );
  return h("div.tiles", { "data-key": "tiles" }, STATES.map(tile));
}

function charts({ range, until, points }) {
  const [end, step] = [new Date(until).getTime(), (1000 * range) / points.length];
  const across = [clock(end - 1000 * range), clock(end - 500 * range), "now"];
  const hints = (say) => points.map((point, at) => point && `${moment(end - (points.length - at) * step)}: ${say(point)}`);
  const card = (title, legend, figure, unit, chart) => h(
    "figure.card",
    h("figcaption", h("h3", title, " ", legend), h("span", h("strong", number(figure)), " ", dim(unit))),
    bars({ ...chart, across, label: `${title} over time: ${figure} ${unit}` }),
  );
  const attempts = (title, key, tone) => {
    const values = points.map((point) => (point?.seconds ? (60 * point[key]) / point.seconds : 0));
    const total = points.reduce((sum, point) => sum + (point?.[key] ?? 0), 0);
    const chart = { layers: [{ tone, values }], hints: hints((point) => count(point[key], "attempt")) };
    return card(title, dim("a minute"), total, "in all", chart);
  };
  const legend = [h("span.key.faint", "waiting"), " ", h("span.key.busy", "due")];
  const level = (key) => points.map((point) => point?.[key] ?? 0);
  return h(
    "div.charts",
    attempts("Successes", "succeeded", "good"),
    attempts("Failures", "failed", "bad"),
    card("Backlog", legend, Math.max(...level("waiting")), "at most", {
      layers: [{ tone: "faint", values: level("waiting") }, { tone: "busy", values: level("due") }],
      hints: hints((point) => `${number(point.waiting)} waiting, ${number(point.due)} due`),
    }),
  );
}

function queues(status) {
  const jobs = (...states) => (queue) => {
    const n = states.reduce((sum, state) => sum + queue.counts[state], 0);
    return n ? h("a", { href: jobsUrl({ queue: queue.name, state: states }) }, number(n)) : none();
  };
  const limits = (queue) => [queue.concurrency && `${queue.concurrency} at once`, queue.rate].filter(Boolean).join(", ");
  const columns = [
    ["Queue", "lead", (queue) => [h("a", { href: jobsUrl({ queue: queue.name }) }, queue.name), " ", queue.paused && badge("paused")]],
    ["Waiting", "figure", jobs("waiting")],
    ["Due", "figure", (queue) => (queue.due ? number(queue.due) : none())],
    ["Oldest due", "figure", (queue) => (queue.due_since ? distance(queue.due_since) : none())],
    ["Running", "figure", jobs("running")],
    ["Succeeded", "figure", jobs("succeeded")],
    ["Gave up", "figure", jobs("failed", "expired")],
    ["Limits", "brief", (queue) => limits(queue) || none()],
    ["", "actions", (queue) => button(queue.paused ? "Resume" : "Pause", () => pause(queue.name, !queue.paused))],
  ];
  return table(columns, status.queues, (queue) => queue.name);
}

function targets(status) {
  if (!status.targets.length) return h("p.card.note", "No target has failures, held jobs or running attempts.");
  const columns = [
    ["Target", "lead", (target) => h("a", { href: jobsUrl({ target: target.name }) }, target.name)],
    ["Gate", "brief", (target) => badge(target.state)],
    ["Last error", "brief", (target) => (target.last_error ? outcome(target.last_error) : none())],
    ["Held back", "figure", (target) => (target.backlog ? h("a", { href: jobsOf(target) }, number(target.backlog)) : none())],
    ["Running", "figure", (target) => (target.running ? number(target.running) : none())],
    ["", "actions", (target) => target.state === "holding" && button("Probe now", () => probe(target.name))],
  ];
  return table(columns, status.targets, (target) => target.name);
}

function summary({ version, started_at, commands, http }) {
  const workers = `Busy workers: ${commands.busy} of ${commands.limit} for commands, ${http.busy} of ${http.limit} for HTTP`;
  return `retryd ${version}, up ${distance(started_at)} · ${workers}`;
}

export function overview({ query }) {
  const messageOf = messages();
  const range = RANGES.find(([, label]) => label === query.get("range"))?.[0];
  let history, said;
  return {
    title: "Overview",
    async load(status) {
      const explain = async ({ name, last_error }) => [name, last_error && (await messageOf({ target: name, outcome: last_error }))];
      const [points, ...pairs] = await Promise.all([series(range), ...troubled(status).slice(0, OUTAGES_SHOWN).map(explain)]);
      [history, said] = [points, new Map(pairs)];
    },
    view(status) {
      const down = troubled(status);
      const choice = ([seconds, label]) =>
        h("a", { href: `#/?range=${label}`, "aria-current": seconds === history.range && "true" }, label);
      return [
        heading("Overview", summary(status), !down.length && h("span.badge.good", "No target is down")),
        down.slice(0, OUTAGES_SHOWN).map((target) => outage(target, said.get(target.name))),
        down.length > OUTAGES_SHOWN && h("p.dim", `${number(down.length - OUTAGES_SHOWN)} more in trouble are under Targets.`),
        tiles(status),
        section("Activity", h("div.choices", { role: "group", "aria-label": "Time range" }, RANGES.map(choice)), charts(history)),
        section("Queues", null, queues(status)),
        section("Targets", null, targets(status)),
      ];
    },
  };
}
