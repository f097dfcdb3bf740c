// Small helpers for elements, pointers and tasks.

/**
 * @template {HTMLElement} T
 * @param {string} id @param {new () => T} type
 */
export function find(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page lacks #${id}`);
  return found;
}

/** @param {string} id */
export const byId = (id) => find(id, HTMLElement);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Record<string, unknown>} properties @param {(Node | string)[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * Leaves equal text alone, so that it can be selected while the run goes on.
 * @param {Element} element @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @type {WeakMap<Element, string>} */
const contents = new WeakMap();

/**
 * Rebuilds an element's children if the items have changed.
 * @template T
 * @param {Element} element @param {T[]} items @param {(item: T) => Node | Node[]} build
 */
export function fill(element, items, build) {
  const content = JSON.stringify(items);
  if (contents.get(element) === content) return;
  contents.set(element, content);
  element.replaceChildren(...items.flatMap(build));
}

/** @typedef {{x: number, y: number}} Spot CSS pixels from an element's corner. */

/** @param {HTMLElement} element @param {MouseEvent} event @returns {Spot} */
export function spotOf(element, event) {
  const box = element.getBoundingClientRect();
  return { x: event.clientX - box.left, y: event.clientY - box.top };
}

/**
 * A press is followed by `drag`s once the pointer has moved, and otherwise by a `click`.
 * @param {HTMLElement} element
 * @param {{press?: (at: Spot) => void, drag?: (at: Spot, from: Spot) => void, click?: (at: Spot) => void,
 *   hover?: (at: Spot | null) => void, zoom?: (factor: number, at: Spot) => void, reset?: () => void}} on
 */
export function gestures(element, on) {
  /** @type {Spot | null} */
  let last = null;
  let hasMoved = false;
  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    element.setPointerCapture(event.pointerId);
    [last, hasMoved] = [spotOf(element, event), false];
    on.press?.(last);
  });
  element.addEventListener("pointermove", (event) => {
    const at = spotOf(element, event);
    if (!last) return on.hover?.(at);
    hasMoved ||= Math.hypot(at.x - last.x, at.y - last.y) > 3;
    if (!hasMoved) return;
    on.drag?.(at, last);
    last = at;
  });
  element.addEventListener("pointerup", () => last && !hasMoved && on.click?.(last));
  element.addEventListener("lostpointercapture", () => (last = null));
  element.addEventListener("pointerleave", () => on.hover?.(null));
  element.addEventListener("dblclick", () => on.reset?.());
  if (!on.zoom) return;
  element.addEventListener("wheel", (event) => {
    event.preventDefault();
    on.zoom?.(Math.exp(-clamp(event.deltaY, -150, 150) / 400), spotOf(element, event));
  });
}

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** @param {number} ms @returns {Promise<void>} */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Runs a task one at a time. Calls made while it runs share one further run, so a slow link builds no backlog.
 * @param {() => Promise<void>} task It must not throw.
 */
export function serial(task) {
  let running = Promise.resolve();
  let isQueued = false;
  return () => {
    if (!isQueued) {
      isQueued = true;
      const run = () => ((isQueued = false), task());
      running = running.then(run, run);
    }
    return running;
  };
}
