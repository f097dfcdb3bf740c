// The words around the picture: the state of the run, the frame's labels, alerts, and why nothing is shown.

import { MASKED } from "./api.js";
import { byId, fill, make, setText } from "./dom.js";
import { counted, dotted, duration, shape, whole } from "./format.js";
import { open, settings } from "./settings.js";

/** @import {State} from "./api.js" */
/** @import {Scene} from "./scene.js" */
/** @typedef {"connecting" | "open" | "lost" | "refused"} Link */

/** A silence is mentioned once it has lasted this many seconds. */
const QUIET = 10;

/** @type {Record<string, string>} */
const MEANINGS = {
  partial: "Some cells of this step have not been written.",
  revised: "This step was written again with other values.",
  downsampled: "Only every few cells of this frame are kept. --memory and --history set the limits.",
  untransformed: "HDF5 applied a data transform, so the file holds other values.",
  rounded: "The values had more digits than a 64-bit float.",
  diverted: "These values did not go to the file.",
};

/** @param {State | null} state @param {Link} link @returns {[string, string]} The text and its tint. */
function statusOf(state, link) {
  if (link === "refused") return ["Wrong token", "bad"];
  if (state?.finished) return [dotted("Finished", link === "lost" && "h5shim has exited"), "note"];
  if (link === "lost") return ["Reconnecting", "bad"];
  if (!state) return ["Connecting", "plain"];
  if (state.writers === 0) return state.fields > 0 ? ["No process is writing", "warn"] : ["Waiting", "plain"];
  const silence = state.age !== null && state.age > QUIET && `last frame ${duration(state.age)} ago`;
  return [
    dotted(state.replay ? "Replay" : "Live", state.writers > 1 && counted(state.writers, "writer"), silence),
    "good",
  ];
}

/** @param {State | null} state @param {Link} link @param {string} problem @returns {[string, string] | null} */
function emptiness(state, link, problem) {
  if (link === "refused" && !state)
    return [
      "This address lacks the right token",
      "Open the whole address that h5shim printed. Each run has a token of its own.",
    ];
  if (!state)
    return link === "lost"
      ? ["h5shim does not answer", "Check that it is running and that the ssh tunnel is up. This page keeps trying."]
      : null;
  if (state.fields === 0 && state.finished)
    return [
      "The job wrote no arrays",
      "h5shim says why in the terminal. To check a program, run: h5shim doctor PROGRAM",
    ];
  if (state.fields === 0) {
    const next = state.writers > 0 ? "The job is running." : "No process that uses HDF5 has connected yet.";
    return ["Waiting for the first frame", `${next} Fields appear here as soon as they are written.`];
  }
  if (!state.field)
    return [
      "No such field",
      `Nothing named “${settings.field}” has been written${state.finished ? "" : " yet"}. Choose a field from the list.`,
    ];
  if (!state.field.frame)
    return [
      "Not in the history",
      "The values made room for newer ones, and come back with the next step. A larger --history keeps more.",
    ];
  return problem ? ["This cannot be shown", problem] : null;
}

/**
 * Every way in which the picture is less than the present state of the file: text, tint and explanation.
 * @param {State} state @param {Link} link @param {Scene} scene
 */
export function labelsOf(state, link, { field, frame }) {
  const isOver =
    state.finished && (link === "open" || settings.step !== "" || frame.step === (state.field ?? field).step);
  const isStale = !isOver && (link !== "open" || field.late || state.writers === 0);
  const isElsewhere =
    link === "open" &&
    settings.step !== "" &&
    settings.step !== String(frame.step) &&
    !field.kept.some(([a, b]) => a <= +settings.step && +settings.step <= b);
  const labels = [
    ...frame.labels.map((label) => [label, "warn", MEANINGS[label]]),
    frame.nan > 0 && [`${whole(frame.nan)} NaN`, "bad", "Cells that are not a number."],
    frame.inf > 0 && [`${whole(frame.inf)} infinite`, "bad", "Cells that are infinite."],
    field.skipped > 0 && [
      `${whole(field.skipped)} skipped`,
      "warn",
      "Frames that the view left out, so that the job did not wait.",
    ],
    isElsewhere && [`step ${settings.step} is not kept`, "warn", "This is the nearest step in the history."],
    isStale && [
      "stale",
      "warn",
      link === "open" ? `The last frame came ${duration(field.age)} ago.` : "The connection is lost.",
    ],
    !isOver && settings.step !== "" && ["paused", "note", "The run goes on. Space follows it again."],
    isOver && ["finished", "note", "The job has ended."],
  ];
  return labels.filter((label) => label !== false);
}

/** @param {State | null} state @param {Link} link @param {Scene | null} scene @param {string} problem */
export function showHeader(state, link, scene, problem) {
  const [status, tint] = statusOf(state, link);
  setText(byId("status"), status);
  byId("status").className = tint;
  setText(byId("title"), state?.title ?? "");
  setText(byId("field-count"), state?.fields ? whole(state.fields) : "");
  document.title = dotted(state?.alert && "Alert", scene?.field.name, state?.title, "h5shim");

  const empty = emptiness(state, link, problem);
  byId("empty").hidden = !empty;
  setText(byId("empty-title"), empty?.[0] ?? "");
  setText(byId("empty-text"), empty?.[1] ?? "");

  const field = scene?.field ?? state?.field;
  setText(byId("name"), field?.name ?? "");
  setText(byId("summary"), scene ? dotted(scene.quantity, shape(scene.frame.shape), scene.frame.dtype) : "");
  fill(byId("labels"), state && scene ? labelsOf(state, link, scene) : [], ([text, tint, title]) =>
    make("span", { className: `badge ${tint}`, title }, text),
  );
  const keys = scene && [
    scene.frame.nan + scene.frame.inf > 0 && ["nan", "NaN or infinite"],
    (scene.frame.masked > 0 || scene.cut("overview")?.words.includes(MASKED) === true) && ["masked", "masked"],
    scene.frame.labels.includes("partial") && ["missing", "not written"],
  ];
  fill(byId("legend"), keys?.filter((key) => key !== false) ?? [], ([kind, text]) =>
    make("span", { className: `key ${kind}` }, text),
  );

  const [banner, alert] = [byId("alert"), state?.alert];
  banner.hidden = !alert;
  if (!state || !alert) return;
  banner.title = dotted(alert.message, state.alerts > 1 && `${counted(state.alerts, "alert")} in all`);
  setText(banner, banner.title);
  banner.onclick = () =>
    alert.field && open(alert.field, false, { step: String(alert.step ?? ""), at: alert.index?.join() ?? "" });
}
