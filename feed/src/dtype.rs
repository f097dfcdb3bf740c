//! The types that a block's values can have.

use serde::{Deserialize, Serialize};

/// A numeric type in native byte order. The numbers are those of `include/h5shim.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DType {
    I8 = 0,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
    F16,
    C64,
    C128,
    /// One byte, 0 or 1.
    Bool,
}

impl DType {
    /// Every type.
    pub const ALL: [DType; 14] = {
        use DType::*;
        [I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, F16, C64, C128, Bool]
    };

    /// Bytes per value.
    #[inline]
    pub fn size(self) -> usize {
        [1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 2, 8, 16, 1][self as usize]
    }

    /// NumPy's name.
    pub fn name(self) -> &'static str {
        match self {
            DType::I8 => "int8",
            DType::I16 => "int16",
            DType::I32 => "int32",
            DType::I64 => "int64",
            DType::U8 => "uint8",
            DType::U16 => "uint16",
            DType::U32 => "uint32",
            DType::U64 => "uint64",
            DType::F32 => "float32",
            DType::F64 => "float64",
            DType::F16 => "float16",
            DType::C64 => "complex64",
            DType::C128 => "complex128",
            DType::Bool => "bool",
        }
    }

    pub fn is_complex(self) -> bool {
        matches!(self, DType::C64 | DType::C128)
    }

    /// Whether a value can be NaN.
    pub fn is_float(self) -> bool {
        matches!(self, DType::F16 | DType::F32 | DType::F64) || self.is_complex()
    }
}
