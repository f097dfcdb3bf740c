//! Runs the widest statistics kernel that an x86-64 processor has.
//!
//! Masks cost time, so a chunk is summed with only those that the chunk before it needed. If its result shows that
//! they were too few, it is gone through again, from the cache, with all of them.

mod avx2;
mod avx512;
mod kernel;

use super::{CHUNK, Stats, plain};
use crate::values::Wide;
use h5shim_feed::DType;
use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::is_x86_feature_detected as has;

/// Vectors in a row. Each has running results of its own, so that none waits for the one before.
const WAYS: usize = 4;
/// How many bytes ahead memory is asked for: the processor's own prefetching stops at the end of each page.
const AHEAD: usize = 2048;

/// What a pass leaves out: nothing, NaNs, the fill value, or both of those and infinities.
type Masks = u8;
const NONE: Masks = 0;
const NAN: Masks = 1;
const FILL: Masks = 2;
const ALL: Masks = 3;

/// A kernel that this processor can run.
#[derive(Clone, Copy)]
pub struct Kernel {
    /// The bytes of a vector.
    width: usize,
    /// One for each value of [`Masks`].
    passes: [Pass; 4],
}

type Pass = unsafe fn(&[u8], DType, Option<Wide>) -> Stats;

/// The widest comes first.
pub fn kernels() -> impl Iterator<Item = Kernel> {
    macro_rules! of {
        ($set:ident) => {
            Kernel {
                width: $set::VECTOR,
                passes: [$set::pass::<NONE>, $set::pass::<NAN>, $set::pass::<FILL>, $set::pass::<ALL>],
            }
        };
    }
    let has_avx2 = has!("avx2") && has!("fma") && has!("f16c") && has!("popcnt");
    // The first processors with AVX-512, which lack VBMI2, lower their clock for it, and the simulation's with it.
    let has_avx512 = has_avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vbmi2");
    [has_avx512.then_some(of!(avx512)), has_avx2.then_some(of!(avx2))].into_iter().flatten()
}

/// Adds as many of the values as it can to `stats`, and returns the rest.
pub fn add<'a>(kernel: Kernel, stats: &mut Stats, bytes: &'a [u8], dtype: DType, fill: Option<Wide>) -> &'a [u8] {
    // The longest row is of complex values.
    let row = 2 * kernel.width * WAYS;
    let (rows, rest) = bytes.split_at(bytes.len() / row * row);
    let may_hold_fill = |found: &Stats| fill.is_some_and(|fill| (found.min..=found.max).contains(&fill.real()));
    let most = if dtype.is_float() { ALL } else { FILL };
    let mut masks = NONE;
    for chunk in rows.chunks(CHUNK) {
        // SAFETY: a kernel is made only for a processor that has its features.
        let with = |masks: Masks| unsafe { kernel.passes[usize::from(masks)](chunk, dtype, fill) };
        let mut found = with(masks);
        if masks != most && (!found.sum.is_finite() || (masks & FILL == 0 && may_hold_fill(&found))) {
            found = with(most);
        }
        if !found.sum.is_finite() || (dtype == DType::C128 && squares_fail(chunk, &found)) {
            found = plain(chunk, dtype, fill);
        }
        let needs = |masks: Masks, are_needed: bool| if are_needed { masks } else { NONE };
        masks = needs(ALL, found.inf > 0)
            | needs(NAN, found.nan > 0)
            | needs(FILL, found.masked > 0 || may_hold_fill(&found));
        stats.merge(&found);
    }
    rest
}

/// Whether the square of a part of some complex128 may have overflowed or vanished.
fn squares_fail(chunk: &[u8], found: &Stats) -> bool {
    let is_extreme = |part: f64| (part > 0.0) & (part < 1e-145) | (part > 1e150) & (part < f64::INFINITY);
    let parts: &[f64] = bytemuck::cast_slice(chunk);
    (found.inf > 0 || found.min < 1e-145) && parts.iter().fold(false, |any, part| any | is_extreme(part.abs()))
}

/// Calls `visit` with each `BYTES` of the chunk and their place in the row.
#[inline(always)]
fn each<const BYTES: usize>(chunk: &[u8], mut visit: impl FnMut(usize, &[u8])) {
    for row in chunk.chunks_exact(BYTES * WAYS) {
        for line in (0..BYTES * WAYS).step_by(64) {
            // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(row.as_ptr().wrapping_add(AHEAD + line).cast()) };
        }
        for way in 0..WAYS {
            visit(way, &row[way * BYTES..][..BYTES]);
        }
    }
}
