//! One pass of vectors over a chunk. It is written once, in the names that each instruction set's module defines.

/// Defines `pass` for the given target features.
macro_rules! kernel {
    ($features:literal) => {
        use super::kernel::floats;
        use super::{Chunk, FILL, Masks, NAN, NONE, WAYS, bytes_in, each};
        use crate::values::{Stats, Wide};
        use bytemuck::{Zeroable, cast, pod_read_unaligned as read};
        use h5shim_feed::DType;
        use std::arch::x86_64::{_CMP_EQ_OQ, _CMP_NLT_UQ, _CMP_UNORD_Q};
        use std::hint::black_box;

        const HALF: usize = VECTOR / 2;

        /// Multiplying by this and adding is an exact addition, on units that AMD's processors would leave idle.
        #[inline]
        #[target_feature(enable = $features)]
        fn opaque_one() -> Doubles {
            set1_pd(black_box(1.0))
        }

        /// The statistics of a chunk, leaving out what `MASKS` says.
        #[target_feature(enable = $features)]
        pub fn pass<const MASKS: Masks>(chunk: Chunk, dtype: DType, fill: Option<Wide>) -> Stats {
            let whole = if let Some(Wide::Integer(fill)) = fill { fill } else { 0 };
            let real = fill.map_or(f64::NAN, Wide::real);
            let (one, single_one) = (opaque_one(), set1_ps(black_box(1.0)));
            let pairs = |_, values: Singles| {
                let [low, high]: [HalfSingles; 2] = cast(values);
                Some(fmadd_pd(cvtps_pd(low), one, cvtps_pd(high)))
            };
            let squares = |a: Doubles, b: Doubles| {
                let (x, y) = (unpacklo_pd(a, b), unpackhi_pd(a, b));
                fmadd_pd(x, x, mul_pd(y, y))
            };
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
                    let mut row = set1_ps(0.0);
                    let terms = |way, values| {
                        row = if way == 0 { values } else { fmadd_ps(values, single_one, row) };
                        if way == WAYS - 1 { pairs(way, row) } else { None }
                    };
                    singles::<HALF, MASKS>(chunk, real as f32, |bytes| cvtph_ps(read(bytes)), terms)
                }
                DType::F32 => singles::<VECTOR, MASKS>(chunk, real as f32, read, pairs),
                DType::F64 => doubles::<VECTOR, MASKS>(chunk, real, read, |_, values| Some(values)),
                DType::C64 => {
                    let load = |bytes: &[u8]| squares(cvtps_pd(read(&bytes[..HALF])), cvtps_pd(read(&bytes[HALF..])));
                    // Roots in float64 would take longer than all the rest. Those for the sum are taken in float32, as NumPy's
                    // are, wherever the squares fit.
                    let mut row = [HalfSingles::zeroed(); WAYS];
                    let terms = |way: usize, squares| {
                        row[way] = cvtpd_ps(squares);
                        let [a, b]: [Singles; 2] = cast(row);
                        if way == WAYS - 1 { pairs(way, add_ps(sqrt_ps(a), sqrt_ps(b))) } else { None }
                    };
                    match doubles::<VECTOR, MASKS>(chunk, real, load, terms) {
                        found if found.max <= 0.0 || (1e-20..1e38).contains(&found.max) => roots(found),
                        _ => roots(doubles::<VECTOR, MASKS>(chunk, real, load, |_, squares| Some(sqrt_pd(squares)))),
                    }
                }
                DType::C128 => {
                    let load = |bytes: &[u8]| squares(read(&bytes[..VECTOR]), read(&bytes[VECTOR..]));
                    roots(doubles::<{ 2 * VECTOR }, MASKS>(chunk, real, load, |_, squares| Some(sqrt_pd(squares))))
                }
            }
        }

        floats!($features, singles, f32, Singles, set1_ps, min_ps, max_ps, cmp_ps);
        floats!($features, doubles, f64, Doubles, set1_pd, min_pd, max_pd, cmp_pd);

        /// Integers of `SIZE` bytes. Signed ones are moved up by half their range, so that all are unsigned.
        #[inline]
        #[target_feature(enable = $features)]
        fn integers<const SIZE: usize, const SIGNED: bool, const MASKS: Masks>(chunk: Chunk, fill: i128) -> Stats {
            let splat = |value: i128| match SIZE {
                1 => set1_epi8(value as i8),
                2 => set1_epi16(value as i16),
                4 => set1_epi32(value as i32),
                _ => set1_epi64(value as i64),
            };
            let (half, zero) = (1i128 << (8 * SIZE - 1), set1_epi8(0));
            let (bias, fill) = (if SIGNED { half } else { 0 }, splat(fill));
            let flip = |values| xor_bits(values, splat(half));
            // AVX2 compares only signed 64-bit lanes, so their extremes are kept flipped.
            let key = |values| if SIZE == 8 { flip(values) } else { values };
            let lower = |a, b| match SIZE {
                1 => min_epu8(a, b),
                2 => min_epu16(a, b),
                4 => min_epu32(a, b),
                _ => min_epi64(a, b),
            };
            let higher = |a, b| match SIZE {
                1 => max_epu8(a, b),
                2 => max_epu16(a, b),
                4 => max_epu32(a, b),
                _ => max_epi64(a, b),
            };
            let (mut min, mut max) = ([key(splat(-1)); 2], [key(zero); 2]);
            let (mut sums, mut highs, mut masked) = (zero, zero, 0);
            each::<VECTOR>(chunk, |way, bytes| {
                let stored = read(bytes);
                let is_fill = if MASKS & FILL == 0 { zero } else { equal::<SIZE>(stored, fill) };
                masked += count_set::<SIZE>(is_fill);
                let values = if SIGNED { flip(stored) } else { stored };
                min[way % 2] = lower(min[way % 2], key(or_bits(is_fill, values)));
                let values = andnot_bits(is_fill, values);
                max[way % 2] = higher(max[way % 2], key(values));
                sums = match SIZE {
                    1 => add_epi64(sums, sad_epu8(values, zero)),
                    2 => add_epi32(sums, madd_epi16(flip(values), splat(1))),
                    _ => add_epi64(sums, values),
                };
                if SIZE >= 4 {
                    highs = add_epi64(highs, srli_epi64::<32>(values));
                }
            });

            let total = |lanes: Integers| cast::<_, [u64; VECTOR / 8]>(lanes).into_iter().fold(0, u64::wrapping_add);
            // The lanes' high halves were summed exactly and the whole lanes with wrapping, which gives the low halves.
            let (highs, lows) = (i128::from(total(highs)), i128::from(total(sums).wrapping_sub(total(highs) << 32)));
            let sum = match SIZE {
                2 => {
                    cast::<_, [i32; VECTOR / 4]>(sums).into_iter().map(i128::from).sum::<i128>()
                        + half * (bytes_in(chunk) / 2) as i128
                }
                4 => highs + lows,
                _ => (highs << 32) + lows,
            };
            let count = (bytes_in(chunk) / SIZE) as u64 - masked;
            if count == 0 {
                return Stats { masked, ..Stats::default() };
            }
            let lanes = |vector: Integers| {
                let bytes: [u8; VECTOR] = cast(key(vector));
                (0..VECTOR / SIZE).map(move |lane| {
                    bytes[lane * SIZE..][..SIZE].iter().rfold(0, |all, &byte| all << 8 | u64::from(byte))
                })
            };
            let real = |value: u64| Wide::Integer(i128::from(value) - bias).real();
            Stats {
                count,
                masked,
                min: real(lanes(lower(min[0], min[1])).fold(u64::MAX, Ord::min)),
                max: real(lanes(higher(max[0], max[1])).fold(0, Ord::max)),
                sum: (sum - bias * i128::from(count)) as f64,
                ..Stats::default()
            }
        }
    };
}

macro_rules! floats {
    ($features:literal, $name:ident, $T:ty, $Vector:ty, $splat:ident, $min:ident, $max:ident, $compare:ident) => {
        /// `load` makes a vector of each `BYTES`, and `terms` what it adds to the sum. That sum is not finite if
        /// `MASKS` let a NaN or an infinity through.
        #[inline]
        #[target_feature(enable = $features)]
        fn $name<const BYTES: usize, const MASKS: Masks>(
            chunk: Chunk,
            fill: $T,
            load: impl Fn(&[u8]) -> $Vector,
            mut terms: impl FnMut(usize, $Vector) -> Option<Doubles>,
        ) -> Stats {
            const LANES: usize = VECTOR / size_of::<$T>();
            let or = |a: $Vector, b: $Vector| cast(or_bits(cast(a), cast(b)));
            let unless = |mask: $Vector, values: $Vector| cast(andnot_bits(cast(mask), cast(values)));
            let count = |mask: $Vector| count_set::<{ size_of::<$T>() }>(cast(mask));
            let (mut min, mut max) = ([$splat(<$T>::INFINITY); 2], [$splat(<$T>::NEG_INFINITY); 2]);
            let (mut sums, mut nan, mut masked, mut left_out) = ([set1_pd(0.0); WAYS], 0, 0, 0);
            let one = opaque_one();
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
                (min[way % 2], max[way % 2]) = ($min(compared, min[way % 2]), $max(compared, max[way % 2]));
                terms(way, unless(is_out, values)).inspect(|&term| sums[way] = fmadd_pd(term, one, sums[way]));
            });
            let min: [$T; LANES] = cast($min(min[0], min[1]));
            let max: [$T; LANES] = cast($max(max[0], max[1]));
            let sums: [f64; VECTOR / 8] = cast(add_pd(add_pd(sums[0], sums[1]), add_pd(sums[2], sums[3])));
            Stats {
                count: (bytes_in(chunk) / BYTES * LANES) as u64 - left_out,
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

pub(super) use {floats, kernel};
