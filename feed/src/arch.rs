//! Everything that is specific to the processor: x86-64.

use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256, _rdtsc};

/// The ELF relocation types that put a function's address in a slot: `R_X86_64_64`, `GLOB_DAT` and `JUMP_SLOT`.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];

/// The size of a page of memory.
pub const PAGE: usize = 4096;

/// A write of this size does not stay in the cache, so it is copied around it.
pub const UNCACHED: usize = 16 << 20;

/// The time stamp counter. The hub turns it into nanoseconds.
#[inline]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { _rdtsc() }
}

/// Gives each thread zeroed memory for a type, and defines a function that returns its address.
///
/// A preloaded library's memory lies at a fixed distance from the thread pointer, but stable Rust cannot be told so:
/// `thread_local!` calls the dynamic loader each time, which is a twentieth of the cost of recording a call.
#[macro_export]
macro_rules! static_thread_local {
    ($name:ident: $type:ty) => {
        std::arch::global_asm!(
            ".pushsection .tbss,\"awT\",@nobits",
            ".balign {align}",
            concat!(".globl ", stringify!($name)),
            concat!(".hidden ", stringify!($name)),
            concat!(stringify!($name), ": .zero {size}"),
            ".popsection",
            align = const align_of::<$type>(),
            size = const size_of::<$type>(),
        );

        #[inline(always)]
        fn $name() -> *const $type {
            let address;
            // SAFETY: the "initial exec" sequence of the x86-64 ABI, whose result never changes within a thread.
            unsafe {
                std::arch::asm!(
                    "mov {0}, qword ptr fs:0",
                    concat!("add {0}, qword ptr [rip + ", stringify!($name), "@gottpoff]"),
                    out(reg) address,
                    options(pure, nomem, nostack),
                );
            }
            address
        }
    };
}

/// Starts to fetch a cache line that is about to be written.
#[inline]
pub fn prefetch_for_write(address: *const u8) {
    // SAFETY: a hint that cannot fault, and that x86-64 processors without it take for a no-op.
    unsafe { std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly)) }
}

/// Copies `from` to `to` with non-temporal stores, which spare the read of `to` and the program's cache.
/// Call [`fence`] before another thread reads `to`.
#[inline]
pub fn copy_uncached(to: &mut [u8], from: &[u8]) {
    if to.len() >= 1024 && is_x86_feature_detected!("avx") {
        // SAFETY: the processor has AVX.
        unsafe { stream(to, from) }
    } else {
        to.copy_from_slice(from);
    }
}

/// Orders non-temporal stores before later ones.
#[inline]
pub fn fence() {
    // SAFETY: every x86-64 processor has SSE.
    unsafe { _mm_sfence() }
}

#[target_feature(enable = "avx")]
fn stream(to: &mut [u8], from: &[u8]) {
    assert_eq!(to.len(), from.len());
    let head = to.as_ptr().align_offset(64).min(to.len());
    to[..head].copy_from_slice(&from[..head]);
    let (lines, tail) = to[head..].as_chunks_mut::<64>();
    let (sources, rest) = from[head..].as_chunks::<64>();
    let mut copy = |line: usize| {
        let (line, source) = (lines[line].as_mut_ptr().cast::<__m256i>(), sources[line].as_ptr().cast::<__m256i>());
        // SAFETY: both hold 64 bytes, and `line` is aligned to 64.
        unsafe {
            _mm256_stream_si256(line, _mm256_loadu_si256(source));
            _mm256_stream_si256(line.add(1), _mm256_loadu_si256(source.add(1)));
        }
    };
    // Four parts at once keep more lines on their way, as long as the parts do not lie a round distance apart.
    let part = (sources.len() / 256 * 64).saturating_sub(18);
    for line in (0..part).step_by(2) {
        (0..4).for_each(|way| (0..2).for_each(|next| copy(way * part + line + next)));
    }
    (4 * part..sources.len()).for_each(copy);
    tail.copy_from_slice(rest);
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_uncached_copy_of_any_length_and_alignment_is_exact() {
        let mut rng = fastrand::Rng::with_seed(2);
        let from: Vec<u8> = (0..200_000).map(|_| rng.u8(1..)).collect();
        for _ in 0..300 {
            let (start, len) = (rng.usize(..100), rng.usize(..from.len() - 100) >> rng.u32(..8));
            let mut to = vec![0; len + 200];
            super::copy_uncached(&mut to[start..][..len], &from[7..][..len]);
            super::fence();
            assert!(to[start..][..len] == from[7..][..len] && to.iter().filter(|&&byte| byte != 0).count() == len);
        }
    }
}
