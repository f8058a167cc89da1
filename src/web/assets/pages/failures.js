// Jobs that share a failure, and what can be done about all of them at once.

import { manage } from "../actions.js";
import { messages, read } from "../api.js";
import { h } from "../dom.js";
import { count, lastEnded, number, shorten } from "../format.js";
import { button, buttons, dim, empty, heading, jobsUrl, none, outcome, section, table, when } from "../parts.js";

const CAUSES = {
  max_attempts: "ran out of attempts",
  max_total_wait: "ran out of time",
  max_outage: "outlasted by an outage",
  superseded: "still failing at its schedule's next run",
  damaged: "damaged in the store",
  stop_on: "stopped by its policy",
  not_retried: "not retried by its policy",
  after: "a job ahead of it did not succeed",
};
const FAILURES = ["exit", "signal", "timeout", "connect", "tls", "blocked", "error", "http", "spawn", "lost"];
// The daemon sends the largest groups, up to this many.
const GROUPS = 200;
const EXPLAINED = 12;
const SAMPLE = 500;
const SAMPLE_PERIOD = 6000;

function filterOf({ queue, target, cause, outcome }) {
  return { ...(cause ? { cause } : { state: "waiting" }), queue, target: target ?? "", outcome: outcome ?? [] };
}

const keyOf = (group) => JSON.stringify(filterOf(group));
const size = (group) => `${number(group.count)}${group.isPartial ? "+" : ""}`;

/** The daemon keeps no totals of waiting jobs by outcome, so these groups come from the oldest and the newest. */
async function retrying() {
  const page = (newest_first) => read("list", { filter: { state: "waiting", outcome: FAILURES }, limit: SAMPLE, newest_first });
  const oldest = await page(false);
  const newest = oldest.cursor === null ? { jobs: [], cursor: null } : await page(true);
  const jobs = [...oldest.jobs, ...newest.jobs.filter((job) => job.id > oldest.cursor)];
  const isPartial = newest.cursor !== null && newest.cursor > oldest.cursor;
  const groups = new Map();
  for (const job of jobs) {
    const { outcome, message, ended_at: latest } = lastEnded(job);
    const story = { queue: job.queue, target: job.target, outcome, message, latest, count: 0, isPartial };
    const group = groups.get(keyOf(story)) ?? story;
    groups.set(keyOf(story), { ...group, count: group.count + 1, ...(latest > group.latest && { latest, message }) });
  }
  return { groups: [...groups.values()].sort((a, b) => b.count - a.count), isPartial, at: Date.now() };
}

function act(group, name, label, effect, kind) {
  const verb = label.split(" ")[0];
  const jobs = group.isPartial ? `${number(group.count)} or more jobs` : count(group.count, "job");
  const ending = group.outcome ? `last failed with ${group.outcome}` : "was never attempted";
  const which = `Each job of queue ${group.queue}${group.target ? ` for ${group.target}` : ""} that ${ending}`;
  const ask = { question: `${verb} ${jobs}?`, detail: `${which}${group.cause ? ` (${CAUSES[group.cause]})` : ""} ${effect}.` };
  return button(label, () => manage(name, { filter: filterOf(group) }, { ...ask, verb: `${verb} jobs` }), kind);
}

function groupTable(groups, actions) {
  const story = (group) => [
    h("div", group.outcome ? outcome(group.outcome) : h("code.outcome.calm", "no attempt"), " ", group.cause && dim(CAUSES[group.cause])),
    group.message && h("div.message", { title: group.message }, group.message),
  ];
  const columns = [
    ["Jobs", "total", (group) => h("a", { href: jobsUrl(filterOf(group)), title: "List these jobs" }, size(group))],
    ["Cause", "lead", story],
    ["Target", "target", (group) => (group.target ? h("span", { title: group.target }, shorten(group.target, 60)) : none())],
    ["Queue", "queue", (group) => group.queue],
    ["Latest", "time", (group) => when(group.latest)],
    ["", "actions", (group) => buttons(actions(group))],
  ];
  return table(columns, groups, keyOf);
}

const givenUpActions = (group) => [
  act(group, "retry", "Retry all", "starts again, with a fresh budget of attempts", "primary"),
  act(group, "remove", "Remove", "is deleted for good, with its history and output"),
];

const retryingActions = (group) => [
  act(group, "retry", "Retry now", "and is waiting becomes due now. Gates, limits and pauses still hold"),
  act(group, "cancel", "Cancel all", "and is waiting is cancelled"),
];

export function failures() {
  const messageOf = messages();
  let givenUp, waiting;
  return {
    title: "Failures",
    async load(_, isAsked) {
      const isDue = isAsked || Date.now() - waiting.at > SAMPLE_PERIOD;
      const [{ groups }, sample] = await Promise.all([read("failures"), isDue ? retrying() : waiting]);
      const explain = async (group) => (group.message = group.outcome && (await messageOf(filterOf(group))));
      await Promise.all(groups.slice(0, EXPLAINED).map(explain));
      [givenUp, waiting] = [groups, sample];
    },
    view: ({ counts }) => [
      heading("Failures", "Mend a cause, then retry its whole group."),
      section(
        "Gave up",
        givenUp.length > 0 && dim(count(counts.failed + counts.expired, "job"), givenUp.length >= GROUPS && `; the ${GROUPS} largest groups`),
        givenUp.length
          ? groupTable(givenUp, givenUpActions)
          : empty("No job has failed or expired", "Those that do stay here until they are retried or removed."),
      ),
      section(
        "Still retrying",
        waiting.isPartial && dim("Counted among the oldest and newest waiting jobs; an action takes the whole group"),
        waiting.groups.length
          ? groupTable(waiting.groups, retryingActions)
          : empty(waiting.isPartial ? "None of the oldest or newest waiting jobs has failed" : "No job is waiting after a failure"),
      ),
    ],
  };
}
