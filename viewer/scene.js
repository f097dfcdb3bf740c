// A frame as the settings say to show it, and the fetching of its cells.

import { getCut } from "./api.js";
import { clamp } from "./dom.js";
import { layoutOf } from "./geometry.js";
import { settings } from "./settings.js";

/** @import {Cut, Field, Frame, Query} from "./api.js" */
/** @import {Ruler} from "./geometry.js" */

/** The cells that the histogram is made of. */
const OVERVIEW_CELLS = 32 ** 3;

export class Scene {
  /** @param {Field} field @param {Frame} frame */
  constructor(field, frame) {
    this.field = field;
    this.frame = frame;
    this.layout = layoutOf(frame);
    const { vector, at } = this.layout;
    const index = parseInt(settings.component);
    const isFamily = settings.component === "family" && field.family.length > 0;
    const isOne = vector !== undefined && index >= 0;
    if (vector) at[vector.axis] = isOne ? clamp(index, 0, vector.length - 1) : 0;
    this.component = isFamily ? "family" : isOne ? String(at[vector.axis]) : vector ? "magnitude" : "";
    this.isMagnitude = isFamily || this.component === "magnitude";
    this.isComplex = frame.dtype.startsWith("complex");
    this.part = this.isComplex && !this.isMagnitude ? settings.part : "magnitude";
    /** Whether the frame's own minimum and maximum are those of what is shown. */
    this.hasStats = this.component === "" && this.part === "magnitude";
    /** What is shown, if that is not simply the field. */
    this.quantity = [
      isFamily ? `magnitude of ${field.family.join(", ")}` : isOne ? `component ${this.component}` : this.component,
      this.isComplex && !this.isMagnitude ? this.part : "",
    ]
      .filter(Boolean)
      .join(", ");
    /** @type {Query} */
    this.query = {
      field: field.name,
      step: frame.step,
      family: isFamily,
      part: this.part,
      vector: vector?.axis ?? null,
      magnitude: vector !== undefined && !isOne,
    };
    /** The cuts that have been fetched, by what they are for. @type {Map<string, {key: string, cut: Cut}>} */
    this.cuts = new Map();
  }

  /** @param {string} purpose */
  cut(purpose) {
    return this.cuts.get(purpose)?.cut;
  }

  /**
   * Fetches some axes' windows through the chosen cell, unless an earlier scene has them.
   * @param {string} purpose @param {[Ruler, string][]} windows @param {Scene | null} before
   */
  async fetch(purpose, windows, before) {
    const window = this.layout.at.map(String);
    for (const [ruler, text] of windows) window[ruler.axis] = text;
    const query = { ...this.query, window: window.join() };
    const key = JSON.stringify([query, this.frame.edition]);
    const known = before?.cuts.get(purpose);
    const cut = known?.key === key ? known.cut : await getCut(query);
    this.cuts.set(purpose, { key, cut });
    return cut;
  }

  /**
   * Fetches all that is shown, with its longest axes thinned until it fits.
   * @param {string} purpose @param {number} cells @param {number} longest @param {Scene | null} before
   */
  fetchAll(purpose, cells, longest, before) {
    const rulers = [...this.layout.shown].sort((a, b) => a.length - b.length);
    /** @type {[Ruler, string][]} */
    const windows = rulers.map((ruler, done) => {
      const most = Math.min(ruler.length, longest, Math.floor(cells ** (1 / (rulers.length - done)) + 1e-6));
      cells /= most;
      return [ruler, `0:${ruler.length}:${most}`];
    });
    return this.fetch(purpose, windows, before);
  }

  /** @param {Scene | null} before */
  fetchOverview(before) {
    return this.fetchAll("overview", OVERVIEW_CELLS, Infinity, before);
  }
}

/** Whether a cut leaves out cells. @param {Cut} cut */
export const isThinned = (cut) => cut.spans.some((span) => span.count > 1 && span.step > 1);

/**
 * For each of `count` even steps from one position to another, the offset in a cut of the cell that lies there;
 * -1 where the cut has none.
 * @param {Cut} cut @param {Ruler} ruler @param {number} from @param {number} to @param {number} count
 */
export function offsetsAlong(cut, ruler, from, to, count) {
  const span = cut.spans[ruler.axis];
  const pitch = cut.spans.slice(ruler.axis + 1).reduce((cells, inner) => cells * inner.count, 1);
  return Int32Array.from({ length: count }, (_, step) => {
    const at = (ruler.index(from + ((step + 0.5) / count) * (to - from)) - span.start) / span.step;
    return at < 0 || at >= span.count + (span.step > 1 ? 1 : 0) ? -1 : Math.min(Math.round(at), span.count - 1) * pitch;
  });
}
