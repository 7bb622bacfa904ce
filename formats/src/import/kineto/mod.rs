//! torch.profiler's traces, which its library Kineto writes in Chrome's JSON format. JAX and Proton write that too.

mod event;
mod header;
mod jax;
mod json;
mod keys;
mod memory;
mod processes;
mod reader;
mod values;

use std::io::Read;
use std::sync::mpsc::{Receiver, SyncSender};

use analyze::threads::pipeline;
use capture::{Note, Range, RangeStyle, Trace};

use self::event::{Scanner, Tokens};
use self::header::Header;
use self::json::{Stop, Stream};
use self::reader::{Profiler, Reader};
use super::{Problem, foreign};

/// Python calls and operators that are kept once they have given launches their stacks.
const MAX_CODE_RANGES: usize = 500_000;

/// A piece of the file, and the events that were found in it.
type Piece = (Vec<u8>, Tokens);

pub fn read(content: impl Read + Send, file_name: &str) -> Result<Trace, Problem> {
    let (mut stream, mut reader, mut header) = (Stream::new(content), Reader::default(), Header::default());
    let scan = |pieces: SyncSender<Piece>| {
        let is_whole = read_document(&mut stream, &pieces, &mut header)?;
        if is_whole && header.has_events {
            stream.take(|cursor| cursor.peek().and(Err::<(), _>(Stop::Expected("the end of the file"))))?;
        }
        Ok::<_, Problem>(is_whole)
    };
    let add = |pieces: Receiver<Piece>| {
        pieces.iter().try_for_each(|(bytes, tokens)| tokens.for_each_event(&bytes, |event| reader.add(event)))
    };
    let (scanned, added) = pipeline(scan, add)?;
    // The scan runs ahead, so a problem that it found lies later in the file.
    let is_whole = added.and(scanned)?;
    if header.is_report {
        return Err(Problem::Foreign("a pping report, which contains no events"));
    } else if !is_whole && reader.events == 0 {
        return Err(Problem::CutOff);
    } else if !header.has_events || reader.events > 0 && !reader.has_trace_events {
        return Err(Problem::Foreign("JSON, but has no trace events"));
    } else if reader.planes.has_tpu() && !reader.builder.has_gpu_work() {
        return Err(Problem::OtherTool(&foreign::TPU_TRACE));
    } else if is_whole && !header.is_kinetos && reader.has_unknown_events && reader.builder.events.is_empty() {
        return Err(Problem::Foreign(
            "a Chrome trace of a tool that pping does not know, with no kernels or CUDA calls that it can read",
        ));
    }
    if reader.profiler == Profiler::Jax && reader.events >= jax::MOST_EVENTS {
        reader.builder.note(format!(
            "JAX writes at most a million events to its JSON trace, so {file_name} most likely lacks some events. Record a shorter period"
        ));
    }
    if !is_whole || stream.is_cut_off {
        reader.builder.note(format!(
            "{file_name} is cut off after {} events, so figures are too low, and kernels may lack their launch \
             calls. Let the profiler finish writing, or copy the file again",
            reader.events
        ));
    }
    reader.builder.is_cut_off = !is_whole || stream.is_cut_off;
    reader.settle(header.base_time, file_name);
    if !reader.builder.has_gpu_work() {
        let cause = if !is_whole {
            "GPU events are written after host events, so they were in the missing part"
        } else if reader.profiler == Profiler::Jax {
            "Most likely JAX ran on the CPU, or could not load CUPTI"
        } else if reader.builder.events.calls.is_empty() {
            "Most likely ProfilerActivity.CUDA was not among the profiler's activities, or CUPTI could not \
             start: another profiler was using it, or the driver is older than PyTorch's CUDA"
        } else {
            "The file has CUDA calls, so either nothing ran on the GPU in that time, or CUPTI gave no records: \
             look for CUPTI errors in the program's log"
        };
        reader.builder.note(format!("{file_name} has no GPU events. {cause}"));
    }
    let mut trace = std::mem::take(&mut reader.builder).finish(reader.profiler.name(), file_name)?;
    reader.processes.name(&mut trace);
    header.describe(&mut trace);
    let has_python = trace.events.ranges.iter().any(|range| range.style == RangeStyle::PYTHON);
    for process in trace.definitions.processes.values_mut().filter(|_| has_python) {
        process.facts.insert("python_tracing".into(), "on".into());
    }
    keep_longest_code(&mut trace);
    super::note_what_is_lacking(&mut trace, &format!("a {} trace", reader.profiler.name()));
    Ok(trace)
}

/// Python calls and operators only explain idle gaps. A short one can go, since the one around it gets its time.
fn keep_longest_code(Trace { definitions, events }: &mut Trace) {
    let is_code = |range: &Range| matches!(range.style, RangeStyle::PYTHON | RangeStyle::OPERATOR);
    let mut durations: Vec<_> =
        events.ranges.iter().filter(|range| is_code(range)).map(|range| range.duration).collect();
    if durations.len() <= MAX_CODE_RANGES {
        return;
    }
    let (_, &mut longest_dropped, _) = durations.select_nth_unstable_by(MAX_CODE_RANGES, |a, b| b.cmp(a));
    events.ranges.retain(|range| !is_code(range) || range.duration > longest_dropped);
    events.ranges.shrink_to_fit();
    let text = format!(
        "Python calls and operators of up to {:.1} us are omitted from the causes of idle gaps and from exports, \
         because the trace has {} in total. Call sites are complete",
        longest_dropped as f64 / 1e3,
        durations.len()
    );
    definitions.notes.push(Note { text, ..Note::default() });
}

/// Returns whether the document was complete.
fn read_document(
    stream: &mut Stream<impl Read>,
    pieces: &SyncSender<Piece>,
    header: &mut Header,
) -> Result<bool, Problem> {
    match stream.take(|cursor| cursor.eat(b'{'))? {
        None => return Err(Problem::Empty),
        Some(false) => return read_events(stream, pieces, header),
        Some(true) => {}
    }
    loop {
        let key = stream.take(|cursor| {
            cursor.eat(b',')?;
            Ok(if cursor.eat(b'}')? { None } else { Some(cursor.key()?.to_vec()) })
        })?;
        let tool = key.as_ref().and_then(|key| foreign::by_document_key(key.as_deref()?, header.has_schema));
        if let Some(tool) = tool.filter(|_| !header.has_events) {
            return Err(Problem::OtherTool(tool));
        }
        let is_whole = match key.as_ref().map(Option::as_deref) {
            None => false,
            Some(None) => return Ok(true),
            Some(Some(b"traceEvents")) => read_events(stream, pieces, header)?,
            Some(Some(key)) => stream.take(|cursor| cursor.value().map(|value| header.set(key, value)))?.is_some(),
        };
        if !is_whole || header.is_report {
            return Ok(false);
        }
    }
}

fn read_events(
    stream: &mut Stream<impl Read>,
    pieces: &SyncSender<Piece>,
    header: &mut Header,
) -> Result<bool, Problem> {
    header.has_events = true;
    stream.take(|cursor| cursor.expect(b'[', "an array of events"))?;
    let (mut scanner, mut is_first) = (Scanner::default(), true);
    loop {
        let taken = stream.take_many(|cursor| {
            cursor.eat(b',')?;
            if cursor.eat(b']')? {
                return Ok(false);
            } else if is_first && cursor.peek()? != b'{' {
                return Err(Problem::Foreign("a list, but not of trace events").into());
            } else if is_first && let Some(tool) = cursor.first_key().and_then(foreign::by_first_items_key) {
                return Err(Problem::OtherTool(tool).into());
            }
            scanner.scan_event(cursor)?;
            is_first = false;
            Ok(true)
        })?;
        let Some((goes_on, bytes)) = taken else { return Ok(false) };
        if pieces.send((bytes, scanner.take())).is_err() || !goes_on {
            return Ok(!goes_on);
        }
    }
}
