//! What a file lacks is unknown.

use analyze::report::GapCause;

use crate::files::*;

/// Ten steps that each replay a graph. Only some of the replays have kernels.
fn replays(is_recorded: fn(i64) -> bool) -> Trace {
    let mut trace = Trace::of_rank(0);
    for step in 0..10 {
        trace.mark(DECODE, step * 1000);
        trace.call("cudaGraphLaunch", step * 1000 + 5);
        if is_recorded(step) {
            trace.runs(GEMM, step * 1000 + 20, step * 1000 + 999);
        }
    }
    trace
}

#[test]
fn launches_without_records_are_lost_and_their_time_is_unknown() {
    let report = replays(|step| step % 9 == 0).report();
    let (time, decode) = (report.timeline.as_ref().unwrap().time, phase(&report, "decode"));
    assert_eq!((report.loss.launches, report.totals.launches, decode.count, decode.timed_steps), (8, 2, 10, 2));
    assert_eq!((time.unknown_ns / US, time.idle_ns), (8021, 0));
    assert!(has_note(&report, "no GPU record for 8 of its launches"));
}

#[test]
fn records_that_begin_late_or_end_early_leave_unknown_time() {
    let report = replays(|step| step == 4).report();
    let (time, steps) = (report.timeline.as_ref().unwrap().time, report.steps.as_ref().unwrap());
    assert_eq!((time.wall_ns / US, time.unknown_ns / US, time.idle_ns), (9000, 8021, 0));
    assert_eq!((report.loss.launches, steps.count, steps.unfinished), (9, 10, 5));
    assert!(has_note(&report, "the last 5 of its launches"));
}

#[test]
fn a_missing_step_of_a_host_that_runs_ahead_is_charged_to_no_other() {
    let mut trace = Trace::of_rank(0);
    for step in 0..3 {
        trace.mark(DECODE, step * 50);
        trace.call("cudaGraphLaunch", step * 50 + 5);
        if step != 1 {
            trace.runs(GEMM, step * 1000 + 10, step * 1000 + 1010);
        }
    }
    assert_eq!(walls(&trace.report()), [("decode", 1010), ("decode", 1000)]);
}

#[test]
fn launches_that_run_nothing_are_not_lost() {
    let mut trace = Trace::of_rank(0);
    trace.kernel(GEMM, 0, 10, 20);
    for (name, start) in [("cudaStreamBeginCapture", 30), ("cudaLaunchKernel", 40), ("cudaStreamEndCapture", 50)] {
        trace.call(name, start);
    }
    trace.call("cudaLaunchHostFunc", 60);
    trace.call("cudaLaunchKernelExC", 70);
    let failed =
        format!("UPDATE CUPTI_ACTIVITY_KIND_RUNTIME SET returnValue = 9 WHERE correlationId = {}", trace.correlation);
    trace.kernel(GEMM, 80, 90, 100);
    assert!(has_note(&trace.report(), "1 of its launches only added a graph node"));
    assert_eq!([trace.report().loss.launches, report_of_export(&[trace], &failed).loss.launches], [1, 0]);
}

/// Three steps whose kernels each wait for the one before.
fn queued_steps() -> Trace {
    let mut trace = Trace::of_rank(0);
    for step in 0..3 {
        trace.mark(DECODE, step * 1000 + 100);
        trace.kernel(GEMM, step * 1000 + 110, (step + 1) * 901, (step + 1) * 901 + 900);
    }
    trace
}

#[test]
fn work_launched_before_the_trace_is_not_idle_time() {
    let (unrecorded, mut recorded) = (queued_steps(), queued_steps());
    recorded.correlation = 7;
    recorded.runs(GEMM, 0, 900);
    for (report, wall) in [(recorded.report(), 3603), (unrecorded.report(), 2702)] {
        assert!(phase(&report, "decode").per_step.unwrap().idle_ns <= US);
        assert_eq!(report.timeline.unwrap().time.wall_ns / US, wall);
    }
}

#[test]
fn an_early_kernel_on_another_stream_does_not_make_the_wait_idle() {
    let mut trace = queued_steps();
    trace.stream = 9;
    trace.kernel("fill", 102, 108, 110);
    let report = trace.report();
    let time = report.timeline.as_ref().unwrap().time;
    assert_eq!((time.unknown_ns / US, time.idle_ns / US), (791, 2));
    assert!(has_note(&report, "791.0 us of the GPU's time is unknown") && has_note(&report, "before the trace began"));
    assert!(phase(&report, "decode").per_step.unwrap().idle_ns <= US);
}

#[test]
fn kernels_before_their_launch_count_and_have_a_note() {
    let mut trace = Trace::of_rank(0);
    for start in (0..4).map(|step| step * 1000) {
        trace.mark(DECODE, start);
        trace.kernel(GEMM, start + 10, start - 2980, start - 2080);
    }
    let report = trace.report();
    let time = report.timeline.as_ref().unwrap().time;
    assert_eq!((time.wall_ns / US, time.compute_ns / US), (3900, 3600));
    assert_eq!(idle_causes(&report), [(GapCause::Unexplained, 300)]);
    assert_eq!(phase(&report, "decode").per_step.unwrap().compute_ns, 900 * US);
    assert!(has_note(&report, "clock is behind"));
    assert!(report.timeline.unwrap().devices[0].launch_delay_ns.is_none());
}

#[test]
fn gaps_without_a_recorded_launch_are_unexplained() {
    let kernel = |start| {
        format!(
            r#"{{"ph":"X","ts":{start},"dur":80,"pid":0,"tid":100,"name":"matmul","cat":"kernel","args":{{"call_stack":["ROOT"]}}}}"#
        )
    };
    let report = report_of_texts(&[format!("[{}]", [10, 110, 210].map(kernel).join(","))]);
    assert_eq!(idle_causes(&report), [(GapCause::Unexplained, 40)]);
    assert_eq!(report.environment.imported_from.as_deref(), Some("Proton"));
}

#[test]
fn an_impossible_time_is_left_out() {
    for time in [0i64, -1_767_225_600_000_000, 1_767_225_600_000_000] {
        for event in 0..3 {
            let mut trace = Trace::of_rank(0).with_steps(DECODE, 0..3, 400);
            trace.events[event]["ts"] = time.into();
            let report = trace.report();
            let window = report.window.events.unwrap();
            assert!(window.to_ns - window.from_ns < 3000 * US && capture::is_dated(window.from_ns), "{time}, {event}");
            assert!(has_note(&report, "events of trace.json that have no valid `ts` or `dur` are skipped: 1"));
        }
    }
}

#[test]
fn recordings_that_are_days_apart_both_stay() {
    let trace = Trace::of_rank(0).with_steps(DECODE, 0..3, 400).with_steps(DECODE, 500_000_000..500_000_001, 400);
    assert_eq!(trace.report().totals.launches, 8);
}

#[test]
fn a_file_without_a_date_keeps_its_own_times() {
    let report = report_of_export(&[Trace::of_rank(0).with_steps(DECODE, 0..1, 400)], "");
    assert_eq!(report.window.events.unwrap().from_ns, 1000 * US);
}

#[test]
fn ranks_that_are_not_given_have_a_note() {
    let of_two = |rank| {
        Trace::of_rank(rank).with_steps(DECODE, 0..1, 400).text().replace(r#""rank""#, r#""world_size":2,"rank""#)
    };
    assert!(has_note(&report_of_texts(&[of_two(0)]), "1 of the 2 ranks"));
    assert!(!has_note(&report_of_texts(&[of_two(0), of_two(1)]), "of the 2 ranks"));
}

#[test]
fn work_without_a_correlation_stands_only_for_a_launch_that_it_can_be_of() {
    let lost = |runs: &[(i64, i64)]| {
        let mut trace = replays(|step| step % 9 == 0);
        trace.correlation = 0;
        runs.iter().for_each(|&(start, end)| _ = trace.runs("fill", start, end));
        let report = trace.report();
        (report.loss.launches, phase(&report, "decode").count)
    };
    assert_eq!(lost(&[(1, 3)]), (8, 10));
    assert_eq!(lost(&[(8020, 8100), (8100, 8200), (8200, 8999)]), (7, 10));
    assert_eq!(lost(&Vec::from_iter((1..9).map(|step| (step * 1000 + 20, step * 1000 + 999)))), (0, 10));
}

#[test]
fn a_kernel_far_from_all_else_has_no_time() {
    for start in [-7_200_000_000, -1_000_000, 3_600_000_000] {
        let mut trace = Trace::of_rank(0).with_steps(DECODE, 0..4, 400);
        trace.kernel(GEMM, 2500, start, start + 10);
        let report = trace.report();
        let time = report.timeline.as_ref().unwrap().time;
        assert_eq!((time.wall_ns / US, time.compute_ns / US, report.totals.launches), (3900, 1600, 9), "{start}");
        assert!(has_note(&report, "counted without a time"));
    }
}

#[test]
fn a_kernel_far_before_its_launch_has_no_time() {
    let mut trace = Trace::of_rank(0).with_steps(DECODE, 0..4, 400).with_steps(DECODE, 9000..9004, 400);
    trace.kernel(GEMM, 9_002_500, 5_000_000, 5_000_010);
    assert_eq!(trace.report().totals.time_ns, Some(8 * 900 * US));
}

#[test]
fn a_long_queue_after_the_last_launch_stays() {
    let mut trace = Trace::of_rank(0).with_steps(DECODE, 0..20, 400);
    (0..3).for_each(|at| trace.kernel(GEMM, 19_500 + at * 10, 20_000 + at * 5_000_000, 5_020_000 + at * 5_000_000));
    assert_eq!(trace.report().totals.time_ns, Some((20 * 900 + 15_000_000) * US));
}

#[test]
fn parquet_says_what_is_missing() {
    use parquet::file::reader::SerializedFileReader;

    let (trace, folder) = (replays(|step| step % 9 == 0), tempfile::tempdir().unwrap());
    let imported = read("trace.json", trace.text()).unwrap();
    let (coverage, streams) = ([vec![imported.events.span().unwrap()]], [imported.into()]);
    let events = formats::export::Events::survey(&streams, &analyze::Options::default().rules).unwrap();
    let (sites, rules) = (vec![Default::default()], analyze::Options::default().rules);
    formats::export::parquet::write(&events, &coverage, &trace.report(), sites, &rules, folder.path()).unwrap();
    let below = |path: std::path::PathBuf| path.read_dir().unwrap().next().unwrap().unwrap().path();
    let file = std::fs::File::open(below(below(below(folder.path().join("missing"))))).unwrap();
    let mut rows = SerializedFileReader::new(file).unwrap().into_iter();
    assert!(rows.any(|row| row.unwrap().to_string().contains("no GPU record for 8 of its launches")));
}
