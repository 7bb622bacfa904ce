//! The tables and their own columns.

use std::ops::Deref;
use std::rc::Rc;

use analyze::SiteTotal;
use capture::*;

use super::{Columns, Details, Origin, Slice, Tables, Visitor};
use crate::export::events::{Input, in_units, known, shared_bytes, stated_load};
use crate::transfer_kinds::{copy_kind, memory_kind};

pub fn define<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    kernels(tables);
    launches(tables);
    transfers(tables);
    graphs(tables);
    steps(tables);
    requests(tables);
    samples(tables);
    host(tables);
    levels(tables);
    tables.origin = Origin::Notes;
    missing(tables);
    tables.origin = Origin::Summaries;
    kernel_totals(tables);
}

/// A row with what it names in its slice's keys or request ids, since it waits for longer than the slice lives.
struct Resolved<R, N> {
    row: R,
    named: N,
}

impl<R, N> Deref for Resolved<R, N> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.row
    }
}

fn resolved<R: Copy, N: Clone>(row: Option<&R>, names: &[N], position: fn(&R) -> u32) -> Option<Resolved<R, N>> {
    row.map(|row| Resolved { row: *row, named: names[position(row) as usize].clone() })
}

impl<'a, V> Tables<'a, V> {
    /// `of` gives a row's process and that process's ordinal. The report's index would depend on the other inputs.
    fn on_device<R, F: Fn(&R) -> (ProcessId, u32) + Copy + 'a>(
        &self,
        of: F,
    ) -> impl Fn(Columns<'a, R>) -> Columns<'a, R> + use<'a, R, F, V> {
        let processes = &self.input.definitions.processes;
        let device = move |row: &R| processes.get(&of(row).0)?.devices.get(&of(row).1);
        move |columns| {
            (columns.integer("device", move |row| Some(of(row).1.into())))
                .text("gpu", move |row| Some(&*device(row)?.name))
                .text("gpu_uuid", move |row| device(row)?.uuid.as_deref())
        }
    }
}

/// `of` gives a row's scope and the latest step that had begun.
fn scoped<'a, R>(
    columns: Columns<'a, R>,
    input: &'a Input,
    of: impl Fn(&R) -> (ProcessId, Scope, u32) + Copy + 'a,
) -> Columns<'a, R> {
    (columns.text("phase", move |row| phase(input, of(row).0, of(row).1)))
        .integer("step", move |row| known(of(row).2).filter(|_| of(row).1.phase.is_step()))
        .text("range", move |row| range(input, of(row).1))
}

fn phase(input: &Input, process: ProcessId, Scope { phase, .. }: Scope) -> Option<&'static str> {
    let has_steps = input.definitions.processes.get(&process)?.stepped;
    (has_steps && phase != Scope::SHARED.phase).then(|| phase.name())
}

fn range<'a>(input: &'a Input, scope: Scope) -> Option<&'a str> {
    Some(input.text(input.definitions.ranges.get(&scope.range)?.name))
}

fn labelled<'a, R>(columns: Columns<'a, R>, input: &'a Input, of: impl Fn(&R) -> TextId + Copy + 'a) -> Columns<'a, R> {
    (columns.text("name", move |row| Some(&*input.kernel(of(row)).recorded)))
        .text("label", move |row| Some(&*input.kernel(of(row)).described.label))
        .text("class", move |row| Some(&*input.kernel(of(row)).described.class))
}

fn named<'a, R>(
    columns: Columns<'a, R>,
    input: &'a Input,
    of: impl Fn(&R) -> (TextId, ModuleId) + Copy + 'a,
) -> Columns<'a, R> {
    labelled(columns, input, move |row| of(row).0)
        .text("cubin", move |row| Some(&*input.definitions.modules.get(&of(row).1)?.hash))
}

/// Where a kernel was launched from, and what it works for.
fn sited<'a, R>(
    columns: Columns<'a, R>,
    input: &'a Input,
    details: &'a Details,
    of: impl Fn(&R) -> SiteKey + Copy + 'a,
) -> Columns<'a, R> {
    let operator = move |row: &R| details.sites.operators.get(&of(row));
    (columns.text("call_site", move |row| input.call_site(analyze::shown_stack(of(row).site))))
        .text("module_path", move |row| input.module_path(of(row).site.stack))
        .text("module", move |row| details.modules.get(&of(row).site.stack).map(String::as_str))
        .text("operator", move |row| Some(&*operator(row)?.name))
        .text("shapes", move |row| operator(row)?.shapes.as_deref())
        .text("operator_size", move |row| operator(row)?.size.as_deref())
}

/// `of` gives a row's start and duration, stream and correlation.
fn timed<'a, R>(columns: Columns<'a, R>, of: impl Fn(&R) -> ([u64; 2], u32, u64) + Copy + 'a) -> Columns<'a, R> {
    (columns.integer("start_ns", move |row| known(of(row).0[0])))
        .integer("duration_ns", move |row| known(of(row).0[0]).and(Some(of(row).0[1])))
        .integer("stream", move |row| Some(of(row).1.into()))
        .integer("correlation", move |row| known(of(row).2))
}

fn kernels<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    let (input, details) = (tables.input, tables.details);
    let key = |row: &Resolved<Kernel, Rc<Key>>| *row.named;
    let on_device = tables.on_device(move |row| (key(row).process, key(row).device));
    let own = |columns| {
        let columns = named(on_device(columns), input, move |row| (key(row).name, key(row).module));
        let columns = timed(columns, |row| ([row.start, row.duration], row.stream, row.correlation));
        let columns = columns.integer("own_time_ns", |row| known(row.start).and(Some(row.own_time())));
        let mut columns = scoped(columns, input, move |row| (key(row).process, key(row).scope, row.step));
        for (axis, [grid, block]) in
            [["grid_x", "block_x"], ["grid_y", "block_y"], ["grid_z", "block_z"]].into_iter().enumerate()
        {
            columns = columns.integer(grid, move |row| known(key(row).shape.grid[axis]));
            columns = columns.integer(block, move |row| known(key(row).shape.block[axis]));
        }
        let columns = (columns.integer("registers_per_thread", move |row| known(key(row).resources.registers)))
            .integer("shared_bytes", move |row| shared_bytes(&row.named))
            .flag("via_graph", move |row| Some(key(row).site.via_graph));
        sited(columns, input, details, |row| SiteKey::of(&row.named))
    };
    let get = |slice: &Slice, at: usize| resolved(slice.events.kernels.get(at), &slice.keys, |row| row.key);
    let about = "Each execution of a kernel, except in graphs that were timed as a whole";
    tables.table(("kernels", about), get, move |row| (key(row).process, row.time), own);
}

/// Without tracing there are no kernels, but these.
fn launches<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    let (input, details) = (tables.input, tables.details);
    let key = |row: &Resolved<Launch, Rc<Key>>| *row.named;
    let on_device = tables.on_device(move |row| (key(row).process, key(row).device));
    let own = |columns| {
        let columns = named(on_device(columns), input, move |row| (key(row).name, key(row).module));
        let columns = scoped(columns, input, move |row| (key(row).process, key(row).scope, row.step))
            .integer("thread", |row| Some(row.thread.into()))
            .integer("correlation", |row| known(row.correlation));
        sited(columns, input, details, |row| SiteKey::of(&row.named))
    };
    let get = |slice: &Slice, at: usize| resolved(slice.events.launches.get(at), &slice.keys, |row| row.key);
    let about = "Each launch of a kernel outside graphs, as the host made it";
    tables.table(("launches", about), get, move |row| (key(row).process, row.time), own);
}

fn transfers<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    let input = tables.input;
    let on_device = tables.on_device(|row: &Transfer| (row.key.process, row.key.device));
    let place = |kind| known(kind).and(Some(memory_kind(kind)));
    let own = |columns| {
        let columns = timed(on_device(columns), |row| ([row.start, row.duration], row.stream, row.correlation));
        scoped(columns, input, |row| (row.key.process, row.key.scope, row.step))
            .text("kind", |row| {
                Some(if row.key.kind == TransferKey::MEMSET { "memset" } else { copy_kind(row.key.kind).direction })
            })
            .text("source", move |row| place(row.key.source))
            .text("destination", move |row| place(row.key.destination))
            .integer("bytes", |row| Some(row.bytes))
    };
    let about = "Each copy and memset";
    tables.table(
        ("transfers", about),
        |slice, at| slice.events.transfers.get(at).copied(),
        |row| (row.key.process, row.time),
        own,
    );
}

fn graphs<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    let input = tables.input;
    let on_device = tables.on_device(|row: &Replay| (row.key.process, row.key.device));
    let own = |columns| {
        scoped(on_device(columns), input, |row| (row.key.process, row.key.scope, row.step))
            .integer("thread", |row| Some(row.thread.into()))
            .integer("correlation", |row| known(row.correlation))
            .text("call_site", move |row| input.call_site(row.key.stack))
    };
    let about = "Each launch of a graph";
    tables.table(
        ("graph_launches", about),
        |slice, at| slice.events.replays.get(at).copied(),
        |row| (row.key.process, row.time),
        own,
    );
    let on_device = tables.on_device(|row: &GraphRun| (row.process, row.device));
    let own = |columns| timed(on_device(columns), |row| ([row.start, row.duration], row.stream, row.correlation));
    let about = "Each replay of a graph that was timed as a whole. Its kernels are not in `kernels`";
    tables.table(
        ("graph_runs", about),
        |slice, at| slice.events.graph_runs.get(at).copied(),
        |row| (row.process, row.time),
        own,
    );
}

fn steps<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    let if_timed = |part: fn(&Step) -> u64| move |step: &Step| known(step.split.total()).and(Some(part(step)));
    let own = |columns: Columns<'a, Step>| {
        (columns.integer("step", |step| Some(step.number.into())))
            .text("phase", |step| Some(step.phase.name()))
            .flag("phase_is_inferred", |step| Some(step.is_inferred))
            .integer("prefill_tokens", |step| stated_load(&step.load)[0])
            .integer("decode_tokens", |step| stated_load(&step.load)[1])
            .integer("requests", |step| stated_load(&step.load)[2])
            .integer("launches", |step| Some(step.launches))
            .integer("wall_ns", Step::wall_time)
            .integer("kernel_ns", if_timed(|step| step.kernel_time))
            .integer("compute_ns", if_timed(|step| step.split.compute))
            .integer("communication_ns", if_timed(|step| step.split.communication))
            .integer("copies_ns", if_timed(|step| step.split.copies))
            .integer("idle_ns", if_timed(|step| step.split.idle))
            .integer("profiler_ns", if_timed(|step| step.split.paused))
    };
    let about = "Each step of each process";
    tables.table(
        ("steps", about),
        |slice, at| slice.events.steps.get(at).copied(),
        |step| (step.process, step.time),
        own,
    );
}

/// As single events, since a row for a whole request would change with the window, and exports must add up.
fn requests<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    let own = |columns: Columns<'a, Resolved<RequestEvent, String>>| {
        (columns.row_text("request", |row| &row.named))
            .text("event", |row| Some(Milestone::NAMES.iter().find(|(known, _)| *known == row.milestone)?.1))
            .integer("prompt_tokens", |row| known(row.prompt_tokens))
            .integer("output_tokens", |row| known(row.output_tokens))
            .integer("front_end_ns", |row| known(row.front_end))
    };
    let get = |slice: &Slice, at: usize| {
        resolved(slice.events.request_events.get(at), &slice.events.request_ids, |row| row.request)
    };
    let about = "Each event in the life of a request";
    tables.table(("requests", about), get, |row| (row.process, row.time), own);
    let own = |columns: Columns<'a, Resolved<Served, String>>| {
        (columns.row_text("request", |row| &row.named))
            .integer("step", |row| Some(row.step.into()))
            .integer("prefill_tokens", |row| Some(row.prefill_tokens.into()))
            .integer("decode_tokens", |row| Some(row.decode_tokens.into()))
    };
    let get =
        |slice: &Slice, at: usize| resolved(slice.events.served.get(at), &slice.events.request_ids, |row| row.request);
    let about = "Each step that served a request, from the first tensor-parallel rank";
    tables.table(("request_steps", about), get, |row| (row.process, row.time), own);
}

/// CUPTI's `_not_issued` twins count some samples again, so they have a column of their own and add nothing to a sum.
fn samples<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    let (input, places) = (tables.input, tables.places);
    let on_device = tables.on_device(|row: &Sample| (row.key.process, row.key.device));
    let is_twin = move |row: &Sample| analyze::is_not_issued(input.definitions, row.key.reason);
    let place = move |Sample { key, .. }: &Sample| {
        let cubin = input.definitions.modules.get(&key.module).map(|module| &*module.hash);
        places.get(&(&*input.kernel(key.name).recorded, cubin, key.pc)).copied()
    };
    let own = |columns| {
        let columns = named(on_device(columns), input, |row| (row.key.name, row.key.module));
        scoped(columns, input, |row| (row.key.process, row.key.scope, 0))
            .integer("pc", |row| Some(row.key.pc))
            .text("sass", move |row| place(row)?.sass.as_deref())
            .text("file", move |row| place(row)?.file.as_deref())
            .integer("line", move |row| place(row)?.line.map(u64::from))
            .text("stall", move |row| Some(input.text(row.key.reason).trim_end_matches(NOT_ISSUED)))
            .integer("samples", move |row| (!is_twin(row)).then_some(row.count))
            .integer("not_issued", move |row| is_twin(row).then_some(row.count))
    };
    let about = "PC samples by instruction and stall reason";
    tables.table(
        ("samples", about),
        |slice, at| slice.events.samples.get(at).copied(),
        |row| (row.key.process, row.time),
        own,
    );
}

fn host<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    let input = tables.input;
    let own = |columns: Columns<'a, Call>| {
        (columns.integer("thread", |call| Some(call.thread.into())))
            .text("name", move |call| Some(input.text(call.name)))
            .integer("duration_ns", |call| Some(call.duration))
            .integer("correlation", |call| known(call.correlation))
            .text("call_site", move |call| input.call_site(call.stack))
    };
    let about = "Each call of CUDA or of the operating system that was recorded";
    tables.table(
        ("calls", about),
        |slice, at| slice.events.calls.get(at).copied(),
        |call| (call.process, call.time),
        own,
    );
    const STYLES: [&str; 5] = ["push_pop", "start_end", "mark", "operator", "python"];
    let own = |columns: Columns<'a, Range>| {
        (columns.integer("thread", |range| Some(range.thread.into())))
            .text("name", move |range| Some(input.text(range.name)))
            .text("domain", move |range| input.definitions.text(range.domain))
            .text("style", |range| STYLES.get(usize::from(range.style.0)).copied())
            .integer("duration_ns", |range| {
                Some(range.duration).filter(|_| range.style != RangeStyle::MARK && !range.is_open)
            })
    };
    let about = "Each NVTX range, annotation and mark";
    tables.table(
        ("ranges", about),
        |slice, at| slice.events.ranges.get(at).copied(),
        |range| (range.process, range.time),
        own,
    );
}

fn levels<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    let input = tables.input;
    let on_device = tables.on_device(|row: &Reading| (row.key.process, row.key.device));
    let own = |columns| {
        (on_device(columns).text("metric", |row| Some(in_units(row)?.0))).real("value", |row| Some(in_units(row)?.1))
    };
    let about = "Each reading of a GPU's sensors";
    tables.table(
        ("readings", about),
        |slice, at| slice.events.readings.get(at).copied(),
        |row| (row.key.process, row.time),
        own,
    );
    let on_device = tables.on_device(|row: &Allocation| (row.key.process, row.key.device));
    let own = |columns| {
        (on_device(columns).flag("is_free", |row| Some(row.is_free)))
            .integer("bytes", |row| known(row.bytes))
            .integer("held_bytes", |row| Some(row.held))
            .text("call_site", move |row| input.call_site(row.key.stack))
    };
    let about = "Each allocation and release of GPU memory";
    tables.table(
        ("allocations", about),
        |slice, at| slice.events.allocations.get(at).copied(),
        |row| (row.key.process, row.time),
        own,
    );
}

fn missing<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    let Details { notes, end, .. } = tables.details;
    let process = tables.input.definitions.processes.keys().next().copied().unwrap_or_default();
    let get = move |_: &Slice, at: usize| notes.get(at).map(String::as_str);
    let about = "What the other tables lack, and why";
    tables.table(("missing", about), get, move |_| (process, *end), |columns| columns.text("note", |note| Some(*note)));
}

/// Summaries outlive single events, and have the kernels of graphs that were timed as wholes.
fn kernel_totals<'a>(tables: &mut Tables<'a, impl Visitor<'a>>) {
    let (input, details) = (tables.input, tables.details);
    let on_device = tables.on_device(|row: &&'a SiteTotal| (row.key.process, row.key.device));
    let tokens = |row: &SiteTotal| {
        let tokens = row.key.scope.tokens;
        (tokens != Tokens::default() && tokens != Scope::SHARED.tokens).then(|| tokens.counts())
    };
    let if_timed = |row: &SiteTotal, time: u64| known(row.tally.durations.count).and(Some(time));
    let own = |columns| {
        let columns = labelled(on_device(columns), input, |row| row.key.name)
            .integer("launches", |row| Some(row.launches))
            .integer("timed_launches", |row| Some(row.tally.durations.count))
            .integer("duration_ns", move |row| if_timed(row, row.tally.durations.total))
            .integer("own_time_ns", move |row| if_timed(row, row.tally.own.total))
            .flag("time_estimated", |row| Some(row.time_estimated))
            .text("phase", move |row| phase(input, row.key.process, row.key.scope))
            .integer("min_tokens", move |row| Some(u64::from(*tokens(row)?.start())))
            .integer("max_tokens", move |row| Some(u64::from(*tokens(row)?.end())))
            .text("range", move |row| range(input, row.key.scope))
            .flag("via_graph", |row| Some(row.key.site.via_graph));
        sited(columns, input, details, |row| row.key)
    };
    let get = move |_: &Slice, at: usize| details.sites.totals.get(at);
    let about = "The report's totals by kernel, call site, phase and token count; add the rows up with sum(). \
        Unlike `kernels`, it covers expired events and graphs that were timed as a whole. It is not \
        exported to Parquet";
    tables.table(("kernel_totals", about), get, move |row| (row.key.process, details.end), own);
}
