// Keyboard control, and the dialog that lists it.

import { byId, fill, find, make } from "./dom.js";
import { look, resetZoom } from "./geometry.js";
import { setRangeMode, setScale } from "./inspector.js";
import { filter, stepField } from "./list.js";
import { maps } from "./scale.js";
import { change, settings } from "./settings.js";
import { stepSlice } from "./stage.js";
import { orbitBy } from "./volume.js";

/** @import {Scale} from "./scale.js" */
/** @import {Scene} from "./scene.js" */
/** @import {Timeline} from "./timeline.js" */

/** @type {Record<string, string>} */
const CAPS = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };

/** @param {string[]} choices @param {string | undefined} now */
const after = (choices, now) => choices[(choices.indexOf(now ?? "") + 1) % choices.length];

/** @param {Timeline} timeline @param {() => {scene: Scene, scale: Scale} | null} shown */
export function listenToKeys(timeline, shown) {
  const help = find("help", HTMLDialogElement);
  /** @param {number} factor */
  const zoomBy = (factor) => {
    const layout = shown()?.scene.layout;
    if (settings.view === "3d" && layout?.shown.length === 3) orbitBy(0, 0, factor);
    else if (layout) look(layout, factor, []);
  };
  /** @param {number} by */
  const moveSlice = (by) => {
    const layout = shown()?.scene.layout;
    if (layout) stepSlice(layout, by);
  };
  /**
   * The keys, what they do, and the action, which is told which of them was pressed.
   * @type {[string[], string, (which: number) => void][]}
   */
  const bindings = [
    [[" "], "Pause, follow the run, or play it again", () => timeline.toggle()],
    [["ArrowLeft", "ArrowRight"], "Previous or next step", (which) => timeline.stepBy(2 * which - 1)],
    [["Home", "End"], "Oldest step kept, or the latest", (which) => (which ? change({ step: "" }) : timeline.goTo(0))],
    [["ArrowUp", "ArrowDown"], "Previous or next field", (which) => stepField(2 * which - 1)],
    [["/"], "Filter the fields", () => filter.focus()],
    [[..."12345"], "All, one slice, or 3D", (which) => change({ view: ["all", "xy", "xz", "yz", "3d"][which] })],
    [["[", "]"], "Move the slice under the pointer", (which) => moveSlice(2 * which - 1)],
    [["-", "+"], "Zoom", (which) => zoomBy(which ? 1.5 : 1 / 1.5)],
    [[",", "."], "Turn the 3D view", (which) => orbitBy(which ? -15 : 15, 0, 1)],
    [["r"], "Reset zoom and orbit", () => (resetZoom(), change({ orbit: "" }))],
    [["c"], "Next colour map", () => change({ map: after([...maps.keys()], shown()?.scale.map) })],
    [
      ["s"],
      "Linear, symmetric or log scale",
      () => setScale(after(["linear", "symmetric", "log"], shown()?.scale.kind)),
    ],
    [["l"], "Lock the range", () => setRangeMode(shown()?.scale.mode === "locked" ? "auto" : "locked")],
    [["i"], "Volume or isosurface", () => change({ render: after(["volume", "surface"], settings.render) })],
    [["x"], "Cut the 3D view open", () => change({ cutaway: settings.cutaway ? "" : "1" })],
    [["p"], "Save a picture", () => byId("save").click()],
    [["d"], "Light or dark", () => byId("theme").click()],
    [["?"], "This list", () => help.showModal()],
  ];
  fill(byId("keys"), bindings, ([keys, meaning]) => [
    make("dt", {}, ...keys.map((key) => make("kbd", {}, CAPS[key] ?? key[0].toUpperCase() + key.slice(1)))),
    make("dd", {}, meaning),
  ]);
  byId("show-help").onclick = () => help.showModal();

  // A control that was used with the pointer gives the keys back.
  addEventListener("click", ({ target, detail }) => {
    if (detail > 0 && target instanceof Element)
      /** @type {HTMLElement | null} */ (target.closest("button, [type=checkbox], [type=range]"))?.blur();
  });
  addEventListener("keydown", (event) => {
    const { target } = event;
    if (
      event.metaKey ||
      (event.ctrlKey !== event.altKey && event.key.length === 1 && /\w|[-+=]/.test(event.key)) ||
      help.open
    )
      return;
    if (event.altKey && event.key.length > 1) return;
    if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
      if (event.key === "Escape" || (event.key === "Enter" && target === filter)) target.blur();
      return;
    }
    if (event.key === " " && target instanceof HTMLButtonElement) return;
    const key = event.key === "=" ? "+" : event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const binding = bindings.find(([keys]) => keys.includes(key));
    if (!binding) return;
    event.preventDefault();
    binding[2](binding[0].indexOf(key));
  });
}
