//! The statistics kernels for x86-64 with AVX2.
//!
//! Masks cost time, so a chunk is summed with only those that the chunk before it needed. If its result shows that
//! they were too few, it is gone through again, from the cache, with all of them.

use super::{CHUNK, Stats, plain};
use crate::values::Wide;
use bytemuck::{cast, pod_read_unaligned as read};
use h5shim_feed::DType;
use std::arch::x86_64::*;

/// Vectors in a row. Each has running results of its own, so that none waits for the one before.
const WAYS: usize = 4;
/// The bytes of the longest row, which is of complex values.
const ROW: usize = 64 * WAYS;
/// How many bytes ahead memory is asked for: the processor's own prefetching stops at the end of each page.
const AHEAD: usize = 2048;

/// What a pass leaves out: nothing, NaNs, the fill value, or both of those and infinities.
type Masks = u8;
const NONE: Masks = 0;
const NAN: Masks = 1;
const FILL: Masks = 2;
const ALL: Masks = 3;

/// Adds as many of the values as it can to `stats`, and returns the rest.
pub fn add<'a>(stats: &mut Stats, bytes: &'a [u8], dtype: DType, fill: Option<Wide>) -> &'a [u8] {
    use std::is_x86_feature_detected as has;
    if !(has!("avx2") && has!("fma") && has!("f16c") && has!("popcnt")) {
        return bytes;
    }
    let (rows, rest) = bytes.split_at(bytes.len() / ROW * ROW);
    let may_hold_fill = |found: &Stats| fill.is_some_and(|fill| (found.min..=found.max).contains(&fill.real()));
    let most = if dtype.is_float() { ALL } else { FILL };
    let mut masks = NONE;
    for chunk in rows.chunks(CHUNK) {
        // SAFETY: the processor has the features, as checked above.
        let with = |masks| unsafe {
            match masks {
                NONE => pass::<NONE>(chunk, dtype, fill),
                NAN => pass::<NAN>(chunk, dtype, fill),
                FILL => pass::<FILL>(chunk, dtype, fill),
                _ => pass::<ALL>(chunk, dtype, fill),
            }
        };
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

#[target_feature(enable = "avx2,fma,f16c,popcnt")]
fn pass<const MASKS: Masks>(chunk: &[u8], dtype: DType, fill: Option<Wide>) -> Stats {
    let whole = if let Some(Wide::Integer(fill)) = fill { fill } else { 0 };
    let real = fill.map_or(f64::NAN, Wide::real);
    let widen = |values: __m128| _mm256_cvtps_pd(values);
    let pairs = |_, values: __m256| {
        _mm256_add_pd(widen(_mm256_castps256_ps128(values)), widen(_mm256_extractf128_ps::<1>(values)))
    };
    let squares = |a: __m256d, b: __m256d| {
        let (x, y) = (_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b));
        _mm256_fmadd_pd(x, x, _mm256_mul_pd(y, y))
    };
    let nothing = _mm256_set1_pd(-0.0);
    let roots = |found: Stats| match found.count {
        0 => found,
        _ => Stats { min: found.min.sqrt(), max: found.max.sqrt(), ..found },
    };
    match dtype {
        DType::I8 => integers::<1, true, MASKS>(chunk, whole),
        DType::I16 => integers::<2, true, MASKS>(chunk, whole),
        DType::I32 => integers::<4, true, MASKS>(chunk, whole),
        DType::I64 => integers::<8, true, MASKS>(chunk, whole),
        DType::U8 | DType::Bool => integers::<1, false, MASKS>(chunk, whole),
        DType::U16 => integers::<2, false, MASKS>(chunk, whole),
        DType::U32 => integers::<4, false, MASKS>(chunk, whole),
        DType::U64 => integers::<8, false, MASKS>(chunk, whole),
        DType::F16 => {
            // A row is added up in float32, which has 13 bits to spare, and widened once.
            let mut row = _mm256_setzero_ps();
            let terms = |way, values| {
                row = if way == 0 { values } else { _mm256_add_ps(row, values) };
                if way == WAYS - 1 { pairs(way, row) } else { nothing }
            };
            singles::<16, MASKS>(chunk, real as f32, |bytes| _mm256_cvtph_ps(read(bytes)), terms)
        }
        DType::F32 => singles::<32, MASKS>(chunk, real as f32, read, pairs),
        DType::F64 => doubles::<32, MASKS>(chunk, real, read, |_, values| values),
        DType::C64 => {
            let load = |bytes: &[u8]| squares(widen(read(&bytes[..16])), widen(read(&bytes[16..])));
            // Roots in float64 would take longer than all the rest. Those for the sum are taken in float32, as NumPy's
            // are, wherever the squares fit.
            let mut row = [_mm_setzero_ps(); WAYS];
            let terms = |way: usize, squares| {
                row[way] = _mm256_cvtpd_ps(squares);
                let [a, b]: [__m256; 2] = cast(row);
                if way == WAYS - 1 { pairs(way, _mm256_add_ps(_mm256_sqrt_ps(a), _mm256_sqrt_ps(b))) } else { nothing }
            };
            match doubles::<32, MASKS>(chunk, real, load, terms) {
                found if found.max <= 0.0 || (1e-20..1e38).contains(&found.max) => roots(found),
                _ => roots(doubles::<32, MASKS>(chunk, real, load, |_, squares| _mm256_sqrt_pd(squares))),
            }
        }
        DType::C128 => {
            let load = |bytes: &[u8]| squares(read(&bytes[..32]), read(&bytes[32..]));
            roots(doubles::<64, MASKS>(chunk, real, load, |_, squares| _mm256_sqrt_pd(squares)))
        }
    }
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

macro_rules! floats {
    ($name:ident, $T:ty, $Vector:ty, $splat:ident, $min:ident, $max:ident, $compare:ident, $signs:ident) => {
        /// `load` makes a vector of each `BYTES`, and `terms` what it adds to the sum. That sum is not finite if
        /// `MASKS` let a NaN or an infinity through.
        #[inline]
        #[target_feature(enable = "avx2,fma,f16c,popcnt")]
        fn $name<const BYTES: usize, const MASKS: Masks>(
            chunk: &[u8],
            fill: $T,
            load: impl Fn(&[u8]) -> $Vector,
            mut terms: impl FnMut(usize, $Vector) -> __m256d,
        ) -> Stats {
            const LANES: usize = 32 / size_of::<$T>();
            let or = |a: $Vector, b: $Vector| cast(_mm256_or_si256(cast(a), cast(b)));
            let unless = |mask: $Vector, values: $Vector| cast(_mm256_andnot_si256(cast(mask), cast(values)));
            let count = |mask: $Vector| u64::from($signs(mask).count_ones());
            let (mut min, mut max) = ([$splat(<$T>::INFINITY); WAYS], [$splat(<$T>::NEG_INFINITY); WAYS]);
            let (mut sums, mut nan, mut masked, mut left_out) = ([_mm256_setzero_pd(); WAYS], 0, 0, 0);
            each::<BYTES>(chunk, |way, bytes| {
                let values = load(bytes);
                let (is_nan, is_fill) =
                    ($compare::<_CMP_UNORD_Q>(values, values), $compare::<_CMP_EQ_OQ>(values, $splat(fill)));
                let is_out = match MASKS {
                    NONE => $splat(0.0),
                    NAN => is_nan,
                    FILL => is_fill,
                    _ => or(is_fill, $compare::<_CMP_NLT_UQ>(unless($splat(-0.0), values), $splat(<$T>::INFINITY))),
                };
                nan += if MASKS & NAN != 0 { count(is_nan) } else { 0 };
                masked += if MASKS & FILL != 0 { count(is_fill) } else { 0 };
                left_out += count(is_out);
                // A mask's bits are a NaN, and these two pass over a NaN in their first operand.
                let compared = if MASKS & FILL != 0 { or(is_out, values) } else { values };
                (min[way], max[way]) = ($min(compared, min[way]), $max(compared, max[way]));
                sums[way] = _mm256_add_pd(sums[way], terms(way, unless(is_out, values)));
            });
            let min: [$T; LANES] = cast($min($min(min[0], min[1]), $min(min[2], min[3])));
            let max: [$T; LANES] = cast($max($max(max[0], max[1]), $max(max[2], max[3])));
            let sums: [f64; 4] = cast(_mm256_add_pd(_mm256_add_pd(sums[0], sums[1]), _mm256_add_pd(sums[2], sums[3])));
            Stats {
                count: (chunk.len() / BYTES * LANES) as u64 - left_out,
                nan,
                inf: left_out - nan - masked,
                masked,
                min: min.into_iter().fold(<$T>::INFINITY, |a, b| if a < b { a } else { b }).into(),
                max: max.into_iter().fold(<$T>::NEG_INFINITY, |a, b| if a > b { a } else { b }).into(),
                sum: sums.into_iter().sum(),
                shrunk_sum: 0.0,
            }
        }
    };
}
floats!(singles, f32, __m256, _mm256_set1_ps, _mm256_min_ps, _mm256_max_ps, _mm256_cmp_ps, _mm256_movemask_ps);
floats!(doubles, f64, __m256d, _mm256_set1_pd, _mm256_min_pd, _mm256_max_pd, _mm256_cmp_pd, _mm256_movemask_pd);

/// Integers of `SIZE` bytes. Signed ones are moved up by half their range, so that all are unsigned.
#[inline]
#[target_feature(enable = "avx2,popcnt")]
fn integers<const SIZE: usize, const SIGNED: bool, const MASKS: Masks>(chunk: &[u8], fill: i128) -> Stats {
    let splat = |value: i128| match SIZE {
        1 => _mm256_set1_epi8(value as i8),
        2 => _mm256_set1_epi16(value as i16),
        4 => _mm256_set1_epi32(value as i32),
        _ => _mm256_set1_epi64x(value as i64),
    };
    let (half, zero) = (1i128 << (8 * SIZE - 1), _mm256_setzero_si256());
    let (bias, fill) = (if SIGNED { half } else { 0 }, splat(fill));
    let flip = |values| _mm256_xor_si256(values, splat(half));
    // Only signed 64-bit lanes can be compared, so their extremes are kept flipped.
    let key = |values| if SIZE == 8 { flip(values) } else { values };
    let lower = |a, b| match SIZE {
        1 => _mm256_min_epu8(a, b),
        2 => _mm256_min_epu16(a, b),
        4 => _mm256_min_epu32(a, b),
        _ => _mm256_blendv_epi8(a, b, _mm256_cmpgt_epi64(a, b)),
    };
    let higher = |a, b| match SIZE {
        1 => _mm256_max_epu8(a, b),
        2 => _mm256_max_epu16(a, b),
        4 => _mm256_max_epu32(a, b),
        _ => _mm256_blendv_epi8(a, b, _mm256_cmpgt_epi64(b, a)),
    };
    let (mut min, mut max) = ([key(splat(-1)); WAYS], [key(zero); WAYS]);
    let (mut sums, mut highs, mut masked_bytes) = (zero, zero, 0);
    each::<32>(chunk, |way, bytes| {
        let stored = read(bytes);
        let is_fill = match SIZE {
            _ if MASKS & FILL == 0 => zero,
            1 => _mm256_cmpeq_epi8(stored, fill),
            2 => _mm256_cmpeq_epi16(stored, fill),
            4 => _mm256_cmpeq_epi32(stored, fill),
            _ => _mm256_cmpeq_epi64(stored, fill),
        };
        masked_bytes += _mm256_movemask_epi8(is_fill).count_ones() as usize;
        let values = if SIGNED { flip(stored) } else { stored };
        min[way] = lower(min[way], key(_mm256_or_si256(is_fill, values)));
        let values = _mm256_andnot_si256(is_fill, values);
        max[way] = higher(max[way], key(values));
        sums = match SIZE {
            1 => _mm256_add_epi64(sums, _mm256_sad_epu8(values, zero)),
            2 => _mm256_add_epi32(sums, _mm256_madd_epi16(flip(values), splat(1))),
            _ => _mm256_add_epi64(sums, values),
        };
        if SIZE >= 4 {
            highs = _mm256_add_epi64(highs, _mm256_srli_epi64::<32>(values));
        }
    });

    let total = |lanes: __m256i| cast::<_, [u64; 4]>(lanes).into_iter().fold(0, u64::wrapping_add);
    // The high halves of 64-bit lanes were summed exactly and the whole lanes with wrapping, which gives the low halves.
    let (highs, lows) = (i128::from(total(highs)), i128::from(total(sums).wrapping_sub(total(highs) << 32)));
    let sum = match SIZE {
        2 => cast::<_, [i32; 8]>(sums).into_iter().map(i128::from).sum::<i128>() + half * (chunk.len() / 2) as i128,
        4 => highs + lows,
        _ => (highs << 32) + lows,
    };
    let (masked, count) = ((masked_bytes / SIZE) as u64, ((chunk.len() - masked_bytes) / SIZE) as u64);
    if count == 0 {
        return Stats { masked, ..Stats::default() };
    }
    let lanes = |vector: __m256i| {
        let bytes: [u8; 32] = cast(key(vector));
        (0..32 / SIZE)
            .map(move |lane| bytes[lane * SIZE..][..SIZE].iter().rfold(0, |all, &byte| all << 8 | u64::from(byte)))
    };
    let real = |value: u64| Wide::Integer(i128::from(value) - bias).real();
    Stats {
        count,
        masked,
        min: real(lanes(lower(lower(min[0], min[1]), lower(min[2], min[3]))).fold(u64::MAX, Ord::min)),
        max: real(lanes(higher(higher(max[0], max[1]), higher(max[2], max[3]))).fold(0, Ord::max)),
        sum: (sum - bias * i128::from(count)) as f64,
        ..Stats::default()
    }
}
