/** Runs handlers on the application's thread, and decides how many tasks to ask for. */

import { Cancelled, LeaseLost } from "../errors.js";
import type { Lease } from "../protocol.js";
import { AttemptContext, type Context, type Handlers, runTask } from "./attempt.js";
import type { FromThread, ToThread } from "./messages.js";
import { PLAIN_OK } from "./outcome.js";

/** Tasks are begun for this long at a stretch. Then the event loop gets a turn, and results go out. */
const SLICE_MS = 5;
/** Beyond its free places, a worker leases only what it expects to get through in this time. */
const PREFETCH_MS = 20;
/** Two full replies, so that one can be on its way while the other is worked off. */
const MAX_WINDOW = 2000;
/** How fast the window grows. Each step takes a round trip to the daemon. */
const GROWTH = 8;

export interface DispatcherOptions {
  handlers: Handlers;
  concurrency: number;
  maxPrefetch: number;
  nextToBegin: Int32Array;
  post(message: ToThread): void;
  onFailure(error: unknown, context: Context, lease: Lease): void;
  onCancel(lease: Lease): void;
}

export class Dispatcher {
  readonly #options: DispatcherOptions;
  /** Replies whose tasks have not all begun, oldest first. */
  #batches: { first: number; leases: Lease[]; begun: number }[] = [];
  readonly #running = new Map<number, AttemptContext>();
  #succeeded: number[] = [];
  #finished: number[] = [];
  #outcomes: string[] = [];
  readonly #progressWaits = new Map<number, { serial: number; resolve: () => void }[]>();
  #progressSerial = 0;
  #isDraining = false;

  /** When this slice began, if one is under way. */
  #sliceStart: number | undefined;
  #begunInSlice = 0;
  /** The most tasks that may be leased and not begun. It grows while the event loop keeps up with them. */
  #window = 1;
  /** How long recent tasks took. */
  #meanMs: number | undefined;

  constructor(options: DispatcherOptions) {
    this.#options = options;
    this.#report();
  }

  drain(): void {
    this.#isDraining = true;
    this.#options.post({ type: "drain" });
  }

  receive(message: Exclude<FromThread, { type: "log" | "failed" | "dropped" }>): void {
    switch (message.type) {
      case "tasks":
        return this.#take(message.first, message.reply);
      case "tookBack":
        this.#batches = [];
        this.#window = 1;
        this.#meanMs = undefined;
        return this.#report();
      case "stored":
        return this.#onStored(message.task, message.serial);
      case "cancelled":
        return this.#running.get(message.task)?.abort(new Cancelled("the job was cancelled"));
      case "lost":
        return this.#running.get(message.task)?.abort(new LeaseLost(message.why));
    }
  }

  #take(first: number, reply: string): void {
    this.#batches.push({ first, leases: (JSON.parse(reply) as { leases: Lease[] }).leases, begun: 0 });
    this.#dispatch(performance.now());
  }

  #dispatch(now: number): void {
    if (this.#sliceStart === undefined) {
      this.#sliceStart = now;
      setImmediate(this.#endSlice);
    }
    while (this.#running.size < this.#options.concurrency && !this.#isDraining && now - this.#sliceStart < SLICE_MS) {
      const batch = this.#batches[0];
      if (!batch) return;
      const task = (batch.first + batch.begun) | 0;
      if (Atomics.compareExchange(this.#options.nextToBegin, 0, task, task + 1) !== task) {
        this.#batches = [];
        return;
      }
      const lease = batch.leases[batch.begun++]!;
      if (batch.begun === batch.leases.length) this.#batches.shift();
      this.#begunInSlice++;
      void this.#run(task, lease, now);
      now = performance.now();
    }
  }

  async #run(task: number, lease: Lease, start: number): Promise<void> {
    const context = new AttemptContext(lease, task, this.#sendProgress);
    this.#running.set(task, context);
    const { fields, failure } = await runTask(this.#options.handlers, lease.task, context);
    const tookMs = performance.now() - start;
    this.#meanMs = this.#meanMs === undefined ? tookMs : this.#meanMs + (tookMs - this.#meanMs) / 16;
    this.#running.delete(task);
    if (fields === PLAIN_OK) {
      this.#succeeded.push(task);
    } else {
      this.#finished.push(task);
      this.#outcomes.push(fields);
    }
    if (this.#progressWaits.size > 0) this.#onStored(task, Infinity);
    if (failure && context.isCancel(failure.error)) this.#options.onCancel(lease);
    else if (failure) this.#options.onFailure(failure.error, context, lease);
    this.#dispatch(start + tookMs);
  }

  readonly #endSlice = (): void => {
    const tookMs = performance.now() - (this.#sliceStart ?? 0);
    if (this.#begunInSlice > 0) {
      const fits = Math.floor((this.#begunInSlice * PREFETCH_MS) / tookMs);
      this.#window = Math.max(1, Math.min(this.#window * GROWTH, fits, MAX_WINDOW));
    }
    this.#sliceStart = undefined;
    this.#begunInSlice = 0;
    this.#report();
    const hasRoom = this.#running.size < this.#options.concurrency;
    if (hasRoom && this.#batches.length > 0 && !this.#isDraining) this.#dispatch(performance.now());
  };

  #report(): void {
    const { concurrency, maxPrefetch, nextToBegin } = this.#options;
    const prefetch = this.#meanMs === undefined ? 0 : Math.floor((concurrency * PREFETCH_MS) / (this.#meanMs + 1e-3));
    const ahead = Math.min(this.#window, concurrency - this.#running.size + Math.min(prefetch, maxPrefetch));
    const limit = (Atomics.load(nextToBegin, 0) + ahead) | 0;
    const succeeded = this.#succeeded;
    this.#options.post({ type: "report", succeeded, finished: this.#finished, outcomes: this.#outcomes, limit });
    this.#succeeded = [];
    this.#finished = [];
    this.#outcomes = [];
  }

  readonly #sendProgress = (task: number, json: string): Promise<void> => {
    if (!this.#running.has(task)) return Promise.resolve();
    const serial = ++this.#progressSerial;
    const waits = this.#progressWaits.get(task) ?? [];
    this.#progressWaits.set(task, waits);
    this.#options.post({ type: "progress", task, json, serial });
    return new Promise((resolve) => waits.push({ serial, resolve }));
  };

  #onStored(task: number, serial: number): void {
    const waits = this.#progressWaits.get(task) ?? [];
    const later = waits.findIndex((wait) => wait.serial > serial);
    for (const wait of waits.splice(0, later < 0 ? waits.length : later)) wait.resolve();
    if (waits.length === 0) this.#progressWaits.delete(task);
  }
}
