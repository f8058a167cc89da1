// Each schedule, with its last run and its next ones.

import { read } from "../api.js";
import { h } from "../dom.js";
import { moment, number } from "../format.js";
import { badge, dim, empty, heading, jobLink, none, table, when } from "../parts.js";

const COLUMNS = [
  ["Schedule", "lead", ({ name, when }) => [h("strong", name), h("div.dim", h("code", when))]],
  ["Queue", "brief", ({ queue }) => queue ?? none()],
  ["Last run", "brief", ({ last_job, state }) => (last_job ? [jobLink(last_job), " ", state && badge(state)] : none())],
  ["Skipped", "figure", ({ skipped }) => (skipped ? number(skipped) : none())],
  ["Next run", "time", ({ runs }) => (runs.length ? [when(runs[0]), h("div.dim", moment(runs[0]))] : none())],
  ["Then", "runs", ({ runs }) => runs.slice(1, 4).map((run) => h("div", dim(moment(run))))],
];

async function stateOf(id) {
  try {
    return (await read("show", { id })).job.state;
  } catch (refusal) {
    if (refusal.code !== "unknown_job") throw refusal;
  }
}

export function schedules() {
  // By job: the last known state of a run. A success is not asked about again.
  const states = new Map();
  let rows;
  return {
    title: "Schedules",
    async load(status) {
      const ahead = new Map((await read("schedules")).schedules.map((schedule) => [schedule.name, schedule]));
      const unsettled = status.schedules.map(({ last_job }) => last_job).filter((id) => id && states.get(id) !== "succeeded");
      await Promise.all(unsettled.map(async (id) => states.set(id, await stateOf(id))));
      rows = status.schedules.map((row) => ({ runs: [], ...row, ...ahead.get(row.name), state: states.get(row.last_job) }));
    },
    view: () => [
      heading("Schedules", `Times are in your time zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`),
      rows.length
        ? table(COLUMNS, rows, (row) => row.name)
        : empty("No schedules", "Add a ", h("code", "[schedule.NAME]"), " section to the config, and run ", h("code", "retryd reload"), "."),
    ],
  };
}
