/** A job's options, and how they become the daemon's fields. */

import { type Duration, seconds } from "./duration.js";
import type { Job } from "./job.js";
import { encode } from "./json.js";

/** A job, its id, or an earlier job of the same `submitAll`: its draft, or its place from 0. */
export type JobReference = Job | number | Draft | { index: number };

export interface JobOptions {
  /** `default` unless set. */
  queue?: string;
  /** The job's `name` in lists and filters. For a task it is the task's name unless set. */
  label?: string;
  /** The earliest start, from now. */
  delay?: Duration;
  /** The earliest start, as a date or in RFC 3339. */
  at?: Date | string;
  /** Among a queue's due jobs, the higher starts first. */
  priority?: number;
  /** The limit on one attempt. */
  timeout?: Duration;
  maxAttempts?: number;
  /** A retry policy of the daemon's config. */
  policy?: string;
  /** Policy keys for this job alone, spelled as in the config, such as `{ backoff: "linear", sleep: "10s" }`. */
  retry?: Record<string, unknown>;
  /** A key that only one unfinished job of the queue can hold. */
  unique?: string;
  uniqueUntil?: "finished" | "started";
  uniqueFor?: Duration;
  onDuplicate?: "keep" | "replace";
  /** Jobs that share this key run one at a time, in order. */
  order?: string;
  /** Jobs that must succeed first. */
  after?: readonly JobReference[];
  /** Jobs that must end first, however they do. */
  afterAny?: readonly JobReference[];
  /** Whom the job is for. */
  tenant?: string;
  /** What the job depends on. */
  target?: string;
  /** Up to 4 KiB of JSON that the handler and `show` get back. */
  meta?: Record<string, unknown>;
  /** A template to queue if it fails or expires. */
  onFailure?: string;
  /** A template to queue if it succeeds. */
  onSuccess?: string;
}

export interface TokenOption {
  /** An idempotency token: the same submit with the same token within 10 minutes queues nothing new. */
  token?: string;
}

export type SubmitOptions = JobOptions & TokenOption;

/** The request of an HTTP call that the daemon makes. */
export interface HttpCall {
  url: string;
  /** POST with a body and GET without, unless set. */
  method?: string;
  headers?: Record<string, string | string[] | { secret: string } | null>;
  /** Text, bytes, or an object or array that is sent as JSON. */
  body?: string | Uint8Array | object;
  /** The name of the secret that signs the call. */
  sign?: string;
}

const FIELDS = new Map<string, string>(
  Object.entries({
    queue: "queue",
    label: "name",
    delay: "delay",
    at: "at",
    priority: "priority",
    timeout: "timeout",
    policy: "policy",
    unique: "unique",
    uniqueUntil: "unique_until",
    uniqueFor: "unique_for",
    onDuplicate: "on_duplicate",
    order: "order",
    after: "after",
    afterAny: "after_any",
    tenant: "tenant",
    target: "target",
    meta: "meta",
    onFailure: "on_failure",
    onSuccess: "on_success",
  } satisfies Record<Exclude<keyof JobOptions, "maxAttempts" | "retry">, string>),
);
const RETRY_DURATIONS = ["sleep", "initial_interval", "max_interval", "initial_wait", "max_total_wait"];

/** An option that is `undefined` leaves the default as it is. A start that is given replaces either kind. */
export function withDefaults(defaults: JobOptions, options: JobOptions): JobOptions {
  const merged: Record<string, unknown> = { ...defaults };
  if (options.at !== undefined || options.delay !== undefined) merged.at = merged.delay = undefined;
  if (options.retry?.max_attempts !== undefined) merged.maxAttempts = undefined;
  for (const [key, value] of Object.entries(options)) if (value !== undefined) merged[key] = value;
  if (defaults.retry && options.retry) merged.retry = { ...defaults.retry, ...options.retry };
  return merged;
}

function reference(job: JobReference, earlier: Map<Draft, number> | undefined): unknown {
  if (!(job instanceof Draft)) return typeof job === "object" && job !== null && "id" in job ? job.id : job;
  const index = earlier?.get(job);
  if (index === undefined) throw new TypeError("a draft in after must stand earlier in the same submitAll");
  return { index };
}

function fieldValue(key: string, value: unknown, earlier: Map<Draft, number> | undefined): unknown {
  switch (key) {
    case "delay":
    case "timeout":
    case "uniqueFor":
      return seconds(value as Duration, key);
    case "at":
      if (typeof value === "string") return value;
      if (value instanceof Date && !Number.isNaN(value.getTime())) return value.toISOString();
      throw new TypeError("at must be a valid Date, or a time in RFC 3339");
    case "after":
    case "afterAny":
      if (!Array.isArray(value)) throw new TypeError(`${key} must be an array of jobs`);
      return value.map((job: JobReference) => reference(job, earlier));
    default:
      return value;
  }
}

function retryKeys({ retry, maxAttempts }: JobOptions): Record<string, unknown> {
  const keys = { ...retry, max_attempts: maxAttempts ?? retry?.max_attempts } as Record<string, unknown>;
  for (const key of RETRY_DURATIONS) {
    const convert = (value: unknown): number => seconds(value as Duration, `retry.${key}`);
    const value = keys[key];
    if (value !== undefined) keys[key] = Array.isArray(value) ? value.map(convert) : convert(value);
  }
  return keys;
}

/** The options as JSON members, each with a comma before it. `earlier` has the places of a batch's drafts. */
export function optionFields(options: JobOptions, earlier?: Map<Draft, number>): string {
  let fields = "";
  for (const [key, value] of Object.entries(options)) {
    if (value === undefined || key === "retry" || key === "maxAttempts") continue;
    const field = FIELDS.get(key);
    if (key === "token") throw new TypeError("a token stands for one submit; give it to submit or submitAll");
    if (!field) throw new TypeError(`'${key}' is not an option of a job`);
    fields += `,"${field}":${encode(fieldValue(key, value, earlier), key)}`;
  }
  if (options.retry || options.maxAttempts !== undefined) fields += `,"retry":${encode(retryKeys(options), "retry")}`;
  return fields;
}

/** A job that is ready for `app.submitAll`, and has not been sent. */
export class Draft<R = unknown> {
  /** Carries the type of the result, and has no value. */
  declare readonly resultType?: R;
  readonly #operation: string;
  readonly #options: JobOptions;

  /** @internal */
  constructor(operation: string, options: JobOptions) {
    this.#operation = operation;
    this.#options = options;
  }

  /** @internal */
  json(earlier?: Map<Draft, number>): string {
    return `{${this.#operation}${optionFields(this.#options, earlier)}}`;
  }
}
