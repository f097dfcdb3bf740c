// The server's requests, and the types of their answers.

/**
 * @typedef {{name: string | null, units: string | null, origin: number | null, spacing: number | null,
 *   positions: number[] | null, every: number}} Axis `positions` has those of every `every`th cell.
 * @typedef {{edition: string, step: number, label: string, file: string, path: string, shape: number[],
 *   strides: number[], dtype: string, labels: string[], time: number | null, timeUnits: string | null,
 *   units: string | null, axes: Axis[], min: number | null, max: number | null, mean: number | null, nan: number,
 *   inf: number, masked: number}} Frame `edition` changes whenever the values may have.
 * @typedef {{name: string, shape: number[], dtype: string, step: number, time: number | null, reading: string,
 *   labels: string[], skipped: number, late: boolean, age: number, alerted: boolean}} Row A field's last frame.
 * @typedef {Row & {kept: [number, number][], family: string[], frame: Frame | null}} Field
 * @typedef {{field: string | null, step: number | null, index: number[] | null, message: string}} Alert
 * @typedef {{title: string, replay: boolean, writers: number, finished: boolean, fields: number, age: number | null,
 *   history: [number, number], alerts: number, alert: Alert | null, field: Field | null}} State
 * @typedef {{first: number, last: number, min: number | null, max: number | null, mean: number | null,
 *   bad: boolean}} Point The statistics of a run of steps.
 * @typedef {Row & {points: Point[]}} Listed
 * @typedef {{matches: number, rows: Listed[], chosen: Listed | null, alerts: Alert[]}} Listing
 * @typedef {{start: number, count: number, step: number}} Span
 * @typedef {{spans: Span[], offset: number, scale: number, values: Float32Array, words: Uint32Array}} Cut
 *   A cell's value is `values[i] * scale + offset`; `words` are the same bits, which tell one NaN from another.
 * @typedef {{index: number[], value: string, stored: string[] | null}} Probe
 * @typedef {Record<string, string | number | boolean | null>} Query
 */

export const MASKED = 0x7fc00001;
export const MISSING = 0x7fc00002;
/** A tunnel that has died silently never answers. */
const PATIENCE_MS = 15_000;
const TRANSFER_PATIENCE_MS = 300_000;

const token = new URLSearchParams(location.search).get("token") ?? "";

/** The server answered, and said no. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The server did not answer. */
export class Silence extends Error {}

/**
 * @template T
 * @param {string} path @param {Query} query @param {number} patience @param {(response: Response) => Promise<T>} read
 */
async function request(path, query, patience, read) {
  const pairs = Object.entries({ ...query, token }).filter(([, value]) => value !== null);
  const address = `api/${path}?${new URLSearchParams(pairs.map(([name, value]) => [name, String(value)]))}`;
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(patience) });
    if (!response.ok) throw new Refusal(response.status, await response.text());
    return await read(response);
  } catch (error) {
    throw error instanceof Refusal ? error : new Silence(String(error));
  }
}

/**
 * @typedef {{news: number, state: State, fields: Listing, probe: Probe, maps: [string, number[]][]}} Answers
 */

/**
 * @template {keyof Answers} Path
 * @param {Path} path @param {Query} query @returns {Promise<Answers[Path]>}
 */
export function get(path, query = {}) {
  return request(path, query, PATIENCE_MS, (response) => response.json());
}

/** @param {Query} query @returns {Promise<Cut>} */
export function getCut(query) {
  return request("cells", query, TRANSFER_PATIENCE_MS, async (response) => {
    const bytes = await response.arrayBuffer();
    const head = JSON.parse(response.headers.get("h5shim-cells") ?? "");
    return { ...head, values: new Float32Array(bytes), words: new Uint32Array(bytes) };
  });
}
