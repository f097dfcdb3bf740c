// A pane that shows an image: a 2D field, or a slice of a 3D one.

import { MASKED, MISSING } from "./api.js";
import { clamp, gestures } from "./dom.js";
import { dotted } from "./format.js";
import { inView, look, moveTo, resetZoom, zoom } from "./geometry.js";
import { Plot, inkWord, rulerTicks } from "./plot.js";
import { hover } from "./probe.js";
import { isThinned, offsetsAlong } from "./scene.js";

/** @import {Cut} from "./api.js" */
/** @import {Spot} from "./dom.js" */
/** @import {Layout, Ruler} from "./geometry.js" */
/** @import {Scale} from "./scale.js" */
/** @import {Scene} from "./scene.js" */

const MARGIN = { left: 58, right: 16, top: 30, bottom: 40 };
/** An axis of up to this many cells is fetched whole, so that panning needs no request. */
const WHOLE = 512;

/** @param {Cut} cut @param {Scale} scale */
function colour(cut, { range, colours }) {
  const pixels = new Uint32Array(cut.values.length);
  const [nan, masked] = [inkWord("nan"), inkWord("masked")];
  const { values, words, scale, offset } = cut;
  for (let cell = 0; cell < pixels.length; cell++) {
    const value = values[cell];
    if (value - value === 0) pixels[cell] = colours[clamp(range.place(value * scale + offset) * 256, 0, 255) | 0];
    else if (words[cell] !== MISSING) pixels[cell] = words[cell] === MASKED ? masked : nan;
  }
  return pixels;
}

export class SlicePane extends Plot {
  /** @param {string} id @param {number} across @param {number} up Which of the shown axes it has. */
  constructor(id, across, up) {
    super(id);
    this.across = across;
    this.up = up;
    this.normal = 3 - across - up;
    /** @type {Layout | null} */
    this.layout = null;
    /** @type {{cut: Cut, key: string, pixels: Uint32Array} | null} */
    this.coloured = null;
    this.isHovered = false;
    this.isAlone = false;
    gestures(this.canvas, {
      hover: (at) => {
        this.isHovered = at !== null;
        hover(at && this.cellAt(at));
      },
      click: (at) => this.layout && moveTo(this.layout, this.cellAt(at) ?? []),
      drag: (at, from) => this.move(1, from, at),
      zoom: (factor, at) => this.move(factor, at, at),
      reset: resetZoom,
    });
  }

  /** Where the image lies in the pane, and the positions that it spans. @param {Layout} layout */
  frame(layout, factor = zoom()) {
    const room = [this.width - MARGIN.left - MARGIN.right, this.height - MARGIN.top - MARGIN.bottom].map((n) =>
      Math.max(n, 8),
    );
    const sizes = layout.shown.map((ruler) => ruler.size);
    // All three slices have one scale, so that they line up.
    const [wide, high] = this.isAlone
      ? [sizes[this.across], sizes[this.up]]
      : [sizes.slice(0, 2), sizes.slice(1)].map((two) => Math.max(...two));
    const fit = Math.min(room[0] / wide, room[1] / high);
    const [across, up] = [this.across, this.up].map((which, side) => {
      const full = factor * (layout.isTrue ? fit * sizes[which] : room[side]);
      const length = clamp(Math.round(full), 1, room[side]);
      return { length, range: inView(layout, which, Math.min(room[side] / full, 1)) };
    });
    const x = MARGIN.left + Math.round((room[0] - across.length) / 2);
    const y = MARGIN.top + Math.round((room[1] - up.length) / 2);
    return { box: { x, y, width: across.length, height: up.length }, xs: across.range, ys: up.range };
  }

  /** @param {Layout} layout @param {Spot} at */
  positionAt(layout, at, factor = zoom()) {
    const { box, xs, ys } = this.frame(layout, factor);
    const shares = [(at.x - box.x) / box.width, 1 - (at.y - box.y) / box.height];
    const ranges = [xs, ys];
    return ranges.map(([low, high], side) => ({
      at: low + shares[side] * (high - low),
      middle: (low + high) / 2,
      share: shares[side],
    }));
  }

  /** @param {Spot} at @returns {[Ruler, number][] | null} */
  cellAt(at) {
    const { layout } = this;
    if (!layout) return null;
    const found = this.positionAt(layout, at);
    if (found.some(({ share }) => share < 0 || share > 1)) return null;
    return [this.across, this.up].map((which, side) => [
      layout.shown[which],
      layout.shown[which].index(found[side].at),
    ]);
  }

  /** Zooms, and brings what lies at one spot to another. @param {number} factor @param {Spot} from @param {Spot} to */
  move(factor, from, to) {
    const { layout } = this;
    if (!layout) return;
    const [before, after] = [this.positionAt(layout, from), this.positionAt(layout, to, Math.max(zoom() * factor, 1))];
    look(
      layout,
      factor,
      [this.across, this.up].map((which, side) => [which, after[side].middle + before[side].at - after[side].at]),
    );
  }

  /** @param {Scene} scene @param {Scene | null} before */
  async load(scene, before) {
    const { box, xs, ys } = this.frame(scene.layout);
    /** @type {(which: number, range: number[], pixels: number) => [Ruler, string]} */
    const window = (which, range, pixels) => {
      const ruler = scene.layout.shown[which];
      const most = clamp(2 ** Math.ceil(Math.log2(pixels * devicePixelRatio)), WHOLE, 2048);
      return [ruler, ruler.window(ruler.length <= WHOLE ? [ruler.low, ruler.high] : range, most)];
    };
    await scene.fetch(this.canvas.id, [window(this.across, xs, box.width), window(this.up, ys, box.height)], before);
  }

  /** @param {Scene} scene @param {Scale} scale */
  draw(scene, scale) {
    const cut = scene.cut(this.canvas.id);
    const layout = (this.layout = cut ? scene.layout : null);
    if (!this.begin() || !cut || !layout) return;
    const { box, xs, ys } = this.frame(layout);
    const [across, up, normal] = [this.across, this.up, this.normal].map((which) => layout.shown[which]);
    if (this.coloured?.cut !== cut || this.coloured.key !== scale.key) {
      this.coloured = { cut, key: scale.key, pixels: colour(cut, scale) };
    }

    // Each pixel looks up its own cell, which serves uneven and reversed axes alike.
    const [left, top, width, height] = [box.x, box.y, box.width, box.height].map((n) =>
      Math.max(Math.round(n * devicePixelRatio), 1),
    );
    const [columns, rows] = [
      offsetsAlong(cut, across, xs[0], xs[1], width),
      offsetsAlong(cut, up, ys[1], ys[0], height),
    ];
    const image = new ImageData(width, height);
    const [to, from, hatch] = [new Uint32Array(image.data.buffer), this.coloured.pixels, inkWord("frame")];
    for (let y = 0; y < height; y++) {
      if (rows[y] < 0) continue;
      for (let x = 0; x < width; x++) {
        if (columns[x] >= 0) to[y * width + x] = from[rows[y] + columns[x]] || ((x + y) % 8 === 0 ? hatch : 0);
      }
    }
    this.context.putImageData(image, left, top);

    const toX = (/** @type {number} */ position) => box.x + ((position - xs[0]) / (xs[1] - xs[0])) * box.width;
    const toY = (/** @type {number} */ position) => box.y + ((ys[1] - position) / (ys[1] - ys[0])) * box.height;
    if (normal) {
      const [x, y] = [toX(across.position(layout.at[across.axis])), toY(up.position(layout.at[up.axis]))].map(
        (n) => Math.floor(n) + 0.5,
      );
      const ends = {
        [this.across]: [
          [x, box.y],
          [x, box.y + box.height],
        ],
        [this.up]: [
          [box.x, y],
          [box.x + box.width, y],
        ],
      };
      this.within(box, () => {
        for (const [which, line] of Object.entries(ends)) {
          this.line(line, "panel", { alpha: 0.4 });
          this.line(line, `axis-${which}`, { alpha: 0.9, dash: [4, 4] });
        }
      });
    }
    this.outline(box);
    this.bottomAxis(box, rulerTicks(across, xs, box.width / 60), toX);
    const labels = this.leftAxis(box, rulerTicks(up, ys, box.height / 42), toY);
    this.text(across.title, box.x + box.width / 2, box.y + box.height + 28, { align: "center" });
    this.text(up.title, Math.max(box.x - labels - 19, 8), box.y + box.height / 2, { align: "center", turned: true });
    const caveats = dotted(isThinned(cut) && "downsampled", !layout.isTrue && "stretched");
    // A downsampled frame may lack the slice that was asked for.
    this.caption(normal ? normal.describe(cut.spans[normal.axis].start) : "", caveats, `axis-${this.normal}`);
  }
}
