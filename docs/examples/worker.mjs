// Does the tasks of a queue, one at a time. Replace `handle` with your own work.
//
//     RETRYD_SOCKET=... node worker.mjs [QUEUE]

import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const SOCKET = process.env.RETRYD_SOCKET;
const QUEUE = process.argv[2] ?? "default";
const LEASE = "30s"; // without a heartbeat, after which the task goes to another worker
const BEAT_MS = 1000;
if (!SOCKET) throw new Error("set RETRYD_SOCKET");

// Counts words, slowly. Work that blocks the event loop would hold up the heartbeats too.
async function handle(task, signal) {
  let count = 0;
  for (const _ of task.text.match(/\S+/g) ?? []) {
    await sleep(10);
    signal.throwIfAborted();
    count += 1;
  }
  return count;
}

// Tries until the daemon answers. A lease is good on any connection, and across a restart.
async function call(request) {
  const line = JSON.stringify(request) + "\n";
  for (;;) {
    try {
      // The daemon answers after our side has ended, and then closes its own.
      const answer = await text(connect({ path: SOCKET }).end(line));
      const reply = answer.endsWith("\n") && JSON.parse(answer);
      if (reply && !["disk_full", "unavailable", "in_doubt"].includes(reply.error?.code)) return reply;
    } catch (error) {
      console.error(`waiting for ${SOCKET}: ${error.message}`);
    }
    await sleep(1000);
  }
}

async function attempt({ lease, id, task }) {
  const stop = new AbortController();
  const work = handle(task, stop.signal).then(
    (result) => ({ outcome: "ok", result }),
    (error) => ({ outcome: `error:${error.name}`, message: error.message }),
  );
  let ending;
  while (!(ending = await Promise.race([work, sleep(BEAT_MS)]))) {
    const beat = await call({ request: "heartbeat", lease });
    if (beat.cancelled || beat.error?.code === "unknown_lease") stop.abort(new Error("told to stop"));
  }
  const reply = await call({ request: "finish", lease, ...ending });
  if (!reply.ok) console.error(`job ${id}: ${reply.error.message}`);
}

for (;;) {
  const reply = await call({ request: "lease", queue: QUEUE, wait: "1h", duration: LEASE });
  if (!reply.ok) throw new Error(reply.error.message);
  for (const leased of reply.leases) await attempt(leased);
}
