// What the page's words mean.

import { html } from "./dom.js";

export const MEANINGS = {
  "kernel time": "Own times added up: each kernel's duration, less its overlap with the one before it on its stream.",
  share: "Of all kernel time in the selection; of all samples where nothing was timed.",
  launches: "How often a kernel ran, replays of CUDA graphs included.",
  samples: "At a fixed period, each SM notes where one warp is and whether it can go on. Each note is one sample.",
  class: "The kind of work, such as gemm or attention. It is read from the kernel's name alone.",
  p50: "The median: half took less. Within 1%. A kernel's includes its wait, if it starts early.",
  p99: "All but one in a hundred took less. Within 1%.",
  "waits on": "The most frequent reason for which the kernel's warps could not issue an instruction.",
  "hot line": "The source line with the most samples.",
  "call site": "The host code that launched the kernel: the first frame outside the framework's dispatch.",
  graph: "It ran in a CUDA graph. The stack is the one that captured the graph.",
  finding: "A measured fact, what follows from it, and what to try.",
  "at stake": "An estimate of the most time that is down to this finding. Findings may overlap.",
  phase: "What a step did: prefill reads prompts, decode makes tokens, mixed does both.",
  step: "One pass of the engine's loop over a batch of requests.",
  tokens: "How many tokens the step worked on.",
  rank: "A GPU process's number within its engine or job.",
  range: "A capture range by its number, or an NVTX range or annotation by its name.",
  window: "The stretch of time. A kernel is in it if it was launched there.",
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
  waits: "Samples of warps that stood here, coloured by their state. A warp waits where it needs a result.",
  causes: "Stalled samples that this code is to blame for, traced back through the SASS from where the warps waited.",
  variant: "The kernel's launches with one shape, cubin and class of token counts.",
  grid: "How many blocks a launch has. With ~, the kernel has had so many grids that they are rounded.",
  block: "How many threads a block has.",
  registers: "For each thread. More of them leave room for fewer warps.",
  "shared memory": "For each block, static and dynamic.",
  occupancy: "The share of an SM's warp slots that the kernel can fill. Computed from its shape, not measured.",
  "limited by": "The resource that allows the fewest blocks on an SM.",
  "blocks per SM": "Blocks that fit together on one streaming multiprocessor.",
  waves: "The grid's blocks over those that fit on the GPU together. Under 1, part of the GPU stays empty.",
  "SMs used": "The share of the streaming multiprocessors that get a block.",
  reachable: "The share of the whole GPU's warp slots that this grid can fill.",

  roofline: "Arithmetic done against bytes moved. Left of the bend memory sets the limit; right of it, arithmetic.",
  bound: "What limits it: memory, compute, or latency where too few warps are ready to saturate either.",
  intensity: "Floating-point operations for each byte that is asked of global memory.",
  "FLOP/s": "Floating-point operations a second. A multiply-add counts as two.",
  FLOP: "Floating-point operations in one launch, estimated from samples.",
  requested: "Bytes that one launch asks of global memory, estimated from samples. Caches may serve them.",
  "of roof": "How much of the limit that applies is reached. The range should hold the truth nine times in ten.",
  "of peak arithmetic": "The busiest arithmetic unit's share of its peak, each precision against its own.",
  "of peak bandwidth": "Requested bytes over the peak of the GPU's memory; 100% where caches serve more than that.",
  MFU: "Model FLOP utilization: the model's arithmetic, worked out from its sizes, over the GPU's peak.",
  "bandwidth use": "The bytes that the model must read, worked out from its sizes, over the memory's peak.",

  "wall time": "Time by the clock, added up over GPUs. Each instant counts once, however many kernels ran.",
  compute: "A kernel other than a collective was running.",
  communication: "A collective was running, or waiting for other ranks, with no compute beside it.",
  copies: "A copy or memset was running, with no kernel beside it.",
  unknown: "Nothing is known to have run, but work that was lost or not timed may have.",
  profiler: "The profiler's own pause: it held the engine's thread while it fetched samples.",
  idle: "The GPU had nothing to do.",
  "host late": "The next operation had not been launched yet.",
  "after a synchronization": "The host had waited for the GPU to finish, and only then prepared more work.",
  "wait on another stream": "The next operation had been launched, and followed work on another stream.",
  "launch latency": "The next operation had been launched, and was on its way.",
  "between graph nodes": "Gaps between the nodes of one CUDA graph.",
  "waiting for requests": "The engine was in no step.",
  "another process": "Another recorded process had the GPU.",
  unexplained: "The recording does not hold what would explain this time.",
  loss: "What the profiler dropped rather than slow the engine down. Figures leave it out.",

  change: "The difference is larger than the scatter within the runs explains.",
  verdict: "Whether the difference stands out from the scatter within the two sides.",
  noise: "The difference is within the scatter of the runs.",
  "too few": "A side has too few steps, launches or samples to tell.",

  latency: "From the request's arrival to its end.",
  queue: "From its arrival to its first step.",
  TTFT: "Time to first token, from its arrival.",
  TPOT: "Time per output token, after the first.",
  "tokens in": "The prompt's length.",
  "tokens out": "How many tokens were generated.",
  "its own": "The request's part of the step's tokens.",
  "main cause": "What the largest part of its time went to.",
  "GPU time": "An estimate: each step's kernel time is divided among its requests by their tokens.",
  front_end: "It had arrived at the server, but not yet at the scheduler.",
  queued: "It waited to be scheduled.",
  kv_transfer: "It waited for its KV cache to be transferred between servers.",
  preempted: "The scheduler took it out of the batch to make room.",
  "other prefill": "It was held up by another request's prefill.",
  "host stall": "The GPU stood idle in its steps, waiting for the host.",
  "own work": "Its steps ran as usual.",
};

/** @typedef {keyof typeof MEANINGS} Term */

/** @param {string} name @returns {string | undefined} */
export const meaning = (name) => (Object.hasOwn(MEANINGS, name) ? MEANINGS[/** @type {Term} */ (name)] : undefined);

/** Text that explains itself on hover and on focus. @param {Child} text @param {Maybe<string> | undefined} tip */
export const explained = (text, tip) => (tip ? html("span.term", { tip, tabindex: 0 }, text) : html("span", {}, text));

/** @param {Term} name @param {string} [text] */
export const term = (name, text = name) => explained(text, MEANINGS[name]);
