//! The statistics kernel's words in AVX-512. Masks are spelled as vectors, and the compiler keeps them in its mask
//! registers.

use std::arch::x86_64::{
    self as arch, __m256 as HalfSingles, __m512 as Singles, __m512d as Doubles, __m512i as Integers,
    _mm512_add_epi32 as add_epi32, _mm512_add_epi64 as add_epi64, _mm512_add_pd as add_pd, _mm512_add_ps as add_ps,
    _mm512_andnot_si512 as andnot_bits, _mm512_cvtpd_ps as cvtpd_ps, _mm512_cvtph_ps as cvtph_ps,
    _mm512_cvtps_pd as cvtps_pd, _mm512_fmadd_pd as fmadd_pd, _mm512_fmadd_ps as fmadd_ps,
    _mm512_madd_epi16 as madd_epi16, _mm512_max_epi64 as max_epi64, _mm512_max_epu8 as max_epu8,
    _mm512_max_epu16 as max_epu16, _mm512_max_epu32 as max_epu32, _mm512_max_pd as max_pd, _mm512_max_ps as max_ps,
    _mm512_min_epi64 as min_epi64, _mm512_min_epu8 as min_epu8, _mm512_min_epu16 as min_epu16,
    _mm512_min_epu32 as min_epu32, _mm512_min_pd as min_pd, _mm512_min_ps as min_ps, _mm512_mul_pd as mul_pd,
    _mm512_or_si512 as or_bits, _mm512_sad_epu8 as sad_epu8, _mm512_set1_epi8 as set1_epi8,
    _mm512_set1_epi16 as set1_epi16, _mm512_set1_epi32 as set1_epi32, _mm512_set1_epi64 as set1_epi64,
    _mm512_set1_pd as set1_pd, _mm512_set1_ps as set1_ps, _mm512_sqrt_pd as sqrt_pd, _mm512_sqrt_ps as sqrt_ps,
    _mm512_srli_epi64 as srli_epi64, _mm512_unpackhi_pd as unpackhi_pd, _mm512_unpacklo_pd as unpacklo_pd,
    _mm512_xor_si512 as xor_bits,
};

const VECTOR: usize = 64;

super::kernel::kernel!("avx512f,avx512bw,avx512dq,popcnt");

/// All bits of each lane of `SIZE` bytes that is equal.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512dq")]
fn equal<const SIZE: usize>(a: Integers, b: Integers) -> Integers {
    match SIZE {
        1 => arch::_mm512_movm_epi8(arch::_mm512_cmpeq_epi8_mask(a, b)),
        2 => arch::_mm512_movm_epi16(arch::_mm512_cmpeq_epi16_mask(a, b)),
        4 => arch::_mm512_movm_epi32(arch::_mm512_cmpeq_epi32_mask(a, b)),
        _ => arch::_mm512_movm_epi64(arch::_mm512_cmpeq_epi64_mask(a, b)),
    }
}

/// How many lanes of `SIZE` bytes a mask has set.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,popcnt")]
fn count_set<const SIZE: usize>(mask: Integers) -> u64 {
    u64::from(match SIZE {
        1 => arch::_mm512_movepi8_mask(mask).count_ones(),
        2 => arch::_mm512_movepi16_mask(mask).count_ones(),
        4 => arch::_mm512_movepi32_mask(mask).count_ones(),
        _ => arch::_mm512_movepi64_mask(mask).count_ones(),
    })
}

#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512dq")]
fn cmp_ps<const HOW: i32>(a: Singles, b: Singles) -> Singles {
    cast(arch::_mm512_movm_epi32(arch::_mm512_cmp_ps_mask::<HOW>(a, b)))
}

#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512dq")]
fn cmp_pd<const HOW: i32>(a: Doubles, b: Doubles) -> Doubles {
    cast(arch::_mm512_movm_epi64(arch::_mm512_cmp_pd_mask::<HOW>(a, b)))
}
