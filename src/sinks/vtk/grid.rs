//! Places a frame's axes in VTK's space, where x runs fastest and coordinates rise.

use crate::frame::{Axis, Frame};
use crate::sinks::gather::Route;
use crate::sinks::picture::{component_axis, direction};

/// The points along x, y or z.
pub struct Line {
    pub count: usize,
    pub origin: f64,
    pub spacing: f64,
    /// Each point, if they are not evenly spaced.
    pub positions: Option<Vec<f64>>,
    /// Which axis of the frame it is, and that axis's name.
    pub source: String,
}

pub struct Grid {
    /// x, y and z.
    pub lines: [Line; 3],
    /// Values per point.
    pub components: usize,
    pub route: Route,
    pub stride: u64,
}

impl Line {
    fn flat() -> Line {
        Line { count: 1, origin: 0.0, spacing: 1.0, positions: None, source: String::new() }
    }

    /// Also says whether the axis runs against its coordinates. Coordinates that do not run one way give way to indices.
    fn along(axis: &Axis, count: usize, stride: u64) -> (Line, bool) {
        let at = |point: usize| axis.position(point as u64 * stride);
        let spacing = axis.spacing.unwrap_or(1.0) * stride as f64;
        let mut positions: Option<Vec<f64>> = axis.positions.as_ref().map(|_| (0..count).map(at).collect());
        let last = count.saturating_sub(1);
        let falls = at(last) < at(0);
        positions.iter_mut().filter(|_| falls).for_each(|positions| positions.reverse());
        let rises = positions.as_ref().map_or(spacing.is_normal(), |positions| positions.is_sorted_by(|a, b| a < b));
        if !(rises && at(0).is_finite() && at(last).is_finite()) {
            return Line::along(&Axis::default(), count, stride);
        }
        (Line { count, origin: at(0).min(at(last)), spacing: spacing.abs(), positions, ..Line::flat() }, falls)
    }
}

impl Grid {
    /// Axes named like x, y and z go there. The others take the free places, the last axis first. Of more than three
    /// axes, those of one cell drop out, and the further ones become components.
    pub fn of(frame: &Frame, stride: u64) -> Grid {
        let mut route = Route::through(frame, stride);
        let (mut space, mut components): (Vec<usize>, Vec<usize>) = ((0..frame.shape.len()).collect(), Vec::new());
        while space.len() > 3 {
            let single = space.iter().copied().find(|&axis| frame.shape[axis] == 1);
            let axis = single.unwrap_or_else(|| component_axis(&frame.shape, &space));
            space.retain(|&other| other != axis);
            components.push(axis);
        }
        components.sort();
        // Components are never thinned.
        let whole = Route::through(frame, 1);
        components.iter().for_each(|&axis| route.walks[axis] = whole.walks[axis]);

        let mut places: [Option<usize>; 3] = [None; 3];
        space.retain(|&axis| direction(frame, axis).is_none_or(|place| *places[place].get_or_insert(axis) != axis));
        places.iter_mut().filter(|place| place.is_none()).for_each(|place| *place = space.pop());
        let lines = places.map(|place| {
            let Some(index) = place else { return Line::flat() };
            let axis = frame.meta.axes.get(index).cloned().unwrap_or_default();
            let (line, falls) = Line::along(&axis, route.walks[index].count, stride * frame.stride);
            if falls {
                route.reverse(index);
            }
            Line { source: axis.name.unwrap_or_else(|| format!("axis {index}")), ..line }
        });
        let count = components.iter().map(|&axis| route.walks[axis].count).product();
        route.walks = places.into_iter().rev().flatten().chain(components).map(|axis| route.walks[axis]).collect();
        Grid { lines, components: count, route, stride }
    }

    pub fn is_even(&self) -> bool {
        self.lines.iter().all(|line| line.positions.is_none())
    }
}
