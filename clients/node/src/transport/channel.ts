/** What the socket and the HTTP API have in common. */

import { Refused, RetrydError, Unavailable } from "../errors.js";
import type { Reply } from "../protocol.js";

/**
 * Requests that take effect in the order that they were sent, on one connection that is opened when needed.
 * Those of one turn of the event loop go out together. An idle channel does not keep the process alive.
 */
export interface Channel {
  /** `fields` are JSON members with no braces. It tries once, and tells `pending` later how that went. */
  send(request: string, fields: string, pending: Pending): void;
  /** Has a waiting `lease` answered now, if the transport can do that without losing a task. */
  endPoll(): void;
  /** Drops the connection and rejects what is unanswered. A later `send` connects again. */
  close(): void;
}

export interface Transport {
  readonly peer: Peer;
  /** How long one `lease` should wait. */
  readonly leasePollMs: number;
  /** The channel takes the daemon to be away once it has owed a reply for `silenceMs`; with 0, never. */
  channel(silenceMs: number): Channel;
  /** Sends `events` on a connection of its own, and gives what comes back, starting with the reply. */
  events(signal: AbortSignal): AsyncIterable<string>;
}

/** Takes the answer to a request. A worker sends too many requests to make a promise for each. */
export interface Pending {
  /** `text` is the reply as it came, unless it was part of a batch. */
  resolve(reply: unknown, text?: string): void;
  reject(error: RetrydError): void;
}

export function ask<T>(channel: Channel, request: string, fields: string): Promise<T> {
  return new Promise((resolve, reject) => channel.send(request, fields, { resolve, reject }));
}

export function requestJson(request: string, fields: string): string {
  return `{"request":"${request}"${fields && ","}${fields}}`;
}

/** Tells retryd's replies from those of anything else at its address, for all connections of a transport. */
export class Peer {
  #hasAnswered = false;

  get hasAnswered(): boolean {
    return this.#hasAnswered;
  }

  /** Gives nothing if the text did not come from retryd. */
  parse(text: string): Reply | undefined {
    try {
      // This is the whole reply to each `finish`, of which a worker gets very many.
      const reply: Reply = text === '{"ok":true}' ? { ok: true } : (JSON.parse(text) as Reply);
      if (reply.ok !== true && (reply.ok !== false || typeof reply.error.code !== "string")) return undefined;
      this.#hasAnswered = true;
      return reply;
    } catch {
      return undefined;
    }
  }

  /** The error for a reply that is not retryd's. The address may be wrong, unless the daemon has answered there. */
  foreignReply(message: string): RetrydError {
    return this.#hasAnswered ? new Unavailable(message, true) : new RetrydError(message);
  }
}

export function settle(pending: Pending, reply: Reply, text?: string): void {
  if (reply.ok) pending.resolve(reply, text);
  else pending.reject(new Refused(reply.error));
}

export function closedError(): RetrydError {
  return new RetrydError("the connection was closed before the daemon answered");
}

/** Cuts a stream of text into lines, in time that grows only with its length. */
export class LineSplitter {
  #partial = "";

  push(chunk: string): string[] {
    const lines = chunk.split("\n");
    lines[0] = this.#partial + lines[0];
    this.#partial = lines.pop() ?? "";
    return lines;
  }
}
