/** One run of a handler. */

import { Cancelled, RetrydError } from "../errors.js";
import { encodeWithin } from "../json.js";
import type { Lease, Parent } from "../protocol.js";
import { describeThrown, type Outcome, returned, threw } from "./outcome.js";

/** What a handler gets beside its arguments. Its members can be destructured. */
export interface Context {
  /** The job's id, which is the same in every attempt. */
  readonly id: number;
  /** The number of this attempt, from 1. */
  readonly attempt: number;
  readonly queue: string;
  readonly meta: Record<string, unknown>;
  /** What was last reported, by this attempt or an earlier one. */
  readonly progress: unknown;
  /** The jobs of `after` and then those of `afterAny`, with their results. */
  readonly parents: readonly Parent[];
  /** Aborts with `Cancelled` or `LeaseLost`. A worker that drains does not abort it. */
  readonly signal: AbortSignal;
  /** Reports up to 4 KiB of JSON. The promise resolves once that is stored or the attempt is over; it never rejects. */
  readonly setProgress: (progress: unknown) => Promise<void>;
}

export type Handler<A, R> = (args: A, context: Context) => R;
export type Handlers = ReadonlyMap<string, Handler<never, unknown>>;
export type ProgressSink = (task: number, json: string) => Promise<void>;

class UnknownTask extends Error {
  override name = "UnknownTask";
}

/** A result that was left out must not pass for none, or a join would succeed with a wrong answer. */
function guardResult(parent: Parent): void {
  Object.defineProperty(parent, "result", {
    get() {
      throw new RetrydError(`the result of job ${parent.id} did not come with this task; read it with app.job(id)`);
    },
  });
}

/** Most tasks use no signal and no progress, so those are made when they are first asked for. */
export class AttemptContext implements Context {
  readonly id: number;
  readonly attempt: number;
  readonly queue: string;
  readonly meta: Record<string, unknown>;
  readonly parents: readonly Parent[];
  progress: unknown;
  readonly #number: number;
  readonly #sink: ProgressSink;
  #controller: AbortController | undefined;

  constructor(lease: Lease, number: number, sink: ProgressSink) {
    this.id = lease.id;
    this.attempt = lease.attempt;
    this.queue = lease.queue;
    this.meta = lease.meta ?? {};
    this.parents = lease.parents ?? [];
    for (const parent of this.parents) if (parent.result_omitted) guardResult(parent);
    this.progress = lease.progress;
    this.#number = number;
    this.#sink = sink;
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  get setProgress(): (progress: unknown) => Promise<void> {
    return (progress) => {
      const json = encodeWithin(progress, "progress", 4);
      this.progress = progress;
      return this.#sink(this.#number, json);
    };
  }

  abort(reason: Error): void {
    (this.#controller ??= new AbortController()).abort(reason);
  }

  /** Whether an error only passes on the job's cancel. Node's own calls wrap the reason in an `AbortError`. */
  isCancel(error: unknown): boolean {
    const reason: unknown = this.#controller?.signal.reason;
    if (!(reason instanceof Cancelled)) return false;
    return error === reason || describeThrown(error).name === "AbortError";
  }
}

export function taskName({ task }: Lease): unknown {
  return (task as { task?: unknown } | null)?.task;
}

/** Names an attempt in the log. */
export function describeAttempt(id: number, name: unknown, attempt: number): string {
  return `job ${id} (${typeof name === "string" ? JSON.stringify(name.slice(0, 80)) : "no task"}, attempt ${attempt})`;
}

export function describeLease(lease: Lease): string {
  return describeAttempt(lease.id, taskName(lease), lease.attempt);
}

/** Never rejects. */
export async function runTask(handlers: Handlers, task: unknown, context: Context): Promise<Outcome> {
  try {
    const { task: name, args } = (task ?? {}) as { task?: unknown; args?: unknown };
    if (typeof name !== "string") throw new UnknownTask('the task is not of the form {"task": NAME, "args": …}');
    const handler = handlers.get(name);
    if (!handler) throw new UnknownTask(`this worker has no task '${name}'`);
    return returned(await handler(args as never, context));
  } catch (error) {
    return threw(error);
  }
}
