//! Files of other GPU tools that pping does not read: how to tell each, and what to give in its place.

#[derive(Debug)]
pub struct OtherTool {
    pub what: &'static str,
    pub instead: &'static str,
}

const XPLANE: OtherTool = OtherTool {
    what: "an XPlane profile of JAX or TensorFlow",
    instead: "Pass the .trace.json.gz that the profiler writes next to it, or open it with XProf",
};
const HATCHET: OtherTool = OtherTool {
    what: "a Hatchet tree of Triton's Proton, with totals but no timeline",
    instead: "Record with proton.start(data=\"trace\"), or open it with proton-viewer",
};
pub const ROCPROF: OtherTool =
    OtherTool { what: "output of AMD's rocprofv3", instead: "On AMD GPUs, record with torch.profiler" };
const EXECUTION_TRACE: OtherTool = OtherTool {
    what: "a PyTorch execution trace (Chakra), with operators but no GPU times",
    instead: "Pass the trace that torch.profiler's export_chrome_trace writes",
};
const NSIGHT_COMPUTE: OtherTool = OtherTool {
    what: "an Nsight Compute report (.ncu-rep)",
    instead: "Open it with ncu --import FILE. For stalls and source lines in pping, record with pping run -- COMMAND",
};
const PERFETTO: OtherTool = OtherTool {
    what: "a Perfetto trace in protobuf, as rocprofv3 and other tools write it",
    instead: "Open it in Perfetto, or record with torch.profiler",
};
pub const TPU_TRACE: OtherTool = OtherTool { what: "a JAX trace of TPUs", instead: "Open it with XProf" };

/// Protobuf and MessagePack have no signature, so there the file's name helps.
pub fn by_first_bytes(head: &[u8], file_name: &str) -> Option<&'static OtherTool> {
    let has = |text: &str| memchr::memmem::find(head, text.as_bytes()).is_some();
    let is_named = |ending: &str| file_name.trim_end_matches(".gz").ends_with(ending);
    let is_json = matches!(head.trim_ascii_start(), [] | [b'{' | b'[', b'"' | b'{' | b' ' | b'\n' | b'\r' | b'\t', ..]);
    // A protobuf message that begins with its first field begins with a line feed.
    let is_protobuf = head.starts_with(b"\n") && !is_json;
    match () {
        () if head.starts_with(b"NVR\0") || is_named(".ncu-repz") => Some(&NSIGHT_COMPUTE),
        () if is_protobuf && (has("/device:") || has("/host:") || is_named(".xplane.pb")) => Some(&XPLANE),
        () if is_protobuf && (is_named(".pftrace") || is_named(".perfetto-trace")) => Some(&PERFETTO),
        () if is_named(".hatchet_msgpack") => Some(&HATCHET),
        () if !is_json && is_named(".et") => Some(&EXECUTION_TRACE),
        // The headings of its CSV files.
        () if head.starts_with(b"\"")
            && ["\"Agent_Id\"", "\"Correlation_Id\"", "\"TotalDurationNs\""].iter().any(|column| has(column)) =>
        {
            Some(&ROCPROF)
        }
        () => None,
    }
}

/// By a key of the outermost JSON object, and whether the key `schema` came before it.
pub fn by_document_key(key: &[u8], has_schema: bool) -> Option<&'static OtherTool> {
    match key {
        b"rocprofiler-sdk-tool" => Some(&ROCPROF),
        b"nodes" if has_schema => Some(&EXECUTION_TRACE),
        _ => None,
    }
}

/// By a key of the first object in a JSON list.
pub fn by_first_items_key(key: &[u8]) -> Option<&'static OtherTool> {
    matches!(key, b"frame" | b"children").then_some(&HATCHET)
}
