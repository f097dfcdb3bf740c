// The exact value of the cell under the pointer, or else of the chosen cell.

import { get } from "./api.js";
import { byId, serial, setText } from "./dom.js";
import { dotted, withUnits } from "./format.js";

/** @import {Ruler} from "./geometry.js" */
/** @import {Scene} from "./scene.js" */

/** @type {Scene | null} */
let scene = null;
/** @type {[Ruler, number][] | null} */
let hovered = null;
let answered = "";

/** @param {string} where @param {string} value @param {string} stored */
function show(where, value, stored) {
  setText(byId("probe-where"), where);
  setText(byId("probe-value"), value);
  setText(byId("probe-stored"), stored);
}

const ask = serial(async () => {
  if (!scene) return;
  const { layout, frame } = scene;
  const at = [...layout.at];
  for (const [ruler, index] of hovered ?? []) if (index < frame.shape[ruler.axis]) at[ruler.axis] = index;
  /** @param {number[]} cell */
  const places = (cell) => layout.shown.flatMap((ruler) => (ruler.isPhysical ? ruler.describe(cell[ruler.axis]) : []));
  const query = { ...scene.query, window: at.join() };
  const [key, { part, isMagnitude }] = [JSON.stringify([query, frame.edition, frame.units, places(at)]), scene];
  if (key === answered) return;
  const answer = await get("probe", query).catch(() => null);
  answered = answer ? key : "";
  if (!answer) return show("The exact value is not available now.", "", "");
  const index = answer.index.map((index, axis) => (isMagnitude && axis === layout.vector?.axis ? ":" : index));
  const units = part === "phase" ? "rad" : frame.units;
  show(
    dotted(places(answer.index).join(", "), index.length > 0 && `[${index.join(", ")}]`),
    Number.isFinite(Number(answer.value)) ? withUnits(answer.value, units) : answer.value,
    answer.stored ? `stored as ${answer.stored.join(", ")}` : "",
  );
});

/** @param {Scene} shown */
export function probe(shown) {
  scene = shown;
  return ask();
}

/** @param {[Ruler, number][] | null} cell */
export function hover(cell) {
  hovered = cell;
  ask();
}
