//! Copies and memsets. They really move the bytes.

use super::driver_api;
use crate::ffi::{Handle, Ptr};
use crate::model::memory::{Extent, Side};
use crate::model::stream::{submit, submit_and_wait};
use crate::model::work::Work;
use crate::status::{Cuda, CudaError};

/// What the two halves of `CUDA_MEMCPY2D` and of `CUDA_MEMCPY3D` share.
#[repr(C)]
#[derive(Clone, Copy)]
struct Location {
    memory_type: u32,
    host: usize,
    device: usize,
    array: usize,
}

impl Location {
    fn side(self, [x, y, z]: [usize; 3], row_pitch: usize, rows_per_layer: usize) -> Cuda<Side> {
        let start = match self.memory_type {
            1 => Side::anywhere(self.host),
            2 => Side::device(self.device),
            4 => Side::anywhere(self.device),
            _ => return Err(CudaError::INVALID_VALUE),
        };
        let layer_pitch = row_pitch.saturating_mul(rows_per_layer);
        let offsets = [x, y.saturating_mul(row_pitch), z.saturating_mul(layer_pitch)];
        let address =
            offsets.into_iter().try_fold(start.address, usize::checked_add).ok_or(CudaError::INVALID_VALUE)?;
        Ok(Side { address, row_pitch, layer_pitch, ..start })
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Half2D {
    x: usize,
    y: usize,
    location: Location,
    pitch: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Copy2D {
    source: Half2D,
    target: Half2D,
    row_bytes: usize,
    rows: usize,
}

impl Copy2D {
    fn work(self) -> Cuda<Work> {
        let side = |half: Half2D| half.location.side([half.x, half.y, 0], half.pitch, 0);
        Work::copy(
            side(self.target)?,
            side(self.source)?,
            Extent { row_bytes: self.row_bytes, rows: self.rows, layers: 1 },
        )
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Half3D {
    origin: [usize; 3],
    level_of_detail: usize,
    location: Location,
    reserved: usize,
    pitch: usize,
    height: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Copy3D {
    source: Half3D,
    target: Half3D,
    extent: [usize; 3],
}

impl Copy3D {
    pub fn work(self) -> Cuda<Work> {
        let side = |half: Half3D| half.location.side(half.origin, half.pitch, half.height);
        let [row_bytes, rows, layers] = self.extent;
        Work::copy(side(self.target)?, side(self.source)?, Extent { row_bytes, rows, layers })
    }
}

/// Declares a call that waits, and its twin that takes a stream as its last argument.
macro_rules! blocking_and_async {
    ($(
        $($blocking:ident $blocking_id:literal)|+, $($async:ident $async_id:literal)|+ ($($arguments:tt)*) $work:block
    )*) => {
        driver_api! {$(
            fn $($blocking $blocking_id)|+ ($($arguments)*) { submit_and_wait($work?) }
            fn $($async $async_id)|+ ($($arguments)*, stream: Handle) { submit(stream, $work?) }
        )*}
    };
}

blocking_and_async! {
    cuMemcpy 305 | cuMemcpy_ptds 408, cuMemcpyAsync 306 | cuMemcpyAsync_ptsz 418
    (target: usize, source: usize, bytes: usize) {
        Work::copy(Side::anywhere(target), Side::anywhere(source), Extent::linear(bytes))
    }

    cuMemcpyHtoD_v2 276 | cuMemcpyHtoD_v2_ptds 397, cuMemcpyHtoDAsync_v2 277 | cuMemcpyHtoDAsync_v2_ptsz 421
    (target: usize, source: usize, bytes: usize) {
        Work::copy(Side::device(target), Side::anywhere(source), Extent::linear(bytes))
    }

    cuMemcpyDtoH_v2 278 | cuMemcpyDtoH_v2_ptds 398, cuMemcpyDtoHAsync_v2 279 | cuMemcpyDtoHAsync_v2_ptsz 422
    (target: usize, source: usize, bytes: usize) {
        Work::copy(Side::anywhere(target), Side::device(source), Extent::linear(bytes))
    }

    cuMemcpyDtoD_v2 280 | cuMemcpyDtoD_v2_ptds 399, cuMemcpyDtoDAsync_v2 281 | cuMemcpyDtoDAsync_v2_ptsz 423
    (target: usize, source: usize, bytes: usize) {
        Work::copy(Side::device(target), Side::device(source), Extent::linear(bytes))
    }

    cuMemcpyPeer 318 | cuMemcpyPeer_ptds 409, cuMemcpyPeerAsync 319 | cuMemcpyPeerAsync_ptsz 426
    (target: usize, _target_context: Handle, source: usize, _source_context: Handle, bytes: usize) {
        Work::copy(Side::device(target), Side::device(source), Extent::linear(bytes))
    }

    cuMemcpy2D_v2 287 | cuMemcpy2D_v2_ptds 405 | cuMemcpy2DUnaligned_v2 288 | cuMemcpy2DUnaligned_v2_ptds 406,
    cuMemcpy2DAsync_v2 289 | cuMemcpy2DAsync_v2_ptsz 424
    (copy: Ptr<Copy2D>) {
        copy.get()?.work()
    }

    cuMemcpy3D_v2 290 | cuMemcpy3D_v2_ptds 407, cuMemcpy3DAsync_v2 291 | cuMemcpy3DAsync_v2_ptsz 425
    (copy: Ptr<Copy3D>) {
        copy.get()?.work()
    }

    cuMemsetD8_v2 249 | cuMemsetD8_v2_ptds 411, cuMemsetD8Async 216 | cuMemsetD8Async_ptsz 428
    (target: usize, value: u8, count: usize) {
        Work::fill(target, 0, value.into(), 1, [count, 1])
    }

    cuMemsetD16_v2 250 | cuMemsetD16_v2_ptds 412, cuMemsetD16Async 218 | cuMemsetD16Async_ptsz 429
    (target: usize, value: u16, count: usize) {
        Work::fill(target, 0, value.into(), 2, [count, 1])
    }

    cuMemsetD32_v2 251 | cuMemsetD32_v2_ptds 413, cuMemsetD32Async 220 | cuMemsetD32Async_ptsz 430
    (target: usize, value: u32, count: usize) {
        Work::fill(target, 0, value, 4, [count, 1])
    }

    cuMemsetD2D8_v2 252 | cuMemsetD2D8_v2_ptds 414, cuMemsetD2D8Async 222 | cuMemsetD2D8Async_ptsz 431
    (target: usize, pitch: usize, value: u8, width: usize, height: usize) {
        Work::fill(target, pitch, value.into(), 1, [width, height])
    }

    cuMemsetD2D16_v2 253 | cuMemsetD2D16_v2_ptds 415, cuMemsetD2D16Async 224 | cuMemsetD2D16Async_ptsz 432
    (target: usize, pitch: usize, value: u16, width: usize, height: usize) {
        Work::fill(target, pitch, value.into(), 2, [width, height])
    }

    cuMemsetD2D32_v2 254 | cuMemsetD2D32_v2_ptds 416, cuMemsetD2D32Async 226 | cuMemsetD2D32Async_ptsz 433
    (target: usize, pitch: usize, value: u32, width: usize, height: usize) {
        Work::fill(target, pitch, value, 4, [width, height])
    }
}
