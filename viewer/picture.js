// Saves what the stage shows as a PNG, under a heading that carries the frame's labels.

import { byId, make } from "./dom.js";
import { dotted } from "./format.js";
import { Plot } from "./plot.js";

/** @import {Scene} from "./scene.js" */

const HEADING = 40;

/** @param {Scene} scene */
export function savePicture({ field, frame }) {
  const stage = byId("stage");
  const area = stage.getBoundingClientRect();
  const plot = new Plot(make("canvas"));
  const whole = { x: 0, y: 0, width: area.width, height: area.height + HEADING };
  plot.begin(whole.width, whole.height);
  plot.block(whole, "panel");
  for (const canvas of stage.querySelectorAll("canvas")) {
    const { x, y, width, height } = canvas.getBoundingClientRect();
    if (width > 0)
      plot.context.drawImage(
        canvas,
        Math.round(x - area.x),
        Math.round(y - area.y) + HEADING,
        canvas.clientWidth,
        Math.round(height),
      );
  }
  let x = 24 + plot.text(field.name, 12, HEADING / 2, { colour: "text", size: 16, weight: 650 });
  x +=
    12 +
    plot.text(dotted(...[...byId("labels").children].map((label) => label.textContent)), x, HEADING / 2, {
      colour: "warn",
      size: 12,
    });
  plot.text(dotted(byId("step").textContent, byId("summary").textContent), x, HEADING / 2, { size: 12 });
  plot.canvas.toBlob((blob) => {
    if (!blob) return;
    const href = URL.createObjectURL(blob);
    make("a", { href, download: `${field.name.replace(/[^\p{L}\p{N}.-]+/gu, "_")}-${frame.step}.png` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}
