// A pane that shows a 1D field as a line, and a single number as itself.

import { MASKED, MISSING } from "./api.js";
import { clamp, gestures } from "./dom.js";
import { number, withUnits } from "./format.js";
import { inView, look, resetZoom, zoom } from "./geometry.js";
import { Plot, rulerTicks } from "./plot.js";
import { hover } from "./probe.js";
import { isThinned } from "./scene.js";

/** @import {Spot} from "./dom.js" */
/** @import {Layout} from "./geometry.js" */
/** @import {Scale} from "./scale.js" */
/** @import {Scene} from "./scene.js" */

const MOST_POINTS = 16_384;
/** Room above and below the scale's range, as a share of the height. */
const PADDING = 0.04;

export class LinePane extends Plot {
  /** @param {string} id */
  constructor(id) {
    super(id);
    /** @type {Layout | null} */
    this.layout = null;
    gestures(this.canvas, {
      hover: (at) => {
        const ruler = this.layout?.shown[0];
        hover(at && ruler ? [[ruler, ruler.index(this.positionAt(at))]] : null);
      },
      drag: (at, from) => this.move(1, from, at),
      zoom: (factor, at) => this.move(factor, at, at),
      reset: resetZoom,
    });
  }

  get box() {
    return { x: 72, y: 30, width: Math.max(this.width - 96, 8), height: Math.max(this.height - 74, 8) };
  }

  /** @param {Spot} at */
  positionAt(at, factor = zoom()) {
    const [low, high] = this.layout ? inView(this.layout, 0, 1 / factor) : [0, 0];
    return low + ((at.x - this.box.x) / this.box.width) * (high - low);
  }

  /** @param {number} factor @param {Spot} from @param {Spot} to */
  move(factor, from, to) {
    if (!this.layout) return;
    const next = Math.max(zoom() * factor, 1);
    const [low, high] = inView(this.layout, 0, 1 / next);
    look(this.layout, factor, [[0, (low + high) / 2 + this.positionAt(from) - this.positionAt(to, next)]]);
  }

  /** @param {Scene} scene @param {Scene | null} before */
  async load(scene, before) {
    const [ruler] = scene.layout.shown;
    if (!ruler) return void (await scene.fetch("line", [], before));
    const [low, high] = inView(scene.layout, 0, 1 / zoom());
    const cell = Math.abs(ruler.spacing);
    const range = ruler.length <= MOST_POINTS ? [ruler.low, ruler.high] : [low - cell, high + cell];
    await scene.fetch("line", [[ruler, ruler.window(range, MOST_POINTS)]], before);
  }

  /** @param {Scene} scene @param {Scale} scale */
  draw(scene, { range }) {
    const [cut, [ruler], { box }] = [scene.cut("line"), scene.layout.shown, this];
    this.layout = cut && ruler ? scene.layout : null;
    if (!this.begin() || !cut) return;
    const valueOf = (/** @type {number} */ at) => cut.values[at] * cut.scale + cut.offset;
    if (!ruler) {
      const text = cut.words[0] === MASKED ? "masked" : withUnits(number(valueOf(0), 7), scene.frame.units);
      this.text(text, this.width / 2, this.height / 2, { colour: "text", align: "center", size: 44, weight: 600 });
      return this.caption("", "");
    }

    const xs = inView(scene.layout, 0, 1 / zoom());
    const toX = (/** @type {number} */ position) => box.x + ((position - xs[0]) / (xs[1] - xs[0])) * box.width;
    const toY = (/** @type {number} */ value) =>
      box.y + box.height * (1 - PADDING - clamp(range.place(value), -9, 9) * (1 - 2 * PADDING));
    const marks = range.ticks(box.height / 60);
    for (const { value } of marks) this.block({ ...box, y: Math.round(toY(value) - 0.5), height: 1 }, "line");
    const span = cut.spans[ruler.axis];
    const xOf = (/** @type {number} */ at) => toX(ruler.position(span.start + at * span.step));
    const points = Array.from(cut.values, (value, at) => (Number.isFinite(value) ? [xOf(at), toY(valueOf(at))] : null));
    const gap = Math.abs(xOf(1) - xOf(0));
    this.within(box, () => {
      this.line(points, "accent", { width: gap > 0.5 ? 1.75 : 1 });
      points.forEach((point, at) => {
        const stripe = { ...box, x: xOf(at) - gap / 2, width: Math.max(gap, 1) };
        if (point && gap > 9) this.dot(point[0], point[1], 2.75, "accent");
        if (!point && cut.words[at] !== MISSING) this.block(stripe, cut.words[at] === MASKED ? "masked" : "nan", 0.4);
      });
    });
    this.outline(box);
    this.bottomAxis(box, rulerTicks(ruler, xs, box.width / 90), toX);
    this.leftAxis(box, marks, toY);
    this.text(ruler.title, box.x + box.width / 2, box.y + box.height + 30, { align: "center" });
    this.caption(
      withUnits(range.isLog && (scene.frame.min ?? 0) < 0 ? "|value|" : "", scene.frame.units),
      isThinned(cut) ? "downsampled" : "",
      "muted",
    );
  }
}
