//! Kernels, copies, memsets, graph replays and allocations.

use capture::*;
use sorting::SortRows;

use super::Reader;
use super::database::{Cell, Database};
use crate::import::Problem;
use crate::import::builder::{GpuOperation, MAX_DURATION};

/// In `ENUM_CUDA_MEM_KIND`, whose numbers are one less than CUPTI's, but for the last.
const DEVICE_MEMORY: u8 = 2;
const UNKNOWN_MEMORY: u8 = 7;

/// Reads the columns of a [`GpuOperation`], and those that are named.
macro_rules! work_rows {
    ($reader:ident, $database:ident, $table:literal, |$work:pat_param $(, $cell:ident: $column:literal)*| $body:block) => {
        $database.rows(
            $table,
            ["start!", "end!", "globalPid", "deviceId", "correlationId", "streamId", "graphId" $(, $column)*],
            |[start, end, process, device, correlation, stream, graph $(, $cell)*]| {
                let Some((start, duration)) = $reader.interval(start, end) else { return Ok(()) };
                let $work = GpuOperation {
                    process: if process.is_null() { ProcessId::NONE } else { $reader.thread(process).0 },
                    device: device.or_zero(),
                    time: start,
                    start,
                    duration,
                    correlation: correlation.or_zero(),
                    stream: stream.or_zero(),
                    graph: graph.or_zero(),
                };
                $body
                $reader.builder.check_size()
            },
        )
    };
}

impl Reader {
    pub fn read_gpu_work(&mut self, database: &Database) -> Result<(), Problem> {
        self.read_kernels(database)?;
        work_rows!(self, database, "CUPTI_ACTIVITY_KIND_MEMCPY",
        |work, bytes: "bytes!", kind: "copyKind!", source: "srcKind", destination: "dstKind"| {
            let kind = kind.integer().filter(|&kind| kind != TransferKey::MEMSET).unwrap_or(0);
            let [source, destination] = [source, destination].map(memory_kind);
            self.builder.add_transfer(work, TransferKey { kind, source, destination, ..Default::default() }, size(bytes));
        })?;
        work_rows!(self, database, "CUPTI_ACTIVITY_KIND_MEMSET", |work, bytes: "bytes!", memory: "memKind"| {
            let key = TransferKey { kind: TransferKey::MEMSET, destination: memory_kind(memory), ..Default::default() };
            self.builder.add_transfer(work, key, size(bytes));
        })?;
        work_rows!(self, database, "CUPTI_ACTIVITY_KIND_GRAPH_TRACE", |work| { self.builder.add_graph_run(work) })?;
        self.read_allocations(database)
    }

    fn read_kernels(&mut self, database: &Database) -> Result<(), Problem> {
        work_rows!(self, database, "CUPTI_ACTIVITY_KIND_KERNEL",
        |work, name: "demangledName!", graph_node: "graphNodeId", registers: "registersPerThread",
         grid_x: "gridX", grid_y: "gridY", grid_z: "gridZ", block_x: "blockX", block_y: "blockY", block_z: "blockZ",
         cluster_x: "clusterX", cluster_y: "clusterY", cluster_z: "clusterZ", local: "localMemoryPerThread",
         static_shared: "staticSharedMemory", dynamic_shared: "dynamicSharedMemory"| {
            let shape = Shape {
                grid: [grid_x, grid_y, grid_z].map(Cell::or_zero),
                block: [block_x, block_y, block_z].map(Cell::or_zero),
                dynamic_shared: dynamic_shared.or_zero(),
            };
            let resources = Resources {
                registers: registers.or_zero(),
                static_shared: static_shared.or_zero(),
                local_per_thread: local.or_zero(),
                cluster: [cluster_x, cluster_y, cluster_z].map(Cell::or_zero),
            };
            let key = Key { name: self.name(name)?, shape, resources, ..Key::default() };
            self.builder.add_kernel(work, key, graph_node.or_zero());
        })
    }

    /// Recorded with `--cuda-memory-usage`.
    fn read_allocations(&mut self, database: &Database) -> Result<(), Problem> {
        let columns = ["start", "globalPid", "deviceId", "address", "bytes", "memKind", "memoryOperationType"];
        database.rows(
            "CUDA_GPU_MEMORY_USAGE_EVENTS",
            columns,
            |[time, process, device, address, bytes, kind, how]| {
                if let (Some(time), Some(address @ 1..), Some(DEVICE_MEMORY), Some(how @ (0u8 | 1))) =
                    (self.time(time), address.integer(), kind.integer(), how.integer())
                {
                    let key =
                        MemoryKey { process: self.thread(process).0, device: device.or_zero(), stack: StackId::NONE };
                    let row =
                        Allocation { key, time, address, bytes: size(bytes), is_free: how == 1, ..Default::default() };
                    self.builder.events.allocations.push(row);
                }
                self.builder.check_size()
            },
        )?;
        self.builder.events.allocations.sort_rows_by_key(|row| row.time);
        Ok(())
    }
}

fn memory_kind(kind: Cell) -> u8 {
    kind.integer::<u8>().filter(|&kind| kind < UNKNOWN_MEMORY).map_or(0, |kind| kind + 1)
}

fn size(bytes: Cell) -> u64 {
    bytes.integer().filter(|&bytes| bytes < MAX_DURATION).unwrap_or(0)
}
