/** Unit tests of an app with no daemon. */

import type { App } from "./app.js";
import type { Backend } from "./backend.js";
import { JobFailed, Refused, RetrydError } from "./errors.js";
import type { HttpCall } from "./options.js";
import type { Attempt, JobInfo, JobState, Lease, Parent } from "./protocol.js";
import { AttemptContext, type Handler, runTask } from "./worker/attempt.js";
import { failure, type Outcome, returned } from "./worker/outcome.js";

/** A job that an app submitted, as it came out of JSON. */
export interface RecordedJob {
  readonly id: number;
  readonly queue: string;
  /** The name of its task, if it is one. */
  readonly task: string | undefined;
  readonly args: unknown;
  /** The whole job as the daemon would get it, with fields such as `delay` in seconds and `http`. */
  readonly fields: Record<string, unknown>;
  state: JobState;
  result?: unknown;
  progress?: unknown;
  readonly attempts: Attempt[];
}

interface Fields extends Record<string, unknown> {
  queue?: string;
  task?: { task: string; args?: unknown };
  meta?: Record<string, unknown>;
  after?: (number | { index: number })[];
  after_any?: (number | { index: number })[];
}

interface Entry {
  job: RecordedJob;
  fields: Fields;
  after: Entry[];
  afterAny: Entry[];
  submittedAt: string;
  run?: Promise<void>;
}

function needsDaemon(what: string): RetrydError {
  return new RetrydError(`${what} needs a real daemon, and this app has a FakeDaemon`);
}

function info({ job, fields, submittedAt }: Entry): JobInfo {
  const { id, queue, state, result, progress, attempts } = job;
  const kind = fields.http ? "http" : "task";
  const shown = { ...fields, id, queue, kind, state, result, progress, attempts, submitted_at: submittedAt } as const;
  return structuredClone(shown);
}

function record(job: RecordedJob, { fields }: Outcome, startedAt: string): void {
  const { outcome, result, message } = JSON.parse(`{${fields}}`) as Attempt;
  job.attempts.push({ n: 1, started_at: startedAt, outcome, message });
  job.result = result ?? undefined;
  job.state = outcome === "ok" ? "succeeded" : "failed";
}

class MemoryBackend implements Backend {
  readonly entries: Entry[] = [];
  readonly stubs = new Map<string, Handler<never, unknown>>();
  callStub: Handler<HttpCall, unknown> | undefined;

  constructor(private readonly app: App) {}

  get address(): never {
    throw needsDaemon("work()");
  }

  submit<T>(json: string): Promise<T> {
    const { job, jobs = [job ?? {}] } = JSON.parse(`{${json}}`) as { job?: Fields; jobs?: Fields[] };
    const added: Entry[] = [];
    const parents = (references: Fields["after"] = []): Entry[] =>
      references.map((parent) => {
        const entry = typeof parent === "number" ? this.#entry(parent) : added[parent.index];
        if (!entry) throw new Refused({ code: "invalid", message: "an index must name an earlier job of the batch" });
        return entry;
      });
    for (const fields of jobs) {
      const id = this.entries.length + added.length + 1;
      const { queue = "default", task } = fields;
      added.push({
        job: { id, queue, task: task?.task, args: task?.args, fields, state: "waiting", attempts: [] },
        fields,
        after: parents(fields.after),
        afterAny: parents(fields.after_any),
        submittedAt: new Date().toISOString(),
      });
    }
    for (const entry of added) this.entries.push(entry);
    const receipts = added.map((entry) => ({ id: entry.job.id, duplicate: false }));
    return Promise.resolve((job ? receipts[0] : { jobs: receipts }) as T);
  }

  call<T>(request: "show" | "cancel", json: string): Promise<T> {
    const { id, ids } = JSON.parse(`{${json}}`) as { id?: number; ids?: number[] };
    const entry = this.#entry(id ?? ids?.[0] ?? 0);
    if (request === "show") return Promise.resolve({ job: info(entry) } as T);
    const isWaiting = entry.job.state === "waiting";
    if (isWaiting) entry.job.state = "cancelled";
    return Promise.resolve({ count: Number(isWaiting) } as T);
  }

  async wait({ id }: { id: number }): Promise<JobInfo> {
    const entry = this.#entry(id);
    await this.run(entry);
    if (entry.job.state === "waiting") {
      const fix = "a stub, or a call of succeed() or fail()";
      throw new RetrydError(`job ${id}, or one that it waits for, needs a real daemon, ${fix}`);
    }
    return info(entry);
  }

  request(request: string): never {
    throw needsDaemon(`the request '${request}'`);
  }

  events(): never {
    throw needsDaemon("events()");
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  /** Gives the job its one attempt, after its parents. While it has no handler it waits, and can be run again. */
  run(entry: Entry): Promise<void> {
    return (entry.run ??= this.#attempt(entry).finally(() => (entry.run = undefined)));
  }

  end(id: number, outcome: Outcome): void {
    const { job } = this.#entry(id);
    if (job.state !== "waiting") throw new Refused({ code: "wrong_state", message: `job ${id} is not waiting` });
    record(job, outcome, new Date().toISOString());
  }

  #handler({ task, http }: Fields): Handler<never, unknown> | undefined {
    const { callStub } = this;
    if (!http) return task && (this.stubs.get(task.task) ?? this.app.handlers.get(task.task));
    // A call has no result.
    return callStub && (async (_, context) => void (await callStub(structuredClone(http) as HttpCall, context)));
  }

  async #attempt({ job, fields, after, afterAny }: Entry): Promise<void> {
    if (job.state !== "waiting") return;
    const parents: Parent[] = [];
    for (const parent of [...after, ...afterAny]) {
      await this.run(parent);
      const { id, state, result } = parent.job;
      if (state === "waiting") return;
      parents.push(result === undefined ? { id, state } : { id, state, result });
    }
    if (job.state !== "waiting") return;
    if (after.some((parent) => parent.job.state !== "succeeded")) {
      job.state = "failed";
      return;
    }
    const handler = this.#handler(fields);
    if (!handler) return;

    job.state = "running";
    const startedAt = new Date().toISOString();
    const { id, queue, task: name = "call" } = job;
    const lease: Lease = structuredClone({
      lease: "",
      id,
      attempt: 1,
      queue,
      task: { task: name, args: fields.task?.args },
      meta: fields.meta,
      parents,
    });
    const context = new AttemptContext(lease, 0, (_, json) => {
      job.progress = JSON.parse(json);
      return Promise.resolve();
    });
    record(job, await runTask(new Map([[name, handler]]), lease.task, context), startedAt);
  }

  #entry(id: number): Entry {
    const entry = this.entries[id - 1];
    if (!entry) throw new Refused({ code: "unknown_job", message: `no job ${id}` });
    return entry;
  }
}

/**
 * Takes the daemon's place for an app, until `restore`. Submits are recorded, and nothing runs until `run` or a
 * job's `result`. Each job gets one attempt, whatever its delay, policy, `unique` key or token.
 */
export class FakeDaemon {
  readonly #app: App;
  readonly #backend: MemoryBackend;

  constructor(app: App) {
    this.#app = app;
    this.#backend = new MemoryBackend(app);
    app.fake = this.#backend;
  }

  /** All that has been submitted, oldest first. */
  get jobs(): RecordedJob[] {
    return this.#backend.entries.map(({ job }) => job);
  }

  /** Serves the task of this name with `handler`, in place of another program or of the app's own handler. */
  stub<A>(name: string, handler: Handler<A, unknown>): void {
    this.#backend.stubs.set(name, handler);
  }

  /** Gives each HTTP call to `handler`. The call fails if that throws. */
  stubCalls(handler: Handler<HttpCall, unknown>): void {
    this.#backend.callStub = handler;
  }

  /** Ends a waiting job of any kind with this result. */
  succeed(id: number, result?: unknown): void {
    this.#backend.end(id, returned(result));
  }

  /** Fails a waiting job of any kind for good. */
  fail(id: number, message: string): void {
    this.#backend.end(id, { fields: failure("Error", message) });
  }

  /**
   * Runs the waiting jobs that have a handler or a stub, and those that they submit. It then throws `JobFailed`
   * for the first of them that failed.
   */
  async run(): Promise<void> {
    let failed: Entry | undefined;
    for (const entry of this.#backend.entries) {
      if (entry.job.state !== "waiting") continue;
      await this.#backend.run(entry);
      if (info(entry).state === "failed") failed ??= entry;
    }
    if (failed) throw new JobFailed(info(failed));
  }

  restore(): void {
    if (this.#app.fake === this.#backend) this.#app.fake = undefined;
  }
}
