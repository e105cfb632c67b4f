//! `Vector` for AVX2 with FMA, and for AVX-512.

use super::{Arithmetic, Vector};
use std::arch::x86_64::*;
use std::ops::{Add, Div, Mul, Sub};

#[derive(Clone, Copy, Debug)]
pub struct Avx2(__m256);

#[derive(Clone, Copy, Debug)]
pub struct Avx512(__m512);

/// Defines methods whose bodies are instructions that touch no memory.
macro_rules! instructions {
    ($(fn $name:ident($($parameters:tt)*) $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> Self {
            // SAFETY: the type is used only where the processor has its instructions.
            Self(unsafe { $body })
        }
    )*};
}

macro_rules! operators {
    ($vector:ty: $($name:ident $method:ident $instruction:ident),*) => {$(
        impl $name for $vector {
            type Output = Self;
            instructions! { fn $method(self, other: Self) { $instruction(self.0, other.0) } }
        }
    )*};
}

operators!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps);
operators!(Avx2: Mul mul _mm256_mul_ps, Div div _mm256_div_ps);
operators!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps);
operators!(Avx512: Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl Avx2 {
    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
    }

    #[inline(always)]
    fn mask(count: usize) -> __m256i {
        // SAFETY: the type is used only where the processor has its instructions.
        unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes)
        }
    }
}

impl Arithmetic for Avx2 {
    instructions! {
        fn splat(value: f32) { _mm256_set1_ps(value) }
        fn mul_add(self, factor: Self, addend: Self) { _mm256_fmadd_ps(self.0, factor.0, addend.0) }
        fn max(self, other: Self) { _mm256_max_ps(self.0, other.0) }
        fn min(self, other: Self) { _mm256_min_ps(self.0, other.0) }
        fn if_greater(self, other: Self, yes: Self, no: Self) {
            _mm256_blendv_ps(no.0, yes.0, _mm256_cmp_ps::<_CMP_GT_OQ>(self.0, other.0))
        }
        fn if_equal(self, other: Self, yes: Self) {
            _mm256_and_ps(yes.0, _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0))
        }
        fn shift_into_exponent(self) {
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0)))
        }
    }
}

impl Vector for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    type Narrow = Self;

    #[inline(always)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma")]
        #[inline(never)]
        fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the type is used only where the processor has its instructions.
        unsafe { with_avx2(kernel) }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut f32) {
        // SAFETY: the caller guarantees access to an aligned vector.
        unsafe { _mm256_stream_ps(to, self.0) }
    }

    #[inline(always)]
    fn end_streaming() {
        // SAFETY: the instruction is in the target's baseline.
        unsafe { _mm_sfence() }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, count: usize) -> Self {
        // SAFETY: lanes outside the mask are not accessed.
        Self(unsafe {
            match count {
                8 => _mm256_loadu_ps(from),
                _ => _mm256_maskload_ps(from, Self::mask(count)),
            }
        })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, count: usize) {
        // SAFETY: lanes outside the mask are not accessed.
        unsafe {
            match count {
                8 => _mm256_storeu_ps(to, self.0),
                // A masked store is slow on AMD's processors.
                4 => _mm_storeu_ps(to, _mm256_castps256_ps128(self.0)),
                _ => _mm256_maskstore_ps(to, Self::mask(count), self.0),
            }
        }
    }

    #[inline(always)]
    unsafe fn load_u16(from: *const u16) -> Self {
        // SAFETY: the caller guarantees access to 8 integers.
        Self(unsafe { _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))) })
    }

    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16) {
        // SAFETY: the caller guarantees access to 8 integers.
        unsafe {
            let wide = _mm256_cvttps_epi32(self.0);
            let (low, high) = (_mm256_castsi256_si128(wide), _mm256_extracti128_si256::<1>(wide));
            _mm_storeu_si128(to.cast(), _mm_packus_epi32(low, high));
        }
    }

    #[inline(always)]
    unsafe fn transpose_8x8(from: *const f32, from_row: usize, to: *mut f32, to_row: usize) {
        // SAFETY: the caller guarantees access to both blocks.
        unsafe {
            for column in [0, 4] {
                // Rows r and r + 4 share a register, whose halves are then transposed 4 x 4.
                let mut rows = [_mm256_setzero_ps(); 4];
                for (r, row) in rows.iter_mut().enumerate() {
                    let low = from.add(r * from_row + column);
                    *row = _mm256_loadu2_m128(low.add(4 * from_row), low);
                }
                let [a, b, c, d] = rows;
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                let to = to.add(column * to_row);
                _mm256_storeu_ps(to, _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
                _mm256_storeu_ps(to.add(to_row), _mm256_shuffle_ps::<0xee>(ab_low, cd_low));
                _mm256_storeu_ps(to.add(2 * to_row), _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
                _mm256_storeu_ps(to.add(3 * to_row), _mm256_shuffle_ps::<0xee>(ab_high, cd_high));
            }
        }
    }
}

impl Avx512 {
    pub fn is_available() -> bool {
        Avx2::is_available() && is_x86_feature_detected!("avx512f")
    }

    #[inline(always)]
    const fn mask(count: usize) -> __mmask16 {
        ((1_u32 << count) - 1) as __mmask16
    }
}

impl Arithmetic for Avx512 {
    instructions! {
        fn splat(value: f32) { _mm512_set1_ps(value) }
        fn mul_add(self, factor: Self, addend: Self) { _mm512_fmadd_ps(self.0, factor.0, addend.0) }
        fn max(self, other: Self) { _mm512_max_ps(self.0, other.0) }
        fn min(self, other: Self) { _mm512_min_ps(self.0, other.0) }
        fn if_greater(self, other: Self, yes: Self, no: Self) {
            _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, other.0), no.0, yes.0)
        }
        fn if_equal(self, other: Self, yes: Self) {
            _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0), yes.0)
        }
        fn shift_into_exponent(self) {
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0)))
        }
        fn quick_div(self, divisor: Self) {
            // An estimate of 14 bits, and one step of Newton's method.
            let estimate = _mm512_rcp14_ps(divisor.0);
            let error = _mm512_fnmadd_ps(divisor.0, estimate, _mm512_set1_ps(1.0));
            _mm512_mul_ps(self.0, _mm512_fmadd_ps(estimate, error, estimate))
        }
    }
}

impl Vector for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    type Narrow = Avx2;

    #[inline(always)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx2,fma")]
        #[inline(never)]
        fn with_avx512<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the type is used only where the processor has its instructions.
        unsafe { with_avx512(kernel) }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut f32) {
        // SAFETY: the caller guarantees access to an aligned vector.
        unsafe { _mm512_stream_ps(to, self.0) }
    }

    #[inline(always)]
    fn end_streaming() {
        // SAFETY: the instruction is in the target's baseline.
        unsafe { _mm_sfence() }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, count: usize) -> Self {
        // SAFETY: lanes outside the mask are not accessed.
        Self(unsafe { _mm512_maskz_loadu_ps(Self::mask(count), from) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, count: usize) {
        // SAFETY: lanes outside the mask are not accessed.
        unsafe { _mm512_mask_storeu_ps(to, Self::mask(count), self.0) }
    }

    #[inline(always)]
    unsafe fn load_u16(from: *const u16) -> Self {
        // SAFETY: the caller guarantees access to 16 integers.
        Self(unsafe { _mm512_cvtepi32_ps(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))) })
    }

    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16) {
        // SAFETY: the caller guarantees access to 16 integers.
        unsafe {
            _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(_mm512_cvttps_epi32(self.0)))
        }
    }

    #[inline(always)]
    unsafe fn transpose_8x8(from: *const f32, from_row: usize, to: *mut f32, to_row: usize) {
        // SAFETY: the safety requirements are the same, and `is_available` checks for AVX2 too.
        unsafe { Avx2::transpose_8x8(from, from_row, to, to_row) }
    }
}
