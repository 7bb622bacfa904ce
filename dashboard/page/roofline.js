// The roofline plot. Both axes are logarithmic.

import { parameter, to } from "./address.js";
import { get } from "./api.js";
import { classColor, phaseColor } from "./colors.js";
import { html, svg } from "./dom.js";
import { UNKNOWN, count, counted, metric, percent, words } from "./format.js";
import { whyNoSamples } from "./stalls.js";
import { sortedTable, table } from "./table.js";
import { term } from "./terms.js";
import {
  NO_KERNELS,
  classKey,
  empty,
  estimate,
  kernelLink,
  keyed,
  legend,
  note,
  panel,
  shareRange,
} from "./widgets.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [1300, 480, 96, 16, 16, 46];
const MOST_LABELS = 12;
const [flopRate, byteRate] = [metric("FLOP/s"), metric("B/s")];

/**
 * A model's phase has no `kernel`.
 * @typedef {{label: string, color: string, x: Estimate, y: Estimate, kernel?: KernelRow}} Point
 */

/** @param {KernelRow} kernel @returns {Point[]} */
function kernelPoint(kernel) {
  const { intensity, flops_range: flops, bytes_range: bytes, achieved } = kernel.roofline ?? {};
  if (!intensity || !flops || !bytes || !achieved?.flops_per_second?.value) return [];
  const x = { value: intensity, range: /** @type {Pair} */ ([flops[0] / bytes[1], flops[1] / bytes[0]]) };
  return [{ label: kernel.label, color: classColor(kernel.class), x, y: achieved.flops_per_second, kernel }];
}

/** @param {Maybe<Steps>} steps @returns {Point[]} */
function modelPoints(steps) {
  const exact = (/** @type {number} */ value) => ({ value, range: /** @type {Pair} */ ([value, value]) });
  const belowPeak = (steps?.model?.phases ?? []).filter(({ missing }) => !missing);
  return belowPeak.flatMap(({ phase, flops, intensity }) => {
    const wall = steps?.phases.find((row) => row.phase === phase)?.wall_ns.mean;
    if (!wall || !flops || !intensity) return [];
    return [
      { label: `model, ${phase}`, color: phaseColor(phase), x: exact(intensity), y: exact((flops / wall) * 1e9) },
    ];
  });
}

/**
 * The roofs of the precisions in use, by their rate.
 * @param {Counts} peaks
 * @param {Point[]} points
 * @param {Maybe<ModelRoofline>} model
 */
function roofsFor(peaks, points, model) {
  /** @type {Set<string | undefined>} */
  const used = new Set(points.map(({ kernel }) => kernel?.roofline?.flops_by_precision[0]?.precision));
  /** @type {Map<number, string>} */
  const roofs = new Map();
  for (const [precision, rate] of Object.entries(peaks)) {
    if (!used.has(precision) && rate !== model?.peak_flops_per_second) continue;
    roofs.set(rate, [roofs.get(rate), words(precision)].filter(Boolean).join(", "));
  }
  return [...roofs];
}

/** A scale with room around the values. @param {number[]} values @param {number} start @param {number} end */
function axis(values, start, end) {
  const [low, high] = [Math.log10(Math.min(...values) / 4), Math.log10(Math.max(...values) * 4)];
  const powers = Array.from({ length: Math.floor(high) - Math.ceil(low) + 1 }, (_, index) => Math.ceil(low) + index);
  const at = (/** @type {number} */ value) =>
    start + (end - start) * Math.max(0, Math.min(1, (Math.log10(value) - low) / (high - low)));
  return { at, least: 10 ** low, most: 10 ** high, ticks: powers.map((power) => 10 ** power) };
}

/** @param {string} kind @param {number} x1 @param {number} y1 @param {number} x2 @param {number} y2 */
const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });

/** @param {number} x @param {number} y @param {string} anchor @param {string} content */
const text = (x, y, anchor, content) => svg("text", { x, y, "text-anchor": anchor }, content);

/** @param {Point[]} points @param {[number, string][]} roofs @param {Maybe<number>} bandwidth */
function plot(points, roofs, bandwidth) {
  const rates = roofs.map(([rate]) => rate);
  const ridges = bandwidth ? rates.map((rate) => rate / bandwidth) : [];
  const x = axis([...points.map((point) => point.x.value), ...ridges], LEFT, WIDTH - RIGHT);
  const y = axis([...points.map((point) => point.y.value), ...rates], HEIGHT - BOTTOM, TOP);
  const grid = [
    x.ticks.map((tick) => [
      line("rule", x.at(tick), TOP, x.at(tick), HEIGHT - BOTTOM),
      text(x.at(tick), HEIGHT - BOTTOM + 17, "middle", String(Number(tick.toPrecision(1)))),
    ]),
    y.ticks.map((tick) => [
      line("rule", LEFT, y.at(tick), WIDTH - RIGHT, y.at(tick)),
      text(LEFT - 8, y.at(tick) + 4, "end", flopRate(tick).replace(/\.0+/, "")),
    ]),
    text((LEFT + WIDTH) / 2, HEIGHT - 6, "middle", "FLOP for each requested byte"),
  ];
  const ceilings = roofs.map(([rate, name]) => [
    line("roof", bandwidth ? x.at(rate / bandwidth) : LEFT, y.at(rate), WIDTH - RIGHT, y.at(rate)),
    text(WIDTH - RIGHT - 6, y.at(rate) - 7, "end", `${name}: ${flopRate(rate)}`),
  ]);
  if (bandwidth) {
    const from = Math.max(x.least, y.least / bandwidth);
    const end = ridges.length ? Math.max(...ridges) : Math.min(x.most, y.most / bandwidth);
    const [x1, y1, x2, y2] = [x.at(from), y.at(from * bandwidth), x.at(end), y.at(end * bandwidth)];
    const turn = `translate(${x1} ${y1}) rotate(${(Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI})`;
    ceilings.push([
      line("roof", x1, y1, x2, y2),
      svg(
        "g",
        { transform: turn },
        text(Math.hypot(x2 - x1, y2 - y1) * 0.6, -7, "middle", `DRAM: ${byteRate(bandwidth)}`),
      ),
    ]);
  }
  /** @type {Pair[]} */
  const labelled = [];
  const mark = (/** @type {Point} */ { label, color, kernel, x: across, y: up }) => {
    const [left, top, radius] = [x.at(across.value), y.at(up.value), 4 + 9 * Math.sqrt(kernel?.share ?? 0.1)];
    const isFree = (/** @type {number} */ at) =>
      labelled.every(([x, y]) => Math.abs(x - left) > 150 || Math.abs(y - at) > 13);
    const labelTop = labelled.length < MOST_LABELS && [top - radius - 2, top + radius + 10].find(isFree);
    if (labelTop) labelled.push([left, labelTop]);
    const tip =
      `${label}\n~${flopRate(up.value)} at ~${count(across.value)} FLOP a byte\n` +
      (kernel
        ? `${percent(kernel.share)} of kernel time`
        : "Worked out from the model's sizes, over the steps' wall time.");
    return svg(
      kernel ? "a" : "g",
      {
        class: "point",
        href: kernel && to("kernel", { name: kernel.name }),
        tabindex: 0,
        tip,
        "aria-label": label,
        style: `color: ${color}`,
      },
      line("range", x.at(across.range[0]), top, x.at(across.range[1]), top),
      line("range", left, y.at(up.range[0]), left, y.at(up.range[1])),
      kernel
        ? svg("circle", { cx: left, cy: top, r: radius })
        : svg("path", { d: `M${left} ${top - 9}l9 9l-9 9l-9 -9z` }),
      labelTop && text(left + radius, labelTop, "start", label.length > 28 ? `${label.slice(0, 27)}…` : label),
    );
  };
  return svg(
    "svg",
    { class: "plot", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "group", "aria-label": "Roofline plot" },
    grid,
    ceilings,
    points.map(mark),
  );
}

/** @param {Overview} overview */
function whyEmpty(overview) {
  if (!overview.kernels.length) return NO_KERNELS;
  if (!overview.totals.samples) return `A kernel's work is estimated from its samples. ${whyNoSamples(overview)}`;
  return `No kernel has a place here: ${overview.kernels[0].roofline_missing ?? "none has both timed launches and arithmetic"}`;
}

export async function rooflineView() {
  const overview = await get("overview");
  const { kernels, steps, devices } = overview;
  const placed = kernels.flatMap(kernelPoint);
  const points = [...modelPoints(steps), ...placed];
  const device = devices.find(({ index }) => String(index) === parameter("device")) ?? devices.at(0);
  const roofs = roofsFor(device?.peaks?.operations_per_second ?? {}, points, steps?.model ?? null);
  const classes = [...new Set(placed.map(({ kernel }) => kernel?.class ?? ""))];
  const estimated = kernels.filter((kernel) => kernel.roofline);
  return [
    panel(
      [term("roofline", "Roofline"), device && html("span.faint", {}, ` of ${device.name}`)],
      { aside: legend(classes.map(classKey)) },
      !points.length
        ? empty(whyEmpty(overview))
        : [
            plot(points, roofs, device?.peaks?.dram_bytes_per_second ?? null),
            note(
              "Every point is an estimate. Circles are kernels, sized by their share; the lines through them are their ranges. ",
              points.length > placed.length && "Diamonds are the whole model. ",
              "A point above the slope is served by caches.",
              !device?.peaks && " This GPU's peaks are not known, so there are no roofs.",
              placed.length < kernels.length &&
                ` ${counted(kernels.length - placed.length, "kernel")} without arithmetic, samples or times cannot be placed.`,
            ),
          ],
    ),
    estimated.length > 0 &&
      panel(
        "Kernels",
        {},
        sortedTable(
          [
            { title: "kernel", order: (row) => row.label, cell: (row) => kernelLink(row) },
            { title: "share", figure: true, order: (row) => row.share, cell: (row) => percent(row.share) },
            {
              title: "bound",
              order: (row) => row.roofline?.bound,
              cell: (row) => estimate(row.roofline?.bound ?? UNKNOWN),
            },
            {
              title: "intensity",
              figure: true,
              order: (row) => row.roofline?.intensity,
              cell: (row) => estimate(count(row.roofline?.intensity)),
            },
            {
              title: "FLOP/s",
              figure: true,
              order: (row) => row.roofline?.achieved?.flops_per_second?.value,
              cell: (row) => estimate(flopRate(row.roofline?.achieved?.flops_per_second?.value)),
            },
            {
              title: "of peak",
              figure: true,
              order: (row) => row.roofline?.achieved?.roof_share?.value,
              cell: (row) => shareRange(row.roofline?.achieved?.roof_share),
            },
          ],
          estimated,
          "share",
        ),
      ),
    panel(
      ["The whole model", steps?.model && html("span.faint", {}, ` ${steps.model.name}`)],
      {},
      !steps?.model
        ? empty(
            steps?.model_missing ??
              "This needs the engine's steps and the model's sizes, which the vLLM and SGLang plugins record",
          )
        : table(
            [
              { title: "phase", cell: (row) => keyed(phaseColor(row.phase), row.phase) },
              { title: "tokens", figure: true, cell: (row) => count(row.tokens) },
              { title: "bound", cell: (row) => estimate(row.bound ?? UNKNOWN) },
              { title: "intensity", figure: true, cell: (row) => estimate(count(row.intensity)) },
              { title: "MFU", figure: true, cell: (row) => estimate(percent(row.mfu)) },
              { title: "bandwidth use", figure: true, cell: (row) => estimate(percent(row.bandwidth_use)) },
            ],
            steps.model.phases,
          ),
      steps?.model?.phases.map(
        ({ phase, missing }) => missing && note(`A share of the peak is left out for ${phase}: ${missing}.`),
      ),
    ),
  ];
}
