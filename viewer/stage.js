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

const slices = [new SlicePane("xy", 0, 1), new SlicePane("xz", 0, 2), new SlicePane("yz", 1, 2)];
export const volume = new VolumePane("volume");
const line = new LinePane("line");
const colourbar = new Plot("colourbar");
const panes = [...slices, volume, line];

/** Shows the panes for a layout, and gives them. @param {Layout} layout */
function arrange(layout) {
  const rank = layout.shown.length;
  const alone = settings.view === "3d" ? volume : slices.find((pane) => pane.canvas.id === settings.view);
  /** @type {typeof panes} */
  const chosen = rank < 2 ? [line] : rank === 2 ? [slices[0]] : alone ? [alone] : [...slices, volume];
  for (const pane of slices) pane.isAlone = chosen.length === 1;
  byId("panes").classList.toggle("all", chosen.length > 1);
  for (const pane of panes) pane.canvas.hidden = !chosen.includes(pane);
  if (!chosen.includes(volume)) volume.wanted = null;
  colourbar.canvas.hidden = rank < 2;
  document.body.classList.toggle("scalar", rank === 0);
  return chosen;
}

/** @param {Scene} scene @param {Scene | null} before */
export async function loadStage(scene, before) {
  await Promise.all([scene.fetchOverview(before), ...arrange(scene.layout).map((pane) => pane.load(scene, before))]);
}

/** @param {Scene} scene @param {Scale} scale */
export function drawStage(scene, scale) {
  // Its width decides that of the panes.
  drawColourbar(colourbar, scene, scale);
  for (const pane of panes) if (!pane.canvas.hidden) pane.draw(scene, scale);
}

/** Moves the slice under the pointer, or else the first in view. @param {Layout} layout @param {number} by */
export function stepSlice(layout, by) {
  const ruler =
    layout.shown[
      (slices.find((pane) => pane.isHovered) ?? slices.find((pane) => !pane.canvas.hidden) ?? slices[0]).normal
    ];
  if (ruler) moveTo(layout, [[ruler, numbers("at", layout.at)[ruler.axis] + by]]);
}
