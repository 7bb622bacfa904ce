// The report's types, written from `pping schema` by `make page-types`. Do not edit.

type ProfileReport = {
  capture_ranges: Array<CaptureRange>;
  devices: Array<Device>;
  energy: EnergyUse | null;
  environment: Environment;
  findings: Array<Finding>;
  findings_explain: Explained | null;
  groups?: Array<Group> | null;
  hangs: Array<Hang>;
  host?: HostProfile | null;
  kernels: Array<Kernel>;
  loss: Loss;
  memory: Array<Memory>;
  overhead: Overhead;
  processes: Array<Process>;
  ranges: Array<AnnotatedRange>;
  schema: "pping.report/1";
  source: Source;
  steps: Steps | null;
  timeline: Timeline | null;
  totals: Totals;
  transfers: Array<Transfer>;
  tree?: Array<TreeNode> | null;
  window: ReportWindow;
};

type Access = {
  bytes_per_lane: number;
  has_runtime_stride: boolean;
  ideal_transactions: number | null;
  is_store: boolean;
  lane_stride: number | null;
  space: string;
  transactions: number | null;
};

type Achieved = {
  bytes_per_second: Estimate | null;
  compute_roof_share: Estimate | null;
  flops_per_second: Estimate | null;
  memory_roof_share: Estimate | null;
  roof_share: Estimate | null;
  time_ns: number;
};

type AnnotatedRange = {
  domain: string | null;
  launches: number;
  name: string;
  own_time_ns: number | null;
  share: number | null;
  time_estimated: boolean;
  time_ns: number | null;
  within: Array<string>;
};

type Bound = "memory" | "compute" | "latency";

type BudgetKind = "compute" | "communication" | "waiting_for_ranks" | "copies" | "profiler" | "idle" | "unknown";

type BudgetPart = {
  bound: Bound | null;
  class: string | null;
  detail: string | null;
  estimated: boolean;
  floor_ns: number | null;
  kernel: string | null;
  kind: BudgetKind;
  launches: number | null;
  name: string;
  time_ns: number;
  work_estimated: boolean;
};

type CallSite = {
  frames: Array<Frame>;
  fused_with: Array<ModuleName>;
  headline: Frame | null;
  launches: number;
  model_class: string | null;
  module_class: string | null;
  module_path: string | null;
  modules: Array<string>;
  operators: Array<string>;
  own_time_ns: number | null;
  replayed_from: Array<ReplaySite>;
  samples: number | null;
  samples_estimated: boolean;
  stalls: Record<string, number> | null;
  time_estimated: boolean;
  time_ns: number | null;
  truncated: boolean;
  via_graph: boolean;
};

type Caller = {
  file: string;
  line: number;
  samples: number;
  text: string | null;
};

type CaptureRange = {
  from_ns: number;
  launches: number;
  number: number;
  opened_by: string;
  time_estimated: boolean;
  time_ns: number | null;
  to_ns: number | null;
};

type Cause = {
  pc: number;
  samples: number;
};

type CauseKind = "garbage_collection" | "compilation" | "module_loading" | "graph_capture" | "device_allocation" | "cuda_call" | "cpu_throttling" | "waiting_for_core" | "stopped" | "lock" | "gil" | "io" | "sleep" | "child_process" | "page_fault" | "system_call" | "python" | "host_code" | "gpu" | "communication" | "profiler" | "unknown";

type CollectiveKind = "all_reduce" | "all_gather" | "reduce_scatter" | "all_to_all" | "broadcast" | "reduce" | "gather" | "scatter" | "send_receive" | "dispatch" | "combine" | "other";

type CollectiveRank = {
  arrived_last: number;
  device: number;
  instances: number;
  kept_waiting_ns: number;
  pid: number;
  rank: number | null;
  waited_ns: number;
};

type CollectiveSize = {
  algorithm: string | null;
  algorithm_bytes_per_second: number | null;
  algorithm_estimated: boolean;
  bus_bytes_per_second: number | null;
  bytes: number | null;
  bytes_estimated: boolean;
  kernel: string;
  kind: CollectiveKind;
  launches: number;
  may_include_waiting: boolean;
  mean_transfer_ns: number;
  protocol: string | null;
  ranks: number | null;
  time_estimated: boolean;
  time_ns: number;
  waiting_ns: number | null;
};

type CollectiveTime = {
  idle_of_late_ranks_ns: number;
  lacks_ranks: boolean;
  start_wait_ns: number;
  total_ns: number;
  transfer_ns: number;
  unmatched_ns: number;
  waiting_for_idle_ranks_ns: number;
  waiting_ns: number;
};

type Collectives = {
  instances: number;
  matched_by: string;
  ranks: Array<CollectiveRank>;
  transfer_ns: number;
  waiting_ns: number;
};

type Count = {
  range: [number, number];
  value: number;
};

type Coverage = {
  expected_samples: number;
  ratio: number;
  samples: number;
  samples_missing: boolean;
};

type Device = {
  attributes: Record<string, number>;
  compute_capability: string | null;
  index: number;
  metrics: Record<string, Level | null> | null;
  metrics_missing: string | null;
  name: string;
  peaks: Peaks | null;
  sm_count: number | null;
  uuid: string | null;
};

type DeviceTime = {
  causes: Array<IdleCause>;
  communication_ns: number;
  compute_ns: number;
  copies_ns: number;
  device: number;
  idle_ns: number;
  launch_delay_ns: Times | null;
  overlapped_communication_ns: number;
  overlapped_copies_ns: number;
  pid: number;
  profiler_ns: number;
  rank: number | null;
  unknown_ns: number;
  waiting_for_ranks_ns: number;
  wall_ns: number;
};

type EnergyUse = {
  gpus: number;
  idle: PhaseEnergy | null;
  joules: number;
  joules_per_decode_token: number | null;
  joules_per_token: number | null;
  per_token_missing: string | null;
  phases: Array<PhaseEnergy>;
};

type Environment = {
  command: Array<string>;
  cuda_driver_version: string | null;
  cupti_path: string | null;
  cupti_release: string | null;
  cupti_version: number | null;
  driver_version: string | null;
  host: string | null;
  imported_from: string | null;
  packages: Record<string, string>;
  pping_version: string | null;
  settings: Record<string, unknown>;
};

type Estimate = {
  range: [number, number];
  value: number;
};

type ExpertBalance = {
  imbalance_ns: number;
  imbalance_per_step_ns: number | null;
  layers: number;
  mean_ns: number;
  phase: string | null;
  ranks: Array<ExpertRank>;
  steps: number | null;
};

type ExpertRank = {
  device: number;
  pid: number;
  rank: number | null;
  slowest_in: number;
  time_ns: number;
};

type Explained = {
  of: ShareBase;
  share: number;
  time_ns: number | null;
};

type Finding = {
  advice: string;
  at_stake_ns: number | null;
  at_stake_of: ShareBase | null;
  at_stake_per_step_ns: number | null;
  at_stake_share: number | null;
  fact: string;
  file: string | null;
  id: string;
  inference: string;
  kernel: string | null;
  line: number | null;
  ncu_command: string | null;
  pcs: Array<number>;
  phase: string | null;
  title: string;
};

type Frame = {
  address?: number | null;
  file: string | null;
  function: string;
  image?: string | null;
  kind: string;
  line: number | null;
};

type Gap = {
  cause: GapCause;
  device: number;
  duration_ns: number;
  from_ns: number;
  host_code: Array<HostCode>;
  next: string;
  pid: number;
  previous: string;
  rank: number | null;
};

type GapCause = "host_late" | "synchronization" | "stream_wait" | "launch_latency" | "graph_nodes" | "between_steps" | "other_process" | "unexplained";

type Group = {
  above_peak?: boolean;
  bound?: Bound | null;
  bytes?: number | null;
  bytes_per_second?: number | null;
  calls?: number | null;
  class?: string;
  detail: string | null;
  estimated: boolean;
  floor_ns?: number | null;
  flops?: number | null;
  flops_per_second?: number | null;
  from_samples?: SampledWork | null;
  graph?: number;
  kernels: Array<string>;
  label: string;
  launches: number | null;
  layers?: number;
  modules?: Array<string>;
  operator?: string | null;
  own_time_ns: number | null;
  padding_share?: number | null;
  position?: number;
  repeats?: number;
  replays?: number;
  samples: number | null;
  shapes?: Array<Array<number>> | null;
  share: number | null;
  share_of_peak?: number | null;
  size?: string | null;
  stalls: Record<string, number> | null;
  time_estimated: boolean;
  time_ns: number | null;
  work_estimated?: boolean;
};

type Hang = {
  cause: HangCause;
  from_ns: number;
  processes: Array<HangProcess>;
  state: HangState;
  to_ns: number;
};

type HangCause = "process_ended" | "process_stopped" | "compilation" | "late_rank" | "gpu" | "long_step" | "host";

type HangLaunch = {
  call_site: Frame | null;
  kernel: string | null;
  launched_at_ns: number;
  stack: Array<Frame>;
  via_graph: boolean;
};

type HangProcess = {
  examined_at_ns: number;
  gpu_busy: number | null;
  is_suspect: boolean;
  last_launch_ns: number | null;
  oldest_unfinished: HangLaunch | null;
  pid: number;
  rank: number | null;
  role: string | null;
  runnable_requests: number | null;
  since_ns: number;
  state: string;
  step: HangStep | null;
  symptom: string | null;
  thread: HangThread | null;
  transferring_requests: number | null;
  unfinished_collective: HangLaunch | null;
  unfinished_launches: number | null;
  waits_for_gpu: boolean;
  world_size: number | null;
};

type HangState = "ongoing" | "recovered" | "process_ended" | "recording_ended";

type HangStep = {
  collectives: number | null;
  is_open: boolean;
  number: number;
  phase: string | null;
  request_ids: Array<string>;
  requests: number | null;
  tokens: number | null;
};

type HangThread = {
  compilation: string | null;
  headline: Frame | null;
  id: number;
  seen_at_ns: number;
  source: string;
  stack: Array<Frame>;
  state: string | null;
  system_call: string | null;
};

type HostCode = {
  file: string | null;
  kind: string;
  line: number | null;
  name: string;
  time_ns: number;
};

type HostFunction = {
  caller: Frame | null;
  frame: Frame | null;
  samples: number;
  states: Array<HostState>;
  time_ns: number;
};

type HostProfile = {
  functions: Array<HostFunction>;
  samples: number;
  threads: Array<SampledThread>;
  time_ns: number;
};

type HostState = {
  state: string;
  time_ns: number;
};

type HostThread = {
  launches: boolean;
  name: string | null;
  on_cpu_ns: number;
  pid: number;
  run_queue_ns: number;
  thread: number;
  watched_ns: number;
};

type Idle = {
  causes: Array<IdleCause>;
  host_code: Array<HostCode>;
  launch_gaps: number;
  launch_gaps_ns: number;
  synchronizations: Array<Synchronization>;
};

type IdleCause = {
  cause: GapCause;
  gaps: number;
  time_ns: number;
};

type Instruction = {
  access: Access | null;
  blamed: number | null;
  copy_store: Access | null;
  file: string | null;
  line: number | null;
  module: string | null;
  pc: number;
  pipe: Pipe | null;
  samples: number;
  sass: string | null;
  stalls: Record<string, number>;
  untraced: number | null;
  waits_on: Array<Cause>;
};

type Interval = {
  from_ns: number;
  to_ns: number;
};

type Kernel = {
  architecture: string | null;
  call_sites: Array<CallSite>;
  class: string;
  data_type: string | null;
  demangled: string;
  dependency_wait_samples: number | null;
  estimated_time_ns: number;
  instructions: Array<Instruction>;
  issue_slot_use: number | null;
  label: string;
  launches: number;
  layout: string | null;
  library: string | null;
  lines: Array<Line>;
  lines_missing: string | null;
  main_call_site: MainCallSite | null;
  name: string;
  ncu_command: string | null;
  not_issued: Record<string, number> | null;
  occupancy: Occupancy | null;
  own_time_ns: number | null;
  phases: Array<KernelPhase>;
  roofline: Roofline | null;
  roofline_missing: string | null;
  samples: number | null;
  samples_estimated: boolean;
  share: number | null;
  stall_families: Array<StallFamily>;
  stalls: Record<string, number> | null;
  static: StaticCode | null;
  tile: string | null;
  time_estimated: boolean;
  time_ns: Times | null;
  timed_launches: number;
  variants: Array<Variant>;
  warp_states: WarpStates | null;
};

type KernelPhase = {
  launches: number;
  own_time_ns: number | null;
  phase: string;
  samples: number | null;
  samples_estimated: boolean;
  time_estimated: boolean;
  time_ns: Times | null;
};

type Level = {
  max: number;
  mean: number;
  min: number;
  readings: number;
};

type Limiter = "registers" | "shared_memory" | "warps" | "blocks";

type Line = {
  blamed: number | null;
  file: string;
  inlined_at: Array<Caller>;
  line: number;
  samples: number;
  stalls: Record<string, number>;
  text: string | null;
  untraced: number | null;
  waits_on: Array<LineCause>;
};

type LineCause = {
  file: string;
  line: number;
  samples: number;
};

type Loss = {
  cubins: number;
  is_lower_bound: boolean;
  launches: number;
  records: number;
  samples: number;
  stacks: number;
  unmatched_kernels: number;
};

type MainCallSite = {
  headline: Frame | null;
  label: string;
  launches: number;
  module: string | null;
  others: number;
  own_time_ns: number | null;
};

type Memory = {
  device: number;
  over_time: Array<MemoryLevel>;
  peak_at_ns: number | null;
  peak_bytes: number;
  pid: number | null;
  rank: number | null;
  sites: Array<MemorySite>;
  source: string;
};

type MemoryLevel = {
  bytes: number;
  time_ns: number;
};

type MemorySite = {
  active_share: number | null;
  allocated_bytes: number;
  allocations: number;
  at_peak_bytes: number;
  frames: Array<Frame>;
  freed_bytes: number;
  site: Place | null;
};

type ModelPhase = {
  bandwidth_use: number | null;
  bound: Bound | null;
  bytes: number;
  flops: number;
  growth_at_twice_the_batch: number;
  intensity: number;
  mfu: number | null;
  missing: string | null;
  phase: string;
  tokens: number;
};

type ModelRoofline = {
  active_parameters: number;
  gpus: number;
  includes_attention: boolean;
  method: string;
  name: string;
  parameters: number;
  parameters_estimated: boolean;
  peak_bytes_per_second: number | null;
  peak_flops_per_second: number | null;
  phases: Array<ModelPhase>;
  ridge_tokens: number | null;
  weights_without_formula: number;
};

type ModuleName = {
  model_class: string | null;
  module_class: string | null;
  module_path: string | null;
};

type Occupancy = {
  blocks_per_sm: number;
  grid_estimated: boolean;
  limited_by: Limiter;
  reachable: number;
  sm_share: number;
  tail_share: number;
  theoretical: number;
  waves: number;
};

type Operations = {
  count: Count | null;
  pipe: Pipe;
  precision: Precision;
};

type Overhead = {
  callback_ns: number | null;
  drain_ns: number | null;
  drains: number | null;
  engine_wait_ns: number | null;
  graph_launch_ns: number | null;
  lost_host_samples: number | null;
  pause_ns: number | null;
  share: number | null;
  torn_host_samples: number | null;
};

type PageableCopies = {
  bytes: number;
  count: number;
  site: Place | null;
  time_ns: number;
  to_device: boolean;
};

type Peaks = {
  dram_bytes_per_second: number | null;
  from_datasheet: boolean;
  l1_bytes_per_second: number | null;
  narrow_accumulator_gain: number;
  operations_per_second: Record<string, number>;
};

type PhaseEnergy = {
  estimated: boolean;
  joules: number;
  joules_per_step: number | null;
  joules_per_token: number | null;
  phase: string;
  watts: number;
};

type PhaseIdle = {
  causes: Array<IdleCause>;
  host_code: Array<HostCode>;
  launch_gaps: number;
  launch_gaps_ns: number;
  phase: string;
  steps: number;
  synchronizations: Array<Synchronization>;
  wall_ns: number;
};

type Pipe = "fma" | "alu" | "fp16" | "fp64" | "tensor" | "special" | "load_store" | "bulk_copy" | "texture" | "uniform" | "control" | "unknown";

type Place = {
  file: string | null;
  kind: string;
  line: number | null;
  name: string;
};

type Precision = "fp64" | "fp32" | "fp16" | "tensor_fp64" | "tensor_tf32" | "tensor_fp16" | "tensor_bf16" | "tensor_fp8" | "tensor_fp4" | "tensor_int8" | "tensor_int4" | "tensor_binary";

type Process = {
  command: Array<string>;
  devices: Array<number>;
  facts: Record<string, string>;
  host: string;
  modes: Array<string>;
  name: string;
  parallel: Record<string, number>;
  pid: number;
  rank: number | null;
  role: string | null;
  world_size: number | null;
};

type ReplaySite = {
  frames: Array<Frame>;
  headline: Frame | null;
  launches: number;
  time_ns: number | null;
  truncated: boolean;
};

type Roofline = {
  achieved: Achieved | null;
  bound: Bound | null;
  bound_reason: string;
  bytes: number | null;
  bytes_at_least: number;
  bytes_range: [number, number] | null;
  coverage: Coverage | null;
  flops: number | null;
  flops_at_least: number;
  flops_by_precision: Array<Operations>;
  flops_range: [number, number] | null;
  instruction_mix: Record<string, number>;
  intensity: number | null;
  issue_slot_use: number | null;
  method: string;
  other_operations: Array<Operations>;
  selected_samples: number;
  unknown_opcodes: Record<string, number>;
  warp_instructions: Count;
};

type SampledThread = {
  name: string | null;
  pid: number;
  rank: number | null;
  samples: number;
  states: Array<HostState>;
  thread: number;
  time_ns: number;
};

type SampledWork = {
  bound: Bound | null;
  disagreement: string | null;
  flops: number | null;
  flops_from_shapes: number | null;
  kernel: string;
  roof_share: Estimate | null;
};

type ShareBase = "wall_time" | "kernel_time" | "samples";

type Source = {
  kind: SourceKind;
  live: boolean;
  modes: Array<string>;
  notes: Array<string>;
  runs: number;
};

type SourceKind = "gpu" | "simulated" | "import";

type StallFamily = {
  family: string;
  reasons: Array<StallReason>;
  samples: number;
};

type StallReason = {
  meaning: string | null;
  reason: string;
  samples: number;
};

type StaticCode = {
  instructions_by_pipe: Record<string, number>;
  lines: Array<StaticLine>;
  local_accesses: number;
  local_accesses_in_loops: number;
  module: string;
  stack_bytes: number | null;
};

type StaticLine = {
  file: string;
  line: number;
  loads: Record<string, number>;
  stores: Record<string, number>;
  text: string | null;
  worst_excess: number | null;
};

type Step = {
  causes?: Array<StepCause> | null;
  decode_tokens: number | null;
  from_ns: number;
  gpu: StepTimes | null;
  held_by_profiler_ns: number;
  host: Interval;
  launches: number;
  number: number;
  padded_tokens: number | null;
  phase: string;
  pid: number;
  prefill_tokens: number | null;
  rank: number | null;
  requests: number | null;
  usual_wall_ns: number | null;
  wall_ns: number;
};

type StepCause = {
  estimated: boolean;
  file: string | null;
  kind: CauseKind;
  line: number | null;
  name: string;
  time_ns: number;
};

type StepGroup = {
  budget: Array<BudgetPart>;
  count: number;
  decode_tokens: number | null;
  idle_ns: number | null;
  inferred: boolean;
  kernel_ns: number | null;
  launches: number;
  padded_tokens: number | null;
  per_step: StepTimes | null;
  phase: string;
  pid: number | null;
  prefill_tokens: number | null;
  rank: number | null;
  requests: number | null;
  timed_steps: number;
  tokens: [number, number] | null;
  unfinished: number;
  wall_ns: Times;
};

type StepTimes = {
  communication_ns: number;
  compute_ns: number;
  copies_ns: number;
  idle_ns: number;
  kernel_ns: number;
  profiler_ns: number;
};

type Steps = {
  between: Work | null;
  by_rank: Array<StepGroup>;
  by_tokens: Array<StepGroup>;
  count: number;
  each: Array<Step>;
  lost: number;
  model: ModelRoofline | null;
  model_missing: string | null;
  phases: Array<StepGroup>;
  slow: Array<Step>;
  startup: Work | null;
  unfinished: number;
};

type Synchronization = {
  avoidable_ns: number;
  call: string;
  count: number;
  idle_ns: number;
  site: Place | null;
  wait_ns: number;
};

type Timeline = {
  collective_sizes: Array<CollectiveSize>;
  collective_time: CollectiveTime | null;
  collectives: Array<Collectives>;
  communication_ns: number;
  compute_ns: number;
  copies_ns: number;
  coverage: number;
  devices: Array<DeviceTime>;
  expert_balance: Array<ExpertBalance>;
  idle: Idle;
  idle_ns: number;
  longest_gaps: Array<Gap>;
  overlapped_communication_ns: number;
  overlapped_copies_ns: number;
  pageable_copies: Array<PageableCopies>;
  phases: Array<PhaseIdle>;
  profiler_ns: number;
  python_tracing: boolean;
  span: Interval;
  threads: Array<HostThread>;
  unknown_causes: Array<UnknownTime>;
  unknown_ns: number;
  waiting_for_ranks_ns: number;
  wall_ns: number;
};

type Times = {
  max: number;
  mean: number;
  min: number;
  p50: number;
  p99: number;
  total: number;
};

type Totals = {
  driver_samples: number | null;
  estimated_time_ns: number;
  issue_slot_use: number | null;
  kernels: number;
  launches: number;
  own_time_ns: number | null;
  samples: number | null;
  shares_are_of_samples: boolean;
  stall_families: Array<StallFamily>;
  stalls: Record<string, number> | null;
  time_ns: number | null;
  timed_launches: number;
  warp_states: WarpStates | null;
  whole_graphs: Work | null;
};

type Transfer = {
  bytes: number;
  count: number;
  kind: string;
  time_ns: number | null;
};

type TreeNode = {
  children: Array<TreeNode>;
  estimated: boolean;
  kind: string;
  label: string;
  launches: number | null;
  own_time_ns: number | null;
  samples: number | null;
  share: number | null;
  time_estimated: boolean;
  time_ns: number | null;
};

type TritonSettings = {
  constants: Record<string, number> | null;
  num_stages: number | null;
  num_warps: number | null;
};

type UnknownCause = "no_collector" | "lost_records" | "untimed_launches" | "outside_window" | "before_trace";

type UnknownTime = {
  cause: UnknownCause;
  time_ns: number;
};

type Variant = {
  block: [number, number, number] | null;
  cluster: [number, number, number] | null;
  dynamic_shared_bytes: number | null;
  grid: [number, number, number] | null;
  grid_estimated: boolean;
  launches: number;
  local_bytes_per_thread: number | null;
  module: string | null;
  occupancy: Occupancy | null;
  own_time_ns: number | null;
  registers_per_thread: number | null;
  samples: number | null;
  samples_estimated: boolean;
  stalls: Record<string, number> | null;
  static_shared_bytes: number | null;
  time_estimated: boolean;
  time_ns: Times | null;
  tokens: [number, number] | null;
  triton: TritonSettings | null;
};

type WarpStates = {
  issued: number;
  ready: number;
  stalled: number;
};

type ReportWindow = {
  events: Interval | null;
  retained_events: Interval | null;
  retained_spikes: Array<Interval>;
  retained_summaries: Interval | null;
};

type Work = {
  launches: number;
  time_estimated: boolean;
  time_ns: number | null;
};
