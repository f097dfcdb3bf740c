// The colour scale's two pictures: the bar beside the panes, and the histogram.

import { counted, withUnits } from "./format.js";
import { colourAt } from "./scale.js";
import { isThinned } from "./scene.js";

/** @import {Plot} from "./plot.js" */
/** @import {Scale} from "./scale.js" */
/** @import {Scene} from "./scene.js" */

const BINS = 59;

/** @param {Plot} plot @param {Scene} scene @param {Scale} scale */
export function drawColourbar(plot, scene, scale) {
  const isSigned = (scene.frame.min ?? 0) < 0 || scene.part !== "magnitude";
  const units = scene.part === "phase" ? "rad" : scene.frame.units;
  const title = withUnits(scale.range.isLog && isSigned ? "abs" : "", units).trim();
  const isLong = plot.canvas.classList.toggle("wide", title.length > 9);
  if (!plot.begin()) return;
  const box = { x: 12, y: 40, width: 11, height: Math.max(plot.height - 64, 8) };
  for (let y = 0; y < box.height; y++) {
    plot.context.fillStyle = colourAt(scale, 1 - (y + 0.5) / box.height);
    plot.context.fillRect(box.x, box.y + y, box.width, Math.min(2, box.height - y));
  }
  plot.outline(box);
  // An arrow says that values lie beyond that end.
  scale.isCut.forEach((isCut, end) => {
    if (!isCut) return;
    const [base, tip] = end ? [box.y - 3, box.y - 12] : [box.y + box.height + 3, box.y + box.height + 12];
    const { context } = plot;
    context.fillStyle = colourAt(scale, end);
    context.beginPath();
    context.moveTo(box.x, base);
    context.lineTo(box.x + box.width / 2, tip);
    context.lineTo(box.x + box.width, base);
    context.closePath();
    context.stroke();
    context.fill();
  });
  for (const { value, text } of scale.range.ticks(box.height / 70)) {
    const y = box.y + (1 - scale.range.place(value)) * box.height;
    plot.block({ x: box.x + box.width, y: Math.round(y - 0.5), width: 4, height: 1 }, "frame");
    plot.text(text, box.x + box.width + 7, y, { size: 10.5 });
  }
  if (isLong) plot.text(title, plot.width - 11, box.y + box.height / 2, { align: "center", turned: true });
  else plot.text(title, box.x - 1, 15);
}

/**
 * Counts are on a log scale, since most cells of most fields are background.
 * @param {Plot} plot @param {Scene} scene @param {Scale} scale
 */
export function drawHistogram(plot, scene, scale) {
  const cut = scene.cut("overview");
  if (!plot.begin() || !cut) return;
  const counts = new Uint32Array(BINS);
  for (const value of cut.values) {
    const place = scale.range.place(value * cut.scale + cut.offset);
    // The ends may have been rounded on the way here.
    if (place > -1e-6 && place < 1 + 1e-6) counts[Math.min(Math.trunc(place * BINS), BINS - 1)]++;
  }
  const [floor, width, tallest] = [plot.height - 9, plot.width / BINS, Math.log1p(Math.max(...counts, 1))];
  counts.forEach((count, bin) => {
    const height = ((floor - 15) * Math.log1p(count)) / tallest;
    plot.block({ x: bin * width, y: floor - height, width: width - 1, height }, "muted", 0.55);
  });
  for (let x = 0; x < plot.width; x++) {
    plot.context.fillStyle = colourAt(scale, x / plot.width);
    plot.context.fillRect(x, floor + 2, 2, 7);
  }
  plot.text("log count", 0, 6, { size: 10.5 });
  plot.text(`${isThinned(cut) ? "sample of " : ""}${counted(cut.values.length, "cell")}`, plot.width, 6, {
    align: "right",
    size: 10.5,
  });
}
