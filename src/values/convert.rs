//! Converts values from the program's type to the file's.

use super::Scalar;
use crate::with_type;
use h5shim_feed::DType;

/// Converts as HDF5 does. Both arrays hold the same number of values, and are aligned for their types.
pub fn convert(from: &[u8], from_type: DType, to: &mut [u8], to_type: DType) {
    if from_type == to_type {
        return to.copy_from_slice(from);
    }
    with_type!(from_type, F => with_type!(to_type, T => {
        each::<F, T>(bytemuck::cast_slice(from), bytemuck::cast_slice_mut(to))
    }))
}

fn each<F: Scalar, T: Scalar>(from: &[F], to: &mut [T]) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = T::narrow(from.widen());
    }
}
