// The 3D pane: its camera, its box, and when to fetch and cast it again.

import { clamp, gestures, serial, sleep } from "./dom.js";
import { dotted } from "./format.js";
import { Plot } from "./plot.js";
import { Raycaster } from "./raycast.js";
import { isThinned, offsetsAlong } from "./scene.js";
import { change, listOf, numbers, settings } from "./settings.js";
import { curveOf, levelsOf, tableOf } from "./transfer.js";

/** @import {Cut} from "./api.js" */
/** @import {Layout} from "./geometry.js" */
/** @import {Camera} from "./raycast.js" */
/** @import {Scale} from "./scale.js" */
/** @import {Scene} from "./scene.js" */

/** From the eye to the middle of the box, whose corners are 1 from it. */
const DISTANCE = 4.5;
/** Pixels above and below the box, for the names of its axes. */
const MARGIN = 14;
/** While things change, a picture gets only as many pixels as can be cast in this time. */
const DRAFT_MS = 70;
const REFINE_AFTER_MS = 250;
/** A running job is asked for no more cells than this in a millisecond. */
const CELLS_PER_MS = 8000;

/** Turn and tilt in degrees, and magnification. */
const orbit = () => numbers("orbit", [24, 22, 1]);

/** @param {number[]} a @param {number[]} b */
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

/** @param {number} turn @param {number} tilt @param {number} factor */
export function orbitBy(turn, tilt, factor) {
  const now = orbit();
  change({ orbit: listOf([(now[0] + turn) % 360, clamp(now[1] + tilt, -90, 90), clamp(now[2] * factor, 0.4, 12)], 4) });
}

/** @param {Layout} layout @param {number} width @param {number} height @returns {Camera} */
function cameraOf(layout, width, height) {
  const [turn, tilt] = orbit().map((degrees) => (degrees * Math.PI) / 180);
  const sizes = layout.shown.map((ruler) => (layout.isTrue ? ruler.size : 1));
  const forward = [-Math.sin(turn) * Math.cos(tilt), Math.cos(turn) * Math.cos(tilt), -Math.sin(tilt)];
  const eye = forward.map((part) => -DISTANCE * part);
  const corner = sizes.map((size) => size / Math.hypot(...sizes));
  // The box fits however it is turned, so that turning it leaves its size alone.
  const radius = Math.hypot(corner[0], corner[1]);
  const [sine, cosine] = [Math.abs(Math.sin(tilt)), Math.cos(tilt)];
  const nearest = [radius * sine + corner[2] * cosine, DISTANCE - Math.abs(radius * cosine - corner[2] * sine)];
  const across = (1.12 * radius) / (DISTANCE - corner[2] * sine) / width;
  const reach =
    Math.max(across, Math.max(nearest[0] / nearest[1], 0.16) / Math.max(height - 2 * MARGIN, 8)) /
    clamp(orbit()[2], 0.4, 12);
  const chosen = layout.shown.map((ruler) => (ruler.position(layout.at[ruler.axis]) - ruler.low) / ruler.size);
  return {
    notch: settings.cutaway ? corner.map((half, axis) => (2 * chosen[axis] - 1) * half) : eye,
    eye,
    forward,
    right: [Math.cos(turn), Math.sin(turn), 0].map((part) => part * reach * width),
    up: [-Math.sin(turn) * Math.sin(tilt), Math.cos(turn) * Math.sin(tilt), Math.cos(tilt)].map(
      (part) => part * reach * height,
    ),
    corner,
  };
}

/**
 * A cut on an even grid along the shown axes, as places on the scale.
 * @param {Cut} cut @param {Layout} layout @param {Scale} scale @param {number} longest
 */
function resample(cut, layout, { range }, longest) {
  const [xs, ys, zs] = layout.shown.map((ruler) => {
    const { count } = cut.spans[ruler.axis];
    const even = ruler.positions ? Math.max(count, Math.min(4 * count, 128, longest)) : count;
    return offsetsAlong(cut, ruler, ruler.low, ruler.high, even);
  });
  const pairs = new Float32Array(2 * xs.length * ys.length * zs.length);
  const { values, scale, offset } = cut;
  let to = 0;
  for (const z of zs) {
    for (const y of ys) {
      for (let x = 0; x < xs.length; x++, to += 2) {
        const value = values[z + y + xs[x]];
        if (value - value !== 0) continue;
        pairs[to] = clamp(range.place(value * scale + offset), -1, 2);
        pairs[to + 1] = 1;
      }
    }
  }
  return { counts: [xs.length, ys.length, zs.length], pairs };
}

export class VolumePane extends Plot {
  /** @param {string} id */
  constructor(id) {
    super(id);
    /** Made when first needed. @type {Raycaster | null | undefined} */
    this.caster = undefined;
    /** What the rest of the page shows. @type {{scene: Scene, scale: Scale} | null} */
    this.wanted = null;
    /** What has arrived, with the scale that was its own. @type {{scene: Scene, scale: Scale, cut: Cut} | null} */
    this.loaded = null;
    /** @type {{cut: Cut, key: string} | null} */
    this.uploaded = null;
    /** @type {{image: ImageBitmap, camera: Camera, scene: Scene, cut: Cut, key: string, isDraft: boolean} | null} */
    this.picture = null;
    this.pixelsPerMs = 500;
    this.refining = 0;
    this.mayRefine = false;
    this.rested = Promise.resolve();
    this.fetch = serial(() => this.fetchCells());
    this.cast = serial(() => this.castRays());
    gestures(this.canvas, {
      drag: (at, from) => orbitBy((from.x - at.x) / 2.5, (at.y - from.y) / 2.5, 1),
      zoom: (factor) => orbitBy(0, 0, factor),
      reset: () => change({ orbit: "" }),
    });
  }

  /** The box is large, so it comes at its own pace and never holds up the slices. */
  async load() {}

  /** @param {Scene} scene @param {Scale} scale */
  draw(scene, scale) {
    this.wanted = scene.layout.shown.length === 3 ? { scene, scale } : null;
    if (this.caster === undefined || this.caster?.gl.isContextLost())
      [this.caster, this.uploaded] = [Raycaster.create(), null];
    this.paint();
    this.fetch();
    this.cast();
  }

  async fetchCells() {
    await this.rested;
    const { wanted, caster, loaded } = this;
    if (!wanted || !caster) return;
    const cells = clamp(numbers("detail", [128])[0], 8, 256) ** 3;
    // The loop that follows the run reports a lost connection, and draws again once it is back.
    const cut = await wanted.scene.fetchAll("volume", cells, caster.longest, loaded?.scene ?? null).catch(() => null);
    if (!cut) return;
    if (cut !== loaded?.cut && wanted.scene.field.age < 2 && !settings.step)
      this.rested = sleep(cut.values.length / CELLS_PER_MS);
    this.loaded = { ...wanted, cut };
    this.cast();
  }

  async castRays() {
    const { wanted, loaded, caster, width, height } = this;
    if (!wanted || !loaded || !caster || width === 0) return;
    const { scene } = loaded;
    const isCurrent = wanted.scene.frame.edition === scene.frame.edition && wanted.scene.quantity === scene.quantity;
    const { scale } = isCurrent ? wanted : loaded;
    const camera = cameraOf(scene.layout, width, height);
    const [table, levels] = [tableOf(scale), settings.render === "surface" ? levelsOf(scale) : null];
    const cellsKey = JSON.stringify([scale.range, scene.layout.shown]);
    const key = JSON.stringify([cellsKey, scale.key, camera, curveOf(scale), levels, width, height]);
    const isSame = this.picture?.key === key && this.picture.cut === loaded.cut;
    if (isSame && !(this.picture?.isDraft && this.mayRefine)) return;

    clearTimeout(this.refining);
    if (this.uploaded?.cut !== loaded.cut || this.uploaded.key !== cellsKey) {
      const { counts, pairs } = resample(loaded.cut, scene.layout, scale, caster.longest);
      caster.setCells(counts, pairs);
      this.uploaded = { cut: loaded.cut, key: cellsKey };
    }
    const affordable = Math.sqrt((this.pixelsPerMs * DRAFT_MS) / (width * height));
    // A surface has sharp edges, which only more rays make smooth.
    const full = Math.max(devicePixelRatio, levels ? 2 : 1);
    const density = isSame ? full : clamp(affordable, 0.35, full);
    const size = [width, height].map((length) => Math.ceil(length * density));
    const start = performance.now();
    const image = await caster.render(size, camera, table, levels);
    this.pixelsPerMs = (size[0] * size[1]) / (performance.now() - start + 1);
    this.picture?.image.close();
    this.picture = { image, camera, scene, cut: loaded.cut, key, isDraft: density < full };
    this.mayRefine = false;
    this.refining = setTimeout(() => ((this.mayRefine = true), this.cast()), REFINE_AFTER_MS);
    this.paint();
  }

  paint() {
    const { wanted, picture } = this;
    if (!this.begin() || !wanted) return;
    const isReady =
      picture?.scene.field.name === wanted.scene.field.name && picture.scene.quantity === wanted.scene.quantity;
    this.canvas.setAttribute("aria-busy", String(!isReady || picture.isDraft));
    if (!isReady) {
      const text = this.caster ? "Loading…" : "The 3D view needs WebGL2, which is off in this browser.";
      return void this.text(text, this.width / 2, this.height / 2, { align: "center", size: 12 });
    }
    this.drawBox(picture.camera, wanted.scene.layout, () =>
      this.context.drawImage(picture.image, 0, 0, this.width, this.height),
    );
    const { frame, layout } = picture.scene;
    const lag =
      frame.edition === wanted.scene.frame.edition
        ? []
        : [
            frame.step !== wanted.scene.frame.step && `step ${frame.step}`,
            ...frame.labels.filter((label) => label === "partial"),
          ];
    const caveats = dotted(...lag, isThinned(picture.cut) && "downsampled", !layout.isTrue && "stretched");
    this.caption(
      `${settings.render === "surface" ? "Isosurface" : "Volume"}${settings.cutaway ? ", cut open" : ""}`,
      caveats,
    );
  }

  /**
   * Draws the box's far edges, its content, its near edges, and an arrow along each axis.
   * @param {Camera} camera @param {Layout} layout @param {() => void} drawContent
   */
  drawBox({ eye, forward, right, up, corner }, layout, drawContent) {
    /** @param {number[]} signs A point, from -1 to 1 on each axis. */
    const project = (signs) => {
      const ray = signs.map((sign, axis) => sign * corner[axis] - eye[axis]);
      const [x, y] = [right, up].map((side) => dot(ray, side) / dot(side, side) / dot(ray, forward));
      return [((1 + x) * this.width) / 2, ((1 - y) * this.height) / 2];
    };
    const edges = [0, 1, 2].flatMap((axis) =>
      [
        [-1, -1],
        [-1, 1],
        [1, -1],
        [1, 1],
      ].map((others) => {
        const at = (/** @type {number} */ along) => [...others.slice(0, axis), along, ...others.slice(axis)];
        const facing = at(0).filter((sign, other) => sign * eye[other] > corner[other]).length;
        return { axis, facing, ends: [project(at(-1)), project(at(1))], middle: project(at(0)) };
      }),
    );
    for (const edge of edges) if (edge.facing === 0) this.line(edge.ends, "frame", { alpha: 0.6 });
    drawContent();
    for (const edge of edges)
      if (edge.facing > 0) this.line(edge.ends, "frame", { alpha: edge.facing === 1 ? 1 : 0.6 });

    layout.shown.forEach((ruler, axis) => {
      // Of the outline's two edges, the lower one; for the upright axis, the one on the left.
      const outline = edges.filter((edge) => edge.axis === axis && edge.facing === 1);
      const [edge] = outline.sort((a, b) => (axis === 2 ? a.middle[0] - b.middle[0] : b.middle[1] - a.middle[1]));
      if (!edge) return;
      const [[x0, y0], [x1, y1]] = edge.ends;
      const heading = Math.atan2(y1 - y0, x1 - x0);
      const barb = (/** @type {number} */ angle) => [
        x1 - 8 * Math.cos(heading + angle),
        y1 - 8 * Math.sin(heading + angle),
      ];
      this.line([...edge.ends, null, barb(0.4), [x1, y1], barb(-0.4)], `axis-${axis}`, { width: 1.25 });
      const away = [edge.middle[0] - this.width / 2, edge.middle[1] - this.height / 2];
      const [dx, dy] = away.map((part) => part / Math.hypot(...away));
      const align = dx > 0.3 ? "left" : dx < -0.3 ? "right" : "center";
      this.text(ruler.name, edge.middle[0] + 12 * dx, clamp(edge.middle[1] + 14 * dy, 8, this.height - 8), {
        colour: `axis-${axis}`,
        align,
        weight: 500,
      });
    });
  }
}
