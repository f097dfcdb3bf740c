// Chooses the panes that suit a scene, and has them fetch and draw it.

import { drawColourbar } from "./colourbar.js";
import { byId } from "./dom.js";
import { moveTo } from "./geometry.js";
import { LinePane } from "./line.js";
import { Plot } from "./plot.js";
import { numbers, settings } from "./settings.js";
import { SlicePane } from "./slice.js";
import { VolumePane } from "./volume.js";

/** @import {Layout} from "./geometry.js" */
/** @import {Scale} from "./scale.js" */
/** @import {Scene} from "./scene.js" */

const slices = [new SlicePane("slice-0", 0, 1), new SlicePane("slice-1", 0, 2), new SlicePane("slice-2", 1, 2)];
export const volume = new VolumePane("volume");
const line = new LinePane("line");
const colourbar = new Plot("colourbar");
const panes = [...slices, volume, line];

/** Shows the panes for a layout, and gives them. @param {Layout} layout */
function arrange(layout) {
  const [rank, grid] = [layout.shown.length, byId("panes")];
  const view = rank < 3 ? "" : ["slices", "volume"].includes(settings.view) ? settings.view : "all";
  const solid = { all: [...slices, volume], slices, volume: [volume] }[view];
  /** @type {typeof panes} */
  const chosen = solid ?? (rank === 2 ? [slices[0]] : [line]);
  for (const pane of panes) pane.canvas.hidden = !chosen.includes(pane);
  if (!chosen.includes(volume)) volume.wanted = null;
  colourbar.canvas.hidden = rank < 2;
  // Three slices go in a row or in a column, whichever shows them larger.
  const [wide, high] = [layout.shown.slice(0, 2), layout.shown.slice(1)].map((rulers) =>
    layout.isTrue ? Math.max(...rulers.map((r) => r.size)) : 1,
  );
  const fit = (/** @type {number} */ columns) =>
    Math.min((grid.clientWidth / columns - 74) / wide, ((grid.clientHeight * columns) / 3 - 70) / high);
  grid.className = view === "slices" && fit(1) > fit(3) ? "slices tall" : view;
  return chosen;
}

/** @param {Scene} scene @param {Scene | null} before */
export async function loadStage(scene, before) {
  await Promise.all([scene.fetchOverview(before), ...arrange(scene.layout).map((pane) => pane.load(scene, before))]);
}

/** @param {Scene} scene @param {Scale} scale */
export function drawStage(scene, scale) {
  for (const pane of panes) if (!pane.canvas.hidden) pane.draw(scene, scale);
  drawColourbar(colourbar, scene, scale);
}

/** Moves the slice under the pointer, or else the first. @param {Layout} layout @param {number} by */
export function stepSlice(layout, by) {
  const ruler = layout.shown[(slices.find((pane) => pane.isHovered) ?? slices[0]).normal];
  if (ruler) moveTo(layout, [[ruler, numbers("at", layout.at)[ruler.axis] + by]]);
}
