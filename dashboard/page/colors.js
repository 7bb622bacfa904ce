// A name has one colour in every view and theme. The commonest names have Okabe and Ito's colours, which readers with
// any kind of colour blindness can tell apart, and a colour never stands without its name or a tooltip.

const [BLUE, ORANGE, GREEN, PINK, SKY, YELLOW, RED] = [
  "#0072b2",
  "#e69f00",
  "#009e73",
  "#cc79a7",
  "#56b4e9",
  "#e3d43c",
  "#d55e00",
];
const [VIOLET, GREY, PALE, SLATE, SAND] = ["#7a68c9", "#8b929c", "#aab2bd", "#5c6f87", "#b08968"];

/** @param {Record<string, string>} colors @returns {(name: string) => string} */
const palette = (colors) => (name) => (Object.hasOwn(colors, name) ? colors[name] : GREY);

export const classColor = palette({
  gemm: BLUE,
  attention: ORANGE,
  moe: GREEN,
  communication: PINK,
  norm: SKY,
  activation: YELLOW,
  kv_cache: RED,
  rope: VIOLET,
  quantize: "#7fd1c0",
  sampling: "#aa4499",
  embedding: "#999933",
  convolution: "#117733",
  reduction: "#94345f",
  elementwise: "#a9b8e8",
  memory: SAND,
  copy: "#7d5a3c",
  memset: "#d9bfa5",
  graph: SLATE,
});

export const phaseColor = palette({
  decode: "#6f93c4",
  prefill: "#ee9a6a",
  mixed: "#b58bc4",
  between: PALE,
  startup: SAND,
});

export const stallColor = palette({
  issued: GREEN,
  ready: "#9adbc6",
  memory: RED,
  "shared memory": ORANGE,
  arithmetic: BLUE,
  synchronization: PINK,
  control: SKY,
});

export const wallColor = palette({
  compute: BLUE,
  communication: PINK,
  waiting_for_ranks: RED,
  copies: SAND,
  idle: PALE,
  unknown: SLATE,
  profiler: YELLOW,
});

export const hostColor = palette({
  python: "#c3dcf0",
  module: "#9fc0e0",
  native: "#c9d0da",
  graph: "#c5bcf0",
  unknown: "#c9d0da",
  ranges: "#9adbc6",
  operators: "#c5bcf0",
  calls: "#f2cf8a",
  thread: PALE,
  state: "#f2cf8a",
  running: GREEN,
  waiting_for_core: ORANGE,
  throttled: RED,
  waiting_for_gil: PINK,
  system_call: SKY,
  page_fault: VIOLET,
  stopped: SLATE,
});

export const causeColor = palette({
  front_end: SAND,
  queued: ORANGE,
  kv_transfer: GREEN,
  preempted: PINK,
  other_prefill: RED,
  host_stall: SKY,
  own_work: BLUE,
  unexplained: PALE,
});

/** For the causes of a slow step. Waits of one sort share a colour. */
export const stepCauseColor = palette({
  gpu: BLUE,
  communication: PINK,
  profiler: YELLOW,
  python: GREEN,
  host_code: GREEN,
  garbage_collection: "#117733",
  compilation: RED,
  module_loading: RED,
  graph_capture: VIOLET,
  device_allocation: VIOLET,
  cuda_call: VIOLET,
  gil: SAND,
  lock: SAND,
  io: SKY,
  sleep: SKY,
  child_process: SKY,
  system_call: SKY,
  page_fault: SKY,
  waiting_for_core: ORANGE,
  cpu_throttling: ORANGE,
  stopped: SLATE,
  unknown: PALE,
});

/** Black or white, whichever reads better on a colour. @param {string} color */
export function inkOn(color) {
  const [red, green, blue] = [1, 3, 5].map((at) => (parseInt(color.slice(at, at + 2), 16) / 255) ** 2.2);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.2 ? "#10151c" : "#ffffff";
}
