// What the API's routes add to the types of report.d.ts, as far as the page reads it.
// docs/reference/api.md describes them.

type Maybe<T> = T | null;
type Counts = Record<string, number>;
type Pair = [number, number];
type Position = Pick<Frame, "file" | "line">;
type Owner = Pick<DeviceTime, "rank" | "device" | "pid">;
type Sampled = Pick<Totals, "samples" | "stalls" | "stall_families" | "issue_slot_use" | "warp_states">;
type Figures = Omit<TreeNode, "kind" | "children">;
type Blamed = Pick<Line, "samples" | "stalls" | "blamed">;

interface Inputs {
  origin: string;
  version: string;
  live: boolean;
  has_steps: boolean;
  usual_sides: Maybe<[number[], number[]]>;
  ranks: number[];
  ranges: string[];
  inputs: {
    index: number;
    name: string;
    kind: string;
    live: boolean;
    recording: string;
    collectors: { from_ns: number; to_ns: Maybe<number>; failure: Maybe<string> }[];
    span: Maybe<Interval>;
    events: Interval[];
  }[];
  devices: { index: number; name: string }[];
}

type KernelBasics = "name" | "label" | "class" | "library" | "launches" | "share" | "stalls" | "roofline_missing";
type KernelCosts = "time_ns" | "own_time_ns" | "time_estimated" | "samples" | "samples_estimated";
type RooflineCounts = "flops" | "flops_range" | "flops_by_precision" | "bytes" | "bytes_range" | "intensity";
interface KernelRow extends Pick<Kernel, KernelBasics | KernelCosts> {
  distinction: Maybe<string>;
  dominant_stall: Maybe<{ reason: string; words: string; share: number }>;
  hot_line: Maybe<Pick<Line, "file" | "line" | "text">>;
  call_site: Maybe<Position & { frame: string; via_graph: boolean; label: string; sites: number }>;
  roofline: Maybe<Pick<Roofline, RooflineCounts | "bound" | "achieved">>;
  findings: number;
}
interface Overview extends Omit<ProfileReport, "kernels"> {
  origin: string;
  kernels: KernelRow[];
  classes: Group[];
  phases: Group[];
  modules: string[];
  hang_findings: Finding[];
  stall_words: Record<string, string>;
}

type KernelPart = Figures & { name: string; class: string; call_site: Maybe<Frame> };
type OperatorBranch = Group & { parts: KernelPart[] };
type ModuleBranch = Group & { operators: OperatorBranch[] };
type PositionRow = Group & { name: Maybe<string> };
interface Model {
  modules: ModuleBranch[];
  operators: OperatorBranch[];
  positions: PositionRow[];
  omitted: number;
}

interface Listed extends Position {
  pc: number;
  sass: Maybe<string>;
  label?: Maybe<string>;
}
interface Code {
  module: Maybe<string>;
  listing: Listed[];
  listing_missing: Maybe<string>;
  sources: { file: string; lines: { line: number; text: Maybe<string> }[] }[];
}
interface KernelAnswer {
  kernel: Kernel;
  findings: Finding[];
  stall_words: Record<string, string>;
  code: Code[];
}

interface CallNode extends Figures {
  kind: string;
  merged?: number;
  children: CallNode[];
}
interface Tree {
  shares_are_of_samples: boolean;
  omitted: number;
  roots: CallNode[];
}

interface Lane {
  id: string;
  kind: string;
  title: string;
  group: string;
  input: number;
  pid: number;
  rank: Maybe<number>;
  sleeping: boolean;
  events: Maybe<Record<"start_ns" | "duration_ns" | "label" | "depth", number[]> & { value: Maybe<number>[] }>;
  buckets: Maybe<Record<"index" | "busy" | "count" | "label", number[]>>;
  levels: Maybe<Record<"start_ns" | "bytes", number[]>>;
}
interface Label {
  label: string;
  class: string;
  name: Maybe<string>;
}
interface Intervals {
  input: number;
  pid: Maybe<number>;
  spans: Interval[];
}
interface ExplainedGap extends Interval, Pick<Gap, "previous" | "next" | "host_code"> {
  state: "gap";
  unknown: Maybe<string>;
  profiler_ns: number;
  causes: IdleCause[];
}
interface Slice extends Interval {
  origin: string;
  unreadable: string[];
  missing: (Intervals & { cause: string })[];
  selected: Intervals[];
  selected_span: Maybe<Interval>;
  events: Interval[];
  building: Maybe<{ done: number; total: number }>;
  bucket_ns: number;
  first_bucket_ns: number;
  labels: Label[];
  lanes_omitted: number;
  lanes: Lane[];
}
interface SeriesPoint extends Interval {
  time_by_class: Maybe<Counts>;
  devices: Maybe<Record<string, Counts>>;
}

interface Change {
  old: number;
  new: number;
  delta: number;
  relative: Maybe<number>;
  margin: Maybe<number>;
  verdict: string;
}
interface ChangedRow {
  label: string;
  old_label: Maybe<string>;
  status: string;
  name?: string;
  old_name?: Maybe<string>;
  class?: string;
  detail?: Maybe<string>;
  time_ns: Maybe<Change>;
  launches: Maybe<Change>;
  mean_ns: Maybe<Change>;
  samples: Maybe<Change>;
}
interface ChangedSteps {
  p50_ns: Change;
  p99_ns: Change;
  mean_ns: Change;
  split: Maybe<Record<string, Change>>;
}
interface Diff {
  headline: Change & { metric: string; label: string };
  any_change: boolean;
  warnings: { text: string }[];
  test: string;
  basis: string;
  steps: Maybe<ChangedSteps & { phases: (ChangedSteps & { phase: Maybe<string> })[] }>;
  kernels: ChangedRow[];
  classes: ChangedRow[];
  call_sites: ChangedRow[];
  lines: ChangedRow[];
  stalls: (Change & { reason: string })[];
  settings: { kind: string; name: string; old: Maybe<string>; new: Maybe<string> }[];
}

type Latency = "total_ns" | "queue_ns" | "ttft_ns" | "tpot_ns" | "gpu_ns";
interface RequestRow extends Record<Latency, Maybe<number>> {
  id: string;
  state: string;
  cut: boolean;
  seen_from: number;
  seen_ns: number;
  at_least: Record<string, Maybe<number> | undefined>;
  steps: number;
  causes_ns: Counts;
  prompt_tokens: Maybe<number>;
  output_tokens: Maybe<number>;
  main_cause: Maybe<string>;
  gpu_by_class: { class: string; gpu_ns: number }[];
}
interface Requests {
  latencies: Record<string, Maybe<{ p50: number; p95: number; p99: number }>>;
  notes: string[];
  total: number;
  incomplete: number;
  requests: RequestRow[];
  histogram: { low_ns: number; high_ns: number; count: number }[];
}
interface RequestStep {
  pid: number;
  number: number;
  rank: Maybe<number>;
  phase: string;
  from: number;
  wall_ns: Maybe<number>;
  idle_ns: Maybe<number>;
  batch_requests: number;
  batch_prefill_tokens: number;
  batch_decode_tokens: number;
  prefill_tokens: number;
  decode_tokens: number;
  gpu_ns: Maybe<number>;
}
interface Story {
  request: RequestRow;
  steps: RequestStep[];
  gpu_method: string;
  notes: string[];
  causes: { cause: string; label: string; time_ns: number; share: number; estimated: boolean; evidence: string }[];
  kernels: { name: string; label: string; class: string; launches: number; gpu_ns: number }[];
}

interface Answers {
  inputs: Inputs;
  overview: Overview;
  kernel: KernelAnswer;
  model: Model;
  tree: Tree;
  timeline: Slice;
  diff: Diff;
  gap: ExplainedGap | { state: "busy" | "before_all_work" | "after_all_work" };
  series: { points: SeriesPoint[]; launched: Maybe<Interval> };
  requests: Requests;
  request: { origin: string; request: Story };
}

/** What an exported file holds in place of a server. */
interface Tile {
  slice: Slice;
  children: number[];
}
interface Saved {
  selection: string;
  answers: Record<string, object>;
  tiles: Tile[];
}

type Child = Node | string | number | null | undefined | false | Child[];
type Query = Record<string, string | number | null | undefined>;
