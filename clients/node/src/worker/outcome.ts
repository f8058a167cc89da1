/** Turns what a handler returned or threw into the fields of a `finish`. Nothing here throws. */

import { inspect, types } from "node:util";

import { Later, Stop } from "../errors.js";
import { encodeWithin } from "../json.js";

/** The daemon keeps this many characters from each end of a message. */
const MESSAGE_END = 2048;
const MAX_CAUSES = 5;
/** The daemon's limit on a duration. */
const MAX_SECONDS = 100 * 365 * 86_400;

function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

/** A subclass that sets no `name` inherits its parent's, so the class says more. */
function className(error: Error): string {
  const own = error.constructor?.name;
  const isInherited = error instanceof Stop ? error.name === "Stop" : error.name === "Error";
  const name = String((isInherited && own) || error.name || own);
  return name.replace(/[^\w.:/$-]/g, "_").slice(0, 128);
}

/** An error's other properties are left out, since those of HTTP clients and drivers often hold credentials. */
function stackOf(thrown: unknown, causes = MAX_CAUSES): string {
  if (!isError(thrown)) return `a value that is not an Error was thrown: ${inspect(thrown)}`;
  const stack = String(thrown.stack ?? "");
  const text = stack && stack.includes(thrown.message) ? stack : `${thrown.name}: ${thrown.message}\n${stack}`;
  const cause: unknown = thrown instanceof AggregateError ? thrown.errors[0] : thrown.cause;
  return cause === undefined || causes === 0 ? text : `${text}\nCaused by: ${stackOf(cause, causes - 1)}`;
}

export function describeThrown(thrown: unknown): { name: string; stack: string } {
  try {
    return { name: isError(thrown) ? className(thrown) : "Error", stack: stackOf(thrown) };
  } catch {
    return { name: "Error", stack: "a value was thrown that cannot be read" };
  }
}

export function failure(name: string, message: string): string {
  const isLong = message.length > 2 * MESSAGE_END;
  const kept = isLong ? `${message.slice(0, MESSAGE_END)}…${message.slice(1 - MESSAGE_END)}` : message;
  return `"outcome":"error:${name}","message":${JSON.stringify(kept.toWellFormed())}`;
}

/** The work is done, so the job must not run again. */
export function resultNotSent(why: string): string {
  return `${failure("ResultNotSent", `the task ran to its end, but its result was not sent: ${why}`)},"stop":true`;
}

export interface Outcome {
  fields: string;
  /** If the attempt failed, and not by its own wish to be run later. */
  failure?: { error: unknown };
}

/** The fields of a success with no result. */
export const PLAIN_OK = '"outcome":"ok"';

export function returned(result: unknown): Outcome {
  if (result === undefined) return { fields: PLAIN_OK };
  try {
    return { fields: `"outcome":"ok","result":${encodeWithin(result, "result", 1024)}` };
  } catch (error) {
    return { fields: resultNotSent(describeThrown(error).stack), failure: { error } };
  }
}

export function threw(error: unknown): Outcome {
  const { name, stack } = describeThrown(error);
  // Unlike instanceof, this check is safe on any value, such as a revoked proxy.
  if (types.isNativeError(error) && error instanceof Later) {
    const delay = Math.min(error.delayMs / 1000, MAX_SECONDS);
    return { fields: `${failure("Later", String(error.message))},"retry_after":${delay},"count":false` };
  }
  const stop = types.isNativeError(error) && error instanceof Stop ? ',"stop":true' : "";
  return { fields: failure(name, stack) + stop, failure: { error } };
}

/** What is sent in place of a `finish` that the daemon refuses. A task that failed is still judged by its policy. */
export function substitute(refused: string, why: string): string {
  if (refused.startsWith(PLAIN_OK)) return resultNotSent(why);
  return `"outcome":"error:ReportRefused","message":${JSON.stringify(`the task failed, and ${why}`)}`;
}
