//! Gathers the bilinear taps (the four source neighbours) of consecutive output pixels into arrays,
//! so that the arithmetic in `resize` and `warp` vectorises.

pub use crate::ops::channel_of as channel;

/// The output pixels processed at a time, few enough for their arrays to stay in the L1 cache.
pub const CHUNK: usize = 512;

/// The offset of a row or column outside the image. The sum of two such offsets does not overflow.
pub const OUTSIDE: usize = usize::MAX / 4;

/// A chunk of pixels, each packed into a `u32` with its first channel in the low byte.
pub type Chunk = [u32; CHUNK];

/// The top left, top right, bottom left and bottom right neighbours.
pub struct Corners(pub [Chunk; 4]);

impl Corners {
    pub fn new() -> Self {
        Self([[0; CHUNK]; 4])
    }

    /// Gathers pixels of `C` channels by their byte offsets. A pixel outside `data` becomes `fill`.
    #[inline(always)]
    pub fn fetch<const C: usize>(
        &mut self,
        data: &[u8],
        fill: u32,
        rows: [usize; 2],
        columns: &[[usize; 2]],
    ) {
        let (pairs, _) = self.0.as_chunks_mut::<2>();
        for ([lefts, rights], row) in pairs.iter_mut().zip(rows) {
            let row = data.get(row..).unwrap_or_default();
            for ((left, right), column) in lefts.iter_mut().zip(rights).zip(columns) {
                *left = pixel::<C>(row, column[0], fill);
                *right = pixel::<C>(row, column[1], fill);
            }
        }
    }
}

/// Loads a pixel as a word, in which the bytes after the first `C` are arbitrary.
#[inline(always)]
fn pixel<const C: usize>(data: &[u8], at: usize, fill: u32) -> u32 {
    let mut bytes = [0; 4];
    if at < data.len().saturating_sub(3) {
        bytes.copy_from_slice(&data[at..at + 4]);
    } else if at < data.len() {
        bytes[..C].copy_from_slice(&data[at..at + C]);
    } else {
        return fill;
    }
    u32::from_le_bytes(bytes)
}

#[inline(always)]
pub fn store<const C: usize>(pixels: &Chunk, row: &mut [u8]) {
    for (target, pixel) in row.as_chunks_mut::<C>().0.iter_mut().zip(pixels) {
        target.copy_from_slice(&pixel.to_le_bytes()[..C]);
    }
}

/// Runs `work`, which must be inlined, with AVX2 if the CPU has it. Results do not change.
#[inline(always)]
pub fn vectorised(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { with_avx2(work) };
    }
    work();
}

/// Calls a function that is generic over the number of channels.
macro_rules! dispatch_channels {
    ($channels:expr, $function:ident($($argument:expr),*)) => {
        $crate::image::taps::vectorised(
            #[inline(always)]
            || match $channels {
                1 => $function::<1>($($argument),*),
                2 => $function::<2>($($argument),*),
                3 => $function::<3>($($argument),*),
                _ => $function::<4>($($argument),*),
            },
        )
    };
}
pub(super) use dispatch_channels;
