import assert from "node:assert/strict";
import { once } from "node:events";
import { chownSync, mkdirSync, renameSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { type AddressInfo, createServer as createSocketServer } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { inspect } from "node:util";

import { Unavailable, Refused, ResultTimeout } from "retryd";

import { daemonTest, onBoth, suite, until } from "./support.js";

suite("submitting", () => {
  onBoth("options reach the daemon, and a job can be read and cancelled", async (fixture) => {
    const app = fixture.app();
    const task = app.remote("send", { queue: "mail", maxAttempts: 3 });
    const options = { priority: 7, tenant: "acme", unique: "u", order: "o", meta: { trace: "t" } };
    const job = await task.submit({ to: "Zoë\n😀" }, { ...options, at: new Date("2099-01-01T00:00:00Z") });
    const shown = await app.job(job.id).show();
    const expected = { ...options, queue: "mail", max_attempts: 3, task: { task: "send", args: { to: "Zoë\n😀" } } };
    assert.deepEqual(shown, { ...shown, ...expected, state: "waiting" });
    assert.match(String(shown.next_at), /^2099-01-01T00:00:00/);

    const again = await task.submit({}, { unique: "u" });
    assert.deepEqual([job.duplicate, again.duplicate, again.id], [false, true, job.id]);
    await assert.rejects(job.result({ timeout: "20ms" }), ResultTimeout);
    await assert.rejects(job.result({ signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
    assert.deepEqual([await job.cancel(), await job.cancel()], [true, false]);
    await assert.rejects(job.result(), { name: "JobFailed", state: "cancelled" });
    await assert.rejects(app.job(999).result(), { name: "Refused", code: "unknown_job" });
    assert.equal((await app.request<{ count: number }>("count")).count, 1);
  });

  onBoth("a batch is atomic, and a token makes a submit repeatable", async (fixture) => {
    const app = fixture.app();
    const task = app.remote("t");
    const bad = app.submitAll([task.prepare(1), task.prepare(2, { policy: "nope" })]);
    await assert.rejects(bad, { name: "Refused", code: "unknown_policy", index: 1 });
    assert.equal(await fixture.count({ queue: "default" }), 0);
    const first = await task.submit(1, { token: "k" });
    const second = await fixture.app().remote("t").submit(1, { token: "k" });
    assert.deepEqual([second.id, second.duplicate], [first.id, true]);
    await assert.rejects(task.submit(2, { token: "k" }), Refused);
  });

  onBoth("submits that are made at once share a connection, keep their order and fail alone", async (fixture) => {
    const proxy = await fixture.proxy();
    const task = fixture.app(proxy.options).remote("t");
    const submit = (n: number): Promise<unknown> =>
      task.submit("x".repeat(300), { policy: n === 700 ? "nope" : undefined }).then(
        (job) => job.id,
        (error: Refused) => error.code,
      );
    const replies = await Promise.all(Array.from({ length: 1500 }, (_, n) => submit(n)));
    assert.deepEqual(replies.splice(700, 1), ["unknown_policy"]);
    assert.deepEqual(
      replies,
      replies.map((_, n) => n + 1),
    );
    assert.equal(proxy.connections, 1);
    await assert.rejects(task.submit("x".repeat(9 << 20)), { name: "Refused", code: "limit", limit: "size" });
    assert.equal((await task.submit(1)).id, 1500);
  });

  onBoth("a webhook and a template run", async (fixture) => {
    const bodies: string[] = [];
    const server = createServer((request, response) => {
      void text(request).then((body) => response.end(String(bodies.push(body))));
    }).listen(0, "127.0.0.1");
    fixture.defer(() => server.close().closeAllConnections());
    await once(server, "listening");
    const app = fixture.app();
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
    await (await app.http({ url, body: { order: 17 } })).result();
    assert.deepEqual(bodies, ['{"order":17}']);

    app.task("greet", ({ name }: { name: string }) => `hi ${name}`);
    fixture.work(app);
    assert.equal(await (await app.template("greet", { name: "ada" })).result(), "hi ada");
  });

  onBoth("a submit whose reply is lost is queued once, and other changes are not repeated", async (fixture) => {
    const proxy = await fixture.proxy();
    const app = fixture.app(proxy.options);
    proxy.cutAfter = "submit";
    assert.equal((await app.remote("t").submit(1, { unique: "u" })).duplicate, false);
    assert.deepEqual([proxy.cuts, await fixture.count({ queue: "default" })], [1, 1]);
    proxy.cutAfter = "submit";
    await assert.rejects(app.request("submit", { job: { task: 1 } }), { name: "Unavailable", inDoubt: true });
    assert.equal(await fixture.count({ queue: "default" }), 2);
  });

  onBoth("calls, waits and events outlast a restart, within a limit", async (fixture) => {
    const app = fixture.app({ patience: "2m" });
    const task = app.remote("t");
    const jobs = await app.submitAll(Array.from({ length: 10 }, () => task.prepare(1)));
    const waits = Promise.all(jobs.map((job) => job.wait()));
    const events = app.events();
    assert.equal((await events.next()).value?.event, "subscribed");

    await fixture.stop();
    const late = task.submit(2);
    const resubscribed = events.next();
    const impatient = fixture.app({ patience: "50ms" });
    await assert.rejects(impatient.remote("t").submit(3), { name: "Unavailable", inDoubt: false });
    await assert.rejects(impatient.job(1).result(), Unavailable);
    await fixture.start();

    assert.equal((await late).id, 11);
    assert.equal((await resubscribed).value?.event, "subscribed");
    await Promise.all(jobs.map((job) => job.cancel()));
    assert.ok((await waits).every(({ state }) => state === "cancelled"));
    for await (const { event, id } of events) if (event === "finished" && id === 10) break;
  });

  daemonTest("unavailable and in_doubt are answered by the same submit again", "socket", async (fixture) => {
    const lines: string[] = [];
    const codes = ["unavailable", "in_doubt"];
    const socket = join(fixture.folder, "cluster.sock");
    const server = createSocketServer((client) => {
      createInterface(client).on("line", (line) => {
        const code = codes[lines.push(line) - 1];
        client.write(`${JSON.stringify(code ? { ok: false, error: { code, message: code } } : { ok: true, id: 5 })}\n`);
      });
    }).listen(socket);
    fixture.defer(() => server.close());
    assert.equal((await fixture.app({ socket }).remote("t").submit(1)).id, 5);
    assert.deepEqual([lines.length, new Set(lines).size], [3, 1]);
    assert.match(lines[0] ?? "", /"token":"/);
  });

  onBoth("thousands of waits use a few connections, and hold up nothing", async (fixture) => {
    const proxy = await fixture.proxy();
    const app = fixture.app(proxy.options);
    const task = app.remote("t");
    const jobs = await app.submitAll(Array.from({ length: 2000 }, () => task.prepare(1)));
    let ended = 0;
    const waits = jobs.map((job) => job.wait().then(() => ended++));
    const last = await task.submit(1);
    await Promise.all([last.wait(), last.cancel()]);
    assert.equal(ended, 0);
    await fixture.admin.request("cancel", { filter: { queue: "default" } });
    await Promise.all(waits);
    // A connection that has been idle for long is replaced, so a slow machine needs a few more than seven.
    assert.ok(proxy.connections < 20, `${proxy.connections} connections`);
  });

  daemonTest("a role can wait for many jobs that are not its own", "http", async (fixture) => {
    const task = fixture.admin.remote("t", { queue: "mail" });
    const jobs = await fixture.admin.submitAll(Array.from({ length: 20 }, () => task.prepare(1)));
    const app = fixture.app();
    const waits = Promise.all(jobs.map(({ id }) => app.job(id).wait()));
    await assert.rejects(app.job(20).wait({ timeout: "200ms" }), ResultTimeout);
    await fixture.admin.request("cancel", { filter: { queue: "mail" } });
    assert.ok((await waits).every(({ state }) => state === "cancelled"));
  });

  onBoth("close ends waits and events, and lets submits finish", async (fixture) => {
    const app = fixture.app();
    const task = app.remote("t");
    const wait = assert.rejects((await task.submit(1)).result(), /closed/);
    const events = app.events();
    await events.next();
    const end = events.next();
    const submit = task.submit(2);
    await app.close();
    assert.deepEqual([(await submit).id, (await end).done, await wait], [2, true, undefined]);
  });

  onBoth("an idle app lets its process end", async (fixture) => {
    const child = fixture.program("producer");
    assert.deepEqual([await child.ended, child.output()], [0, "submitted 10\n"]);
  });

  daemonTest("the default socket is used unless it is a stranger's", "socket", async (fixture) => {
    // The state folder shows that this user has a daemon, so the system's is never tried.
    const state = join(fixture.folder, ".local/state/retryd");
    const socket = join(state, "retryd.sock");
    mkdirSync(state, { recursive: true });
    await fixture.proxy();
    renameSync(join(fixture.folder, "proxy.sock"), socket);
    const env = { RETRYD_SOCKET: undefined, XDG_RUNTIME_DIR: join(fixture.folder, "run") };
    assert.equal(await fixture.program("producer", [], env).ended, 0);

    // Only root can give a file away. Anyone else makes the program believe that it is another user.
    if (process.geteuid?.() === 0) chownSync(socket, 54321, 54321);
    writeFileSync(join(fixture.folder, "other.cjs"), "process.geteuid = () => 54322;");
    const child = fixture.program("producer", [], { ...env, NODE_OPTIONS: "--require ./other.cjs" });
    assert.equal(await child.ended, 1);
    assert.match(child.output(), /belongs to user \d+.*nothing was sent/);
    assert.equal(await fixture.count({ queue: "default" }), 10);
  });

  daemonTest("TLS is verified, and no error shows the token", "https", async (fixture) => {
    const app = fixture.app();
    const double = app.task("double", (n: number) => n * 2);
    fixture.work(app);
    assert.equal(await (await double.submit(2)).result(), 4);

    const untrusting = fixture.program("producer", [], {
      RETRYD_CA_FILE: undefined,
      NODE_TLS_REJECT_UNAUTHORIZED: "0",
    });
    const wrong = fixture.program("producer", [], { RETRYD_TOKEN: `${fixture.token}x` });
    const broken = fixture.program("producer", [], { RETRYD_TOKEN: `${fixture.token}\nx` });
    await until(() => [untrusting, wrong, broken].every((child) => child.process.exitCode === 1));
    await Promise.all([untrusting.ended, wrong.ended, broken.ended]);
    assert.match(untrusting.output(), /TLS to .* failed.*RETRYD_CA_FILE/);
    assert.match(wrong.output(), /unauthorized/);
    assert.match(broken.output(), /set RETRYD_TOKEN/);
    const shown = inspect([app, double, await double.submit(1)], { depth: null, showHidden: true });
    assert.ok(![untrusting.output(), wrong.output(), broken.output(), shown].join().includes(fixture.token));
  });
});
