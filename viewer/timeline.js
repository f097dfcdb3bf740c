// A field's minimum, maximum and mean over the run, with its alerts. It is also the control that goes back in time.

import { byId, clamp, find, gestures, setText } from "./dom.js";
import { counted, digitsFor, dotted, number, ticks, withUnits } from "./format.js";
import { Plot } from "./plot.js";
import { Range } from "./scale.js";
import { change, settings } from "./settings.js";

/** @import {Alert, Field, Point} from "./api.js" */
/** @import {Spot} from "./dom.js" */
/** @import {Scene} from "./scene.js" */

/** The least time for which a step is shown while the history plays. */
const PLAY_MS = 90;

export class Timeline extends Plot {
  /** @param {string} id */
  constructor(id) {
    super(id);
    /** @type {Field | null} */
    this.field = null;
    this.first = 0;
    this.isFinished = false;
    /** The setting of the step while the history plays; any other choice of step stops it. @type {string | null} */
    this.playing = null;
    this.timer = 0;
    const scrub = (/** @type {Spot} */ { x }) =>
      this.field &&
      this.goTo(Math.round(this.first + ((x - this.box.x) / this.box.width) * (this.field.step - this.first)));
    gestures(this.canvas, { press: scrub, drag: scrub });
    byId("back").onclick = () => this.stepBy(-1);
    byId("forward").onclick = () => this.stepBy(1);
    byId("follow").onclick = () => this.toggle();
  }

  get box() {
    return { x: 58, y: 10, width: Math.max(this.width - 78, 8), height: this.height - 36 };
  }

  /**
   * Goes to the nearest step in the history, of those that `isAllowed`.
   * @param {number} step @param {(step: number) => boolean} isAllowed
   */
  goTo(step, isAllowed = () => true) {
    const near = this.field?.kept.map(([first, last]) => clamp(step, first, last)).filter(isAllowed) ?? [];
    near.sort((a, b) => Math.abs(a - step) - Math.abs(b - step));
    if (near.length > 0) change({ step: String(near[0]) });
  }

  /** @param {number} by */
  stepBy(by) {
    const shown = this.field?.frame?.step ?? 0;
    // The chosen step may be ahead of the picture, while keys repeat faster than frames arrive.
    const chosen = parseInt(settings.step);
    const now = this.field?.kept.some(([first, last]) => first <= chosen && chosen <= last) ? chosen : shown;
    this.goTo(now + by, (step) => (step - now) * by > 0);
  }

  /** Pauses or follows a running job; plays the history of one that has finished, or stops that. */
  toggle() {
    if (!this.isFinished) return change({ step: settings.step ? "" : String(this.field?.frame?.step ?? "") });
    if (this.playing === null) this.play();
    else this.stop();
    this.showButton();
  }

  stop() {
    clearTimeout(this.timer);
    this.playing = null;
  }

  /** Goes on to the next step, or from the last to the first, as soon as the one before is on screen. */
  play() {
    const { frame, kept = [] } = this.field ?? {};
    if (this.playing !== null && this.playing !== settings.step) return;
    if (frame && (this.playing === null || this.playing === String(frame.step))) {
      if (frame.step === kept.at(-1)?.[1]) this.goTo(0);
      else this.stepBy(1);
    }
    this.playing = settings.step;
    this.timer = setTimeout(() => this.play(), PLAY_MS);
  }

  showButton() {
    if (this.playing !== settings.step) this.stop();
    const follow = find("follow", HTMLButtonElement);
    const isStill = this.isFinished ? this.playing === null : settings.step !== "";
    setText(follow, !isStill ? "Pause" : this.isFinished ? "Play" : "Go live");
    follow.disabled = this.isFinished && this.field?.kept[0][0] === this.field?.kept.at(-1)?.[1];
    follow.classList.toggle("paused", isStill && !follow.disabled);
  }

  /** @param {Scene} scene @param {boolean} isFinished @param {boolean} isLog */
  showControls({ field, isComplex, component }, isFinished, isLog) {
    const own = component === "family" ? `${field.name} alone:` : component && "all components:";
    setText(byId("plotted"), own || (isComplex ? "magnitude:" : isLog ? "absolute, log:" : ""));
    const { frame, kept } = (this.field = field);
    if (!frame) return;
    byId("time").classList.toggle("single", field.step === 0);
    this.isFinished = isFinished;
    this.showButton();
    find("back", HTMLButtonElement).disabled = frame.step === kept[0][0];
    find("forward", HTMLButtonElement).disabled = frame.step === kept[kept.length - 1][1];
    setText(
      byId("step"),
      dotted(`Step ${frame.step}`, frame.time !== null && withUnits(`t = ${number(frame.time, 6)}`, frame.timeUnits)),
    );
    const count = kept.reduce((sum, [first, last]) => sum + last - first + 1, 0);
    setText(
      byId("kept"),
      count > field.step
        ? counted(count, "step")
        : `${number(count)} of ${counted(field.step + 1, "step")} in the history`,
    );
    Object.assign(this.canvas, { ariaValueMin: kept[0][0], ariaValueMax: field.step, ariaValueNow: frame.step });
  }

  /** @param {Point[]} points @param {Alert[]} alerts @param {boolean} isLog */
  draw(points, alerts, isLog) {
    const { field, box } = this;
    if (!this.begin() || !field?.frame) return;
    const { frame } = field;
    // The list of points is fetched less often than frames are.
    if (frame.step > (points.at(-1)?.last ?? -1))
      points = [...points, { ...frame, first: frame.step, last: frame.step, bad: false }];
    this.first = Math.min(points[0].first, frame.step);
    const steps = field.step - this.first;
    const toX = (/** @type {number} */ step) =>
      box.x + (steps > 0 ? Math.min((step - this.first) / steps, 1) : 0.5) * box.width;
    const values = points.flatMap(({ min, max }) => (min === null || max === null ? [] : [min, max]));
    const sizes = isLog ? values.filter(Boolean).map(Math.abs) : values;
    const range = sizes.length > 0 ? new Range(Math.min(...sizes), Math.max(...sizes), isLog) : new Range(0, 1, isLog);
    const toY = (/** @type {number} */ value) => box.y + (1 - clamp(range.place(value), 0, 1)) * box.height;
    const [min, max, mean] = /** @type {const} */ (["min", "max", "mean"]).map((name) =>
      points.map((point) => (point[name] === null ? null : [toX((point.first + point.last) / 2), toY(point[name])])),
    );

    const strip = { ...box, y: box.y + box.height + 3, height: 3 };
    const stretch = (/** @type {number} */ first, /** @type {number} */ last) => ({
      x: toX(first) - 1,
      width: toX(last) - toX(first) + 2,
    });
    for (const { first, last, bad } of points) if (bad) this.block({ ...box, ...stretch(first, last) }, "nan", 0.35);
    const marks = box.height > 120 ? range.ticks(box.height / 60) : null;
    for (const { value } of marks ?? []) this.block({ ...box, y: Math.round(toY(value) - 0.5), height: 1 }, "line");
    // A single number has one curve.
    if (frame.shape.some((length) => length > 1)) {
      this.area([...max, ...[...min].reverse()], "muted", 0.1);
      this.line(mean, "text", { alpha: 0.75 });
      this.line(max, "high", { width: 1.5 });
    }
    this.line(min, "accent", { width: 1.5 });
    this.block(strip, "line");
    for (const [first, last] of field.kept) this.block({ ...strip, ...stretch(first, last) }, "accent", 0.55);
    const digits = Math.max(2, digitsFor(Math.max(-range.low, range.high), range.high - range.low) + 1);
    const ends = [range.low, range.high].map((value) => ({ value, text: number(value, Math.min(digits, 6)) }));
    for (const { value, text } of marks ?? ends) this.text(text, box.x - 8, toY(value), { align: "right", size: 10.5 });
    for (const { value, text } of ticks(this.first, field.step, box.width / 90, true)) {
      this.text(text, toX(value), strip.y + 13, { align: "center", size: 10.5 });
    }
    for (const { step } of alerts) {
      if (step === null) continue;
      this.block({ ...box, x: toX(step) - 0.5, width: 1 }, "bad", 0.5);
      this.area(
        [
          [toX(step) - 4.5, box.y - 7],
          [toX(step) + 4.5, box.y - 7],
          [toX(step), box.y],
        ],
        "bad",
        1,
      );
    }
    this.block({ x: toX(frame.step) - 0.75, y: box.y, width: 1.5, height: box.height + 3 }, "text");
    this.dot(toX(frame.step), strip.y + 1.5, 4.5, "text");
  }
}
