//! Arithmetic on packed arrays of any [`DType`]: conversion and statistics.

mod convert;
mod stats;

pub use convert::convert;
pub use stats::Stats;

use bytemuck::Pod;
use h5shim_feed::DType;
use half::f16;
use num_complex::Complex;

/// A value of any type, without loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wide {
    Integer(i128),
    Real(f64),
    Complex(f64, f64),
}

impl Wide {
    /// The value, or the real part of a complex one.
    #[inline(always)]
    pub fn real(self) -> f64 {
        match self {
            Wide::Integer(n) => i64::try_from(n).map_or(n as u64 as f64, |n| n as f64),
            Wide::Real(x) | Wide::Complex(x, _) => x,
        }
    }

    #[inline(always)]
    pub fn imaginary(self) -> f64 {
        if let Wide::Complex(_, y) = self { y } else { 0.0 }
    }

    /// What statistics go by: the value, or the magnitude of a complex one.
    #[inline(always)]
    pub fn measure(self) -> f64 {
        match self {
            Wide::Complex(x, y) if x.is_nan() || y.is_nan() => f64::NAN,
            Wide::Complex(x, y) => x.hypot(y),
            other => other.real(),
        }
    }

    /// The value at `index` of a packed array.
    pub fn read(bytes: &[u8], dtype: DType, index: usize) -> Wide {
        let bytes = &bytes[index * dtype.size()..][..dtype.size()];
        crate::with_type!(dtype, T => bytemuck::pod_read_unaligned::<T>(bytes).widen())
    }
}

/// The Rust type of a [`DType`].
pub trait Scalar: Pod + PartialEq + Send + Sync {
    fn widen(self) -> Wide;
    /// Converts as HDF5 does: integers saturate, fractions are cut off, and a float that is too large is infinite.
    fn narrow(value: Wide) -> Self;
}

/// Evaluates an expression with `$T` as the [`Scalar`](crate::values::Scalar) of a `DType`. That of `Bool` is `u8`.
#[macro_export]
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_type!(@ $dtype, $T, $body, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64,
            Bool u8, F16 half::f16, F32 f32, F64 f64, C64 num_complex::Complex32, C128 num_complex::Complex64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($name:ident $type:ty),*) => {
        match $dtype {
            $(h5shim_feed::DType::$name => {
                type $T = $type;
                $body
            })*
        }
    };
}

macro_rules! integers {
    ($($T:ty),*) => {$(
        impl Scalar for $T {
            #[inline(always)]
            fn widen(self) -> Wide {
                Wide::Integer(self.into())
            }

            #[inline(always)]
            fn narrow(value: Wide) -> $T {
                match value {
                    Wide::Integer(n) => n.clamp(<$T>::MIN.into(), <$T>::MAX.into()) as $T,
                    Wide::Real(x) | Wide::Complex(x, _) => x as $T,
                }
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, u8, u16, u32, u64);

impl Scalar for f64 {
    #[inline(always)]
    fn widen(self) -> Wide {
        Wide::Real(self)
    }

    #[inline(always)]
    fn narrow(value: Wide) -> f64 {
        value.real()
    }
}

/// HDF5 does not round a value just past a type's largest down to it.
#[inline(always)]
fn overflowed(x: f64, largest: f64) -> f64 {
    if x.abs() > largest { x * f64::INFINITY } else { x }
}

impl Scalar for f32 {
    #[inline(always)]
    fn widen(self) -> Wide {
        Wide::Real(self.into())
    }

    #[inline(always)]
    fn narrow(value: Wide) -> f32 {
        match value {
            Wide::Integer(n) => i64::try_from(n).map_or(n as u64 as f32, |n| n as f32),
            _ => overflowed(value.real(), f32::MAX.into()) as f32,
        }
    }
}

impl Scalar for f16 {
    #[inline(always)]
    fn widen(self) -> Wide {
        Wide::Real(self.to_f64_const())
    }

    #[inline(always)]
    fn narrow(value: Wide) -> f16 {
        f16::from_f64_const(overflowed(value.real(), f16::MAX.into()))
    }
}

impl<T: Scalar> Scalar for Complex<T> {
    #[inline(always)]
    fn widen(self) -> Wide {
        Wide::Complex(self.re.widen().real(), self.im.widen().real())
    }

    #[inline(always)]
    fn narrow(value: Wide) -> Complex<T> {
        Complex::new(T::narrow(Wide::Real(value.real())), T::narrow(Wide::Real(value.imaginary())))
    }
}
