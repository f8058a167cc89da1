/** The leases that a worker holds, each from its arrival until the daemon has taken its `finish` or `release`. */

import { isBadContent, isUnknownLease } from "../errors.js";
import type { Lease } from "../protocol.js";
import type { Pending } from "../transport/channel.js";
import { describeAttempt, taskName } from "./attempt.js";
import type { DaemonLink } from "./link.js";
import type { FromThread } from "./messages.js";
import { PLAIN_OK, substitute } from "./outcome.js";

/** The daemon's limit on the leases of one request. */
export const MAX_LEASES = 1000;
/** Heartbeats also bring the news of a cancel, so they are frequent however long the lease is. */
const HEARTBEAT_MS = 1000;
const ENDED = "its lease had ended";
const STAYED_AWAY = "the daemon stayed away for longer than the lease";

/** It keeps none of the task's arguments, which only the other thread needs. */
interface Held {
  /** The task's number in this worker. */
  readonly task: number;
  readonly id: number;
  readonly name: unknown;
  readonly attempt: number;
  readonly lease: string;
  renewedAt: number;
  isBeating: boolean;
  /** Whether its `finish` or `release` is on its way. */
  isEnding: boolean;
  isLost: boolean;
  /** Whether a heartbeat found it ended while it was ending, which its own `finish` may have caused. */
  isGone: boolean;
  /** The latest progress, while the daemon does not have it. */
  progress: { json: string; serial: number } | undefined;
}

/** A `finish` or `release` on its way. */
interface Ending {
  readonly held: Held;
  readonly request: "finish" | "release";
  readonly outcome: string;
  fields: string;
  isResend: boolean;
  isReplaced: boolean;
}

function leaseField({ lease }: Held): string {
  return `"lease":${JSON.stringify(lease)}`;
}

function endingOf(held: Held, request: Ending["request"], outcome: string): Ending {
  let fields = outcome ? `${leaseField(held)},${outcome}` : leaseField(held);
  if (held.progress) fields += `,"progress":${held.progress.json}`;
  return { held, request, outcome, fields, isResend: false, isReplaced: false };
}

export class HeldLeases {
  readonly #all = new Map<number, Held>();
  /** How many wait for the daemon to take their `finish` or `release`. */
  ending = 0;
  /** Once set, a request is given up when its lease has surely run out, so that a drain has an end. */
  isDraining = false;

  constructor(
    private readonly link: DaemonLink,
    private readonly leaseMs: number,
    private readonly post: (message: FromThread) => void,
    private readonly onEnded: () => void,
  ) {}

  get size(): number {
    return this.#all.size;
  }

  /** The tasks are numbered from `first` on. */
  add(first: number, leases: Lease[]): void {
    const renewedAt = performance.now();
    let task = first;
    for (const lease of leases) {
      this.#all.set(task, {
        task,
        id: lease.id,
        name: taskName(lease),
        attempt: lease.attempt,
        lease: lease.lease,
        renewedAt,
        isBeating: false,
        isEnding: false,
        isLost: false,
        isGone: false,
        progress: undefined,
      });
      task = (task + 1) | 0;
    }
  }

  setProgress(task: number, json: string, serial: number): void {
    const held = this.#all.get(task);
    if (!held || held.isLost) return this.post({ type: "stored", task, serial });
    held.progress = { json, serial };
    if (!held.isBeating) void this.#beat(held);
  }

  /** Sends the heartbeats that are due, also for a lease whose `finish` the daemon has yet to take. */
  renew(): void {
    const now = performance.now();
    const interval = Math.min(HEARTBEAT_MS, this.leaseMs / 4);
    for (const held of this.#all.values()) {
      if (!held.isBeating && !held.isGone && !held.isLost && now - held.renewedAt >= interval) {
        void this.#beat(held);
      }
    }
  }

  /** Finishes tasks that returned nothing, many to a request. */
  succeed(tasks: number[]): void {
    const plain: Held[] = [];
    for (const task of tasks) {
      const held = this.#beginEnding(task);
      if (held?.progress) this.#deliver(endingOf(held, "finish", PLAIN_OK));
      else if (held) plain.push(held);
    }
    for (let at = 0; at < plain.length; at += MAX_LEASES) this.#deliverAll(plain.slice(at, at + MAX_LEASES));
  }

  finish(task: number, outcome: string): void {
    this.#end(task, "finish", outcome);
  }

  release(task: number): void {
    this.#end(task, "release", "");
  }

  #log(part: "progress" | "outcome", held: Held, news: string): void {
    this.post({ type: "log", message: `the ${part} of ${describeAttempt(held.id, held.name, held.attempt)} ${news}` });
  }

  #hasRunOut(held: Held): boolean {
    return performance.now() - held.renewedAt > this.leaseMs;
  }

  #lose(held: Held, why: string): void {
    held.isLost = true;
    this.post({ type: "lost", task: held.task, why });
    this.post({ type: "stored", task: held.task, serial: Infinity });
  }

  async #beat(held: Held): Promise<void> {
    held.isBeating = true;
    do {
      const progress = held.isEnding ? undefined : held.progress;
      try {
        const fields = progress ? `${leaseField(held)},"progress":${progress.json}` : leaseField(held);
        const { cancelled } = await this.link.heartbeat(fields);
        held.renewedAt = performance.now();
        if (cancelled) this.post({ type: "cancelled", task: held.task });
      } catch (error) {
        if (held.isEnding && isUnknownLease(error)) {
          held.isGone = true;
          break;
        }
        if (progress && isBadContent(error)) {
          this.#log("progress", held, `was refused: ${error.message}`);
        } else {
          if (isUnknownLease(error)) this.#lose(held, "the attempt timed out or its lease ran out");
          else if (!(await this.link.recover("heartbeats", error))) this.#lose(held, (error as Error).message);
          else if (this.#hasRunOut(held)) this.#lose(held, STAYED_AWAY);
          continue;
        }
      }
      if (progress) this.post({ type: "stored", task: held.task, serial: progress.serial });
      if (held.progress === progress) held.progress = undefined;
    } while (held.progress && !held.isEnding && !held.isLost);
    held.isBeating = false;
  }

  #beginEnding(task: number): Held | undefined {
    const held = this.#all.get(task);
    if (held) {
      held.isEnding = true;
      this.ending++;
    }
    return held;
  }

  #end(task: number, request: Ending["request"], outcome: string): void {
    const held = this.#beginEnding(task);
    if (held) this.#deliver(endingOf(held, request, outcome));
  }

  /** Sends one `finish_all`. If that fails, each lease gets a `finish` of its own. */
  #deliverAll(all: Held[]): void {
    const pending: Pending = {
      resolve: (reply) => {
        this.link.onAnswer("requests");
        const unknown = new Set((reply as { unknown: string[] }).unknown);
        for (const held of all) {
          this.#forget(held, "finish", unknown.size > 0 && unknown.has(held.lease) ? ENDED : undefined);
        }
      },
      reject: (error) => {
        for (const ending of all.map((held) => endingOf(held, "finish", PLAIN_OK))) {
          // A refusal of the whole, as for its size, says nothing against any one outcome.
          if (isBadContent(error)) this.#deliver(ending);
          else void this.#onNotTaken(ending, error);
        }
      },
    };
    this.link.send("finish_all", `"leases":${JSON.stringify(all.map((held) => held.lease))},${PLAIN_OK}`, pending);
  }

  /** Sends the request until the daemon has it. */
  #deliver(ending: Ending): void {
    const pending: Pending = {
      resolve: () => {
        this.link.onAnswer("requests");
        this.#forget(ending.held, ending.request);
      },
      reject: (error) => void this.#onNotTaken(ending, error),
    };
    this.link.send(ending.request, ending.fields, pending);
  }

  async #onNotTaken(ending: Ending, error: Error): Promise<void> {
    const { held, request } = ending;
    if (isUnknownLease(error)) {
      this.link.onAnswer("requests");
      // That is also the answer if an earlier copy arrived and only its reply was lost.
      const hasArrived = ending.isResend && !held.isLost && !this.#hasRunOut(held);
      return this.#forget(held, request, hasArrived ? undefined : ENDED);
    }
    if (request === "finish" && isBadContent(error) && !ending.isReplaced) {
      const why = `the daemon refused it: ${error.message}`;
      this.#log("outcome", held, `is replaced by an error, since ${why}`);
      ending.fields = `${leaseField(held)},${substitute(ending.outcome, why)}`;
      ending.isReplaced = true;
    } else {
      if (!(await this.link.recover("requests", error))) return this.#forget(held, request, error.message);
      if (this.isDraining && this.#hasRunOut(held)) return this.#forget(held, request, STAYED_AWAY);
      ending.isResend = true;
    }
    this.#deliver(ending);
  }

  /** `why` is the reason for giving up, if the daemon has not taken the request. */
  #forget(held: Held, request: Ending["request"], why?: string): void {
    if (why && request === "finish") {
      this.#log("outcome", held, `was not recorded, since ${why}`);
      if (why === STAYED_AWAY) this.post({ type: "dropped" });
    }
    this.ending--;
    this.#all.delete(held.task);
    this.onEnded();
  }
}
