/** A worker's connections to the daemon, and what it does when a request fails. */

import { isShortage, isUnknownLease, Refused } from "../errors.js";
import type { Lease } from "../protocol.js";
import { asUnavailable, Backoff, SILENCE_MS } from "../resend.js";
import { ask, type Channel, type Pending } from "../transport/channel.js";
import { transportFor } from "../transport/index.js";
import type { ThreadData } from "./messages.js";

/** Refusals that pass by themselves, beside shortages and those that say that the daemon is away. */
const PASSING = ["disk_full", "internal"];

/**
 * A `lease` has a connection of its own, since any other request would end its wait. Heartbeats have one too, so that
 * a large `finish` that is held up lets no lease run out.
 */
type Line = "poll" | "requests" | "heartbeats";

export interface Leased {
  leases: Lease[];
  text: string;
}

export class DaemonLink {
  readonly #channels: Record<Line, Channel>;
  readonly #pollMs: number;
  readonly #leaseFields: string;
  readonly #backoff = new Backoff();
  #hasConnected = false;
  /** Where the present outage was first seen, and what has been logged about it. */
  #outage: { line: Line; logged: Set<string> } | undefined;

  constructor(
    private readonly data: ThreadData,
    private readonly log: (message: string) => void,
    private readonly onFatal: (error: Error) => void,
  ) {
    const transport = transportFor(data.address);
    this.#pollMs = transport.leasePollMs;
    this.#channels = {
      poll: transport.channel(this.#pollMs + 2 * SILENCE_MS),
      requests: transport.channel(SILENCE_MS),
      heartbeats: transport.channel(SILENCE_MS),
    };
    this.#leaseFields = `"queues":${JSON.stringify(data.queues)},"duration":${data.leaseMs / 1000}`;
  }

  async lease(max: number, mayWait: boolean): Promise<Leased> {
    // At the start and after an outage it does not wait, so that the daemon's answer is logged when it happens.
    const wait = mayWait && this.#hasConnected && !this.#outage ? this.#pollMs / 1000 : 0;
    const fields = `${this.#leaseFields},"wait":${wait},"max":${max}`;
    const leased = await new Promise<Leased>((resolve, reject) => {
      const onReply = (reply: Leased, text = JSON.stringify(reply)): void => resolve({ leases: reply.leases, text });
      this.#channels.poll.send("lease", fields, { resolve: onReply, reject });
    });
    this.onAnswer("poll");
    return leased;
  }

  endPoll(): void {
    this.#channels.poll.endPoll();
  }

  async heartbeat(fields: string): Promise<{ cancelled?: boolean }> {
    try {
      const reply = await ask<{ cancelled?: boolean }>(this.#channels.heartbeats, "heartbeat", fields);
      this.onAnswer("heartbeats");
      return reply;
    } catch (error) {
      if (isUnknownLease(error)) this.onAnswer("heartbeats");
      throw error;
    }
  }

  /** Sends a `finish`, a `finish_all` or a `release` once. `pending` calls `onAnswer` or `recover`. */
  send(request: string, fields: string, pending: Pending): void {
    this.#channels.requests.send(request, fields, pending);
  }

  /** Says, after a pause, that the request should be sent again; or at once that the worker has to stop. */
  async recover(line: Line, error: unknown): Promise<boolean> {
    const willPass = error instanceof Refused && (isShortage(error) || PASSING.includes(error.code));
    if (!willPass && !asUnavailable(error)) {
      this.onFatal(error as Error);
      return false;
    }
    const { message } = error as Error;
    const { logged } = (this.#outage ??= { line, logged: new Set() });
    // Until the daemon has answered once, a new message may show what is set up wrongly.
    if (logged.size === 0 || (!this.#hasConnected && !logged.has(message))) {
      logged.add(message);
      this.log(`${message}; the worker keeps trying`);
    }
    await this.#backoff.pause();
    return true;
  }

  onAnswer(line: Line): void {
    if (!this.#hasConnected) {
      this.#hasConnected = true;
      this.#outage = undefined;
      this.log(`working on ${this.data.queues.join(", ")} (${this.data.concurrency} at once)`);
    }
    // One kind of request can fail while the others pass, so an outage ends where it began. Heartbeats are the
    // exception, since none is sent again once its lease is lost.
    if (this.#outage?.line === line || this.#outage?.line === "heartbeats") {
      this.#outage = undefined;
      this.log("the daemon answers again");
    }
  }
}
