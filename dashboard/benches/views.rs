//! The first view and timeline slices of a capture with 10 million kernel events, beside merely decoding it.
//!
//! Its batches are as large as a collector's get, which is the worst case for a close view. The files are in the page
//! cache. The first view is wall time over HTTP, with every request that the page makes for it. The slices are CPU time
//! without HTTP: one thread answers a request, so on an idle machine that is the wait.
//!
//! An argument gives another number of batches, each of 200,000 kernels.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use analyze::Options;
use analyze::query::Reporter;
use capture::*;
use dashboard::{Api, Listener};
use metrics::Metrics;
use serde_json::Value;

const SECOND: u64 = 1_000_000_000;
const BEGIN: u64 = 1_800_000_000 * SECOND;
const BATCHES: u64 = 50;
const KERNELS_PER_BATCH: u64 = 200_000;
const KERNELS_PER_STEP: u64 = 2000;
const NAMES: u32 = 200;
const STEMS: [&str; 5] =
    ["ampere_sgemm_128x64_nn", "flash_fwd_kernel", "rms_norm_kernel", "act_and_mul_kernel", "ncclDevKernel_AllReduce"];
/// What the overview asks for at once, after `inputs`.
const FIRST_VIEW: [&str; 2] = ["api/v1/overview", "api/v1/series?points=48&trim=true"];
/// A browser opens no more connections than this to one server.
const CONNECTIONS: usize = 6;
const PROCESS: ProcessId = ProcessId(1);

fn definitions() -> Vec<Definition> {
    let devices = [(0, Device { name: "GPU".into(), ..Device::default() })].into();
    let process = Process { pid: 1, traced: true, stepped: true, devices, ..Process::default() };
    let name = |id: u32| Definition::Text(TextId(id), format!("{}_{id}", STEMS[id as usize % STEMS.len()]));
    (1..=NAMES).map(name).chain([Definition::Process(PROCESS, process)]).collect()
}

/// One second of kernels in five shapes each, on three streams, with their launches and steps.
fn batch(number: u64, random: &mut u64) -> Batch {
    let load = Load { decode_tokens: 8, ..Load::default() };
    let step = Step { process: PROCESS, phase: Phase::DECODE, load, ..Step::default() };
    let key = |index: u32| Key {
        process: PROCESS,
        name: TextId(1 + index % NAMES),
        shape: Shape { grid: [1 + index / NAMES, 1, 1], block: [128, 1, 1], dynamic_shared: 0 },
        scope: step.scope(),
        ..Key::default()
    };
    let mut batch = Batch { keys: (0..5 * NAMES).map(key).collect(), ..Batch::default() };
    let pace = SECOND / KERNELS_PER_BATCH;
    for correlation in number * KERNELS_PER_BATCH..(number + 1) * KERNELS_PER_BATCH {
        *random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (time, key) = (BEGIN + correlation * pace + (*random >> 55), (correlation % u64::from(5 * NAMES)) as u32);
        let (start, duration) = (time + 20_000 + (*random >> 46 & 255), 1500 + (*random >> 35 & 2047));
        let (stream, number) = (7 + (key % 10).saturating_sub(7), 1 + (correlation / KERNELS_PER_STEP) as u32);
        batch.launches.push(Launch { key, time, thread: 1, correlation, step: number });
        batch.kernels.push(Kernel {
            key,
            time,
            start,
            duration,
            correlation,
            stream,
            step: number,
            ..Kernel::default()
        });
        if correlation % KERNELS_PER_STEP == 0 {
            let wall = KERNELS_PER_STEP * pace;
            batch.steps.push(Step { number, time, end: time + wall, from: time, wall, ..step });
        }
    }
    batch
}

fn write(root: &Path, batches: u64) {
    let day = Duration::from_secs(86_400);
    let retention = Retention { raw: day, summaries: day, max_bytes: 4 << 30 };
    let (mut writer, _) = Writer::open(root, OpenMode::New, retention).unwrap();
    writer.append_definitions(&definitions()).unwrap();
    let mut random = 1;
    for number in 0..batches {
        let now = BEGIN + (number + 1) * SECOND;
        writer.append_batch(&batch(number, &mut random), now).unwrap();
        writer.maintain(now, Default::default).unwrap();
    }
    writer.complete().unwrap();
}

/// This thread's, in milliseconds.
fn cpu_time() -> f64 {
    // The kernel brings the figure up to date when the thread leaves its core.
    std::thread::sleep(Duration::from_micros(1));
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    figures.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let began = cpu_time();
    (work(), cpu_time() - began)
}

fn ask(api: &Api, route: &str, query: &str) -> (Value, f64) {
    let (json, time) = timed(|| api.get(route, query).unwrap());
    (serde_json::from_slice(&json).unwrap(), time)
}

fn kernels_drawn(slice: &Value) -> u64 {
    let count = |lane: &Value| match lane["buckets"]["count"].as_array() {
        Some(counts) => counts.iter().filter_map(Value::as_u64).sum(),
        None => lane["events"]["start_ns"].as_array().unwrap().len() as u64,
    };
    slice["lanes"].as_array().unwrap().iter().filter(|lane| lane["kind"] == "stream").map(count).sum()
}

fn fetch(server: SocketAddr, path: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(server).unwrap(), String::new());
    stream.write_all(format!("GET /{path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 200"), "{path}: {response}");
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

fn fetch_together(server: SocketAddr, paths: &[&str]) -> Vec<String> {
    let together = |paths: &[&str]| {
        std::thread::scope(|scope| {
            let requests: Vec<_> = paths.iter().map(|path| scope.spawn(move || fetch(server, path))).collect();
            requests.into_iter().map(|request| request.join().unwrap()).collect::<Vec<_>>()
        })
    };
    paths.chunks(CONNECTIONS).flat_map(together).collect()
}

/// The page, the files that it names, and those that they import. Returns their number.
fn fetch_page(server: SocketAddr) -> usize {
    let (mut texts, mut known) = (vec![fetch(server, "")], BTreeSet::new());
    while !texts.is_empty() {
        let named = texts.iter().flat_map(|text| text.split('"')).map(|word| word.trim_start_matches("./"));
        let files = named.filter(|name| dashboard::page::asset(&format!("/{name}")).is_some() && !name.is_empty());
        let fresh: Vec<_> = files.filter(|&name| known.insert(name.to_owned())).collect();
        texts = fetch_together(server, &fresh);
    }
    1 + known.len()
}

/// From the start of a server, as `pping serve` makes it, until the page has all that it draws first.
fn first_view(root: &Path, kernels: u64) {
    let began = Instant::now();
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), None, 0).unwrap();
    let (server, reporter) = (listener.address(), Reporter::of_capture(root).unwrap());
    let metrics = Metrics::start(reporter.clone(), Options::default(), None).unwrap();
    listener.serve(Api::new(reporter, vec!["capture".into()], Options::default()), metrics).unwrap();
    let opened = began.elapsed();
    let files = fetch_page(server);
    let loaded = began.elapsed();
    fetch(server, "api/v1/inputs");
    let answers = fetch_together(server, &FIRST_VIEW);
    let answered = began.elapsed();

    let [overview, series] = [0, 1].map(|place| serde_json::from_str::<Value>(&answers[place]).unwrap());
    assert_eq!(overview["totals"]["launches"], kernels);
    let classes = series["points"].as_array().unwrap().iter().flat_map(|point| point["time_by_class"].as_object());
    assert_eq!(overview["totals"]["own_time_ns"], classes.flatten().filter_map(|(_, time)| time.as_u64()).sum::<u64>());
    println!("{:8}  the first view over HTTP, from the server's start (target: 1,000)", answered.as_millis());
    println!("{:8}    opening the capture", opened.as_millis());
    println!("{:8}    the page's {files} files", (loaded - opened).as_millis());
    let kilobytes = answers.iter().map(String::len).sum::<usize>() / 1000;
    println!("{:8}    inputs, overview and series, {kilobytes} kB", (answered - loaded).as_millis());
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("capture");
    let batches = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(BATCHES).max(2);
    let kernels = batches * KERNELS_PER_BATCH;
    write(&root, batches);
    println!("A capture of {} million kernel events, in ms", kernels as f64 / 1e6);

    let (mut capture, mut decoded) = (Capture::open(&root, Damage::Refuse).unwrap(), 0);
    let count = |batch: Batch| {
        decoded += batch.kernels.len() as u64;
        ControlFlow::Continue(())
    };
    let ((), decoding) = timed(|| capture.for_each_batch(Span::ALL, Order::OldestFirst, count).unwrap());
    assert_eq!(decoded, kernels);
    println!("{decoding:8.0}  merely decoding it");

    first_view(&root, kernels);
    let api = Api::new(Reporter::of_capture(&root).unwrap(), Vec::new(), Options::default());
    let another = Api::new(Reporter::of_capture(&root).unwrap(), Vec::new(), Options::default());
    println!("{:8.0}  a first slice, before there is an index (target: 100)", ask(&another, "timeline", "").1);
    drop(another);
    let (whole, indexing) = ask(&api, "timeline", "wait=true");
    assert_eq!(kernels_drawn(&whole), kernels);
    println!("{indexing:8.0}  the whole index, once");

    // Each view lies across the end of a batch, far from the view before it.
    let mut middles = (1..).map(|turn| (1 + turn * 11 % (batches - 1)) * SECOND);
    for width in [100_000, 10_000, 3000, 1000, 300, 100, 1].map(|milliseconds| milliseconds * 1_000_000) {
        let slice = |middle: u64| {
            let (from, to) = (middle.saturating_sub(width / 2), (middle + width / 2).min(batches * SECOND));
            let (slice, time) = ask(&api, "timeline", &format!("pixels=2000&from={from}ns&to={to}ns"));
            let expected = (to - from) * KERNELS_PER_BATCH / SECOND;
            assert!(kernels_drawn(&slice).abs_diff(expected) <= 2 + expected / 100);
            time
        };
        let mut times: Vec<_> = middles.by_ref().take(9).map(slice).collect();
        times.sort_by(f64::total_cmp);
        let seconds = width.min(batches * SECOND) as f64 / 1e9;
        println!("{:8.0}  a slice of {seconds} s in 2,000 pixels; {:.0} at worst (target: 100)", times[4], times[8]);
    }
}
