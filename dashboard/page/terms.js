// What the page's words mean.

import { html } from "./dom.js";

export const MEANINGS = {
  "kernel time":
    "The sum of exclusive times: each kernel's duration minus its overlap with the previous kernel on its stream.",
  share: "The share of all kernel time in the selection. If nothing was timed, the share of all PC samples.",
  launches: "How often a kernel ran, replays of CUDA graphs included.",
  samples: "At a fixed interval, each SM records the instruction of one warp, and whether that warp is stalled.",
  class: "The kind of work, such as gemm or attention. It is read from the kernel's name alone.",
  p50: "The median, accurate to 1%. If a kernel starts early, its duration includes the wait for the previous kernel.",
  p99: "The 99th percentile, accurate to 1%.",
  "stall reason": "The most frequent reason for which the kernel's warps could not issue an instruction.",
  "hottest line": "The source line with the most samples.",
  "call site": "The host code that launched the kernel: the first frame outside the framework's dispatch.",
  graph: "It ran in a CUDA graph. The stack is the one that captured the graph.",
  finding: "A measured fact, what follows from it, and what to try.",
  cost: "An estimated upper bound of the time that this problem costs. Findings may overlap.",
  phase: "What a step did: prefill reads prompts, decode makes tokens, mixed does both.",
  step: "One pass of the engine's loop over a batch of requests.",
  tokens: "How many tokens the step worked on.",
  rank: "A GPU process's number within its engine or job.",
  range: "A capture range by its number, or an NVTX range or annotation by its name.",
  window: "The time window. It contains the kernels that were launched during it.",
  device: "A GPU, by its index in the report.",
  input: "One of the captures or traces that are served.",

  "step budget": "The parts that add up to the wall time of the mean step on one rank. Each instant counts once.",
  "at peak":
    "The time that this work would take at the GPU's peak rates, calculated from shapes. Good kernels reach 70 to 90% of a peak.",
  achieved: "The rate of this work as a share of the GPU's peak, calculated from shapes. Padding is left out.",
  calls: "How often the operator was called. One call can launch several kernels.",
  position:
    "The kernel's place in the graph: first what runs before the layers, then one layer, then what runs after them.",
  repeats: "How often this position runs in one replay of the graph.",
  "slow step":
    "A step that took three times as long as similar steps before it, and 10 ms more, or that compiled code.",
  usual: "The median time of similar steps before it.",
  "in kernels": "Kernel time in the mean step.",
  energy: "Read from the GPU's energy counter. It includes other programs on the GPU, and leaves out the host.",
  "others waited for it": "The time that the other ranks waited in the collectives at which this rank arrived last.",
  "last to arrive": "The number of collectives in which this rank's kernel was the shortest.",
  "it waited for others": "This rank's time in collectives before the last rank had arrived.",
  "waiting for a late rank": "A collective had begun on this rank, but not yet on all others.",
  "waiting in it": "The part of communication that is waiting for a late rank, as a share of wall time.",
  transfer: "The time in collectives after the last rank had arrived.",
  "transfer, at most": "It may include waiting for ranks that the inputs lack.",
  "not matched": "These kernels match none of another rank, so their time cannot be split into waiting and transfer.",
  "mean transfer": "The mean time of one launch after the last rank had arrived.",
  "algorithm bandwidth": "The size of the message divided by the time of one transfer. nccl-tests call it algbw.",
  "bus bandwidth": "The rate on the links, to compare with a link's speed in one direction. nccl-tests call it busbw.",

  "warp states": "A warp is 32 threads that run together. Each sample finds one issuing, ready or stalled.",
  issued: "The warp issued an instruction in that cycle.",
  ready: "The warp could have issued, but another was chosen. Many ready warps mean that the SM is well fed.",
  stalled: "The warp could not issue an instruction.",
  "issue slots used": "The share of samples taken in a cycle when the scheduler issued anything.",
  SASS: "The GPU's machine code, as nvdisasm prints it.",
  "sampled here": "Samples of warps at this code, coloured by their state. A warp stalls where it needs a result.",
  "caused stalls":
    "Stalled samples that this code caused. They are traced back through the SASS from where the warps stalled.",
  variant: "The kernel's launches with one shape, cubin and class of token counts.",
  grid: "How many blocks a launch has. With ~, the kernel has had so many grids that they are rounded.",
  block: "How many threads a block has.",
  registers: "Registers per thread. With more registers, fewer warps fit on an SM.",
  "shared memory": "Static and dynamic shared memory per block.",
  occupancy: "The share of an SM's warp slots that the kernel can fill. Computed from its shape, not measured.",
  "limited by": "The resource that allows the fewest blocks on an SM.",
  "blocks per SM": "Blocks that fit together on one streaming multiprocessor.",
  waves: "The grid's blocks divided by the blocks that fit on the GPU at once. Below 1, part of the GPU is unused.",
  "SMs used": "The share of the streaming multiprocessors that get a block.",
  reachable: "The share of the whole GPU's warp slots that this grid can fill.",

  roofline:
    "FLOP/s against FLOP per byte. Kernels left of the ridge point are limited by memory, and the others by compute.",
  bound: "What limits it: memory, compute, or latency where too few warps are ready to saturate either.",
  intensity: "Floating-point operations per byte requested from global memory.",
  "FLOP/s": "Floating-point operations per second. A multiply-add counts as two.",
  FLOP: "Floating-point operations in one launch, estimated from samples.",
  requested: "Bytes that one launch requests from global memory, estimated from samples. Caches may serve them.",
  "of peak": "The achieved share of the peak rate that limits this kernel. The range is meant as a 90% interval.",
  "of peak arithmetic": "The busiest arithmetic unit's share of its peak, each precision against its own.",
  "of peak bandwidth":
    "Requested bytes per second as a share of peak DRAM bandwidth. It is 100% if caches deliver more than that.",
  MFU: "Model FLOP utilization: the model's FLOP/s, calculated from its sizes, as a share of the GPU's peak.",
  "bandwidth use":
    "The bytes per second that the model must read, calculated from its sizes, as a share of peak DRAM bandwidth.",

  "wall time": "Elapsed time, summed over GPUs. Each instant counts once, however many kernels ran.",
  compute: "A kernel other than a collective was running.",
  communication: "A collective was running, or waiting for other ranks, with no compute beside it.",
  copies: "A copy or memset was running, with no kernel beside it.",
  unknown: "Nothing is known to have run, but work that was lost or not timed may have.",
  profiler: "The profiler blocked the engine's thread while it read PC samples.",
  idle: "The GPU had nothing to do.",
  "waiting for the host": "The next operation had not been launched yet.",
  "after a synchronization": "The host had waited for the GPU to finish, and only then prepared more work.",
  "waiting for another stream": "The next operation had been launched, and followed work on another stream.",
  "launch latency": "The next operation had been launched, but had not started yet.",
  "between graph nodes": "Gaps between the nodes of one CUDA graph.",
  "waiting for requests": "The engine was between steps.",
  "another process": "Another recorded process had the GPU.",
  unexplained: "The recording does not show the cause of this time.",
  loss: "Records that the profiler dropped so as not to slow the engine down. The figures do not include them.",

  change: "The difference is larger than the noise within the runs.",
  verdict: "Whether the difference is larger than the noise within the two sides.",
  noise: "The difference is within the noise of the runs.",
  "too few": "A side has too few steps, launches or samples for a result.",

  latency: "From the request's arrival to its end.",
  queue: "From its arrival to its first step.",
  TTFT: "Time to first token, from its arrival.",
  TPOT: "Time per output token, after the first.",
  "tokens in": "The prompt's length.",
  "tokens out": "How many tokens were generated.",
  "its tokens": "The request's part of the step's tokens.",
  "main cause": "The cause of the largest part of the request's time.",
  "GPU time": "An estimate: each step's kernel time is divided among its requests by their tokens.",
  front_end: "It had arrived at the server, but not yet at the scheduler.",
  queued: "It waited to be scheduled.",
  kv_transfer: "It waited for its KV cache to be transferred between servers.",
  preempted: "The scheduler took it out of the batch to make room.",
  "other prefill": "It was delayed by another request's prefill.",
  "host stall": "The GPU was idle in its steps, waiting for the host.",
  "own work": "The request's own prefill and decode, at their usual speed.",
};

/** @typedef {keyof typeof MEANINGS} Term */

/** @param {string} name @returns {string | undefined} */
export const meaning = (name) => (Object.hasOwn(MEANINGS, name) ? MEANINGS[/** @type {Term} */ (name)] : undefined);

/** Text that explains itself on hover and on focus. @param {Child} text @param {Maybe<string> | undefined} tip */
export const explained = (text, tip) => (tip ? html("span.term", { tip, tabindex: 0 }, text) : html("span", {}, text));

/** @param {Term} name @param {string} [text] */
export const term = (name, text = name) => explained(text, MEANINGS[name]);
