// What all canvases share: sharp pixels, the theme's colours, text, lines and axes.

import { find } from "./dom.js";
import { ticks } from "./format.js";

/** @import {Tick} from "./format.js" */
/** @import {Ruler} from "./geometry.js" */
/** @typedef {{x: number, y: number, width: number, height: number}} Box */

const style = getComputedStyle(document.documentElement);

/** A colour of the theme. @param {string} name */
export const ink = (name) => style.getPropertyValue(`--${name}`).trim();

/** A colour of the theme as an RGBA word. @param {string} name */
export function inkWord(name) {
  const rgb = parseInt(ink(name).slice(1), 16);
  return (0xff000000 | ((rgb & 255) << 16) | (rgb & 0xff00) | (rgb >> 16)) >>> 0;
}

/** A canvas that is drawn on in CSS pixels. */
export class Plot {
  /** @param {string | HTMLCanvasElement} canvas The element, or its id. */
  constructor(canvas) {
    this.canvas = typeof canvas === "string" ? find(canvas, HTMLCanvasElement) : canvas;
    this.context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
  }

  get width() {
    return this.canvas.clientWidth;
  }

  get height() {
    return this.canvas.clientHeight;
  }

  /** Clears the canvas, and says whether it is in view. */
  begin(width = this.width, height = this.height) {
    if (width === 0 || height === 0) return false;
    const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
    if (this.canvas.width !== across || this.canvas.height !== down)
      Object.assign(this.canvas, { width: across, height: down });
    this.context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.context.clearRect(0, 0, width, height);
    this.context.lineJoin = "round";
    return true;
  }

  /**
   * Draws text, centred on `y`, and gives its width.
   * @param {string} text @param {number} x @param {number} y
   * @param {{colour?: string, align?: CanvasTextAlign, size?: number, weight?: number, turned?: boolean}} look
   */
  text(text, x, y, { colour = "muted", align = "left", size = 11, weight = 400, turned = false } = {}) {
    const { context } = this;
    context.save();
    context.font = `${weight} ${size}px ${style.fontFamily}`;
    Object.assign(context, { fillStyle: ink(colour), textAlign: align, textBaseline: "middle" });
    context.translate(x, y);
    if (turned) context.rotate(-Math.PI / 2);
    context.fillText(text, 0, 0);
    const { width } = context.measureText(text);
    context.restore();
    return width;
  }

  /**
   * @param {(number[] | null)[]} points The line breaks at a null.
   * @param {string} colour @param {{width?: number, alpha?: number, dash?: number[]}} look
   */
  line(points, colour, { width = 1, alpha = 1, dash = [] } = {}) {
    const { context } = this;
    context.save();
    Object.assign(context, { strokeStyle: ink(colour), lineWidth: width, globalAlpha: alpha });
    context.setLineDash(dash);
    context.beginPath();
    points.forEach((point, at) => {
      if (!point) return;
      if (points[at - 1]) context.lineTo(point[0], point[1]);
      else if (points[at + 1]) context.moveTo(point[0], point[1]);
      else context.rect(point[0] - 0.5, point[1] - 0.5, 1, 1);
    });
    context.stroke();
    context.restore();
  }

  /** @param {Box} box @param {string} colour @param {number} alpha */
  block(box, colour, alpha = 1) {
    Object.assign(this.context, { fillStyle: ink(colour), globalAlpha: alpha });
    this.context.fillRect(box.x, box.y, box.width, box.height);
    this.context.globalAlpha = 1;
  }

  /** @param {(number[] | null)[]} points @param {string} colour @param {number} alpha */
  area(points, colour, alpha) {
    Object.assign(this.context, { fillStyle: ink(colour), globalAlpha: alpha });
    this.context.beginPath();
    for (const point of points) if (point) this.context.lineTo(point[0], point[1]);
    this.context.fill();
    this.context.globalAlpha = 1;
  }

  /** @param {number} x @param {number} y @param {number} radius @param {string} colour */
  dot(x, y, radius, colour) {
    this.context.fillStyle = ink(colour);
    this.context.beginPath();
    this.context.arc(x, y, radius, 0, 2 * Math.PI);
    this.context.fill();
  }

  /** @param {Box} box @param {() => void} draw */
  within(box, draw) {
    this.context.save();
    this.context.beginPath();
    this.context.rect(box.x, box.y, box.width, box.height);
    this.context.clip();
    draw();
    this.context.restore();
  }

  /** @param {Box} box */
  outline(box) {
    Object.assign(this.context, { strokeStyle: ink("frame"), lineWidth: 1 });
    this.context.strokeRect(box.x - 0.5, box.y - 0.5, box.width + 1, box.height + 1);
  }

  /** @param {Box} box @param {Tick[]} marks @param {(value: number) => number} toX */
  bottomAxis(box, marks, toX) {
    for (const { value, text } of marks) {
      this.block({ x: Math.round(toX(value) - 0.5), y: box.y + box.height, width: 1, height: 4 }, "frame");
      this.text(text, toX(value), box.y + box.height + 12, { align: "center", size: 10.5 });
    }
  }

  /**
   * Gives the width of the longest label.
   * @param {Box} box @param {Tick[]} marks @param {(value: number) => number} toY
   */
  leftAxis(box, marks, toY) {
    const widths = marks.map(({ value, text }) => {
      this.block({ x: box.x - 4, y: Math.round(toY(value) - 0.5), width: 4, height: 1 }, "frame");
      return this.text(text, box.x - 7, toY(value), { align: "right", size: 10.5 });
    });
    return Math.max(0, ...widths);
  }

  /** Names a pane, and says at its right what the picture lacks. @param {string} title @param {string} caveats */
  caption(title, caveats, colour = "text") {
    this.text(title, 12, 15, { colour, size: 11.5, weight: 600 });
    this.text(caveats, this.width - 10, 15, { colour: "warn", align: "right" });
    this.canvas.setAttribute("aria-label", [title, caveats].filter(Boolean).join(", "));
  }
}

/** @param {Ruler} ruler @param {number[]} range @param {number} count */
export const rulerTicks = (ruler, [low, high], count) => ticks(low, high, count, !ruler.isPhysical);
