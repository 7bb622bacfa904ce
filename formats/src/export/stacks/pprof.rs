//! The fields of pprof's `profile.proto` that we write.

use std::io::{self, Write};

use analyze::report::{Report, SourceKind};
use foldhash::HashMap;
use prost::Message;

use super::{Node, SAMPLE_ESTIMATE, TIME_ESTIMATE, Weight, sites};

/// Strings are indices into `string_table`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, repeated, tag = "13")]
    comment: Vec<i64>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

/// Tells pprof that there is nothing left to symbolize.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    filename: i64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "3")]
    system_name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}

/// Not compressed. A pprof file is, so the caller does that.
pub fn write_pprof(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut builder = Builder::default();
    builder.string("");
    let weights = Weight::available(report);
    for site in sites(report) {
        let branches = site.branches().into_iter().filter(|(_, values)| *values != [0; 3]);
        let mut outer = None;
        for (nodes, values) in branches {
            let outer: &Vec<_> = outer.get_or_insert_with(|| builder.locations(&site.path));
            let details = nodes.iter().filter_map(|node| match *node {
                Node::Stall(reason) => Some(("stall", reason)),
                Node::Remark(TIME_ESTIMATE) => Some(("estimated", "time")),
                Node::Remark(SAMPLE_ESTIMATE) => Some(("estimated", "time and samples")),
                _ => None,
            });
            let of_kernel = site.kernel.map(|kernel| [("kernel", &*kernel.name), ("class", &kernel.class)]);
            let labels = of_kernel.into_iter().flatten().chain(details);
            let label = labels.map(|(key, text)| Label { key: builder.string(key), text: builder.string(text) });
            let sample = Sample {
                label: label.collect(),
                location_id: [&builder.locations(&nodes)[..], outer].concat(),
                value: weights.iter().map(|&weight| signed(values[weight as usize])).collect(),
            };
            builder.profile.sample.push(sample);
        }
    }
    builder.describe(report, &weights);
    out.write_all(&builder.profile.encode_to_vec())
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, i64>,
    functions: HashMap<[i64; 3], u64>,
    locations: HashMap<(u64, u32), u64>,
}

impl Builder {
    fn describe(&mut self, report: &Report, weights: &[Weight]) {
        for weight in weights {
            let names = match weight {
                Weight::Time if report.host.is_some() => ["wall", "nanoseconds"],
                Weight::Time => ["gpu_time", "nanoseconds"],
                Weight::Samples => ["samples", "count"],
                Weight::Launches => ["launches", "count"],
            };
            let [kind, unit] = names.map(|name| self.string(name));
            self.profile.sample_type.push(ValueType { kind, unit });
        }
        // Merging profiles needs a period type.
        self.profile.period_type = self.profile.sample_type.first().copied();
        self.profile.default_sample_type = self.profile.period_type.map_or(0, |first| first.kind);
        let filename = self.string("pping");
        self.profile.mapping.push(Mapping { id: 1, filename, has_functions: true });
        if let Some(events) = report.window.events {
            self.profile.time_nanos = signed(events.from_ns);
            self.profile.duration_nanos = signed(events.to_ns.saturating_sub(events.from_ns));
        }
        if report.source.kind == SourceKind::Simulated {
            let comment = self.string("SIMULATED: these figures come from the stand-in driver, not from a GPU");
            self.profile.comment.push(comment);
        }
        for note in crate::missing::in_report(report) {
            let comment = self.string(&note);
            self.profile.comment.push(comment);
        }
    }

    fn string(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.profile.string_table.len() as i64;
        self.profile.string_table.push(text.into());
        self.strings.insert(text.into(), index);
        index
    }

    /// Innermost first.
    fn locations(&mut self, nodes: &[Node]) -> Vec<u64> {
        nodes.iter().rev().map(|node| self.location(node)).collect()
    }

    fn location(&mut self, node: &Node) -> u64 {
        // pprof shortens a name that equals its system name as if it were C++, which would empty `<module>`.
        let (name, system_name, file, line) = match *node {
            Node::Host(frame) => {
                let system_name = if frame.kind == "native" { &*frame.function } else { "" };
                (frame.function.clone(), system_name, frame.file.as_deref().unwrap_or(""), frame.line.unwrap_or(0))
            }
            Node::Kernel(kernel) => (node.label(), &*kernel.name, "", 0),
            Node::Line(file, line) => (node.label(), "", file, line),
            Node::Stall(_) | Node::Remark(_) => (node.label(), "", "", 0),
        };
        let strings @ [name, system_name, filename] = [&*name, system_name, file].map(|text| self.string(text));
        let Profile { function: functions, location: locations, .. } = &mut self.profile;
        let function_id = *self.functions.entry(strings).or_insert_with(|| {
            functions.push(Function { id: functions.len() as u64 + 1, name, system_name, filename });
            functions.len() as u64
        });
        *self.locations.entry((function_id, line)).or_insert_with(|| {
            let line = vec![Line { function_id, line: line.into() }];
            locations.push(Location { id: locations.len() as u64 + 1, mapping_id: 1, line });
            locations.len() as u64
        })
    }
}
