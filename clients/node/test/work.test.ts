import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Cancelled, type Job, JobFailed, Later, LeaseLost, Stop } from "retryd";

import { daemonTest, gate, onBoth, suite, until } from "./support.js";

async function outcomes(job: Job): Promise<unknown[]> {
  return ((await job.wait()).attempts ?? []).map(({ outcome }) => outcome);
}

suite("working", () => {
  onBoth("values pass unchanged, over several queues", async (fixture) => {
    const app = fixture.app();
    const echo = app.task("echo", (value: unknown) => value);
    const where = app.task("where", { queue: "mail" }, (_: void, { id, attempt, queue, meta }) => ({
      id,
      attempt,
      queue,
      meta,
    }));
    fixture.work(app, { concurrency: 4 });
    for (const value of [undefined, null, 0, false, "", 0.1, 1e300, "é😀\u2028\0".repeat(20_000), [{ a: null }]]) {
      assert.deepEqual(await (await echo.submit(value)).result(), value ?? null);
    }
    const job = await where.submit(undefined, { meta: { trace: "t" } });
    assert.deepEqual(await job.result(), { id: job.id, attempt: 1, queue: "mail", meta: { trace: "t" } });
  });

  onBoth("exactly as many handlers run at once as were asked for", async (fixture) => {
    const app = fixture.app();
    const full = gate();
    let running = 0;
    let most = 0;
    const task = app.task("t", async () => {
      most = Math.max(most, ++running);
      if (running === 50) setImmediate(full.open);
      await full.opened;
      await new Promise(setImmediate);
      running--;
    });
    const jobs = await app.submitAll(Array.from({ length: 500 }, () => task.prepare()));
    fixture.work(app, { concurrency: 50 });
    await Promise.all(jobs.map((job) => job.result()));
    assert.equal(most, 50);
  });

  onBoth("whatever is thrown is recorded, and the worker goes on", async (fixture) => {
    class Declined extends Stop {}
    class Plain extends Error {}
    const revoked = Proxy.revocable({}, {});
    revoked.revoke();
    const cases: [thrown: unknown, outcome: string, message: RegExp, attempts: number][] = [
      [
        new RangeError("far", { cause: new Error("root") }),
        "RangeError",
        /far\n.*work\.test.*Caused by: Error: root/s,
        2,
      ],
      [new Plain("p"), "Plain", /p/, 2],
      [Object.assign(new Error("\ud800"), { name: `ä "${"x".repeat(200)}` }), `___${"x".repeat(125)}`, /\ufffd/, 2],
      [new Error("😀".repeat(1e6)), "Error", /😀.*work\.test/s, 2],
      ["text", "Error", /not an Error.*'text'/, 2],
      [undefined, "Error", /undefined/, 2],
      [revoked.proxy, "Error", /cannot be read/, 2],
      [new Stop("no"), "Stop", /no/, 1],
      [new Declined("card"), "Declined", /card/, 1],
    ];
    const app = fixture.app();
    const task = app.task("throw", { maxAttempts: 2 }, (index: number) => {
      throw cases[index]?.[0];
    });
    let reported = 0;
    fixture.work(app, { onError: () => reported++ });
    for (const [index, [, outcome, message, attempts]] of cases.entries()) {
      const error = await (await task.submit(index)).result().catch((error: unknown) => error);
      assert.ok(error instanceof JobFailed);
      assert.deepEqual([error.outcome, error.job.attempts?.length], [`error:${outcome}`, attempts]);
      assert.match(error.remoteStack ?? "", message);
    }
    assert.equal(reported, 16);

    const unknown = await app.remote("constructor", { maxAttempts: 2 }).submit(1);
    assert.deepEqual(await outcomes(unknown), ["error:UnknownTask", "error:UnknownTask"]);
    const { id } = await app.request<{ id: number }>("submit", { job: { task: null, retry: { max_attempts: 1 } } });
    assert.deepEqual(await outcomes(app.job(id)), ["error:UnknownTask"]);
  });

  onBoth("a result that cannot be sent fails its job, which does not run again", async (fixture) => {
    const app = fixture.app();
    const results = [1n, NaN, new Set(), "x".repeat(1 << 20)];
    const task = app.task("bad", (index: number) => results[index]);
    const large = app.task("large", () => "x".repeat(900_000));
    fixture.work(app);
    for (const index of results.keys()) {
      assert.deepEqual(await outcomes(await task.submit(index)), ["error:ResultNotSent"]);
    }
    assert.equal((await (await large.submit()).result()).length, 900_000);
  });

  daemonTest("a result that the daemon refuses is recorded as not sent", "socket", async (fixture) => {
    const proxy = await fixture.proxy();
    const app = fixture.app(proxy.options);
    const task = app.task("t", () => "MARK");
    proxy.replace = ['"MARK"', "[".repeat(101) + "]".repeat(101)];
    fixture.work(app);
    const failure = { outcome: "error:ResultNotSent", remoteStack: /daemon refused it.*nesting/ };
    await assert.rejects((await task.submit()).result(), failure);
  });

  daemonTest("a parent's result that was left out does not pass for none", "socket", async (fixture) => {
    const app = fixture.app();
    const part = app.task("part", () => "x".repeat(1_000_000));
    const sum = app.task("sum", (_: void, { parents }) => parents.map(({ result }) => String(result).length));
    const parts = Array.from({ length: 9 }, () => part.prepare());
    const jobs = await app.submitAll([...parts, sum.prepare(undefined, { after: parts, maxAttempts: 1 })]);
    fixture.work(app);
    await assert.rejects(jobs[9]!.result(), { remoteStack: /result of job 9 did not come/ });
  });

  onBoth("progress is shown and reaches the next attempt, and Later spends none", async (fixture) => {
    const app = fixture.app();
    const stored = gate();
    const seen = gate();
    const task = app.task("steps", { maxAttempts: 2 }, async (_: void, { attempt, progress, setProgress }) => {
      if (attempt === 4) return progress;
      assert.throws(() => setProgress("x".repeat(5000)), /4 KiB/);
      if (attempt === 1) {
        await setProgress("first");
        stored.open();
        await seen.opened;
      }
      for (let step = 0; step <= 100; step++) void setProgress({ attempt, step });
      throw new Later("1ms");
    });
    fixture.work(app);
    const job = await task.submit();
    await stored.opened;
    assert.equal(await job.progress(), "first");
    seen.open();
    assert.deepEqual(await job.result(), { attempt: 3, step: 100 });
  });

  onBoth("a cancel and a timeout abort the handler's signal", async (fixture) => {
    const app = fixture.app();
    const reasons = new Map<number, unknown>();
    const task = app.task("wait", { maxAttempts: 1 }, async (_: void, { id, signal }) => {
      reasons.set(id, undefined);
      await once(signal, "abort");
      reasons.set(id, signal.reason);
      signal.throwIfAborted();
    });
    fixture.work(app, { concurrency: 2 });
    const cancelled = await task.submit();
    await until(() => reasons.has(cancelled.id));
    await cancelled.cancel();
    // On a slow machine a task can time out before it begins, so it gets more attempts.
    const slow = await task.submit(undefined, { timeout: "300ms", maxAttempts: 100 });
    await assert.rejects(cancelled.result(), { state: "cancelled" });
    assert.ok(reasons.get(cancelled.id) instanceof Cancelled);
    await until(() => reasons.has(slow.id));
    await fixture.admin.request("pause", { queue: "default" });
    await until(() => reasons.get(slow.id) instanceof LeaseLost);
  });

  onBoth("a handler that blocks the event loop keeps its lease, and hoards no task", async (fixture) => {
    const app = fixture.app();
    const worker = fixture.program("worker", ["10", "3s"]);
    const note = app.remote("note");
    for (let n = 0; n < 5; n++) await (await note.submit({ n, ms: 0 })).result();
    const blocker = await app.remote("blockUntilFile").submit({ file: "go" });
    await until(async () => (await blocker.progress()) === "blocking");
    const leasedAt = Date.now();

    const jobs = await app.submitAll(Array.from({ length: 20 }, (_, n) => note.prepare({ n }, { maxAttempts: 1 })));
    const other = fixture.app();
    other.task("note", () => "other");
    const drain = fixture.work(other);
    assert.deepEqual(new Set(await Promise.all(jobs.map((job) => job.result()))), new Set(["other"]));
    await drain();

    await until(() => Date.now() - leasedAt > 3500);
    writeFileSync(join(fixture.folder, "go"), "");
    assert.deepEqual(await outcomes(blocker), ["ok"]);
    worker.process.kill("SIGTERM");
    assert.equal(await worker.ended, 0);
    assert.equal(fixture.lines("ran").length, 6);
  });

  onBoth("tasks that were leased ahead go back when the work turns slow", async (fixture) => {
    const app = fixture.app();
    const slow = gate();
    let begun = 0;
    const task = app.task("t", { maxAttempts: 1 }, () => (++begun === 100 ? slow.opened : undefined));
    const jobs = await app.submitAll(Array.from({ length: 400 }, () => task.prepare()));
    fixture.work(app);
    await until(async () => begun === 100 && (await fixture.count({ state: "running" })) === 1);
    slow.open();
    await Promise.all(jobs.map((job) => job.result()));
    assert.equal(begun, 400);
  });

  onBoth("a drain finishes what runs and gives back the rest", async (fixture) => {
    const app = fixture.app();
    const stop = new AbortController();
    let begun = 0;
    const task = app.task("t", { maxAttempts: 1 }, (_: void, { signal }) => {
      if (++begun === 100) stop.abort();
      return signal.aborted;
    });
    const jobs = await app.submitAll(Array.from({ length: 400 }, () => task.prepare()));
    await app.work({ signal: stop.signal, handleSignals: false });
    const counts = [await fixture.count({ state: "succeeded" }), await fixture.count({ state: "waiting" })];
    assert.deepEqual([begun, ...counts], [100, 100, 300]);
    assert.equal(await jobs[99]?.result(), false);
  });

  onBoth("a signal drains a worker, and a second one ends it", async (fixture) => {
    const task = fixture.app().remote("waitForFile");
    for (const file of ["drained", "ended"]) {
      const worker = fixture.program("worker", ["1", "30s"]);
      const job = await task.submit({ file });
      await until(() => fixture.lines("ran").includes(file));
      worker.process.kill("SIGTERM");
      await until(() => worker.output().includes("SIGTERM"));
      if (file === "drained") writeFileSync(join(fixture.folder, file), "");
      else worker.process.kill("SIGINT");
      assert.deepEqual(
        [await worker.ended, await job.state()],
        file === "drained" ? [0, "succeeded"] : [130, "running"],
      );
    }
  });

  onBoth("a worker waits for its daemon, and keeps a result until it is back", async (fixture) => {
    await fixture.stop();
    const app = fixture.app({ patience: "2m" });
    const away = gate();
    let runs = 0;
    const task = app.task("t", async () => {
      runs++;
      await away.opened;
      return "kept";
    });
    const drain = fixture.work(app, { lease: "5m" });
    await until(() => fixture.logged.some((line) => line.includes("keeps trying")));
    await fixture.start();
    const job = await task.submit();
    await until(() => runs === 1);
    await fixture.stop();
    away.open();
    const drained = drain();
    await fixture.start();
    await drained;
    assert.deepEqual([await job.state(), await job.result(), runs], ["succeeded", "kept", 1]);
  });

  onBoth("with the daemon gone for a whole lease, the handler is told and a drain fails", async (fixture) => {
    const app = fixture.app();
    let signal: AbortSignal | undefined;
    // On a slow machine the lease can run out early, so the handler ends only once the daemon is gone.
    const gone = gate();
    const task = app.task("t", async (_: void, context) => {
      signal = context.signal;
      await Promise.all([once(signal, "abort"), gone.opened]);
    });
    const drain = fixture.work(app, { lease: "1s" });
    await task.submit();
    await until(() => signal);
    await fixture.stop();
    gone.open();
    await assert.rejects(drain(), { name: "Unavailable", message: /dropped the outcomes? of \d+ task/ });
    assert.ok(signal?.reason instanceof LeaseLost);
    assert.match(fixture.logged.join(), /outcome of job 1 \("t", attempt \d+\) was not recorded/);
  });

  onBoth("the log has the start, each outage once, and the task that failed", async (fixture) => {
    const app = fixture.app({ patience: "2m" });
    const task = app.task("boom", { maxAttempts: 1 }, () => Promise.reject(new Error("no luck")));
    const drain = fixture.work(app, { concurrency: 3, queues: ["default", "mail"], lease: "5m" });
    await until(() => fixture.logged.length > 0);
    assert.equal(fixture.logged[0], "working on default, mail (3 at once)");
    for (let round = 0; round < 2; round++) {
      const from = fixture.logged.length;
      await fixture.stop();
      await until(() => fixture.logged.length > from);
      await fixture.start();
      await until(() => fixture.logged.includes("the daemon answers again", from));
      assert.match(fixture.logged.slice(from).join("\n"), /^.*keeps trying\nthe daemon answers again/);
    }
    await assert.rejects((await task.submit()).result(), { message: /no luck/ });
    await drain();
    assert.match(fixture.logged.join("\n"), /^job 1 \("boom", attempt 1\) failed: Error: no luck/m);
  });

  onBoth("a cancel is one plain line, and a fault after it is still a failure", async (fixture) => {
    const app = fixture.app();
    let begun = 0;
    const task = app.task("t", async (how: string, { signal }) => {
      begun++;
      if (how === "wrapped") await sleep(3_600_000, undefined, { signal, ref: false });
      await once(signal, "abort");
      throw how === "reason" ? signal.reason : new Error("broken clean-up");
    });
    const drain = fixture.work(app, { concurrency: 3, lease: "5m" });
    const jobs = await app.submitAll(["wrapped", "reason", "fault"].map((how) => task.prepare(how)));
    await until(() => begun === 3);
    await Promise.all(jobs.map((job) => job.cancel()));
    for (const job of jobs) {
      await assert.rejects(job.result(), { message: `job ${job.id} was cancelled`, stack: /^(?!.*last attempt)/s });
    }
    await drain();
    const [wrapped, reason, fault = ""] = fixture.logged.filter((line) => line.startsWith("job")).sort();
    assert.deepEqual([wrapped, reason], [1, 2].map((id) => `job ${id} ("t", attempt 1) was cancelled`));
    assert.match(fault, /failed: Error: broken clean-up/);
  });

  daemonTest("a token that is revoked in mid-task is given as the cause", "http", async (fixture) => {
    const app = fixture.app();
    let signal: AbortSignal | undefined;
    const task = app.task("t", async (_: void, context) => {
      signal = context.signal;
      await once(signal, "abort");
      signal.throwIfAborted();
    });
    await task.submit();
    const drain = fixture.work(app, { lease: "5m" });
    await until(() => signal);
    const rejected = assert.rejects(drain(), { code: "unauthorized" });
    writeFileSync(join(fixture.folder, "shop.token"), "another-".repeat(6));
    await fixture.admin.request("reload");
    await rejected;
    assert.match(String(signal?.reason), /^LeaseLost: .*token/);
    const first = fixture.logged.find((line) => /cannot go on|failed/.test(line));
    assert.match(first ?? "", /^the worker cannot go on.*token/);
  });

  daemonTest("plain HTTP to a TLS port gets a hint", "https", async (fixture) => {
    const app = fixture.app({ url: `http://${fixture.host}:${fixture.port}`, caFile: undefined, patience: "0s" });
    app.task("t", () => {});
    await assert.rejects(app.request("count"), /if it has TLS, use https:\/\//);
    await fixture.stop();
    await assert.rejects(app.request("count"), (error: Error) => !error.message.includes("TLS"));
    fixture.work(app);
    await until(() => fixture.logged.length > 0);
    await fixture.start();
    await until(() => fixture.logged.join().includes("if it has TLS, use https://"));
  });

  onBoth("a finish whose reply is lost is no trouble", async (fixture) => {
    const proxy = await fixture.proxy();
    const app = fixture.app(proxy.options);
    const job = await app.task("t", () => 1).submit();
    proxy.cutAfter = "finish";
    const drain = fixture.work(app);
    assert.deepEqual(await outcomes(job), ["ok"]);
    await drain();
    assert.equal(proxy.cuts, 1);
    assert.doesNotMatch(fixture.logged.join(), /not recorded/);
  });

  onBoth("a finish_all whose reply is lost is no trouble", async (fixture) => {
    const proxy = await fixture.proxy();
    const app = fixture.app(proxy.options);
    const task = app.task("t", () => {});
    const jobs = await app.submitAll(Array.from({ length: 50 }, () => task.prepare()));
    proxy.cutAfter = "finish_all";
    const drain = fixture.work(app, { concurrency: 10 });
    for (const job of jobs) assert.deepEqual(await outcomes(job), ["ok"]);
    await drain();
    assert.equal(proxy.cuts, 1);
    assert.doesNotMatch(fixture.logged.join(), /not recorded/);
  });

  onBoth("of tasks that end together, only the one whose lease has ended is not recorded", async (fixture) => {
    const app = fixture.app();
    const together = gate();
    const task = app.task("t", () => together.opened);
    const timely = await task.submit();
    const late = await task.submit(undefined, { timeout: "1s", maxAttempts: 1 });
    const drain = fixture.work(app, { concurrency: 2 });
    assert.deepEqual(await outcomes(late), ["timeout"]);
    together.open();
    assert.deepEqual(await outcomes(timely), ["ok"]);
    await drain();
    assert.deepEqual(fixture.logged.join().match(/job \d+(?= \(.{0,20}\) was not recorded)/g), [`job ${late.id}`]);
  });

  daemonTest("a lasting refusal rejects work", "http", async (fixture) => {
    const attempt = (token: string, queue: string): Promise<void> => {
      const app = fixture.app({ token });
      app.task("t", { queue }, () => {});
      return app.work({ handleSignals: false });
    };
    // After this many wrong tokens, the daemon's status for another is 429.
    const wrong = fixture.app({ token: "wrong" });
    for (let n = 0; n < 25; n++) await assert.rejects(wrong.request("count"), { code: "unauthorized" });
    await assert.rejects(attempt("wrong", "mail"), { name: "Refused", code: "unauthorized" });
    await assert.rejects(attempt(fixture.token, "private"), { code: "forbidden", message: /cannot go on.*private/ });
    await assert.rejects(attempt(fixture.adminToken, "mial"), { code: "unknown_queue", message: /mial/ });
  });
});
