/** The thread that talks to the daemon for a worker. messages.ts says how the two threads share tasks. */

import { type MessagePort, parentPort, workerData } from "node:worker_threads";

import { Refused } from "../errors.js";
import { HeldLeases, MAX_LEASES } from "./held.js";
import { DaemonLink, type Leased } from "./link.js";
import type { FromThread, ThreadData, ToThread } from "./messages.js";

/** How often leases are looked at while there are any. A task that sits out a whole tick goes back to its queue. */
const TICK_MS = 100;
/** No more is leased while the daemon has yet to take this many finishes. */
const MAX_ENDING = 4000;
/** After a reply with this many tasks, two requests go at once, so that the daemon and this thread both have work. */
const LARGE_REPLY = 500;

class Supplier {
  readonly #link: DaemonLink;
  readonly #held: HeldLeases;
  /** How many tasks have been handed over, now and at the last tick. */
  #handed = 0;
  #handedAtTick = 0;
  #limit = 0;
  /** The `lease` requests that are on their way, and how many tasks they ask for in all. */
  #requests = 0;
  #asked = 0;
  #hasBacklog = false;
  #hasFailed = false;
  #ticker: NodeJS.Timeout | undefined;

  constructor(
    private readonly port: MessagePort,
    private readonly data: ThreadData,
  ) {
    const log = (message: string): void => this.#post({ type: "log", message });
    this.#link = new DaemonLink(data, log, (error) => this.#fail(error));
    this.#held = new HeldLeases(this.#link, data.leaseMs, this.#post, () => this.#advance());
  }

  receive(message: ToThread): void {
    if (message.type === "drain") return this.#drain();
    if (message.type === "progress") return this.#held.setProgress(message.task, message.json, message.serial);
    const { succeeded, finished, outcomes, limit } = message;
    this.#held.succeed(succeeded);
    for (let at = 0; at < finished.length; at++) this.#held.finish(finished[at]!, outcomes[at]!);
    this.#limit = limit;
    this.#advance();
  }

  readonly #post = (message: FromThread): void => this.port.postMessage(message);

  /** Leases more if there is room, or ends the thread if it has drained. */
  #advance(): void {
    if (this.#held.isDraining) {
      // In a thread, this ends only the thread.
      if (this.#requests === 0 && this.#held.size === 0) process.exit();
      return;
    }
    while (this.#requests < (this.#hasBacklog ? 2 : 1) && this.#held.ending < MAX_ENDING) {
      const room = (this.#limit - this.#handed - this.#asked) | 0;
      if (room < (this.#requests === 0 ? 1 : LARGE_REPLY)) return;
      void this.#lease(Math.min(room, MAX_LEASES));
    }
  }

  async #lease(max: number): Promise<void> {
    this.#requests++;
    this.#asked += max;
    try {
      const leased = await this.#link.lease(max, !this.#hasBacklog);
      this.#hasBacklog = leased.leases.length >= LARGE_REPLY;
      if (leased.leases.length > 0) this.#take(leased);
    } catch (error) {
      this.#hasBacklog = false;
      if (!this.#held.isDraining) await this.#link.recover("poll", error);
    }
    this.#requests--;
    this.#asked -= max;
    this.#advance();
  }

  #take({ leases, text }: Leased): void {
    const first = this.#handed;
    this.#handed = (first + leases.length) | 0;
    if (!this.#held.isDraining) this.#post({ type: "tasks", first, reply: text });
    this.#held.add(first, leases);
    this.#ticker ??= setInterval(() => this.#tick(), TICK_MS);
    if (this.#held.isDraining) this.#takeBack();
  }

  #tick(): void {
    const isOverdue = ((this.#handedAtTick - Atomics.load(this.data.nextToBegin, 0)) | 0) > 0;
    if (isOverdue) this.#takeBack();
    this.#handedAtTick = this.#handed;
    this.#held.renew();
    if (this.#held.size === 0) {
      clearInterval(this.#ticker);
      this.#ticker = undefined;
    }
  }

  /** Releases the tasks that have not begun, and leases no more until the other thread asks again. */
  #takeBack(): void {
    const first = Atomics.exchange(this.data.nextToBegin, 0, this.#handed);
    for (let task = first; task !== this.#handed; task = (task + 1) | 0) this.#held.release(task);
    this.#limit = this.#handed;
    this.#post({ type: "tookBack" });
  }

  #drain(): void {
    if (this.#held.isDraining) return;
    this.#held.isDraining = true;
    this.#link.endPoll();
    this.#takeBack();
    this.#advance();
  }

  #fail(error: Error): void {
    if (this.#hasFailed) return;
    this.#hasFailed = true;
    const message = `the worker cannot go on: ${error.message}`;
    // `work` rejects only once the handlers have ended, and their errors would hide the cause until then.
    if (this.#held.size > 0) this.#post({ type: "log", message });
    const refusal = error instanceof Refused ? { code: error.code, message } : undefined;
    this.#post({ type: "failed", message, refusal });
    this.#drain();
  }
}

if (parentPort) {
  const supplier = new Supplier(parentPort, workerData as ThreadData);
  parentPort.on("message", (message: ToThread) => supplier.receive(message));
}
