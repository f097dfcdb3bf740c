// The transfer function, which gives each value an opacity, its editor, and the level of the isosurface.

import { clamp, gestures } from "./dom.js";
import { Plot } from "./plot.js";
import { colourAt } from "./scale.js";
import { change, listOf, numbers, settings } from "./settings.js";

/** @import {Spot} from "./dom.js" */
/** @import {Scale} from "./scale.js" */

/**
 * Opacities at even steps from the background to the far end of the scale. The crests of a wave lie side by side, and
 * read best as solids. Other fields mostly have their extremes inside, which must shine through.
 */
const STEEP = [0, 0.15, 0.76, 0.93, 0.98, 1, 1];
const GENTLE = [0, 0.16, 0.21, 0.27, 0.36, 0.6, 1];
/** The curve has a point at each end of this many even steps along the scale. */
const STEPS = 12;
const INSET = 3;
const HEADING = 17;

/** Unless the user has drawn it, it makes the background clear, wherever on the scale that lies. @param {Scale} scale */
export function curveOf(scale) {
  const [clear, rise] =
    scale.kind === "symmetric" ? [STEPS / 2, STEEP] : [Math.round(scale.background * STEPS), GENTLE];
  const far = Math.max(clear, STEPS - clear);
  // A short stretch between the background and an end of the scale would only be a haze around the rest.
  const isHaze = (/** @type {number} */ at) => (at < clear ? clear : STEPS - clear) <= STEPS / 4;
  const usual = Array.from({ length: STEPS + 1 }, (_, at) =>
    isHaze(at) ? 0 : opacityAt(rise, Math.abs(at - clear) / far),
  );
  return numbers("curve", usual).map((y) => clamp(y, 0, 1));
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
    this.curve = STEEP;
    gestures(this.canvas, {
      press: (at) => this.stroke(at, at),
      drag: (at, from) => this.stroke(at, from),
      reset: () => change({ curve: "" }),
    });
  }

  get box() {
    return { x: INSET, y: HEADING, width: this.width - 2 * INSET, height: this.height - HEADING - INSET };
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
    this.text("opacity by value", box.x, 5, { size: 10.5 });
  }
}
