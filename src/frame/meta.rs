//! What the file says about a frame: time, geometry, units and packing.

use crate::values::{Stats, Wide};
use h5shim_feed::DType;
use h5shim_feed::record::Value;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A frame's metadata. Whatever the program did not write is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    pub time: Option<f64>,
    pub time_units: Option<String>,
    pub units: Option<String>,
    /// One for each axis of the frame.
    pub axes: Vec<Axis>,
    pub packing: Packing,
    /// The dataset's attributes.
    pub attrs: Arc<BTreeMap<String, Value>>,
}

/// One axis of a frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub name: Option<String>,
    pub units: Option<String>,
    /// The position of cell 0.
    pub origin: Option<f64>,
    /// The distance from one cell to the next, which may be negative; its mean if `positions` are uneven.
    pub spacing: Option<f64>,
    /// The position of each cell, if they are not evenly spaced.
    pub positions: Option<Arc<Vec<f64>>>,
}

impl Axis {
    /// The position of a cell; its index where the file gives no geometry.
    pub fn position(&self, index: u64) -> f64 {
        let listed = self.positions.as_ref().and_then(|positions| positions.get(index as usize).copied());
        listed.unwrap_or(self.origin.unwrap_or(0.0) + index as f64 * self.spacing.unwrap_or(1.0))
    }
}

/// How stored values become physical ones, by the CF conventions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Packing {
    /// `_FillValue`: cells that hold it are masked.
    pub fill: Option<Value>,
    pub scale: f64,
    pub offset: f64,
}

impl Default for Packing {
    fn default() -> Packing {
        Packing { fill: None, scale: 1.0, offset: 0.0 }
    }
}

impl Packing {
    /// The fill value as a cell of this type would hold it.
    pub fn fill_as(&self, dtype: DType) -> Option<Wide> {
        let fill = match self.fill.as_ref().filter(|_| !dtype.is_complex())? {
            Value::Integers(values) => Wide::Integer(*values.first()?),
            other => Wide::Real(other.number(0)?),
        };
        let stored =
            crate::with_type!(dtype, T => crate::values::Scalar::widen(<T as crate::values::Scalar>::narrow(fill)));
        (dtype.is_float() || stored.real() == fill.real()).then_some(stored)
    }

    /// Whether NaN is the fill value.
    pub fn fills_with_nan(&self) -> bool {
        self.fill.as_ref().and_then(|fill| fill.number(0)).is_some_and(f64::is_nan)
    }

    /// Whether statistics under the two would be the same.
    pub fn is_like(&self, other: &Packing, dtype: DType) -> bool {
        let fills = self.fill_as(dtype) == other.fill_as(dtype) || (self.fills_with_nan() && other.fills_with_nan());
        fills && (self.scale, self.offset) == (other.scale, other.offset)
    }

    /// The statistics of stored values, in physical values.
    pub fn stats(&self, values: &[u8], dtype: DType) -> Stats {
        Stats::of(values, dtype, self.fill_as(dtype)).scaled(self.scale, self.offset)
    }
}
