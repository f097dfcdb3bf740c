// Follows the run: waits for news, fetches what the settings call for, and draws it all at once.

import { Refusal, Silence, get } from "./api.js";
import { byId, serial, sleep } from "./dom.js";
import { showHeader } from "./header.js";
import { showInspector } from "./inspector.js";
import { listenToKeys } from "./keys.js";
import { filter, markCurrent, showList } from "./list.js";
import { savePicture } from "./picture.js";
import { probe } from "./probe.js";
import { maps, scaleOf, setMaps } from "./scale.js";
import { Scene } from "./scene.js";
import { change, onChange, settings } from "./settings.js";
import { drawStage, loadStage, volume } from "./stage.js";
import { Timeline } from "./timeline.js";

/** @import {Listing, State} from "./api.js" */
/** @import {Link} from "./header.js" */
/** @import {Scale} from "./scale.js" */

/** The least time between two frames of a running job, between two lists, and between two tries to reconnect. */
const FRAME_MS = 50;
const LIST_MS = 400;
const RETRY_MS = 1000;

/** Tells this page from others, so that the server keeps the step that each is paused on, and waits for each at exit. */
const page = Math.floor(Math.random() * 2 ** 32);
const timeline = new Timeline("timeline");
const root = document.documentElement;

/** @type {Link} */
let link = "connecting";
/** The state that goes with `scene`. @type {State | null} */
let state = null;
/** @type {Scene | null} */
let scene = null;
/** @type {Scale | null} */
let scale = null;
/** @type {Listing | null} */
let listing = null;
/** Why the server refused the cells of the chosen frame. */
let problem = "";
let needsState = true;
let isDrawQueued = false;

function draw() {
  isDrawQueued = false;
  showHeader(state, link, scene, problem);
  markCurrent(settings.field || (state?.field?.name ?? ""));
  if (!state || !scene) return;
  const chosen = listing?.chosen?.name === scene.field.name ? listing.chosen : null;
  scale = scaleOf(scene, chosen?.points ?? [], root.dataset.theme === "dark");
  drawStage(scene, scale);
  showInspector(scene, scale, state);
  timeline.showControls(scene, state.finished, scale.range.isLog);
  timeline.draw(chosen?.points ?? [], chosen && listing ? listing.alerts : [], scale.range.isLog);
  probe(scene);
}

function queueDraw() {
  if (!isDrawQueued) requestAnimationFrame(() => isDrawQueued && draw());
  isDrawQueued = true;
}

/** @param {unknown} error */
function fail(error) {
  if (error instanceof Refusal && [401, 403].includes(error.status)) link = "refused";
  else if (error instanceof Silence) link = "lost";
  else if (error instanceof Refusal) problem = error.message;
  else reportError(error);
  needsState = true;
  queueDraw();
}

let listRested = Promise.resolve();
const refreshList = serial(async () => {
  if (!state?.finished && listing?.chosen?.name === state?.field?.name) await listRested;
  try {
    listing = await get("fields", { field: settings.field || null, filter: filter.value });
    listRested = sleep(LIST_MS);
    showList(listing);
    queueDraw();
  } catch (error) {
    fail(error);
  }
});

const refresh = serial(async () => {
  try {
    let next = state;
    // With the link down, what has been fetched can still be zoomed, turned and laid out.
    if (!next || (needsState && link !== "lost")) {
      needsState = false;
      const step = /^\d{1,15}$/.test(settings.step) ? settings.step : null;
      next = await get("state", { page, field: settings.field || null, step, family: settings.component === "family" });
      link = "open";
    }
    // A hidden tab keeps its paused step and its title, and costs a running job nothing more.
    if (document.hidden && scene && !next.finished) {
      needsState = true;
      return showHeader(next, link, scene, problem);
    }
    const loading = next.field?.frame ? new Scene(next.field, next.field.frame) : null;
    document.body.classList.toggle("blank", !loading);
    problem = "";
    try {
      if (loading) await loadStage(loading, scene);
    } catch (error) {
      // The step has just left the history, so there is news.
      if (error instanceof Refusal && error.status === 410) return void (needsState = true);
      if (!(error instanceof Refusal)) throw error;
      fail(error);
    }
    [state, scene] = [next, loading];
    draw();
  } catch (error) {
    fail(error);
  }
});

async function follow() {
  for (let version = 0; ;) {
    try {
      if (maps.size === 0) setMaps(await get("maps"));
      version = await get("news", { page, since: link === "open" ? version : 0 });
      if (link === "lost") link = "open";
      const rested = sleep(document.hidden ? RETRY_MS : FRAME_MS);
      needsState = true;
      await refresh();
      const listed = refreshList();
      // h5shim may exit as soon as this page asks for news again.
      if (state?.finished) await Promise.all([listed, volume.fetch(), scene && probe(scene)]);
      else await rested;
    } catch (error) {
      fail(error);
    }
    if (link !== "open") await sleep(RETRY_MS);
  }
}

/** @param {string} theme */
function setTheme(theme) {
  root.dataset.theme = theme;
  queueDraw();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const applyTheme = () =>
  setTheme(["light", "dark"].find((theme) => theme === settings.theme) ?? (prefersDark.matches ? "dark" : "light"));
prefersDark.onchange = applyTheme;
applyTheme();

onChange((names) => {
  if (names.includes("theme")) applyTheme();
  // Once the user has adjusted a field, a larger one no longer takes its place.
  else if (!settings.field && scene && !names.includes("field")) change({ field: scene.field.name });
  needsState ||= names.some((name) => ["field", "step", "component"].includes(name));
  queueDraw();
  const refreshed = refresh();
  if (names.includes("field")) refreshed.then(refreshList);
});
new ResizeObserver(() => (queueDraw(), state && refresh())).observe(byId("stage"));
document.addEventListener("visibilitychange", refresh);
filter.oninput = refreshList;
byId("theme").onclick = () => change({ theme: root.dataset.theme === "dark" ? "light" : "dark" });
byId("save").onclick = () => scene && savePicture(scene);
byId("show-fields").onclick = () => (
  document.body.classList.remove("inspecting"),
  document.body.classList.toggle("listing")
);
byId("show-inspector").onclick = () => (document.body.classList.toggle("inspecting"), queueDraw());
listenToKeys(timeline, () => (scene && scale ? { scene, scale } : null));
follow();
