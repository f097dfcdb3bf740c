//! Chooses the planes of a frame to show, and lays their axes out in pixels.

use super::text::shortened;
use super::ticks::{digits, number};
use crate::frame::{Axis, Frame, Span};
use serde::{Deserialize, Serialize};
use std::str::FromStr;

/// A plane that is thinner than this for its length is stretched, and says so.
const THINNEST: f64 = 1.0 / 20.0;

/// A value of `--slice`.
#[derive(Clone, Debug)]
pub struct Slice {
    pub text: String,
    axis: String,
    at: At,
}

#[derive(Clone, Copy, Debug)]
enum At {
    /// From the end, if negative.
    Index(i64),
    Percent(f64),
}

impl FromStr for Slice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Slice, Self::Err> {
        let parse = || {
            let (axis, at) = text.rsplit_once('=').filter(|(axis, _)| !axis.is_empty())?;
            let at = match at.strip_suffix('%') {
                Some(share) => At::Percent(share.parse().ok().filter(|share| (0.0..=100.0).contains(share))?),
                None => At::Index(at.parse().ok()?),
            };
            Some(Slice { text: text.into(), axis: axis.into(), at })
        };
        parse().ok_or("give an axis by name or number, and an index or a percentage, as in z=10, 0=-1 or y=25%")
    }
}

impl Slice {
    /// The axis and the index in [`Frame::data`], if the frame has them.
    pub fn find(&self, frame: &Frame) -> Option<(usize, u64)> {
        let is_named = |axis: &Axis| axis.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(&self.axis));
        let axis = frame.meta.axes.iter().position(is_named).or(self.axis.parse().ok())?;
        let length = *frame.shape.get(axis)?;
        let index = match self.at {
            At::Index(index) => u64::try_from(index).ok().or(length.checked_add_signed(index))?,
            At::Percent(share) => ((share / 100.0 * length as f64) as u64).min(length.checked_sub(1)?),
        };
        (index < length).then_some((axis, index / frame.stride))
    }
}

/// The axes that a picture shows, the horizontal one first, and the index of every other.
pub struct Plane {
    pub shown: Vec<usize>,
    pub at: Vec<u64>,
}

/// One plane, or line, if at most two axes are longer than a cell; otherwise the middle three, or those of `slices`.
pub fn planes(frame: &Frame, slices: &[(usize, u64)]) -> Vec<Plane> {
    let shape = frame.data_shape();
    let mut at: Vec<u64> = shape.iter().map(|length| length / 2).collect();
    let mut free: Vec<usize> = (0..shape.len()).filter(|&axis| frame.shape[axis] > 1).collect();
    while free.len() > 3 {
        let chosen = slices.iter().copied().find(|(axis, _)| free.contains(axis));
        let (axis, index) = chosen.unwrap_or((component_axis(&frame.shape, &free), 0));
        at[axis] = index;
        free.retain(|&other| other != axis);
    }
    let plane = |cut: Option<(usize, u64)>| {
        let mut plane = Plane { shown: free.iter().rev().copied().collect(), at: at.clone() };
        if let Some((axis, index)) = cut {
            plane.at[axis] = index;
            plane.shown.retain(|&other| other != axis);
        }
        let directions: Option<Vec<usize>> = plane.shown.iter().map(|&axis| direction(frame, axis)).collect();
        if directions.is_some_and(|directions| !directions.is_sorted()) {
            plane.shown.reverse();
        }
        plane
    };
    if free.len() < 3 {
        return vec![plane(None)];
    }
    let mut cuts: Vec<(usize, u64)> = slices.iter().copied().filter(|(axis, _)| free.contains(axis)).collect();
    if cuts.is_empty() {
        cuts.extend(free.iter().map(|&axis| (axis, at[axis])));
    }
    cuts.into_iter().map(|cut| plane(Some(cut))).collect()
}

/// Of more than three axes, the one least likely to be a direction in space: a short last one, or else the first.
pub fn component_axis(shape: &[u64], axes: &[usize]) -> usize {
    let (first, last) = (axes[0], axes[axes.len() - 1]);
    if shape[last] <= 9 && shape[last] < shape[first] { last } else { first }
}

/// 0, 1 or 2 if the axis is named like x, y or z.
pub fn direction(frame: &Frame, axis: usize) -> Option<usize> {
    let name = frame.meta.axes.get(axis)?.name.as_ref()?.to_ascii_lowercase();
    let starts: [&[&str]; 3] = [&["x", "lon"], &["y", "lat"], &["z", "lev", "depth", "height", "alt"]];
    starts.iter().position(|starts| starts.iter().any(|start| name.starts_with(start)))
}

/// An axis of a frame, thinned, in the file's coordinates if those run one way and otherwise in indices.
pub struct Track {
    pub span: Span,
    name: String,
    axis: Axis,
    cells: u64,
    /// Cells of the file from one sample to the next.
    pub stride: u64,
}

/// An axis of a picture.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ruler {
    pub label: String,
    pub low: f64,
    pub high: f64,
    /// It counts, so ticks are whole numbers.
    pub counts: bool,
}

impl Ruler {
    pub fn fraction(&self, position: f64) -> f64 {
        (position - self.low) / (self.high - self.low)
    }
}

impl Track {
    /// At most `most` samples, at least `stride` cells of the file apart.
    pub fn new(frame: &Frame, index: usize, stride: u64, most: u64) -> Track {
        let (cells, held) = (frame.shape[index], frame.shape[index].div_ceil(frame.stride));
        let span = Span::every(Span::at_most(most, held).step.max(stride.div_ceil(frame.stride)).min(held), held);
        let axis = frame.meta.axes.get(index).cloned().unwrap_or_default();
        let name = axis.name.as_ref().map_or_else(|| format!("axis {index}"), |name| shortened(name, 24));
        let mut track = Track { span, name, axis, cells, stride: span.step * frame.stride };
        let (low, high) = track.edges();
        let positions = || (0..span.count).map(|sample| track.position(sample));
        let runs_one_way = || positions().is_sorted() || positions().rev().is_sorted();
        if !(low < high && (high - low).is_finite() && (track.axis.positions.is_none() || runs_one_way())) {
            track.axis = Axis::default();
        }
        track
    }

    pub fn position(&self, sample: u64) -> f64 {
        self.axis.position(sample * self.stride)
    }

    fn is_placed(&self) -> bool {
        self.axis.spacing.is_some() || self.axis.positions.is_some()
    }

    /// The outer edges of the outer cells.
    fn edges(&self) -> (f64, f64) {
        let edge = |outer: u64, inner: u64| 1.5 * self.axis.position(outer) - 0.5 * self.axis.position(inner);
        let (a, b) = (edge(0, 1), edge(self.cells - 1, self.cells.saturating_sub(2)));
        if a < b { (a, b) } else { (b, a) }
    }

    pub fn ruler(&self) -> Ruler {
        let (low, high) = self.edges();
        let units = self.axis.units.as_ref().filter(|_| self.is_placed());
        let label = units.map_or(self.name.clone(), |units| format!("{} ({})", self.name, shortened(units, 24)));
        Ruler { label, low, high, counts: !self.is_placed() }
    }

    /// Says where a cut at this cell of the file lies.
    pub fn cut_at(&self, cell: u64) -> String {
        let ((low, high), at) = (self.edges(), self.axis.position(cell));
        // A middle that should be zero is often off by a rounding error.
        let at = if at.abs() < (high - low) * 1e-12 { 0.0 } else { at };
        match self.is_placed() {
            true => format!("{}[{cell}] = {}", self.name, number(at, digits(low, high) + 1)),
            false => format!("{} at {cell}", self.name),
        }
    }

    /// The nearest sample to each of so many pixels, from the low edge to the high one.
    pub fn nearest(&self, pixels: i32) -> Vec<u32> {
        let ((low, high), last) = (self.edges(), self.span.count - 1);
        let rises = self.position(0) <= self.position(last);
        let sample = |rank: u64| if rises { rank } else { last - rank };
        let mut rank = 0;
        let nearest = |pixel: i32| {
            let here = low + (f64::from(pixel) + 0.5) / f64::from(pixels) * (high - low);
            while rank < last && self.position(sample(rank + 1)) - here < here - self.position(sample(rank)) {
                rank += 1;
            }
            sample(rank) as u32
        };
        (0..pixels).map(nearest).collect()
    }

    /// Whether a length on one means the same on the other. Degrees east and degrees north do.
    fn is_like(&self, other: &Track) -> bool {
        let units = |track: &Track| track.axis.units.as_ref().map(|units| units.split('_').next().map(str::to_owned));
        self.is_placed() == other.is_placed() && (!self.is_placed() || units(self) == units(other))
    }
}

/// The width and height in pixels of a plane, and whether that is not its true shape. The longest of `all` the axes
/// that are shown gets `side` pixels.
pub fn size(x: &Track, y: &Track, all: &[&Track], side: i32) -> (i32, i32, bool) {
    let is_true = x.is_like(y);
    let length = |track: &Track| if is_true { track.edges().1 - track.edges().0 } else { track.cells as f64 };
    let own = length(x).max(length(y));
    let longest = all.iter().filter(|track| is_true && track.is_like(x)).map(|track| length(track)).fold(own, f64::max);
    let shares = [x, y].map(|track| length(track) / longest.min(own * 3.0));
    let is_thin = |share: f64| share < THINNEST;
    let [width, height] =
        shares.map(|share| (if is_thin(share) { 0.3 } else { share } * f64::from(side)).round() as i32);
    (width, height, !is_true || shares.into_iter().any(is_thin))
}
