//! Waiting for late ranks is not transfer.

use analyze::Selection;
use analyze::report::{CollectiveSize, CollectiveTime, Report};
use capture::Model;

use crate::recording::*;

/// Each step is a GEMM and then an all-reduce, which ends `transfer` after the last rank has joined it. `late` has each
/// step's delay for each rank: a pause before the step.
fn ranks(late: &[[u64; 2]], compute: u64, transfer: u64) -> [Recording; 2] {
    [0, 1].map(|rank| {
        let (mut recording, mut now) = (Recording::of_rank(rank as u32), 10);
        recording.definitions.sessions.entry(0).or_default().imported_from = Some("torch.profiler".into());
        for delays in late {
            let (start, end) = (now + delays[rank], now + delays[0].max(delays[1]) + compute + transfer);
            recording.step(start - 2, start + compute, 0, 16);
            recording.kernel(GEMM, start, start + compute);
            recording.kernel(ALL_REDUCE, start + compute, end);
            now = end;
        }
        recording
    })
}

/// Waiting, transfer, unmatched and set apart, in microseconds.
fn parts(report: &Report) -> [u64; 4] {
    let CollectiveTime { waiting_ns, transfer_ns, unmatched_ns, start_wait_ns, total_ns, .. } =
        report.timeline.as_ref().unwrap().collective_time.unwrap();
    assert_eq!(total_ns, waiting_ns + transfer_ns + unmatched_ns);
    [waiting_ns, transfer_ns, unmatched_ns, start_wait_ns].map(|time| time / US)
}

fn in_turn() -> [Recording; 2] {
    ranks(&[[0, 500], [500, 0]].repeat(6), 450, 20)
}

#[test]
fn ranks_that_are_late_in_turn_are_no_reason_to_shrink_messages() {
    let report = report(&in_turn());
    assert_eq!(parts(&report), [6000, 480, 0, 0]);
    assert_eq!((report.findings[0].id, report.findings[0].at_stake_ns), ("late_ranks", Some(6000 * US)));
    assert!(!ids(&report).iter().any(|id| ["exposed_communication", "straggler"].contains(id)));
}

#[test]
fn a_late_host_is_told_from_uneven_work() {
    let late_ranks = |recordings: &[Recording]| {
        let report = report(recordings);
        let finding = report.findings.into_iter().find(|finding| finding.id == "late_ranks").unwrap();
        (
            report.timeline.unwrap().collective_time.unwrap().waiting_for_idle_ranks_ns / US,
            finding.inference.contains("their host code is slow"),
        )
    };
    // What a rank did before its first collective is unknown.
    assert_eq!(late_ranks(&in_turn()), (11 * 500, true));
    let mut uneven = in_turn();
    for (recording, first) in uneven.iter_mut().zip([980, 10]) {
        (0..6).for_each(|turn| recording.kernel(NORM, first + 1940 * turn, first + 1940 * turn + 500));
    }
    assert_eq!(late_ranks(&uneven), (0, false));
}

#[test]
fn a_slow_transfer_is_not_blamed_on_late_ranks() {
    let report = report(&ranks(&[[0, 5], [5, 0]].repeat(6), 450, 300));
    assert_eq!(parts(&report), [60, 7200, 0, 0]);
    assert_eq!((ids(&report), report.findings[0].at_stake_ns), (vec!["exposed_communication"], Some(7200 * US)));
}

#[test]
fn a_selected_rank_still_waits_for_those_that_are_left_out() {
    let report = report_of(&in_turn(), Selection { ranks: vec![0], ..Selection::default() });
    assert_eq!(parts(&report), [3000, 240, 0, 0]);
    assert!(ids(&report).contains(&"late_ranks"));
}

#[test]
fn one_rank_alone_cannot_be_split() {
    let report = report(&in_turn()[..1]);
    assert_eq!(parts(&report), [0, 0, 3240, 0]);
    let finding = report.findings.iter().find(|finding| finding.id == "exposed_communication").unwrap();
    assert!(finding.advice.contains("all ranks") && !finding.advice.contains("messages"), "{}", finding.advice);
}

#[test]
fn waiting_that_compute_hides_is_not_at_stake() {
    let mut recordings = in_turn();
    for recording in &mut recordings {
        recording.stream = 8;
        recording.call("cudaLaunchKernel", 8);
        recording.runs(NORM, 10, 10 + 12 * 970);
    }
    let report = report(&recordings);
    assert_eq!((parts(&report)[0], report.timeline.as_ref().unwrap().time.waiting_for_ranks_ns), (6000, 0));
    assert!(!ids(&report).contains(&"late_ranks"));
}

fn late_once(step: usize, by: u64) -> [Recording; 2] {
    let mut late = [[0, 0]; 6];
    late[step][1] = by;
    ranks(&late, 970, 30)
}

#[test]
fn the_wait_for_a_rank_that_starts_profiling_later_is_set_apart() {
    for (given, by) in [(2, 2_000_000), (2, 3000), (1, 2_000_000)] {
        let report = report(&late_once(0, by)[..given]);
        let time = report.timeline.as_ref().unwrap().time;
        assert_eq!((parts(&report)[0], parts(&report)[3], time.share(time.communication_ns)), (0, by, 0.03));
        let steps = report.steps.as_ref().unwrap();
        assert_eq!(
            (steps.phases[0].wall_ns.max, steps.phases[0].per_step.unwrap().communication_ns),
            (1002 * US, 30 * US)
        );
        assert!(steps.each.iter().all(|step| step.wall_ns <= 1002 * US));
        assert!(report.findings.is_empty() && has_note(&report, "at the start is excluded"));
    }
}

#[test]
fn a_long_wait_later_on_is_not_set_apart() {
    let report = report(&late_once(3, 2_000_000));
    assert_eq!(parts(&report), [2_000_000, 360, 0, 0]);
    assert!(ids(&report).contains(&"late_ranks"));
}

#[test]
fn replicas_that_run_at_one_pace_are_not_matched_with_each_other() {
    let mut healthy = ranks(&[[0, 0]; 12], 950, 20);
    for (recording, pid) in healthy.iter_mut().zip(200..) {
        let process = recording.process();
        (process.pid, process.devices.get_mut(&0).unwrap().uuid) = (pid, Some(format!("GPU-{pid}")));
        recording.events.kernels.iter_mut().for_each(|kernel| kernel.start += 400 * US);
    }
    let all: Vec<_> = ranks(&[[0, 500]; 12], 450, 20).into_iter().chain(healthy).collect();
    let [waiting, transfer, ..] = parts(&report(&all));
    assert_eq!([waiting, transfer], [12 * 500, 4 * 12 * 20]);
}

const TWO_SHOT: &str = "void vllm::cross_device_reduce_2stage<__nv_bfloat16, 2>(vllm::RankData*, int, int)";

fn sizes(ranks: &[Recording]) -> Vec<CollectiveSize> {
    report(ranks).timeline.unwrap().collective_sizes
}

fn with_model(mut recording: Recording) -> Recording {
    recording.process().model = Some(Model { hidden: 4096, tensor_parallel: 2, ..Model::default() });
    recording
}

#[test]
fn bandwidth_is_over_the_transfer_and_says_when_waiting_may_be_in_it() {
    let [first, second] = in_turn().map(with_model);
    let both = &sizes(&[first.clone(), second])[0];
    // 16 tokens of 4,096 numbers of 2 bytes.
    assert_eq!((both.collective.bytes, both.collective.bytes_estimated), (Some(131_072), true));
    assert_eq!((both.launches, both.mean_transfer_ns, both.may_include_waiting), (24, 20 * US, false));
    assert_eq!(both.bus_bytes_per_second.map(f64::round), Some(6_553_600_000.0));
    let alone = &sizes(&[first])[0];
    assert_eq!((alone.mean_transfer_ns, alone.waiting_ns, alone.may_include_waiting), (270 * US, None, true));
    let unknown = &sizes(&in_turn())[0];
    assert_eq!((unknown.collective.bytes, unknown.algorithm_bytes_per_second), (None, None));
}

#[test]
fn names_give_the_kind_the_algorithm_and_the_ranks() {
    use analyze::report::CollectiveKind::*;
    let fused = "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<(flashinfer::AllReduceFusionPattern)1, __half, (int)8, (bool)0>(T2)";
    let cases = [
        (TWO_SHOT, 512, (AllReduce, Some("two-shot"), None, Some(2))),
        (fused, 128, (AllReduce, Some("one-shot"), Some("Lamport"), Some(8))),
        // The number in this template is an alignment.
        ("void multimem_all_reduce_kernel<c10::BFloat16, 16>(int)", 1024, (AllReduce, Some("multimem"), None, None)),
        ("void deep_ep::internode_ll::dispatch<true, 7168>(void*)", 1024, (Dispatch, Some("low-latency"), None, None)),
        ("void deep_ep::intranode::notify_dispatch<8>(int const*)", 128, (Other, Some("intranode"), None, None)),
        (
            "ncclDevKernel_ReduceScatter_Sum_f32_RING_LL(ncclWork*)",
            544,
            (ReduceScatter, Some("ring"), Some("Simple"), None),
        ),
        ("ncclDevKernel_AllReduce_Sum_f32_TREE_LL(ncclWork*)", 640, (AllReduce, Some("tree"), None, None)),
        (ALL_REDUCE, 512, (AllReduce, Some("ring"), Some("LL"), None)),
        (ALL_REDUCE, 640, (AllReduce, None, None, None)),
    ];
    for (name, threads, expected) in cases {
        let mut recording = Recording::of_rank(0);
        recording.kernel(name, 10, 20);
        recording.events.keys[0].shape.block[0] = threads;
        let found = sizes(&[recording])[0].collective;
        assert_eq!((found.kind, found.algorithm, found.protocol, found.ranks), expected, "{name}");
    }
}

/// Three steps. Each layer has each rank's time in experts, and ends in an all-reduce of 20 us.
fn experts(layers: &[[u64; 2]]) -> Report {
    report(&[0, 1].map(|rank| {
        let (mut recording, mut now) = (Recording::of_rank(rank as u32), 10);
        recording.process().name = "VLLM::Worker".into();
        for _ in 0..3 {
            recording.step(now - 2, now, 0, 16);
            for times in layers {
                let end = now + times[0].max(times[1]) + 20;
                recording.kernel("fused_moe_kernel", now, now + times[rank]);
                recording.kernel(TWO_SHOT, now + times[rank], end);
                now = end;
            }
        }
        recording
    }))
}

#[test]
fn experts_that_are_uneven_in_each_layer_cost_time_although_the_totals_are_equal() {
    let report = experts(&[[300, 100], [100, 300]]);
    let balance = &report.timeline.as_ref().unwrap().expert_balance[0];
    assert_eq!((balance.phase, balance.layers, balance.imbalance_per_step_ns), (Some("decode"), 6, Some(200 * US)));
    assert!(balance.ranks.iter().all(|rank| (rank.time_ns, rank.slowest_in) == (1200 * US, 3)));
    let finding = report.findings.iter().find(|finding| finding.id == "expert_imbalance").unwrap();
    assert_eq!((finding.at_stake_per_step_ns, finding.at_stake_ns), (Some(200 * US), Some(1200 * US)));
    assert!(finding.advice.contains("--enable-eplb") && finding.advice.contains("--eplb-config"));
    // It is the same time that the ranks wait for each other.
    assert!(ids(&report).contains(&"late_ranks"));
    assert_eq!(report.findings_explain.unwrap().time_ns, Some(1200 * US));
    assert!(!ids(&experts(&[[201, 199], [199, 201]])).contains(&"expert_imbalance"));
}
