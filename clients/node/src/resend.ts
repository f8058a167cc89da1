/** Sends requests again while the daemon is away. */

import { setTimeout as sleep } from "node:timers/promises";

import { Unavailable, Refused } from "./errors.js";
import { ask, type Channel } from "./transport/channel.js";

/** How long the daemon may owe a prompt reply before its connection counts as broken. */
export const SILENCE_MS = 10_000;
/** The daemon remembers a submit's token for 10 minutes. Nothing is sent again near the end of that. */
export const MAX_RESEND_MS = 5 * 60_000;

/** The error as an `Unavailable`, if it says that the daemon is away or takes no more connections for now. */
export function asUnavailable(error: unknown): Unavailable | undefined {
  if (!(error instanceof Refused)) return error instanceof Unavailable ? error : undefined;
  const isAway = error.code === "unavailable" || error.code === "in_doubt" || error.limit === "connections";
  return isAway ? new Unavailable(error.message, error.code === "in_doubt", { cause: error }) : undefined;
}

/** Pauses that grow during an outage. All who pause at once share a timer, and go on in the order that they came. */
export class Backoff {
  #pause: Promise<void> | undefined;
  #nextMs = 0;
  #endedAt = -Infinity;

  pause(): Promise<void> {
    return (this.#pause ??= this.#sleep());
  }

  async #sleep(): Promise<void> {
    const isNewOutage = performance.now() - this.#endedAt > 1000;
    this.#nextMs = isNewOutage ? 20 : Math.min(this.#nextMs * 1.5, 1000);
    await sleep(this.#nextMs * (1 - Math.random() / 2));
    this.#endedAt = performance.now();
    this.#pause = undefined;
  }
}

export interface CallOptions {
  /** Whether the request must not take effect twice. It is then sent again only if it surely had no effect. */
  once?: boolean;
  /** Ends the resending. */
  signal?: AbortSignal;
}

export class Resender {
  readonly #backoff = new Backoff();

  constructor(readonly patienceMs: number) {}

  async call<T>(channel: Channel, request: string, fields: string, options?: CallOptions): Promise<T> {
    // The wall clock also counts the time that the machine is suspended, as the token's life does.
    let deadline = Date.now() + MAX_RESEND_MS;
    let inDoubt = false;
    for (;;) {
      try {
        return await ask<T>(channel, request, fields);
      } catch (error) {
        const away = asUnavailable(error);
        if (!away) throw error;
        inDoubt ||= away.inDoubt;
        deadline = Math.min(deadline, Date.now() + this.patienceMs);
        const mayResend = (): boolean => Date.now() < deadline && !(options?.once && inDoubt);
        if (mayResend()) await this.#backoff.pause();
        options?.signal?.throwIfAborted();
        if (!mayResend()) {
          const effect = inDoubt ? `the ${request} may have taken effect` : `the ${request} had no effect`;
          throw new Unavailable(`${away.message}; ${effect}`, inDoubt, { cause: away.cause });
        }
      }
    }
  }
}
