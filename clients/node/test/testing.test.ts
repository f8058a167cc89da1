import assert from "node:assert/strict";
import { test } from "node:test";
import { runInNewContext } from "node:vm";

import { App, type JobOptions } from "retryd";
import { FakeDaemon } from "retryd/testing";

function faked(): { app: App; daemon: FakeDaemon } {
  const app = new App();
  return { app, daemon: new FakeDaemon(app) };
}

test("submits are recorded, and run only when asked, on a copy of their arguments", async () => {
  const { app, daemon } = faked();
  const child = app.task("child", ({ list }: { list: number[] }, { meta }) => [list.pop(), meta.trace]);
  const parent = app.task("parent", async (_: void, { setProgress }) => {
    await setProgress({ step: 1 });
    await child.submit({ list: [1, 2] }, { meta: { trace: "t" } });
    await app.http({ url: "https://example.com/hook", body: new Uint8Array([255]) });
  });
  const job = await parent.submit();
  assert.equal(await job.state(), "waiting");
  await daemon.run();
  assert.deepEqual(await job.progress(), { step: 1 });
  assert.deepEqual(
    daemon.jobs.map(({ task, args, state, result }) => [task, args, state, result]),
    [
      ["parent", undefined, "succeeded", undefined],
      ["child", { list: [1, 2] }, "succeeded", [2, "t"]],
      [undefined, undefined, "waiting", undefined],
    ],
  );
  assert.deepEqual(daemon.jobs[2]?.fields.http, { url: "https://example.com/hook", body: { base64: "/w==" } });
  await assert.rejects(app.job(3).result(), /needs a real daemon/);
  await assert.rejects(app.work(), /needs a real daemon/);
});

test("failures and parents behave as with a daemon", async () => {
  const { app, daemon } = faked();
  const bad = app.task("bad", () => new Map());
  const states = app.task("states", (_: void, { parents }) => parents.map(({ state }) => state));
  const first = bad.prepare();
  const [, strict, lenient] = await app.submitAll([
    first,
    states.prepare(undefined, { after: [first] }),
    states.prepare(undefined, { afterAny: [{ index: 0 }] }),
  ]);
  await assert.rejects(daemon.run(), { name: "JobFailed", id: 1, outcome: "error:ResultNotSent" });
  await assert.rejects(strict.result(), { name: "JobFailed", outcome: undefined });
  assert.deepEqual(await lenient.result(), ["failed"]);
  const cancelled = await bad.submit();
  assert.equal(await cancelled.cancel(), true);
  await assert.rejects(cancelled.result(), { state: "cancelled" });
});

test("stubs serve remote tasks and calls", async () => {
  const { app, daemon } = faked();
  const flow = app.task("flow", async (url: string) => [
    await (await app.remote("resize").submit({ width: 4 })).result(),
    await (await app.http({ url })).result(),
  ]);
  daemon.stub("resize", ({ width }: { width: number }) => width / 2);
  daemon.stubCalls(({ url }) => (url.endsWith("/bad") ? Promise.reject(new Error("it said 500")) : "ignored"));
  assert.deepEqual(await (await flow.submit("https://example.com/good")).result(), [2, null]);
  await flow.submit("https://example.com/bad");
  await assert.rejects(daemon.run(), { name: "JobFailed", message: /it said 500/, remoteStack: /it said 500/ });
});

test("any waiting job can be ended by hand, and those after it go on", async () => {
  const { app, daemon } = faked();
  const join = app.task("join", (_: void, { parents }) => parents[0]?.result);
  const [good, bad] = [await app.template("dump"), await app.http({ url: "https://example.com" })];
  const joined = await join.submit(undefined, { after: [good.id] });
  const doomed = await app.remote("far").submit(null, { after: [bad.id] });
  await daemon.run();
  await assert.rejects(joined.result(), /a stub/);
  daemon.succeed(good.id, { rows: 3 });
  daemon.fail(bad.id, "no route");
  assert.deepEqual(await joined.result(), { rows: 3 });
  await assert.rejects(bad.result(), { message: /no route/ });
  await assert.rejects(doomed.result(), { state: "failed" });
  assert.throws(() => daemon.succeed(bad.id), /not waiting/);
});

test("arguments that JSON would change are refused, with their place", async () => {
  const { app, daemon } = faked();
  const task = app.remote("any");
  const cycle: Record<string, unknown> = {};
  cycle.list = [cycle];
  const refused: [unknown, string][] = [
    [{ a: [1, NaN] }, "args.a[1] is NaN"],
    [{ a: -Infinity }, "args.a is -Infinity"],
    [{ a: 1n }, "args.a is a BigInt"],
    [{ a: new Map() }, "args.a is an instance of Map"],
    [{ a: new Date() }, "args.a is an instance of Date"],
    [Buffer.from("a"), "args is an instance of Buffer"],
    [{ a: "\ud800" }, "args.a is a string with a lone surrogate"],
    [{ "\udc00": 1 }, "args has a key with a lone surrogate"],
    [[undefined], "args[0] is undefined"],
    [{ toJSON: () => 1 }, "args.toJSON is a function"],
    [cycle, "args.list[0] is a cycle"],
    [JSON.parse("[".repeat(101) + "]".repeat(101)), "is nested more than 100 levels deep"],
  ];
  for (const [args, message] of refused) {
    await assert.rejects(task.submit(args), (error) => error instanceof TypeError && error.message.includes(message));
  }
  assert.equal(daemon.jobs.length, 0);
  const shared = { text: "\n😀" };
  await task.submit({ a: shared, b: shared, absent: undefined, foreign: runInNewContext("({ n: [1] })") as unknown });
  assert.deepEqual(daemon.jobs[0]?.args, { a: shared, b: shared, foreign: { n: [1] } });
});

test("options override a task's defaults, and unclear ones are refused", async () => {
  const { app, daemon } = faked();
  const task = app.remote("t", { queue: "mail", delay: "1m", maxAttempts: 3, retry: { sleep: ["1s", "2m"] } });
  await task.submit(null, { queue: undefined, at: new Date(0), timeout: "1h30m", uniqueFor: { days: 1, ms: 500 } });
  assert.deepEqual(daemon.jobs[0]?.fields, {
    task: { task: "t", args: null },
    name: "t",
    queue: "mail",
    at: "1970-01-01T00:00:00.000Z",
    timeout: 5400,
    unique_for: 86400.5,
    retry: { sleep: [1, 120], max_attempts: 3 },
  });
  const durations = [5, "5", "", "-1s", "5 years", {}, { second: 1 }, { ms: NaN }, null];
  for (const delay of durations) await assert.rejects(task.submit(1, { delay } as JobOptions), /duration with a unit/);
  await assert.rejects(task.submit(1, { retry: { sleep: 500 } }), /retry.sleep must be a duration/);
  await assert.rejects(task.submit(1, { at: new Date(NaN) }), /valid Date/);
  await assert.rejects(task.submit(1, { dealy: "1s" } as JobOptions), /'dealy' is not an option/);
  await assert.rejects(task.submit(1, { after: [task.prepare(1)] }), /same submitAll/);
  await assert.rejects(app.submitAll([task.prepare(1)], { delay: "1s" } as object), /'delay' is not an option/);
  await assert.rejects(async () => app.submitAll([task.prepare(1, { token: "t" } as JobOptions)]), /one submit/);
  assert.throws(() => new App({ patience: "10m" }), /5 minutes/);
});
