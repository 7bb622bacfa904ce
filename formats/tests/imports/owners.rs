//! Processes, ranks and GPUs.

use analyze::report::Report;
use formats::import::{read_folder, refuse_merged_beside_its_parts};
use serde_json::json;

use crate::files::*;

/// Rank 1 computes for longer, so rank 0 waits for it.
fn two_ranks(name: &str, milliseconds: std::ops::Range<i64>) -> [Trace; 2] {
    [(0, 400), (1, 800)].map(|(rank, compute)| {
        Trace { device: rank, ..Trace::of_rank(rank) }.with_steps(name, milliseconds.clone(), compute)
    })
}

/// As SGLang merges them: with the first file's header, and a label before each pid.
fn merged(traces: &[Trace], labels: &[&str]) -> Trace {
    let mut whole = Trace::of_rank(0);
    for (trace, label) in traces.iter().zip(labels) {
        for mut event in trace.events.clone() {
            event["pid"] = format!("[{label}] {}", event["pid"]).into();
            whole.events.push(event);
        }
    }
    whole
}

/// Rank, GPU, pid and compute time in microseconds.
fn lanes(report: &Report) -> Vec<(Option<u32>, u32, u32, u64)> {
    let rows = report.timeline.iter().flat_map(|timeline| &timeline.devices);
    rows.map(|row| (row.owner.rank, row.owner.device, row.owner.pid, row.time.compute_ns / US)).collect()
}

#[test]
fn sglangs_merged_file_reads_as_its_parts_do() {
    let ranks = two_ranks(DECODE, 0..4);
    let (whole, parts) =
        (merged(&ranks, &["TP00", "TP01"]).report(), report_of_texts(&ranks.each_ref().map(Trace::text)));
    assert_eq!(lanes(&whole), [(Some(0), 0, 500, 1600), (Some(1), 1, 501, 3200)]);
    assert_eq!(json!(whole.timeline), json!(parts.timeline));
    assert_eq!(whole.steps.unwrap().count, 4);
}

#[test]
fn labels_of_replicas_and_stages_give_each_process_its_own_rank() {
    // Every process has the same pid and sees its GPU as ordinal 0, as in containers.
    let alike = vec![Trace::of_rank(0).with_steps(DECODE, 0..4, 400); 4];
    for (labels, steps) in [
        (["TP00-DP00", "TP01-DP00", "TP00-DP01", "TP01-DP01"], 8),
        (["TP00-PP00", "TP01-PP00", "TP00-PP01", "TP01-PP01"], 4),
        (["TP00-DP00-EP00", "TP01-DP00-EP01", "TP02-DP01-EP02", "TP03-DP01-EP03"], 8),
    ] {
        let report = merged(&alike, &labels).report();
        assert_eq!(Vec::from_iter(report.processes.iter().flat_map(|process| process.rank)), [0, 1, 2, 3]);
        assert_eq!((report.devices.len(), report.steps.unwrap().count), (4, steps), "{labels:?}");
    }
}

#[test]
fn traces_that_were_joined_without_labels_keep_their_kernels() {
    let [mut whole, second] = two_ranks(DECODE, 0..4);
    whole.events.extend(second.events);
    let report = whole.report();
    assert_eq!(lanes(&report), [(None, 0, 500, 1600), (None, 1, 501, 3200)]);
    assert_eq!(report.steps.unwrap().count, 4);
}

#[test]
fn several_files_of_one_process_are_one_gpu() {
    let stages = [two_ranks("step[EXTEND bs=1 toks=512]", 0..2), two_ranks(DECODE, 5000..5004)];
    let report = report_of_texts(&Vec::from_iter(stages.iter().flatten().map(Trace::text)));
    assert_eq!((report.devices.len(), report.processes.len()), (2, 2));
    assert_eq!(lanes(&report), [(Some(0), 0, 500, 2400), (Some(1), 1, 501, 4800)]);
    let timeline = report.timeline.unwrap();
    assert!(timeline.time.wall_ns < 12_000 * US, "the time between the files is not covered");
    let [group] = &timeline.collectives[..] else { panic!("{:?}", timeline.collectives) };
    let last = &group.ranks[0];
    assert_eq!((group.instances, last.owner.rank, last.arrived_last, last.kept_waiting_ns), (6, Some(1), 6, 2400 * US));
}

#[test]
fn files_that_overlap_in_time_are_different_processes() {
    let replica = Trace::of_rank(0).with_steps(DECODE, 0..4, 400);
    let report = report_of_texts(&[replica.text(), replica.text()]);
    assert_eq!((report.devices.len(), report.processes.len(), report.steps.unwrap().count), (2, 2, 8));
}

#[test]
fn ranks_without_mpi_count_their_steps_once() {
    let report = report_of_export(&two_ranks("execute_context_0(0)_generation_16(16)", 0..4), "");
    assert_eq!((phase(&report, "decode").count, phase(&report, "decode").decode_tokens), (4, Some(64)));
}

#[test]
fn replicas_count_their_own_steps() {
    let [first, _] = two_ranks(DECODE, 0..4);
    let [_, with_other_batches] = two_ranks("step[DECODE bs=9]", 0..4);
    assert_eq!(report_of_export(&[first.clone(), with_other_batches.clone()], "").steps.unwrap().count, 8);
    assert_eq!(report_of_texts(&[first.text(), with_other_batches.text()]).steps.unwrap().count, 8);

    let mut without_collectives = two_ranks(DECODE, 0..4);
    without_collectives.iter_mut().for_each(|trace| trace.events.retain(|event| event["name"] != ALL_REDUCE));
    assert_eq!(report_of_export(&without_collectives, "").steps.unwrap().count, 8);
}

#[test]
fn processes_that_each_see_ordinal_0_are_on_the_gpus_that_the_export_states() {
    let traces = [0, 1].map(|rank| Trace::of_rank(rank).with_steps(DECODE, 0..1, 400));
    let table = "CREATE TABLE TARGET_INFO_CUDA_DEVICE(pid, cudaId, gpuId); INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES";
    let gpus = |rows: &str| report_of_export(&traces, &format!("{table} {rows}")).devices.len();
    assert_eq!([gpus("(500, 0, 2), (501, 0, 3)"), gpus("(500, 0, 2), (501, 0, 2)")], [2, 1]);
}

#[test]
fn memory_events_invent_no_gpu() {
    let gpus_and_holders = |working: &[u32], holding: &[u32]| {
        let mut trace = Trace::of_rank(0);
        for &device in working {
            trace.device = device;
            trace.kernel(GEMM, 10, 20, 120);
        }
        for &ordinal in holding {
            let event = trace.host("cpu_instant_event", "[memory]", 5, 5);
            event["ph"] = "i".into();
            event["args"] =
                json!({"Bytes": 2048 - ordinal, "Addr": 4096 << ordinal, "Device Id": ordinal, "Device Type": 6});
        }
        let report = trace.report();
        (report.devices.len(), Vec::from_iter(report.memory.iter().map(|row| row.device)))
    };
    assert_eq!(gpus_and_holders(&[2], &[0]), (1, vec![2]));
    assert_eq!(gpus_and_holders(&[1, 2], &[0, 1]), (2, vec![1, 2]));
    // Here the numbers agree, and the process does hold memory on a GPU on which it runs nothing.
    assert_eq!(gpus_and_holders(&[1], &[0, 1]), (2, vec![0, 1]));
}

#[test]
fn a_folder_gives_each_recording_once() {
    let (root, ranks) = (tempfile::tempdir().unwrap(), two_ranks(DECODE, 0..4));
    let mut front_end = Trace::of_rank(9);
    front_end.mark("tokenize", 0);
    let folder = root.path().join("profiles/1767225600");
    std::fs::create_dir_all(&folder).unwrap();
    let files = [
        ("run-TP-0-DP-0.trace.json", ranks[0].text()),
        ("run-TP-1-DP-1.trace.json", ranks[1].text()),
        ("merged-run.trace.json", merged(&ranks, &["TP00", "TP01"]).text()),
        ("run-TP-1-DP-1.trace.json.gz", "a packed copy".into()),
        ("host.async_llm.pt.trace.json", front_end.text()),
        ("server_args.json", r#"{"tp_size": 2}"#.into()),
        ("results.json", "{\"ttft\": 1}\n{\"ttft\": 2}\n".into()),
        ("out.trace.json", ranks[0].text().replacen('{', r#"{"ppingProcesses": [{"pid": 500}],"#, 1)),
        ("profiler_out_0.txt", "a table".into()),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(folder.join(name), text).unwrap());
    let paths = files.map(|(name, _)| folder.join(name));

    assert_eq!(read_folder(root.path()).unwrap().len(), 2);
    let (read, traces): (Vec<_>, Vec<_>) = read_folder(&folder).unwrap().into_iter().unzip();
    assert_eq!(read, paths[..2]);
    let report = report(traces);
    // The names say that they are two replicas.
    assert_eq!((report.totals.launches, phase(&report, "decode").count), (16, 8));
    assert!(["merged-run", "async_llm", "server_args", "out.trace"].iter().all(|name| has_note(&report, name)));
    assert!(refuse_merged_beside_its_parts(&paths[..3]).unwrap_err().to_string().contains("double every figure"));

    std::fs::write(&paths[1], r#"{"traceEvents": [{"ph" "X"}]}"#).unwrap();
    assert_eq!(read_folder(root.path()).unwrap_err().path, paths[1]);
}

#[test]
fn a_copy_is_told_by_its_events() {
    let of_rank = |rank| Trace::of_rank(rank).with_steps(DECODE, 0..4, 400).text();
    let files = [("a.json", of_rank(0)), ("b.json", of_rank(1)), ("copy of a.json", of_rank(0))];
    let (folder, mut recordings) = (tempfile::tempdir().unwrap(), formats::import::Recordings::default());
    let are_new = files.map(|(name, text)| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        recordings.add(&path, &formats::import::read(&path).unwrap())
    });
    assert_eq!(are_new, [true, true, false]);
    assert!(recordings.refuse_copies().unwrap_err().to_string().contains("a.json, which would double"));
    assert_eq!(read_folder(folder.path()).unwrap().len(), 2);
}
