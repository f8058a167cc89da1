/**
 * What the two threads of a worker tell each other.
 *
 * The application's thread runs handlers. A second thread talks to the daemon, so that leases are kept alive and
 * results are sent even while a handler blocks the event loop.
 *
 * Tasks are numbered in the order that they are handed over, and begun in that order. Messages name a task by its
 * number. One shared integer holds the number of the next to begin. The application's thread claims a task by moving it
 * on by one. The other takes back all that have not begun by moving it to the end. Both moves are atomic, so no task is
 * both run and released. The numbers wrap around at 32 bits.
 */

import type { Address } from "../address.js";
import type { Refusal } from "../protocol.js";

export interface ThreadData {
  address: Address;
  queues: string[];
  concurrency: number;
  leaseMs: number;
  nextToBegin: Int32Array;
}

export type ToThread =
  /**
   * `succeeded` has the tasks that returned nothing. For each of `finished`, `outcomes` has the fields of a `finish`.
   * Tasks may be leased up to the number `limit`.
   */
  | { type: "report"; succeeded: number[]; finished: number[]; outcomes: string[]; limit: number }
  | { type: "progress"; task: number; json: string; serial: number }
  | { type: "drain" };

export type FromThread =
  /** `reply` is the daemon's own text, since parsing it again costs a fraction of copying its objects. */
  | { type: "tasks"; first: number; reply: string }
  | { type: "tookBack" }
  /** The task's progress up to `serial` needs no more waiting for. */
  | { type: "stored"; task: number; serial: number }
  | { type: "cancelled"; task: number }
  | { type: "lost"; task: number; why: string }
  /** A drain gave up on an outcome while the daemon was away, so `work` rejects at its end. */
  | { type: "dropped" }
  | { type: "log"; message: string }
  /** The thread drains, and `work` then rejects. */
  | { type: "failed"; message: string; refusal: Refusal | undefined };
