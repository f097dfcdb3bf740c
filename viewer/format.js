// Numbers, shapes and durations as people read them, and the ticks of an axis.

/** Whether a number reads well without an exponent. @param {number} size @param {number} digits */
const suitsPlain = (size, digits) => size === 0 || (size >= 1e-3 && size < 10 ** Math.max(digits, 5));

/** @param {number | null} value @param {number} digits */
export function number(value, digits = 4, mayBePlain = true) {
  if (value === null) return "–";
  const size = Math.abs(value);
  const isPlain = size === 0 || (mayBePlain && suitsPlain(size, digits));
  const text = isPlain
    ? String(Number(value.toPrecision(Math.max(digits, size >= 1 ? String(Math.round(size)).length : 1))))
    : value.toExponential(digits - 1);
  return text.replace(/\.?0*e\+?/, "e").replaceAll("-", "−");
}

/**
 * The digits that tell apart values `step` apart, up to the size of `value`.
 * @param {number} value @param {number} step
 */
export function digitsFor(value, step) {
  const digits = Math.floor(Math.log10(Math.abs(value))) - Math.floor(Math.log10(Math.abs(step))) + 1;
  return Number.isFinite(digits) ? Math.min(Math.max(digits, 1), 17) : 1;
}

/** @param {number} count */
export const whole = (count) => count.toLocaleString("en");

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number[]} lengths */
export const shape = (lengths) => lengths.join(" × ") || "scalar";

/** @param {string} text @param {string | null} units */
export const withUnits = (text, units) => (units ? `${text} ${units}` : text);

/** @param {(string | false | null | undefined)[]} parts */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${number(seconds / 3600, 2)} h`;
}

/** @typedef {{value: number, text: string}} Tick */

/**
 * About `count` round values from `low` to `high`.
 * @param {number} low @param {number} high @param {number} count @param {boolean} areWhole
 * @returns {Tick[]}
 */
export function ticks(low, high, count, areWhole = false) {
  const rough = Math.max((high / 2 - low / 2) / (Math.max(count, 2.5) / 2), areWhole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((multiple) => multiple * power >= rough * 0.8) ?? 10);
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  if (!(length >= 0 && length < 100)) return [];
  const digits = digitsFor(Math.max(-low, high), step);
  return labelled(
    Array.from({ length }, (_, at) => (first + at) * step),
    digits,
  );
}

/** The ticks of one axis all have an exponent, or none has. @param {number[]} values @param {number} digits */
function labelled(values, digits) {
  const arePlain = values.every((value) => suitsPlain(Math.abs(value), digits));
  return values.map((value) => ({ value, text: number(value, digits, arePlain) }));
}

/**
 * Powers of ten, if the range holds a few.
 * @param {number} low @param {number} high @param {number} count @returns {Tick[]}
 */
export function logTicks(low, high, count) {
  if (high / low < 30) return ticks(low, high, count);
  const powers = ticks(Math.log10(low), Math.log10(high), count, true).map(({ value }) => 10 ** value);
  return labelled(powers, 1);
}
