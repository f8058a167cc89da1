import { randomUUID } from "node:crypto";

import { type Address, type AddressOptions, resolveAddress } from "./address.js";
import { subscribe } from "./events.js";
import { encode } from "./json.js";
import type { DaemonEvent, JobInfo } from "./protocol.js";
import { Resender, SILENCE_MS } from "./resend.js";
import type { Channel, Transport } from "./transport/channel.js";
import { transportFor } from "./transport/index.js";
import { type WaitRequest, Waits } from "./waits.js";

/** Where an app's jobs go: to a daemon, or in a unit test to memory. `fields` are JSON members with no braces. */
export interface Backend {
  /** Where a worker connects. */
  readonly address: Address;
  submit<T>(fields: string, token: string | undefined): Promise<T>;
  /** A request that is answered promptly and is safe to repeat. */
  call<T>(request: "show" | "cancel", fields: string): Promise<T>;
  /** Any request. */
  request<T>(request: string, fields: string): Promise<T>;
  wait(request: WaitRequest): Promise<JobInfo>;
  events(signal: AbortSignal | undefined): AsyncGenerator<DaemonEvent, void>;
  close(): Promise<void>;
}

const BLOCKING = new Set(["wait", "lease", "follow"]);
const READS = new Set(
  "show wait list count logs follow status failures policies schedules secrets tries metrics check_config".split(" "),
);

export class DaemonBackend implements Backend {
  readonly #address: Address;
  readonly #transport: Transport;
  readonly #resender: Resender;
  readonly #prompt: Channel;
  /** For requests that may take long, such as `compact`, and must not hold up submits. */
  readonly #slow: Channel;
  readonly #waits: Waits;
  readonly #subscriptions = new Set<AbortController>();
  /** Tokens whose last submit has been answered. They are used again, since the daemon remembers only so many. */
  readonly #freeTokens: string[] = [];
  #sequence = 0;
  #calls = 0;
  #onIdle: (() => void)[] = [];

  constructor(options: AddressOptions, patienceMs: number) {
    this.#address = resolveAddress(options);
    this.#transport = transportFor(this.#address);
    this.#resender = new Resender(patienceMs);
    this.#prompt = this.#transport.channel(SILENCE_MS);
    this.#slow = this.#transport.channel(0);
    this.#waits = new Waits(this.#transport, this.#resender);
  }

  get address(): Address {
    return this.#address;
  }

  async submit<T>(fields: string, token: string | undefined): Promise<T> {
    if (token !== undefined) return this.call("submit", `${fields},"token":${encode(token, "token")}`);
    const own = this.#freeTokens.pop() ?? randomUUID();
    const reply = await this.call<T>("submit", `${fields},"token":"${own}","sequence":${++this.#sequence}`);
    this.#freeTokens.push(own);
    return reply;
  }

  call<T>(request: string, fields: string): Promise<T> {
    return this.#counted(this.#resender.call(this.#prompt, request, fields));
  }

  async request<T>(request: string, fields: string): Promise<T> {
    const options = { once: !READS.has(request) };
    if (!BLOCKING.has(request)) return this.#counted(this.#resender.call(this.#slow, request, fields, options));
    const channel = this.#transport.channel(0);
    try {
      return await this.#resender.call(channel, request, fields, options);
    } finally {
      channel.close();
    }
  }

  wait(request: WaitRequest): Promise<JobInfo> {
    return this.#waits.wait(request);
  }

  async *events(signal: AbortSignal | undefined): AsyncGenerator<DaemonEvent, void> {
    if (signal?.aborted) return;
    const stop = new AbortController();
    const onAbort = (): void => stop.abort();
    signal?.addEventListener("abort", onAbort);
    this.#subscriptions.add(stop);
    try {
      yield* subscribe(this.#transport, this.#resender.patienceMs, stop.signal);
    } finally {
      this.#subscriptions.delete(stop);
      signal?.removeEventListener("abort", onAbort);
    }
  }

  async close(): Promise<void> {
    this.#waits.close();
    for (const stop of this.#subscriptions) stop.abort();
    while (this.#calls > 0) await new Promise<void>((resolve) => this.#onIdle.push(resolve));
    this.#prompt.close();
    this.#slow.close();
  }

  async #counted<T>(call: Promise<T>): Promise<T> {
    this.#calls++;
    try {
      return await call;
    } finally {
      if (--this.#calls === 0) for (const resolve of this.#onIdle.splice(0)) resolve();
    }
  }
}
