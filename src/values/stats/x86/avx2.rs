//! The statistics kernel's words in AVX2.

use std::arch::x86_64::{
    self as arch, __m128 as HalfSingles, __m256 as Singles, __m256d as Doubles, __m256i as Integers,
    _mm256_add_epi32 as add_epi32, _mm256_add_epi64 as add_epi64, _mm256_add_pd as add_pd, _mm256_add_ps as add_ps,
    _mm256_andnot_si256 as andnot_bits, _mm256_cmp_pd as cmp_pd, _mm256_cmp_ps as cmp_ps, _mm256_cvtpd_ps as cvtpd_ps,
    _mm256_cvtph_ps as cvtph_ps, _mm256_cvtps_pd as cvtps_pd, _mm256_fmadd_pd as fmadd_pd, _mm256_fmadd_ps as fmadd_ps,
    _mm256_madd_epi16 as madd_epi16, _mm256_max_epu8 as max_epu8, _mm256_max_epu16 as max_epu16,
    _mm256_max_epu32 as max_epu32, _mm256_max_pd as max_pd, _mm256_max_ps as max_ps, _mm256_min_epu8 as min_epu8,
    _mm256_min_epu16 as min_epu16, _mm256_min_epu32 as min_epu32, _mm256_min_pd as min_pd, _mm256_min_ps as min_ps,
    _mm256_mul_pd as mul_pd, _mm256_or_si256 as or_bits, _mm256_sad_epu8 as sad_epu8, _mm256_set1_epi8 as set1_epi8,
    _mm256_set1_epi16 as set1_epi16, _mm256_set1_epi32 as set1_epi32, _mm256_set1_epi64x as set1_epi64,
    _mm256_set1_pd as set1_pd, _mm256_set1_ps as set1_ps, _mm256_sqrt_pd as sqrt_pd, _mm256_sqrt_ps as sqrt_ps,
    _mm256_srli_epi64 as srli_epi64, _mm256_unpackhi_pd as unpackhi_pd, _mm256_unpacklo_pd as unpacklo_pd,
    _mm256_xor_si256 as xor_bits,
};

const VECTOR: usize = 32;

super::kernel::kernel!("avx2,fma,f16c,popcnt");

/// All bits of each lane of `SIZE` bytes that is equal.
#[inline]
#[target_feature(enable = "avx2")]
fn equal<const SIZE: usize>(a: Integers, b: Integers) -> Integers {
    match SIZE {
        1 => arch::_mm256_cmpeq_epi8(a, b),
        2 => arch::_mm256_cmpeq_epi16(a, b),
        4 => arch::_mm256_cmpeq_epi32(a, b),
        _ => arch::_mm256_cmpeq_epi64(a, b),
    }
}

/// How many lanes of `SIZE` bytes a mask has set.
#[inline]
#[target_feature(enable = "avx2,popcnt")]
fn count_set<const SIZE: usize>(mask: Integers) -> u64 {
    u64::from(match SIZE {
        4 => arch::_mm256_movemask_ps(cast(mask)).count_ones(),
        8 => arch::_mm256_movemask_pd(cast(mask)).count_ones(),
        _ => arch::_mm256_movemask_epi8(mask).count_ones() / SIZE as u32,
    })
}

#[inline]
#[target_feature(enable = "avx2")]
fn min_epi64(a: Integers, b: Integers) -> Integers {
    arch::_mm256_blendv_epi8(a, b, arch::_mm256_cmpgt_epi64(a, b))
}

#[inline]
#[target_feature(enable = "avx2")]
fn max_epi64(a: Integers, b: Integers) -> Integers {
    arch::_mm256_blendv_epi8(a, b, arch::_mm256_cmpgt_epi64(b, a))
}
