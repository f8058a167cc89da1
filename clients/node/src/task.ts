import type { App } from "./app.js";
import type { Job } from "./job.js";
import { encode } from "./json.js";
import { Draft, type JobOptions, optionFields, type SubmitOptions, withDefaults } from "./options.js";

/** A kind of task, which takes an `A` and returns an `R`. */
export class Task<A, R> {
  readonly name: string;
  readonly #app: App;
  readonly #defaults: JobOptions;
  /** What every job of this task starts with, and what it ends with if it has no options of its own. */
  readonly #start: string;
  readonly #defaultFields: string;

  /** @internal */
  constructor(app: App, name: string, defaults: JobOptions) {
    if (typeof name !== "string" || name === "") throw new TypeError("a task needs a name");
    this.name = name;
    this.#app = app;
    this.#defaults = withDefaults({ label: name }, defaults);
    this.#start = `"task":{"task":${encode(name, "the task's name")}`;
    this.#defaultFields = optionFields(this.#defaults);
  }

  /** Queues a job, and answers once it is on the daemon's disk. */
  async submit(args: A, options?: SubmitOptions): Promise<Job<R>> {
    if (!options) return this.#app.submitJson(this.prepare(args).json(), undefined);
    const { token, ...rest } = options;
    return this.#app.submitJson(this.prepare(args, rest).json(), token);
  }

  /** Makes a draft for `app.submitAll`, and sends nothing. */
  prepare(args: A, options?: JobOptions): Draft<R> {
    if (!options) return new Draft(this.#operation(args) + this.#defaultFields, {});
    return new Draft(this.#operation(args), withDefaults(this.#defaults, options));
  }

  /** A job of this task, by its id. */
  job(id: number): Job<R> {
    return this.#app.job(id);
  }

  #operation(args: A): string {
    return args === undefined ? `${this.#start}}` : `${this.#start},"args":${encode(args, "args")}}`;
  }
}
