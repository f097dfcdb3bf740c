//! What frames must have in common to be steps of one array.

use crate::frame::Frame;
use h5shim_feed::{DType, Dims};
use twox_hash::XxHash3_64;

/// The origin is no part of it, since a window may move, nor the length of a list, since particles come and go.
#[derive(PartialEq, Eq, Hash)]
pub struct Layout {
    dtype: DType,
    shape: Dims,
    /// A hash of the packing and the grid.
    meaning: u64,
}

/// Whether the first axis may change its length: it counts things, and is not a direction in space.
pub fn is_list(frame: &Frame) -> bool {
    matches!(frame.shape.len(), 1 | 2)
        && frame.meta.axes.first().is_none_or(|axis| axis.spacing.is_none() && axis.positions.is_none())
}

impl Layout {
    pub fn of(frame: &Frame) -> Layout {
        let mut shape = frame.shape.clone();
        if is_list(frame) {
            shape[0] = u64::MAX;
        }
        let packing = &frame.meta.packing;
        let fill = packing.fill_as(frame.dtype).map_or(f64::NAN, |fill| fill.real());
        let mut numbers = vec![packing.scale, packing.offset, fill];
        for axis in &frame.meta.axes {
            // A spacing that is worked out anew for each step may differ in its last bits.
            numbers.push(
                axis.spacing.map_or(f64::NAN, |spacing| f64::from_bits((spacing.to_bits() + 0x8_0000) >> 20 << 20)),
            );
            numbers.extend(axis.positions.iter().flat_map(|positions| positions.iter()));
        }
        Layout { dtype: frame.dtype, shape, meaning: XxHash3_64::oneshot(bytemuck::cast_slice(&numbers)) }
    }
}
