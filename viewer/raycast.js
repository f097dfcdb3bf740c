// Casts rays through a box of cells with WebGL2, for a volume or an isosurface.

import { sleep } from "./dom.js";

const CORNERS = `#version 300 es
out vec2 screen;
void main() {
  screen = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 4.0 - 1.0;
  gl_Position = vec4(screen, 0.0, 1.0);
}`;

const RAYS = `
precision highp float;
// Red is a cell's place on the colour scale, times green, which is 0 where there is no value.
uniform highp sampler3D cells;
// Colour and opacity by place.
uniform sampler2D table;
uniform vec3 eye, forward, right, up, corner, notch, cell;
uniform vec2 levels;
uniform float stride;
in vec2 screen;
out vec4 pixel;

vec2 read(vec3 at) {
  vec2 both = textureLod(cells, at / corner * 0.5 + 0.5, 0.0).rg;
  return vec2(both.r / max(both.g, 1e-4), both.g);
}

vec4 look(float place) {
  return textureLod(table, vec2(place, 0.5), 0.0);
}

vec3 slope(vec3 at) {
  vec3 x = vec3(cell.x, 0, 0), y = vec3(0, cell.y, 0), z = vec3(0, 0, cell.z);
  return vec3(read(at + x).x - read(at - x).x, read(at + y).x - read(at - y).x, read(at + z).x - read(at - z).x) / cell;
}

vec3 lit(vec3 colour, vec3 normal, vec3 ray) {
  normal = faceforward(normalize(normal + 1e-9), ray, normal);
  vec3 light = normalize(0.7 * normalize(up) - 0.45 * normalize(right) - forward);
  float shine = pow(max(dot(normal, normalize(light - ray)), 0.0), 48.0);
  float facing = max(dot(normal, light), 0.0);
  // Shade deepens a pale colour, which dimming would turn grey.
  float paleness = smoothstep(0.2, 0.6, min(colour.r, min(colour.g, colour.b)));
  // Light lifts a dark colour, which would be lost on a dark page.
  float lift = mix(1.9, 1.0, max(colour.r, max(colour.g, colour.b)));
  vec3 shaded = mix(colour * lift * (0.45 + 0.7 * facing), pow(colour, vec3(5.0 - 3.2 * facing)), paleness);
  return shaded + 0.3 * shine;
}

float band(float place) {
  return step(levels.x, place) + step(levels.y, place);
}

void main() {
  vec3 ray = normalize(forward + screen.x * right + screen.y * up) + 1e-9;
  vec3 a = (-corner - eye) / ray, b = (corner - eye) / ray;
  vec3 enters = min(a, b), leaves = max(a, b);
  float near = max(max(enters.x, enters.y), enters.z), far = min(min(leaves.x, leaves.y), leaves.z);
  // The planes through the notch part space in eight, and the part that holds the eye is left out.
  vec3 passes = (notch - eye) / ray, exits = mix(vec3(far), passes, step(0.0, passes));
  near = max(near, min(min(exits.x, exits.y), exits.z));
  pixel = vec4(0);
  if (near >= far) return;
  float steps = ceil((far - near) / stride), pace = (far - near) / steps;
#ifdef SURFACE
  vec2 before = read(eye + near * ray);
  float hit = -1.0;
  for (float n = 1.0; n <= steps; n++) {
    vec2 here = read(eye + (near + n * pace) * ray);
    if (min(before.y, here.y) > 0.5 && band(here.x) != band(before.x)) {
      hit = near + n * pace;
      break;
    }
    before = here;
  }
  if (hit < 0.0) return;
  float from = hit - pace;
  for (int n = 0; n < 6; n++) {
    float middle = 0.5 * (from + hit);
    if (band(read(eye + middle * ray).x) == band(before.x)) from = middle;
    else hit = middle;
  }
  float place = read(eye + hit * ray).x;
  float level = abs(place - levels.x) < abs(place - levels.y) ? levels.x : levels.y;
  // Near the middle of a diverging map both signs would look alike.
  pixel = vec4(lit(look(levels.x == levels.y ? level : level < 0.5 ? 0.14 : 0.86).rgb, slope(eye + hit * ray), ray), 1);
#else
  // Starting each ray a little differently turns bands into fine grain.
  float start = fract(52.9829189 * fract(dot(gl_FragCoord.xy, vec2(0.06711056, 0.00583715))));
  for (float n = start; n < steps && pixel.a < 0.99; n++) {
    vec3 at = eye + (near + n * pace) * ray;
    vec2 here = read(at);
    vec4 matter = look(here.x);
    float alpha = step(0.5, here.y) * (1.0 - exp(-220.0 * matter.a * matter.a * matter.a * pace));
    if (alpha > 0.004) {
      // Where values hardly change there is no surface to light.
      vec3 rise = slope(at);
      matter.rgb = mix(matter.rgb, lit(matter.rgb, rise, ray), 0.7 * smoothstep(0.0, 2.0, length(rise)));
    }
    pixel += (1.0 - pixel.a) * alpha * vec4(min(matter.rgb, 1.0), 1);
  }
#endif
}`;

/**
 * @typedef {{eye: number[], forward: number[], right: number[], up: number[], corner: number[],
 *   notch: number[]}} Camera
 *   The box spans from minus `corner` to `corner`. `right` and `up` reach the picture's edges at a distance of 1.
 */

export class Raycaster {
  /** @param {WebGL2RenderingContext} gl */
  constructor(gl) {
    this.gl = gl;
    /** @type {number} */
    this.longest = gl.getParameter(gl.MAX_3D_TEXTURE_SIZE);
    this.programs = { volume: this.compile(""), surface: this.compile("#define SURFACE") };
    this.counts = [1, 1, 1];
    [gl.TEXTURE_3D, gl.TEXTURE_2D].forEach((kind, unit) => {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(kind, gl.createTexture());
      for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(kind, filter, gl.LINEAR);
      for (const side of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T, gl.TEXTURE_WRAP_R])
        gl.texParameteri(kind, side, gl.CLAMP_TO_EDGE);
    });
  }

  /** Null if the browser has no WebGL2. */
  static create() {
    const gl = document
      .createElement("canvas")
      .getContext("webgl2", { antialias: false, depth: false, preserveDrawingBuffer: true });
    return gl && new Raycaster(gl);
  }

  /** @param {string} definitions */
  compile(definitions) {
    const { gl } = this;
    const program = gl.createProgram();
    for (const kind of [gl.VERTEX_SHADER, gl.FRAGMENT_SHADER]) {
      const shader = gl.createShader(kind);
      if (!shader) break;
      gl.shaderSource(shader, kind === gl.VERTEX_SHADER ? CORNERS : `#version 300 es\n${definitions}\n${RAYS}`);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    return program;
  }

  /** @param {number[]} counts @param {Float32Array} pairs Two numbers a cell, with the first axis fastest. */
  setCells(counts, pairs) {
    const { gl } = this;
    this.counts = counts;
    gl.activeTexture(gl.TEXTURE0);
    gl.texImage3D(gl.TEXTURE_3D, 0, gl.RG16F, counts[0], counts[1], counts[2], 0, gl.RG, gl.FLOAT, pairs);
  }

  /**
   * Draws, and waits for the picture without blocking the page.
   * @param {number[]} size @param {Camera} camera @param {Uint8Array} table
   * @param {number[] | null} levels The two places of an isosurface, which may be the same; null for a volume.
   */
  async render([width, height], camera, table, levels) {
    const { gl } = this;
    if (gl.canvas.width !== width || gl.canvas.height !== height) Object.assign(gl.canvas, { width, height });
    gl.viewport(0, 0, width, height);
    gl.activeTexture(gl.TEXTURE1);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, 256, 1, 0, gl.RGBA, gl.UNSIGNED_BYTE, table);
    const program = this.programs[levels ? "surface" : "volume"];
    const uniform = (/** @type {string} */ name) => gl.getUniformLocation(program, name);
    const cell = camera.corner.map((half, axis) => (2 * half) / this.counts[axis]);
    gl.useProgram(program);
    for (const [name, value] of Object.entries({ ...camera, cell })) gl.uniform3fv(uniform(name), value);
    gl.uniform1i(uniform("table"), 1);
    gl.uniform2fv(uniform("levels"), levels ?? [0, 0]);
    gl.uniform1f(uniform("stride"), Math.min(Math.max(0.7 * Math.min(...cell), 0.003), 0.02));
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl.flush();
    while (fence && gl.clientWaitSync(fence, 0, 0) === gl.TIMEOUT_EXPIRED) await sleep(4);
    gl.deleteSync(fence);
    return createImageBitmap(gl.canvas);
  }
}
