// What the user has chosen. It lives in the address, so a reload or a link gives the same view.

/** An empty setting is chosen from the data. */
const DEFAULTS = {
  field: "",
  /** Empty follows the run. */
  step: "",
  view: "all",
  part: "magnitude",
  /** The axis that holds a vector's components, or "none". */
  vector: "",
  /** An index on that axis, "magnitude", or "family" for the magnitude over sibling fields. */
  component: "",
  at: "",
  zoom: "1",
  centre: "",
  aspect: "",
  swap: "",
  map: "",
  scale: "",
  /** The two ends of the scale, or "full" for the extremes of each frame. */
  range: "",
  render: "volume",
  level: "",
  curve: "",
  cutaway: "",
  orbit: "",
  detail: "128",
  theme: "",
};

/** @typedef {typeof DEFAULTS} Settings */
/** @typedef {keyof Settings} Name */

/** What only makes sense for one field, and for fields of one shape. @type {Name[]} */
const OF_FIELD = ["part", "vector", "component", "range", "level", "curve"];
/** @type {Name[]} */
const OF_SHAPE = ["at", "zoom", "centre", "aspect"];
const NAMES = /** @type {Name[]} */ (Object.keys(DEFAULTS));

export const settings = { ...DEFAULTS };
/** @type {((names: Name[]) => void)[]} */
const listeners = [];
let saving = 0;

/** @param {(names: Name[]) => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

/** @param {Partial<Settings>} changes */
export function change(changes) {
  const names = NAMES.filter((name) => (changes[name] ?? settings[name]) !== settings[name]);
  if (names.length === 0) return;
  Object.assign(settings, changes);
  // Browsers limit how often the address may change.
  saving ||= setTimeout(save, 200);
  for (const listener of listeners) listener(names);
}

/** @param {string} field @param {boolean} hasSameShape @param {Partial<Settings>} more */
export function open(field, hasSameShape, more = {}) {
  if (field === settings.field) return change(more);
  const stale = hasSameShape ? OF_FIELD : [...OF_FIELD, ...OF_SHAPE];
  change({ ...Object.fromEntries(stale.map((name) => [name, DEFAULTS[name]])), field, ...more });
}

/**
 * A setting that is a list of numbers; `fallback` if it is not as many finite ones.
 * @param {Name} name @param {number[]} fallback
 */
export function numbers(name, fallback) {
  const given = settings[name].split(",").map(parseFloat);
  return given.length === fallback.length && given.every(Number.isFinite) ? given : fallback;
}

/** @param {number[]} values @param {number} digits */
export const listOf = (values, digits) => values.map((value) => Number(value.toPrecision(digits))).join();

function save() {
  saving = 0;
  const pairs = NAMES.filter((name) => settings[name] !== DEFAULTS[name]).map((name) => [name, settings[name]]);
  history.replaceState(null, "", `#${String(new URLSearchParams(pairs)).replaceAll("%2C", ",")}`);
}

/** @param {string} address */
function load(address) {
  const given = new URLSearchParams(new URL(address).hash.slice(1));
  change(Object.fromEntries(NAMES.map((name) => [name, given.get(name) ?? DEFAULTS[name]])));
}

load(location.href);
// By the time of the event, `save` may have written over the address.
addEventListener("hashchange", (event) => load(event.newURL));
