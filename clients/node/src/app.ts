import type { AddressOptions } from "./address.js";
import { type Backend, DaemonBackend } from "./backend.js";
import { type Duration, milliseconds } from "./duration.js";
import { Job, type ResultOf } from "./job.js";
import { encode, members } from "./json.js";
import { Draft, type HttpCall, type JobOptions, type SubmitOptions, type TokenOption } from "./options.js";
import type { DaemonEvent, Receipt } from "./protocol.js";
import { MAX_RESEND_MS } from "./resend.js";
import { Task } from "./task.js";
import type { Handler } from "./worker/attempt.js";
import { work, type WorkOptions } from "./worker/work.js";

export interface AppOptions extends AddressOptions {
  /** How long a call keeps trying while the daemon is away: 30 s unless set, and at most 5 minutes. */
  patience?: Duration;
}

/** The jobs that a list of drafts becomes, each with its own type of result. */
export type JobsOf<Drafts extends readonly Draft[]> = {
  -readonly [Index in keyof Drafts]: Drafts[Index] extends Draft<infer R> ? Job<R> : never;
};

/** An application's tasks, and its way to the daemon. It connects when first used, and again as needed. */
export class App {
  /** @internal */
  readonly handlers = new Map<string, Handler<never, unknown>>();
  /** @internal What `retryd/testing` puts in the daemon's place. */
  fake: Backend | undefined;
  readonly #queues = new Set<string>();
  #hasSingleAttemptTask = false;
  readonly #options: AppOptions;
  readonly #patienceMs: number;
  #daemon: Backend | undefined;

  constructor(options: AppOptions = {}) {
    this.#options = options;
    this.#patienceMs = milliseconds(options.patience ?? "30s", "patience");
    if (this.#patienceMs > MAX_RESEND_MS) {
      throw new TypeError("patience is limited to 5 minutes, since the daemon forgets a submit's token");
    }
  }

  /** The environment is read this late so that a program can still set it after its imports. */
  get #backend(): Backend {
    return this.fake ?? (this.#daemon ??= new DaemonBackend(this.#options, this.#patienceMs));
  }

  /** Defines a task that `work` serves. `options` are the defaults of its jobs. */
  task<A = void, R = void>(name: string, options: JobOptions, handler: Handler<A, R>): Task<A, ResultOf<R>>;
  task<A = void, R = void>(name: string, handler: Handler<A, R>): Task<A, ResultOf<R>>;
  task<A, R>(name: string, ...rest: [JobOptions, Handler<A, R>] | [Handler<A, R>]): Task<A, ResultOf<R>> {
    const [options, handler] = rest.length === 1 ? [{}, rest[0]] : rest;
    if (typeof handler !== "function") throw new TypeError(`task '${name}' needs a handler; with none, use app.remote`);
    if (this.handlers.has(name)) throw new TypeError(`task '${name}' is defined twice`);
    const task = new Task<A, ResultOf<R>>(this, name, options);
    this.handlers.set(name, handler);
    this.#queues.add(options.queue ?? "default");
    this.#hasSingleAttemptTask ||= (options.maxAttempts ?? options.retry?.max_attempts) === 1;
    return task;
  }

  /** A task that another program serves, in any language. */
  remote<A = unknown, R = unknown>(name: string, options: JobOptions = {}): Task<A, R> {
    return new Task(this, name, options);
  }

  /** Queues an HTTP call, such as a webhook, which the daemon makes itself. */
  async http(call: HttpCall, { token, ...options }: SubmitOptions = {}): Promise<Job<void>> {
    return this.submitJson(this.prepareHttp(call, options).json(), token);
  }

  prepareHttp(call: HttpCall, options: JobOptions = {}): Draft<void> {
    const body = call.body instanceof Uint8Array ? { base64: Buffer.from(call.body).toString("base64") } : call.body;
    return new Draft(`"http":${encode({ ...call, body }, "call")}`, options);
  }

  /** Queues a template of the daemon's config. */
  async template<R = unknown>(name: string, params: object = {}, options: SubmitOptions = {}): Promise<Job<R>> {
    const { token, ...rest } = options;
    return this.submitJson(this.prepareTemplate(name, params, rest).json(), token);
  }

  prepareTemplate<R = unknown>(name: string, params: object = {}, options: JobOptions = {}): Draft<R> {
    return new Draft(`"template":${encode(name, "name")},"params":${encode(params, "params")}`, options);
  }

  /** Queues all of the drafts or none. */
  async submitAll<const Drafts extends readonly Draft[]>(
    drafts: Drafts,
    { token, ...others }: TokenOption = {},
  ): Promise<JobsOf<Drafts>> {
    const [other] = Object.keys(others);
    if (other !== undefined) throw new TypeError(`'${other}' is not an option of submitAll`);
    const earlier = new Map<Draft, number>();
    const jobs = drafts.map((draft, index) => {
      if (!(draft instanceof Draft)) throw new TypeError(`job ${index} of submitAll is not from prepare()`);
      const json = draft.json(earlier);
      earlier.set(draft, index);
      return json;
    });
    if (jobs.length === 0) return [] as JobsOf<Drafts>;
    const backend = this.#backend;
    const reply = await backend.submit<{ jobs: Receipt[] }>(`"jobs":[${jobs.join()}]`, token);
    return reply.jobs.map(({ id, duplicate }) => new Job(backend, id, duplicate, true)) as JobsOf<Drafts>;
  }

  /** @internal */
  async submitJson<R>(job: string, token: string | undefined): Promise<Job<R>> {
    const backend = this.#backend;
    const { id, duplicate } = await backend.submit<Receipt>(`"job":${job}`, token);
    return new Job(backend, id, duplicate, true);
  }

  /** A job by its id. Nothing is sent until it is used. */
  job<R = unknown>(id: number): Job<R> {
    if (!Number.isSafeInteger(id) || id < 0) throw new TypeError("a job's id is a whole number");
    return new Job(this.#backend, id, false, false);
  }

  /** Sends any request of the protocol, with its fields as the daemon spells them, and gives the reply. */
  async request<T = Record<string, unknown>>(name: string, fields: object = {}): Promise<T> {
    if (!/^[a-z_]+$/.test(name) || name === "batch") throw new TypeError(`'${name}' is not the name of a request`);
    if (name === "events") throw new TypeError("events are a stream; use app.events()");
    return this.#backend.request(name, members(fields, "fields"));
  }

  /** The daemon's events from now on, until the loop is left or `signal` aborts. The first is `subscribed`. */
  events(options?: { signal?: AbortSignal }): AsyncGenerator<DaemonEvent, void> {
    return this.#backend.events(options?.signal);
  }

  /** Serves this app's tasks. It resolves once it has been told to stop and has drained. */
  async work(options: WorkOptions = {}): Promise<void> {
    // A worker that is killed costs each task that it has leased an attempt, even one that has not begun.
    const prefetch = options.prefetch ?? (this.#hasSingleAttemptTask ? 0 : undefined);
    return work(this.#backend.address, this.handlers, [...(options.queues ?? this.#queues)], { ...options, prefetch });
  }

  /**
   * Ends waits and events, lets other calls finish, and closes their connections. It does not stop a worker.
   * A program need not call it, since an idle app does not keep the process alive.
   */
  async close(): Promise<void> {
    await this.#daemon?.close();
  }
}
