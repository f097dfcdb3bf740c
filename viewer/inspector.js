// The panel of display settings, and the facts of the frame.

import { drawHistogram } from "./colourbar.js";
import { byId, fill, find, make, setText } from "./dom.js";
import { digitsFor, dotted, number, whole, withUnits } from "./format.js";
import { moveTo } from "./geometry.js";
import { Plot } from "./plot.js";
import { maps } from "./scale.js";
import { change, numbers, settings } from "./settings.js";
import { TransferEditor, levelsOf } from "./transfer.js";

/** @import {State} from "./api.js" */
/** @import {Layout} from "./geometry.js" */
/** @import {Scale} from "./scale.js" */
/** @import {Scene} from "./scene.js" */

const histogram = new Plot("histogram");
const transfer = new TransferEditor("transfer");
const [low, high, level, aspect, swap, cutaway] = ["low", "high", "level", "aspect", "swap", "cutaway"].map((id) =>
  find(id, HTMLInputElement),
);
/** @type {{layout: Layout, scale: Scale} | null} */
let shown = null;

/** @param {string} name */
const segments = (name) => /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(`[data-${name}]`));

/** A range that was locked for one kind of scale seldom suits another. @param {string} scale */
export const setScale = (scale) =>
  change({ scale, range: settings.range === "full" ? "full" : "", level: "", curve: "" });

/** @param {string} mode */
export function setRangeMode(mode) {
  if (mode !== "locked") change({ range: mode === "full" ? mode : "" });
  else if (shown) change({ range: [shown.scale.range.low, shown.scale.range.high].join(), scale: shown.scale.kind });
}

/** @param {HTMLInputElement} input */
function editRange(input) {
  if (!shown) return;
  const { range, kind } = shown.scale;
  const value = parseFloat(input.value.replaceAll("−", "-"));
  const ends =
    kind === "symmetric"
      ? [-Math.abs(value), Math.abs(value)]
      : input === low
        ? [value, range.high]
        : [range.low, value];
  const isValid = ends[0] < ends[1] && Number.isFinite(value) && (kind !== "log" || ends[0] > 0);
  input.setCustomValidity(
    isValid ? "" : `Give a number${kind === "log" ? " above 0" : ""}, with the low end below the high end.`,
  );
  if (input.reportValidity()) change({ range: ends.join(), scale: kind });
}

for (const name of ["view", "render"]) {
  for (const button of segments(name)) button.onclick = () => change({ [name]: button.dataset[name] });
}
for (const button of segments("scale")) button.onclick = () => setScale(button.dataset.scale ?? "");
for (const name of ["part", "vector", "component", "map", "detail"]) {
  const select = find(name, HTMLSelectElement);
  select.onchange = () => change({ [name]: select.value });
}
for (const input of [low, high]) input.onchange = () => editRange(input);
for (const button of segments("range")) button.onclick = () => setRangeMode(button.dataset.range ?? "");
level.oninput = () => change({ level: level.value });
aspect.onchange = () => change({ aspect: String(aspect.checked) });
cutaway.onchange = () => change({ cutaway: cutaway.checked ? "1" : "" });
swap.onchange = () => change({ swap: swap.checked ? "1" : "", centre: "" });

/**
 * Offers options, as pairs of value and text, and says whether there is a choice.
 * @param {string} id @param {string[][]} options @param {string} value
 */
function offer(id, options, value) {
  const select = find(id, HTMLSelectElement);
  fill(select, options, ([value, text]) => new Option(text, value));
  if (select.value !== value) select.value = value;
  if (select.parentElement) select.parentElement.hidden = options.length < 2;
  return options.length > 1;
}

/** @param {Scene} scene */
function showComponents({ layout: { vector, vectors }, field, ...scene }) {
  const parts = scene.isComplex && !scene.isMagnitude ? ["magnitude", "real", "imaginary", "phase"] : [];
  const own = vector
    ? [["magnitude", "magnitude"], ...Array.from({ length: vector.length }, (_, at) => [`${at}`, `component ${at}`])]
    : [["", field.name]];
  const family = field.family.length > 0 ? [["family", `magnitude of ${field.family.join(", ")}`]] : [];
  const choices = [
    offer(
      "part",
      parts.map((part) => [part, part]),
      scene.part,
    ),
    offer(
      "vector",
      [["none", "none"], ...vectors.map((ruler) => [`${ruler.axis}`, `along ${ruler.name}`])],
      `${vector?.axis ?? "none"}`,
    ),
    offer("component", [...own, ...family], scene.component),
  ];
  byId("components").hidden = !choices.includes(true);
}

/** @param {Layout} layout */
function showSliders(layout) {
  const rulers = [...layout.extra, ...(layout.shown.length === 3 ? layout.shown : [])];
  const sliders = byId("sliders");
  const items = rulers.map((ruler, at) => ({
    at,
    name: ruler.name,
    last: ruler.length - 1,
    colour: layout.shown.indexOf(ruler),
    axis: ruler.axis,
  }));
  fill(sliders, items, ({ at, name, last, colour }) => {
    const input = make("input", { type: "range", max: String(last) });
    input.oninput = () => shown && moveTo(shown.layout, [[rulers[at], input.valueAsNumber]]);
    if (colour >= 0) input.style.setProperty("--tint", `var(--axis-${colour})`);
    return make("label", { title: name }, make("span", {}, name), input, make("output"));
  });
  const chosen = numbers("at", layout.at);
  sliders.querySelectorAll("input").forEach((input, at) => (input.valueAsNumber = chosen[rulers[at].axis]));
  sliders.querySelectorAll("output").forEach((output, at) => setText(output, String(layout.at[rulers[at].axis])));
  sliders.hidden = rulers.length === 0;
  byId("position").hidden = layout.shown.length < 2;
}

/** @param {Scene} scene @param {State} state */
function showFacts({ frame, field, isComplex, component }, state) {
  const value = (/** @type {number | null} */ x) => withUnits(number(x, 6), frame.units);
  const own = component === "family" ? `${field.name} alone` : component && "all components";
  const facts = [
    ["Of", dotted(own, isComplex && "magnitudes")],
    ["Max", value(frame.max)],
    ["Mean", value(frame.mean)],
    ["Min", value(frame.min)],
    ["Masked", frame.masked > 0 ? `${whole(frame.masked)} cells` : ""],
    ["Kept", frame.strides.some((stride) => stride > 1) ? `1 cell in ${frame.strides.join(" × ")}` : ""],
    ["File", frame.file.slice(frame.file.lastIndexOf("/") + 1), frame.file],
    ["Dataset", frame.path],
    ["Read as", dotted(field.reading, frame.label !== String(frame.step) && `this step is ${frame.label}`)],
    ["History", `${state.history.map((bytes) => number(bytes / 2 ** 20, 2)).join(" of ")} MiB`],
  ];
  fill(
    byId("facts"),
    facts.filter(([, text]) => text),
    ([name, text, title = ""]) => [make("dt", {}, name), make("dd", { title }, text)],
  );
}

/** @param {Scene} scene @param {Scale} scale @param {State} state */
export function showInspector(scene, scale, state) {
  const { layout } = scene;
  const { range } = scale;
  shown = { layout, scale };
  const chosen = { view: settings.view, render: settings.render, scale: scale.kind, range: scale.mode };
  for (const [name, value] of Object.entries(chosen)) {
    for (const button of segments(name)) button.setAttribute("aria-pressed", String(button.dataset[name] === value));
  }
  showComponents(scene);
  offer("map", layout.shown.length > 1 ? [...maps.keys()].map((name) => [name, name]) : [], scale.map);
  drawHistogram(histogram, scene, scale);
  const digits = Math.max(4, digitsFor(Math.max(-range.low, range.high), (range.high - range.low) / 100));
  for (const input of [low, high].filter((input) => input !== document.activeElement)) {
    input.value = number(input === low ? range.low : range.high, digits);
  }

  byId("views").hidden = layout.shown.length < 3;
  byId("solid").hidden = byId("volume").hidden;
  for (const button of segments("view")) {
    const rulers = [...(button.dataset.view ?? "")].flatMap((letter) => layout.shown["xyz".indexOf(letter)] ?? []);
    if (rulers.length === 2) setText(button, rulers.map((ruler) => ruler.name.replace(/^axis /, "")).join("–"));
  }
  transfer.draw(scale);
  byId("level-row").hidden = settings.render !== "surface";
  const [place, mirrored] = levelsOf(scale);
  level.valueAsNumber = place;
  setText(
    byId("level-value"),
    place === mirrored ? number(range.value(place), digits - 1) : `±${number(Math.abs(range.value(place)), 2)}`,
  );
  const detail = find("detail", HTMLSelectElement);
  if (detail.value !== settings.detail) detail.value = settings.detail;

  showSliders(layout);
  [aspect.checked, swap.checked, cutaway.checked] = [layout.isTrue, settings.swap !== "", settings.cutaway !== ""];
  showFacts(scene, state);
}
