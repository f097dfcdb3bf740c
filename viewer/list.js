// The list of fields.

import { byId, clamp, find, make, setText } from "./dom.js";
import { dotted, number, shape, whole } from "./format.js";
import { Range } from "./scale.js";
import { open } from "./settings.js";

/** @import {Listed, Listing, Point} from "./api.js" */

const SVG = "http://www.w3.org/2000/svg";

export const filter = find("filter", HTMLInputElement);
/** @type {Listing | null} */
let listing = null;
let current = "";
/** Rows are kept between updates, or a click would be lost whenever a frame came. @type {Map<string, HTMLElement>} */
let elements = new Map();

/** The band from minimum to maximum, and its two edges, in a box of 72 by 20. @param {Point[]} points */
function sparkline(points) {
  const known = points.flatMap(({ min, max }) => (min === null || max === null ? [] : [[min, max]]));
  if (known.length < 2) return ["", ""];
  const range = new Range(Math.min(...known.flat()), Math.max(...known.flat()), false);
  const edge = (/** @type {number} */ side) =>
    known.map(
      (ends, at) => `${((72 * at) / (known.length - 1)).toFixed(1)} ${(19 - 18 * range.place(ends[side])).toFixed(1)}`,
    );
  const [top, bottom] = [edge(1).join("L"), edge(0).reverse().join("L")];
  return [`M${top}L${bottom}z`, `M${top}M${bottom}`];
}

/** @param {string} name */
function choose(name) {
  const [row, shown] = [listing?.rows.find((row) => row.name === name), listing?.chosen];
  // Step 7 of one field is step 7 of another only if they are written together.
  const isInStep = row && shown && Math.abs(row.step - shown.step) <= 1;
  open(name, String(row?.shape) === String(shown?.shape), isInStep ? {} : { step: "" });
  document.body.classList.remove("listing");
}

/** @param {string} name */
function newRow(name) {
  const spark = document.createElementNS(SVG, "svg");
  spark.setAttribute("viewBox", "0 0 72 20");
  spark.setAttribute("preserveAspectRatio", "none");
  spark.append(document.createElementNS(SVG, "path"), document.createElementNS(SVG, "path"));
  const lines = ["", "", "", "flags"].map((className) => make("span", { className }));
  return make(
    "button",
    { className: "row", onclick: () => choose(name) },
    make("span", { className: "name" }, name),
    spark,
    ...lines,
  );
}

/** @param {HTMLElement} element @param {Listed} row */
function update(element, row) {
  const [, spark, ...lines] = element.children;
  sparkline(row.points).forEach((path, at) => spark.children[at].setAttribute("d", path));
  const isOnce = row.step === 0 && row.reading === "written once";
  const texts = [
    dotted(shape(row.shape), row.dtype),
    dotted(isOnce ? row.reading : `step ${row.step}`, row.time !== null && `t = ${number(row.time)}`),
    isOnce ? "" : row.reading,
    dotted(
      row.alerted && "alert",
      ...row.labels,
      row.skipped > 0 && `${whole(row.skipped)} skipped`,
      row.late && "stale",
    ),
  ];
  lines.forEach((line, at) => setText(line, texts[at]));
  element.title = `${row.name}\n${row.reading}`;
  element.classList.toggle("alerted", row.alerted);
}

/** @param {Listing} latest */
export function showList(latest) {
  const { rows, matches } = (listing = latest);
  const list = byId("rows");
  elements = new Map(rows.map(({ name }) => [name, elements.get(name) ?? newRow(name)]));
  [...elements.values()].forEach((element, at) => {
    update(element, rows[at]);
    if (list.children[at] !== element) list.insertBefore(element, list.children[at]);
  });
  while (list.children.length > rows.length) list.lastChild?.remove();
  const more = matches > rows.length ? `${whole(matches - rows.length)} more. Type to narrow the list.` : "";
  setText(byId("more"), matches > 0 ? more : filter.value ? "No field has that in its name." : "None yet.");
  markCurrent(current);
}

/** @param {string} name */
export function markCurrent(name) {
  for (const [own, element] of elements) element.setAttribute("aria-current", String(own === name));
  if (name !== current) elements.get(name)?.scrollIntoView({ block: "nearest" });
  current = name;
}

/** @param {number} by */
export function stepField(by) {
  const names = [...elements.keys()];
  if (names.length === 0) return;
  const name = names[clamp(names.indexOf(current) + by, 0, names.length - 1)];
  choose(name);
  markCurrent(name);
}
