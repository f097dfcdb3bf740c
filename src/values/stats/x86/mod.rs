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
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

/// Values are read from this many places at once, which keeps more of them on their way from memory: a third more
/// speed. Each place has a sum of its own, and every two share their extremes, which is all that the registers hold.
const WAYS: usize = 4;
/// How many bytes ahead memory is asked for: the processor's own prefetching stops at the end of each page.
const AHEAD: usize = 2048;
/// The bytes read from one place before the next: two cache lines, and two of the widest vectors.
const STRIDE: usize = 128;

/// Equally long pieces of the values, one for each way.
type Chunk<'a> = [&'a [[u8; STRIDE]]; WAYS];

/// What a pass leaves out: nothing, NaNs, the fill value, or both of those and infinities.
type Masks = u8;
const NONE: Masks = 0;
const NAN: Masks = 1;
const FILL: Masks = 2;
const ALL: Masks = 3;

/// A pass for each value of [`Masks`], which this processor can run.
#[derive(Clone, Copy)]
pub struct Kernel([Pass; 4]);

type Pass = unsafe fn(Chunk, DType, Option<Wide>) -> Stats;

/// The widest comes first.
pub fn kernels() -> impl Iterator<Item = Kernel> {
    macro_rules! of {
        ($set:ident) => {
            Kernel([$set::pass::<NONE>, $set::pass::<NAN>, $set::pass::<FILL>, $set::pass::<ALL>])
        };
    }
    let has_avx2 = has!("avx2") && has!("fma") && has!("f16c") && has!("popcnt");
    // The first processors with AVX-512, which lack VBMI2, lower their clock for it, and the simulation's with it.
    let has_avx512 = has_avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vbmi2");
    [has_avx512.then_some(of!(avx512)), has_avx2.then_some(of!(avx2))].into_iter().flatten()
}

/// Adds as many of the values as it can to `stats`, and returns the rest.
pub fn add<'a>(kernel: Kernel, stats: &mut Stats, bytes: &'a [u8], dtype: DType, fill: Option<Wide>) -> &'a [u8] {
    let (rows, rest) = bytes.split_at(bytes.len() / (WAYS * STRIDE) * (WAYS * STRIDE));
    let may_hold_fill = |found: &Stats| fill.is_some_and(|fill| (found.min..=found.max).contains(&fill.real()));
    let most = if dtype.is_float() { ALL } else { FILL };
    let mut masks = NONE;
    for chunk in chunks(rows.as_chunks().0) {
        // SAFETY: a kernel is made only for a processor that has its features.
        let with = |masks: Masks| unsafe { kernel.0[usize::from(masks)](chunk, dtype, fill) };
        let mut found = with(masks);
        if masks != most && (!found.sum.is_finite() || (masks & FILL == 0 && may_hold_fill(&found))) {
            found = with(most);
        }
        if !found.sum.is_finite() || (dtype == DType::C128 && squares_fail(chunk, &found)) {
            found = Stats::default();
            chunk.iter().for_each(|piece| found.merge(&plain(piece.as_flattened(), dtype, fill)));
        }
        let needs = |masks: Masks, are_needed: bool| if are_needed { masks } else { NONE };
        masks = needs(ALL, found.inf > 0)
            | needs(NAN, found.nan > 0)
            | needs(FILL, found.masked > 0 || may_hold_fill(&found));
        stats.merge(&found);
    }
    rest
}

/// Each way goes through a part of its own. Parts that lie a round distance apart would compete for the same places in
/// the caches, so a part is cut to 23 strides past a multiple of 64, and what that leaves over is a further chunk.
fn chunks(strides: &[[u8; STRIDE]]) -> impl Iterator<Item = Chunk<'_>> {
    const LONGEST: usize = CHUNK / WAYS / STRIDE;
    let share = strides.len() / WAYS;
    let spared = if share > LONGEST { (share + 41) % 64 } else { 0 };
    let (most, rest) = strides.split_at((share - spared) * WAYS);
    [most, rest].into_iter().flat_map(|strides| {
        let len = strides.len() / WAYS;
        let piece = move |way: usize, first: usize| &strides[way * len + first..][..LONGEST.min(len - first)];
        (0..len).step_by(LONGEST).map(move |first| std::array::from_fn(|way| piece(way, first)))
    })
}

/// Whether the square of a part of some complex128 may have overflowed or vanished.
fn squares_fail(chunk: Chunk, found: &Stats) -> bool {
    let is_extreme = |part: f64| (part > 0.0) & (part < 1e-145) | (part > 1e150) & (part < f64::INFINITY);
    let has_extreme = |parts: &[f64]| parts.iter().fold(false, |any, part| any | is_extreme(part.abs()));
    (found.inf > 0 || found.min < 1e-145) && chunk.into_iter().map(bytemuck::cast_slice).any(has_extreme)
}

fn bytes_in(chunk: Chunk) -> usize {
    chunk[0].len() * STRIDE * WAYS
}

/// Calls `visit` with each `BYTES` of the chunk and their way, the ways in turn.
#[inline(always)]
fn each<const BYTES: usize>([a, b, c, d]: Chunk, mut visit: impl FnMut(usize, &[u8])) {
    for (((a, b), c), d) in a.iter().zip(b).zip(c).zip(d) {
        for stride in [a, b, c, d] {
            for line in (0..STRIDE).step_by(64) {
                // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
                unsafe { _mm_prefetch::<_MM_HINT_T0>(stride.as_ptr().wrapping_add(AHEAD + line).cast()) };
            }
        }
        for at in (0..STRIDE).step_by(BYTES) {
            for (way, stride) in [a, b, c, d].into_iter().enumerate() {
                visit(way, &stride[at..][..BYTES]);
            }
            // Otherwise the compiler loads further ahead than it has registers for.
            compiler_fence(SeqCst);
        }
    }
}
