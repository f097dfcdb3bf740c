// The transfer function, which gives each value an opacity, its editor, and the level of the isosurface.

import { clamp, gestures } from "./dom.js";
import { Plot } from "./plot.js";
import { colourAt } from "./scale.js";
import { change, listOf, numbers, settings } from "./settings.js";

/** @import {Spot} from "./dom.js" */
/** @import {Scale} from "./scale.js" */

/** Opacities at even steps along a symmetric scale. */
const VALLEY = [1, 1, 0.98, 0.93, 0.76, 0.15, 0, 0.15, 0.76, 0.93, 0.98, 1, 1];
const INSET = 5;

/** Unless the user has drawn it, it makes the background clear, wherever on the scale that lies. @param {Scale} scale */
export function curveOf(scale) {
  const last = VALLEY.length - 1;
  const clear = Math.round(scale.background * last);
  const slopes = VALLEY.map((_, at) => Math.abs(at - clear) / Math.max(clear, last - clear));
  return numbers("curve", scale.kind === "symmetric" ? VALLEY : slopes).map((y) => clamp(y, 0, 1));
}

/** @param {number[]} curve @param {number} place */
function opacityAt(curve, place) {
  const at = Math.min(Math.floor(place * (curve.length - 1)), curve.length - 2);
  return curve[at] + (place * (curve.length - 1) - at) * (curve[at + 1] - curve[at]);
}

/** Colour and opacity at 256 places. @param {Scale} scale */
export function tableOf(scale) {
  const [table, curve] = [new Uint8Array(scale.colours.buffer.slice(0)), curveOf(scale)];
  for (let at = 0; at < 256; at++) table[4 * at + 3] = 255 * opacityAt(curve, at / 255);
  return table;
}

/** The chosen place of the isosurface, and its mirror image if the scale is symmetric. @param {Scale} scale */
export function levelsOf(scale) {
  const isSymmetric = scale.kind === "symmetric";
  const level = clamp(numbers("level", [isSymmetric ? 0.65 : 0.5])[0], 0.001, 0.999);
  return [level, isSymmetric ? 1 - level : level];
}

export class TransferEditor extends Plot {
  /** @param {string} id */
  constructor(id) {
    super(id);
    this.curve = VALLEY;
    gestures(this.canvas, {
      press: (at) => this.stroke(at, at),
      drag: (at, from) => this.stroke(at, from),
      reset: () => change({ curve: "" }),
    });
  }

  get box() {
    return { x: INSET, y: INSET, width: this.width - 2 * INSET, height: this.height - 2 * INSET };
  }

  /** Sets every point that the pointer has passed. @param {Spot} at @param {Spot} from */
  stroke(at, from) {
    const { box } = this;
    const ends = [at, from].map(({ x }) => Math.round(clamp((x - box.x) / box.width, 0, 1) * (this.curve.length - 1)));
    this.curve = [...this.curve].fill(
      clamp(1 - (at.y - box.y) / box.height, 0, 1),
      Math.min(...ends),
      Math.max(...ends) + 1,
    );
    change({ curve: listOf(this.curve, 2) });
  }

  /** @param {Scale} scale */
  draw(scale) {
    this.canvas.hidden = settings.render === "surface";
    if (!this.begin()) return;
    const { box, context } = this;
    this.curve = curveOf(scale);
    this.block(box, "raised");
    for (let x = 0; x < box.width; x++) {
      const height = box.height * opacityAt(this.curve, (x + 0.5) / box.width);
      context.fillStyle = colourAt(scale, x / box.width);
      context.fillRect(box.x + x, box.y + box.height - height, 1.5, height);
    }
    const points = this.curve.map((y, at) => [
      box.x + (at / (this.curve.length - 1)) * box.width,
      box.y + (1 - y) * box.height,
    ]);
    this.line(points, "text", { alpha: 0.7 });
    for (const [x, y] of points) this.dot(x, y, 2.5, "text");
    this.text("opacity", box.x + box.width / 2, box.y + 10, { align: "center", size: 10.5 });
  }
}
