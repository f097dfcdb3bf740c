// Which axis of a frame goes where on the screen, and where its cells lie.

import { clamp } from "./dom.js";
import { digitsFor, number, withUnits } from "./format.js";
import { change, listOf, numbers, settings } from "./settings.js";

/** @import {Axis, Frame} from "./api.js" */

/** Names that say which way an axis points. */
const DIRECTIONS = [
  /^(x|lon|longitude|x[tuc])$/i,
  /^(y|lat|latitude|y[tuc])$/i,
  /^(z|depth|height|lev|level|z[twc])$/i,
];
/** A box that is thinner than this would be a line at its true aspect. */
const THINNEST = 1 / 40;

/** One axis of a frame. On screen, positions grow to the right and upwards. */
export class Ruler {
  /** @param {number} axis @param {number} length @param {Axis | undefined} given */
  constructor(axis, length, given) {
    this.axis = axis;
    this.length = length;
    this.name = given?.name ?? `axis ${axis}`;
    this.origin = given?.origin ?? 0;
    this.spacing = given?.spacing || 1;
    this.every = given?.every ?? 1;
    const positions = given?.positions ?? [];
    const isOrdered = positions.every(
      (p, at) => p !== null && (at === 0 || (p - positions[at - 1]) * this.spacing > 0),
    );
    this.positions = isOrdered && positions.length > 1 ? positions : null;
    // Positions that go back and forth cannot be drawn, so such an axis counts cells.
    if (!isOrdered) [this.origin, this.spacing] = [0, 1];
    this.isPhysical = isOrdered && Boolean(given?.spacing || given?.origin || this.positions);
    this.units = this.isPhysical ? (given?.units ?? null) : null;
    this.title = this.units ? `${this.name} (${this.units})` : this.name;
    const ends = [this.position(-0.5), this.position(length - 0.5)];
    this.low = Math.min(...ends);
    this.high = Math.max(...ends);
    this.size = this.high - this.low;
  }

  /** @param {number} index It may have a fraction. */
  position(index) {
    if (!this.positions) return this.origin + index * this.spacing;
    const at = clamp(Math.floor(index / this.every), 0, this.positions.length - 2);
    return this.positions[at] + (index / this.every - at) * (this.positions[at + 1] - this.positions[at]);
  }

  /** The cell nearest to a position. @param {number} position */
  index(position) {
    if (!this.positions) return clamp(Math.round((position - this.origin) / this.spacing), 0, this.length - 1);
    let [first, last] = [0, this.length - 1];
    while (first < last) {
      const middle = Math.floor((first + last) / 2);
      if ((position - this.position(middle + 0.5)) * this.spacing > 0) first = middle + 1;
      else last = middle;
    }
    return first;
  }

  /** @param {number} index */
  describe(index) {
    const position = this.position(index);
    const digits = Math.max(4, digitsFor(position, this.spacing) + 1);
    return `${this.name} = ${this.isPhysical ? withUnits(number(position, digits), this.units) : index}`;
  }

  /**
   * The cells from one position to another, in the server's words.
   * @param {number[]} range @param {number} most
   */
  window(range, most) {
    const ends = range.map((position) => this.index(position));
    return `${Math.min(...ends)}:${Math.max(...ends) + 1}:${Math.ceil(most)}`;
  }
}

/**
 * @typedef {object} Layout
 * @property {Ruler[]} shown Up to three axes: to the right, then up or away, then up.
 * @property {Ruler[]} extra Further axes, of which one index is shown.
 * @property {Ruler[]} vectors The axes that are short enough to hold components.
 * @property {Ruler | undefined} vector The one that does.
 * @property {number[]} at The chosen cell: an index on every axis of the frame.
 * @property {boolean} isTrue Whether lengths on screen are in proportion.
 */

/** @param {Frame} frame @returns {Layout} */
export function layoutOf(frame) {
  const long = frame.shape.map((length, axis) => new Ruler(axis, length, frame.axes[axis])).filter((r) => r.length > 1);
  const vectors = long.length > 1 ? long.filter((ruler) => ruler.length <= (ruler.isPhysical ? 4 : 16)) : [];
  const isLikely = (/** @type {Ruler} */ ruler) =>
    ruler.length <= 3 &&
    !ruler.isPhysical &&
    [long[0], long.at(-1)].includes(ruler) &&
    long.every((other) => other === ruler || other.length > 4);
  const vector = vectors.find(settings.vector ? (ruler) => String(ruler.axis) === settings.vector : isLikely);
  const spatial = long.filter((ruler) => ruler !== vector);

  // Without names, an image has its rows across, and a box has its axes in right-handed order.
  const shown = spatial.length === 2 ? [spatial[1], spatial[0]] : spatial.slice(-3);
  const direction = (/** @type {Ruler} */ ruler) => DIRECTIONS.findIndex((names) => names.test(ruler.name));
  if (shown.every((ruler) => direction(ruler) >= 0)) shown.sort((a, b) => direction(a) - direction(b));
  if (settings.swap) shown.reverse();

  const sizes = shown.map((ruler) => ruler.size);
  const areAlike =
    new Set(shown.map((ruler) => ruler.isPhysical && ruler.units?.replace(/^(degree).*/, "$1"))).size === 1;
  const isTrue = settings.aspect
    ? settings.aspect === "true"
    : areAlike && Math.min(...sizes) >= THINNEST * Math.max(...sizes);
  const middle = frame.shape.map((length, axis) => (shown.some((r) => r.axis === axis) ? Math.floor(length / 2) : 0));
  const at = numbers("at", middle).map((index, axis) => clamp(Math.round(index), 0, frame.shape[axis] - 1));
  return { shown, extra: spatial.filter((ruler) => !shown.includes(ruler)), vectors, vector, at, isTrue };
}

export const zoom = () => clamp(numbers("zoom", [1])[0], 1, 1e9);

/**
 * The positions in view on a shown axis, of which a share fits.
 * @param {Layout} layout @param {number} which @param {number} share
 */
export function inView(layout, which, share) {
  const { low, size } = layout.shown[which];
  const centre = clamp(numbers("centre", [0.5, 0.5, 0.5])[which], share / 2, 1 - share / 2);
  return [low + (centre - share / 2) * size, low + (centre + share / 2) * size];
}

/**
 * Zooms all panes, and centres them on the given positions.
 * @param {Layout} layout @param {number} factor @param {[number, number][]} centres Pairs of shown axis and position.
 */
export function look(layout, factor, centres) {
  const centre = numbers("centre", [0.5, 0.5, 0.5]);
  // An axis that is not in this pane keeps the chosen cell in view in the others.
  const chosen = layout.shown.map((ruler) => ruler.position(layout.at[ruler.axis]));
  for (const [which, position] of centres) chosen[which] = position;
  layout.shown.forEach((ruler, which) => (centre[which] = (chosen[which] - ruler.low) / ruler.size));
  const most = Math.max(...layout.shown.map((ruler) => ruler.length));
  change({ zoom: listOf([clamp(zoom() * factor, 1, most)], 5), centre: listOf(centre, 10) });
}

export const resetZoom = () => change({ zoom: "1", centre: "" });

/** Moves the chosen cell. @param {Layout} layout @param {[Ruler, number][]} indices */
export function moveTo(layout, indices) {
  const at = numbers("at", [...layout.at]);
  for (const [ruler, index] of indices) at[ruler.axis] = clamp(index, 0, ruler.length - 1);
  change({ at: at.join() });
}
