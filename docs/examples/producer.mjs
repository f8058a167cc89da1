// Queues a task for each argument, and prints each one's result.
//
//     RETRYD_SOCKET=... node producer.mjs "some text" "some more"

import { connect } from "node:net";
import { createInterface } from "node:readline";

const link = connect({ path: process.env.RETRYD_SOCKET });
const replies = createInterface({ input: link })[Symbol.asyncIterator]();

async function call(request) {
  link.write(JSON.stringify(request) + "\n");
  const { value, done } = await replies.next();
  if (done) throw new Error("the daemon went away");
  const reply = JSON.parse(value);
  if (!reply.ok) throw new Error(reply.error.message);
  return reply;
}

// When this returns, all of them are on disk.
const receipts = await call({ request: "submit", jobs: process.argv.slice(2).map((text) => ({ task: { text } })) });
for (const { id } of receipts.jobs) {
  const { job } = await call({ request: "wait", id });
  console.log(`${job.id} ${job.state} ${job.result ?? job.reason}`);
}
link.end();
