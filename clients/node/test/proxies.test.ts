/** Limits that pass or last, and proxies that answer in the daemon's place. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

import type { App, Refused } from "retryd";

import { daemonTest, type Fixture, suite, until } from "./support.js";

type Answer = [status: number, body: string];

function limit(kind: string | undefined): Answer {
  const status = kind === undefined ? 400 : kind === "size" ? 413 : 429;
  return [status, JSON.stringify({ ok: false, error: { code: "limit", message: "no", limit: kind } })];
}

/** An HTTP proxy that passes a request on, unless `answer` gives a reply for it. */
class Ingress {
  answer: (request: string) => Answer | undefined | Promise<undefined> = () => undefined;
  /** The path and body of each request. */
  readonly seen: string[] = [];

  /** Answers the next requests that have this text. The list empties as it does. */
  answerNext(part: string, ...answers: Answer[]): Answer[] {
    this.answer = (request) => (request.includes(part) ? answers.shift() : undefined);
    return answers;
  }

  async reply({ options, token }: Fixture, path: string, body: string): Promise<Answer> {
    this.seen.push(`${path} ${body}`);
    const answer = await this.answer(`${path} ${body}`);
    if (answer) return answer;
    const headers = { authorization: `Bearer ${token}` };
    const response = await fetch(`${options.url}${path}`, { method: "POST", headers, body });
    return [response.status, await response.text()];
  }
}

function ingressTest(name: string, body: (app: App, ingress: Ingress, fixture: Fixture) => Promise<void>): void {
  daemonTest(name, "http", async (fixture) => {
    const ingress = new Ingress();
    const server = createServer((request, response) => {
      text(request)
        .then((sent) => ingress.reply(fixture, request.url ?? "", sent))
        .then(([status, reply]) => response.writeHead(status).end(reply))
        .catch(() => response.destroy());
    });
    await once(server.listen(0, fixture.host), "listening");
    fixture.defer(() => server.close().closeAllConnections());
    const url = `http://${fixture.host}:${(server.address() as AddressInfo).port}`;
    await body(fixture.app({ url }), ingress, fixture);
  });
}

const pad = (size: number): string => "x".repeat(size);

suite("limits and proxies", () => {
  for (const name of ["finish", "lease"]) {
    ingressTest(`shortages and foreign replies on ${name} are waited out`, async (app, ingress, fixture) => {
      const task = app.task("pad", { maxAttempts: 1 }, pad);
      fixture.work(app);
      await (await task.submit(1)).result();
      const foreign: Answer[] = [
        [404, "not found"],
        [200, "<html>"],
        [403, '{"ok":false,"error":"no"}'],
      ];
      const left = ingress.answerNext(`/${name}`, limit("capacity"), limit("connections"), ...foreign);
      assert.equal(await (await task.submit(2)).result(), "xx");
      await until(() => left.length === 0);
      assert.equal(await (await task.submit(3)).result(), "xxx");
    });
  }

  ingressTest("a shortage inside a batch is waited out", async (app, ingress, fixture) => {
    const task = app.task("pad", pad);
    const jobs = await app.submitAll([task.prepare(1), task.prepare(1)]);
    const refusal = limit("capacity")[1];
    const answers: Answer[] = [[200, `{"ok":true,"replies":[${refusal},${refusal}]}`]];
    ingress.answer = (request) => {
      if (request.includes('"finish"')) return answers.shift();
      return request.includes("/finish") && answers.length > 0 ? [503, ""] : undefined;
    };
    fixture.work(app, { concurrency: 2 });
    assert.deepEqual(await Promise.all(jobs.map((job) => job.result())), ["x", "x"]);
  });

  ingressTest("a lasting limit replaces the outcome, and a failure is still retried", async (app, ingress, fixture) => {
    const task = app.task("pad", pad);
    fixture.work(app);
    for (const answer of [limit("size"), limit(undefined), [413, "too large"] as Answer]) {
      ingress.answerNext("/finish", answer);
      await assert.rejects((await task.submit(1)).result(), { outcome: "error:ResultNotSent" });
    }
    ingress.answerNext("/finish", limit("size"));
    const { attempts = [] } = await (await task.submit(-1, { maxAttempts: 2 })).wait();
    assert.equal(attempts.map(({ outcome }) => outcome).join(), "error:ReportRefused,error:RangeError");
  });

  ingressTest("a batch that is too large is split", async (app, ingress, fixture) => {
    const task = app.task("pad", pad);
    const jobs = await app.submitAll(Array.from({ length: 21 }, (_, n) => task.prepare(n === 0 ? 3000 : 600)));
    ingress.answer = (request) => {
      // Finishes are kept back until some are in one batch.
      const hasBatched = ingress.seen.some((seen) => seen.includes('"finish"') && seen.length > 2000);
      if (request.includes("finish") && !hasBatched) return [503, ""];
      return request.includes("finish") && request.length > 2000 ? [413, "too large"] : undefined;
    };
    fixture.work(app, { concurrency: 21 });
    const states = await Promise.all(jobs.map(async ({ id }) => (await fixture.admin.job(id).wait()).state));
    assert.deepEqual(states, ["failed", ...Array<string>(20).fill("succeeded")]);
  });

  ingressTest("tasks whose finish_all is refused are finished one by one", async (app, ingress, fixture) => {
    const task = app.task("t", () => {});
    const jobs = await app.submitAll(Array.from({ length: 20 }, () => task.prepare()));
    ingress.answer = (request) => (request.includes("finish_all") ? [413, "too large"] : undefined);
    fixture.work(app, { concurrency: 20 });
    const states = await Promise.all(jobs.map(async ({ id }) => (await fixture.admin.job(id).wait()).state));
    assert.deepEqual(states, Array<string>(20).fill("succeeded"));
    assert.ok(ingress.seen.some((seen) => seen.includes("finish_all")));
  });

  ingressTest("a finish that is held up lets no lease run out", async (app, ingress, fixture) => {
    const task = app.task("pad", { maxAttempts: 1 }, pad);
    ingress.answer = async (request) => {
      const beats = (): number => ingress.seen.filter((seen) => seen.includes("heartbeat")).length;
      if (request.includes("/finish")) await until(() => beats() >= 6);
      return undefined;
    };
    fixture.work(app, { lease: "5s" });
    assert.equal(await (await task.submit(1)).result(), "x");
  });

  for (const length of [1, 3]) {
    ingressTest(`submits wait for a connection and not for capacity, ${length} at once`, async (app, ingress) => {
      const one = (): Promise<unknown> =>
        app
          .remote("t")
          .submit(null)
          .then(({ id }) => id)
          .catch((error: Refused) => error.limit ?? error.name);
      const submit = (): Promise<unknown[]> => Promise.all(Array.from({ length }, one));
      ingress.answerNext("submit", [404, "not found"]);
      assert.deepEqual(await submit(), Array(length).fill("RetrydError"));
      ingress.answerNext("submit", limit("capacity"));
      assert.deepEqual(await submit(), Array(length).fill("capacity"));
      ingress.answerNext("submit", limit("connections"), [404, "not found"]);
      assert.deepEqual(await submit(), [1, 2, 3].slice(0, length));
    });
  }

  for (const options of [{ maxAttempts: 1 }, { retry: { max_attempts: 1 } }, { maxAttempts: 2 }]) {
    ingressTest(`only one attempt turns prefetch off: ${JSON.stringify(options)}`, async (app, ingress, fixture) => {
      const task = app.task("pad", options, pad);
      await app.submitAll(Array.from({ length: 60 }, () => task.prepare(1)));
      fixture.work(app);
      await until(async () => (await fixture.count({ state: "succeeded" })) === 60);
      const takesOne = ingress.seen.every((seen) => !seen.includes("/lease") || seen.endsWith('"max":1}'));
      assert.equal(takesOne, options.maxAttempts !== 2);
    });
  }
});
