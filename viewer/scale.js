// The colour scale: which values it spans, and their colours.

import { clamp } from "./dom.js";
import { logTicks, ticks } from "./format.js";
import { numbers, settings } from "./settings.js";

/** @import {Cut, Point} from "./api.js" */
/** @import {Scene} from "./scene.js" */

/** A log scale of values that reach zero spans this many powers of ten. */
const DECADES = 6;
/**
 * A few extreme cells, such as a point source, would leave no colours for the rest. So the automatic range reaches
 * only `HEADROOM` times as far as all but the outermost `OUTLIERS` of the cells, and at least `LEAST_REACH` of the way.
 */
const OUTLIERS = 1e-3;
const HEADROOM = 1.5;
const LEAST_REACH = 1 / 8;

/** The server's colour maps, each as 256 RGBA words. @type {Map<string, Uint32Array<ArrayBuffer>>} */
export const maps = new Map();

/** @param {[string, number[]][]} tables */
export function setMaps(tables) {
  for (const [name, rgb] of tables) {
    const bytes = Uint8Array.from({ length: 1024 }, (_, at) => (at % 4 === 3 ? 255 : rgb[at - (at >> 2)]));
    maps.set(name, new Uint32Array(bytes.buffer));
  }
}

/** Places values from 0 at `low` to 1 at `high`. A log scale takes their absolute values. */
export class Range {
  /** @param {number} low @param {number} high @param {boolean} isLog */
  constructor(low, high, isLog) {
    if (isLog) {
      high = Math.max(Math.abs(low), Math.abs(high)) || 1;
      low = low > 0 && low < high ? low : high / 10 ** DECADES;
    } else if (!(low < high)) {
      const margin = Math.abs(low) / 2 || 1;
      [low, high] = [low - margin, low + margin];
    }
    this.low = low;
    this.high = high;
    this.isLog = isLog;
    // Halves, since the difference of two huge values may overflow.
    this.start = (isLog ? Math.log10(low) : low) / 2;
    this.width = (isLog ? Math.log10(high) : high) / 2 - this.start;
  }

  /** @param {number} value */
  place(value) {
    return ((this.isLog ? Math.log10(Math.abs(value)) : value) / 2 - this.start) / this.width;
  }

  /** @param {number} place */
  value(place) {
    const value = (this.start + place * this.width) * 2;
    return this.isLog ? 10 ** value : value;
  }

  /** @param {number} count */
  ticks(count) {
    return (this.isLog ? logTicks : ticks)(this.low, this.high, count);
  }
}

/**
 * @typedef {{range: Range, kind: string, mode: string, isCut: boolean[], background: number, map: string,
 *   colours: Uint32Array<ArrayBuffer>, key: string}} Scale
 *   `isCut` tells for each end whether values lie beyond it, and `background` is the place of the median.
 *   `key` differs whenever a value's colour may.
 */

/** @type {WeakMap<Cut, number[]>} */
const extremes = new WeakMap();

/** @param {Cut} cut */
function extremesOf(cut) {
  let found = extremes.get(cut);
  if (!found) {
    let [low, high] = [Infinity, -Infinity];
    for (const value of cut.values) {
      if (value < low && value > -Infinity) low = value;
      if (value > high && value < Infinity) high = value;
    }
    extremes.set(cut, (found = low <= high ? [low, high].map((value) => value * cut.scale + cut.offset) : []));
  }
  return found;
}

/** @param {Scene} scene */
function dataRange(scene) {
  if (scene.part === "phase") return [-Math.PI, Math.PI];
  if (scene.hasStats) return [scene.frame.min ?? 0, scene.frame.max ?? 0];
  const seen = [...scene.cuts].flatMap(([purpose, { cut }]) => (purpose === "volume" ? [] : extremesOf(cut)));
  return seen.length > 0 ? [Math.min(...seen), Math.max(...seen)] : [0, 0];
}

/** @type {WeakMap<Cut, number[]>} */
const spreads = new WeakMap();

/**
 * The lowest cell that is no outlier, the median and the highest, of a sample of the frame; empty if it has no values.
 * @param {Scene} scene
 */
function spreadOf(scene) {
  const cut = scene.cut("overview");
  if (!cut) return [];
  let found = spreads.get(cut);
  if (!found) {
    const values = cut.values.filter(Number.isFinite).sort();
    const few = Math.floor(values.length * OUTLIERS);
    const ranks = values.length > 0 ? [few, values.length >> 1, values.length - 1 - few] : [];
    spreads.set(cut, (found = ranks.map((rank) => values[rank] * cut.scale + cut.offset)));
  }
  return found;
}

/**
 * The extremes, drawn in where only a few cells reach them.
 * @param {Scene} scene @param {number[]} extremes @param {boolean} isSymmetric
 */
function withoutOutliers(scene, extremes, isSymmetric) {
  const [low, median, high] = spreadOf(scene);
  // With no spread at all, the few cells are the picture.
  if (!(low < high) || scene.layout.shown.length < 2 || scene.part === "phase") return extremes;
  const middle = isSymmetric ? 0 : median;
  return [low, high].map((most, end) => {
    const share = (HEADROOM * (most - middle)) / (extremes[end] - middle);
    return share < 1 ? middle + Math.max(share, LEAST_REACH) * (extremes[end] - middle) : extremes[end];
  });
}

/**
 * Whether the values swing about zero. It is judged over the whole run, so that the colours do not flicker.
 * @param {Scene} scene @param {Point[]} points
 */
function swings(scene, points) {
  if (scene.isMagnitude) return false;
  if (scene.isComplex) return scene.part !== "magnitude";
  return [scene.frame, ...points].some(({ min, max }) => min && max && -min > max / 8 && max > -min / 8);
}

/** @param {Scene} scene @param {Point[]} points @param {boolean} isDark @returns {Scale} */
export function scaleOf(scene, points, isDark) {
  const given = ["linear", "symmetric", "log"].find((kind) => kind === settings.scale);
  const kind = given ?? (swings(scene, points) ? "symmetric" : "linear");
  const all = dataRange(scene);
  const [min, max] =
    kind === "log" || settings.range === "full" ? all : withoutOutliers(scene, all, kind === "symmetric");
  const reach = Math.max(-min, max);
  const automatic = kind === "symmetric" ? [-reach, reach] : kind === "log" && max < 0 ? [-max, -min] : [min, max];
  const ends = numbers("range", automatic);
  const range = new Range(ends[0], ends[1], kind === "log");
  const diverging = isDark ? "ice-fire" : "blue-red";
  const fitting = scene.part === "phase" ? "cyclic" : kind === "symmetric" ? diverging : "viridis";
  const map = maps.has(settings.map) ? settings.map : fitting;
  const colours = maps.get(map) ?? new Uint32Array(256);
  return {
    range,
    kind,
    mode: ends !== automatic ? "locked" : settings.range === "full" ? "full" : "auto",
    isCut: [range.place(kind === "log" ? Math.max(all[0], 0) : all[0]) < 0, all.some((end) => range.place(end) > 1)],
    background: clamp(range.place(spreadOf(scene)[1]), 0, 1) || 0,
    map,
    colours,
    key: [range.low, range.high, kind, map, isDark].join(),
  };
}

/** The CSS colour at a place on the scale. @param {Scale} scale @param {number} place */
export function colourAt(scale, place) {
  const word = scale.colours[Math.min(Math.floor(place * 256), 255)];
  return `rgb(${word & 255} ${(word >> 8) & 255} ${(word >> 16) & 255})`;
}
