//! The parts of the mean step, graphs by position, and the findings that follow from them.

use analyze::diff::{DiffOptions, diff};
use analyze::report::{BudgetKind, Finding, Report, StepGroup};
use analyze::{Grouping, Selection, group};
use capture::{Argument, Operator, OperatorLaunch};

use crate::recording::*;
use crate::served_operators::{UP, served};

const ATTENTION: &str = "flash_fwd_splitkv_kernel";
const ADD: &str = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)";

/// In microseconds, the longest first.
fn parts(group: &StepGroup) -> Vec<(&str, u64)> {
    assert_eq!(group.budget.iter().map(|part| part.time_ns).sum::<u64>(), group.wall_ns.mean);
    group.budget.iter().map(|part| (part.name.as_str(), (part.time_ns + US / 2) / US)).collect()
}

fn phase(report: &Report) -> &StepGroup {
    &report.steps.as_ref().unwrap().phases[0]
}

fn finding<'a>(report: &'a Report, id: &str) -> Option<&'a Finding> {
    report.findings.iter().find(|finding| finding.id == id)
}

/// Ten decode steps, each one graph without stacks that runs `kernels` back to back.
fn replays(rank: u32, kernels: &[(&str, u64)]) -> Recording {
    let (mut recording, mut now) = (Recording::of_rank(rank), 10);
    for _ in 0..10 {
        recording.step(now, now + 1, 0, 4);
        recording.call("cudaGraphLaunch", now);
        for &(name, duration) in kernels {
            recording.runs(name, now, now + duration);
            now += duration;
        }
    }
    recording
}

fn model(first_product: u64) -> Vec<(&'static str, u64)> {
    [(GEMM, first_product), (ATTENTION, 5), (GEMM, 20), (NORM, 2)].repeat(6)
}

#[test]
fn one_kernel_with_two_jobs_in_a_layer_is_two_parts_and_two_positions() {
    let report = report(&[replays(0, &model(50))]);
    let label = &report.kernel(GEMM).unwrap().label;
    assert_eq!(parts(phase(&report))[..2], [(&*format!("{label} #1"), 300), (&*format!("{label} #2"), 120)]);
    assert!(phase(&report).budget.iter().all(|part| part.floor_ns.is_none() && !part.estimated));
    let positions = group(&report, Grouping::Position).into_iter().map(|own| {
        (own.position.unwrap().repeats, own.figures.own_time_ns.unwrap() / own.figures.launches.unwrap() / US)
    });
    assert_eq!(Vec::from_iter(positions), [(6, 50), (6, 5), (6, 20), (6, 2)]);
}

#[test]
fn a_kernel_that_is_hidden_behind_another_adds_only_what_sticks_out() {
    let mut recording = Recording::of_rank(0);
    recording.step(8, 10, 0, 4);
    for (module, stream, start, end) in
        [("layers.0.up", 7, 10, 110), ("layers.0.shared", 8, 20, 120), ("head", 7, 120, 150)]
    {
        recording.stream = stream;
        recording.launch_from(&[("forward", 1)], Some(module));
        recording.kernel_launched_at(8, GEMM, start, end);
    }
    assert_eq!(parts(phase(&report(&[recording])))[..3], [("layers.*.up", 100), ("head", 30), ("layers.*.shared", 10)]);
}

#[test]
fn the_wait_for_a_late_rank_is_no_part_of_the_collective() {
    let ranks = [replays(0, &[(GEMM, 100), (ALL_REDUCE, 70)]), replays(1, &[(GEMM, 160), (ALL_REDUCE, 10)])];
    let report = report(&ranks);
    let kinds = phase(&report).budget.iter().map(|part| (part.kind, part.time_ns / US));
    let expected = [(BudgetKind::Compute, 130), (BudgetKind::WaitingForRanks, 30), (BudgetKind::Communication, 10)];
    assert_eq!(Vec::from_iter(kinds), expected);
}

#[test]
fn steps_without_gpu_times_keep_their_share_of_the_mean() {
    let mut recording = replays(0, &[(GEMM, 100)]);
    recording.events.kernels[4].start = 0;
    let report = report(&[recording]);
    let own = |kind| phase(&report).budget.iter().find(|part| part.kind == kind).map(|part| part.time_ns);
    parts(phase(&report));
    assert!(own(BudgetKind::Unknown).is_some());
    assert_eq!(own(BudgetKind::Compute), Some(100 * US * phase(&report).timed_steps / phase(&report).count));
}

#[test]
fn each_class_of_tokens_has_its_own_budget() {
    let mut recording = Recording::of_rank(0);
    recording.launch_from(&[("forward", 1)], Some("head"));
    for (start, tokens, duration) in [(10, 4, 100), (110, 8, 300), (410, 4, 100)] {
        recording.step(start, start + 1, 0, tokens);
        recording.kernel_launched_at(start, GEMM, start, start + duration);
    }
    let all = report(std::slice::from_ref(&recording));
    let classes = all.steps.as_ref().unwrap().by_tokens.iter().map(|class| (class.tokens.unwrap()[0], parts(class)));
    assert_eq!(Vec::from_iter(classes), [(8, vec![("head", 300)]), (4, vec![("head", 100)])]);
    let selected = report_of(&[recording], Selection { tokens: vec![8..=8], ..Selection::default() });
    assert_eq!(parts(phase(&selected)), [("head", 300)]);
}

#[test]
fn a_diff_names_the_position_that_became_slower() {
    let [old, new] = [50, 60].map(|first| report(&[replays(0, &model(first))]));
    let changes = diff(&old, &new, &DiffOptions::default()).unwrap().steps.unwrap().phases.remove(0).budget;
    assert!(changes[0].name.ends_with("#1"));
    assert_eq!(Vec::from_iter(changes.iter().map(|part| part.delta_ns.round() as u64 / US)), [60, 0, 0, 0]);
}

#[test]
fn a_run_of_simple_kernels_in_each_layer_could_be_one_kernel() {
    let unfused = report(&[replays(0, &[(GEMM, 50), (ADD, 3), (NORM, 6), (ADD, 3), (ADD, 4)].repeat(6))]);
    assert_eq!(finding(&unfused, "unfused_kernels").unwrap().at_stake_per_step_ns, Some(6 * (3 + 3 + 4) * US));
    let pairs = report(&[replays(0, &[(GEMM, 50), (ADD, 9), (NORM, 9)].repeat(6))]);
    let once = report(&[replays(0, &[(GEMM, 50), (ADD, 9), (NORM, 9), (ADD, 9)])]);
    assert!(finding(&pairs, "unfused_kernels").is_none() && finding(&once, "unfused_kernels").is_none());
}

#[test]
fn a_sort_once_in_a_step_is_the_samplers_and_one_in_each_layer_is_not() {
    const SORT: &str = "void cub::DeviceRadixSortOnesweepKernel<float>(int)";
    let sampler = report(&[replays(0, &[model(50), vec![(SORT, 40)]].concat())]);
    assert_eq!(finding(&sampler, "sampler_sorts").unwrap().at_stake_per_step_ns, Some(40 * US));
    let routing = report(&[replays(0, &[(GEMM, 50), (SORT, 10)].repeat(24))]);
    assert!(finding(&routing, "sampler_sorts").is_none());
}

/// Adds a call of an operator on bf16 tensors, whose one kernel runs from `start` to `end`.
fn operator(rank: &mut Recording, name: &str, shapes: &[&[u64]], graph_tokens: Option<u64>, [start, end]: [u64; 2]) {
    let input =
        |shape: &&[u64]| Argument { shape: shape.to_vec(), dtype: "c10::BFloat16".into(), ..Argument::default() };
    let operator = Operator { name: name.into(), inputs: shapes.iter().map(input).collect(), ..Operator::default() };
    let kernel = if name.ends_with("mm") { GEMM } else { ADD };
    let launch =
        OperatorLaunch { operator: operator.into(), is_main: true, main_kernel: rank.text(kernel), graph_tokens };
    rank.launch_from(&[("forward", 1)], None);
    let stacks = &mut rank.definitions.stacks;
    stacks.get_mut(&capture::StackId(stacks.len() as u32)).unwrap().operator = Some(launch);
    rank.kernel_launched_at(start, kernel, start, end);
}

/// A step of `tokens` whose product of 100 us runs `rows`: from a trace's shapes, and from a live model's description.
fn products(tokens: u64, rows: u64) -> [Report; 2] {
    let mut traced = Recording::of_rank(0);
    traced.step(10, 11, tokens, 0);
    operator(&mut traced, "aten::mm", &[&[rows, 4096], &[4096, 8192]], Some(rows), [10, 110]);
    let mut live = served(&[(tokens, 0, &[(UP, GEMM)])]);
    live.events.steps[0].load.padded_tokens = rows;
    [report(&[traced]), report(&[live])]
}

fn microseconds_at_stake(report: &Report, id: &str) -> Option<u64> {
    Some((finding(report, id)?.at_stake_per_step_ns? + US / 2) / US)
}

#[test]
fn a_product_far_from_its_roof_has_the_time_above_its_floor_at_stake() {
    // An H100 reads 64 MiB of weights in 20 us, and multiplies them with 1024 rows in 69 us.
    for report in products(32, 32) {
        assert_eq!(microseconds_at_stake(&report, "product_below_roof"), Some(80));
        let fact = &finding(&report, "product_below_roof").unwrap().fact;
        assert!(fact.contains("32 x 8192 x 4096") && fact.contains("20% of peak DRAM bandwidth"), "{fact}");
    }
    assert!(products(1024, 1024).iter().all(|report| finding(report, "product_below_roof").is_none()));
}

#[test]
fn padding_costs_time_only_where_arithmetic_is_the_limit_and_is_not_the_kernels_fault() {
    for report in products(512, 1024) {
        assert_eq!(microseconds_at_stake(&report, "graph_padding"), Some(50));
        assert!(
            finding(&report, "graph_padding").unwrap().fact.contains("512 tokens on average and are padded to 1024")
        );
        assert!(finding(&report, "product_below_roof").is_none());
    }
    assert!(products(17, 32).iter().all(|report| finding(report, "graph_padding").is_none()));
}

#[test]
fn padding_is_free_in_a_product_that_is_too_small_to_fill_a_launch() {
    let mut rank = Recording::of_rank(0);
    rank.step(10, 11, 2048, 0);
    operator(&mut rank, "aten::mm", &[&[4096, 512], &[512, 448]], Some(4096), [10, 15]);
    let report = report(&[rank]);
    assert!(phase(&report).budget[0].padding_over_floor > 0.0 && finding(&report, "graph_padding").is_none());
}

#[test]
fn a_floor_that_rests_on_even_routing_is_an_estimate() {
    let report = report(&[served(&[(0, 4, &[(UP, GEMM), ("layers.0.experts", "fused_moe_kernel")])])]);
    let is_estimate = |name: &str| phase(&report).budget.iter().find(|part| part.name == name).unwrap().work_estimated;
    assert!(is_estimate("layers.*.experts") && !is_estimate("layers.*.up"));
}

#[test]
fn a_growing_context_does_not_give_each_step_parts_of_its_own() {
    let mut rank = Recording::of_rank(0);
    for (start, length) in (10..).step_by(60).zip(100..110) {
        rank.step(start, start + 1, 0, 1);
        operator(&mut rank, "aten::mm", &[&[1, 512], &[512, 256]], None, [start, start + 30]);
        operator(&mut rank, "aten::bmm", &[&[32, 1, 128], &[32, 128, length]], None, [start + 30, start + 50]);
        operator(&mut rank, "aten::neg", &[&[1, 32, length]], None, [start + 50, start + 60]);
    }
    assert_eq!(parts(phase(&report(&[rank]))), [("aten::mm [256 x 512]", 30), ("aten::bmm", 20), ("aten::neg", 10)]);
}

#[test]
fn a_diff_does_not_take_a_new_name_for_new_work() {
    let with_modules = |modules: [Option<&str>; 2], second: u64| {
        let mut rank = Recording::of_rank(0);
        for start in (10..).step_by(100 + second as usize).take(10) {
            rank.step(start, start + 1, 0, 4);
            for (module, from, to) in
                [(modules[0], start, start + 100), (modules[1], start + 100, start + 100 + second)]
            {
                rank.launch_from(&[("forward", 1)], module);
                rank.kernel_launched_at(start, GEMM, from, to);
            }
        }
        report(&[rank])
    };
    let (old, new) = (with_modules([None; 2], 50), with_modules([Some("up"), Some("down")], 70));
    let changes = diff(&old, &new, &DiffOptions::default()).unwrap().steps.unwrap().phases.remove(0).budget;
    let changes = changes.iter().map(|part| (&*part.name, part.delta_ns.round() as u64 / US));
    assert_eq!(Vec::from_iter(changes), [("gemm parts whose names differ", 20)]);
}
