//! Works out a frame's time, geometry, units and packing from the catalog, by the openPMD and CF conventions.

use super::catalog::{Catalog, Object, parent};
use super::directory::Binding;
use super::options::{EngineOptions, applying};
use crate::frame::{Axis, Meta, Packing};
use h5shim_feed::Region;
use h5shim_feed::record::{Place, Value, is_time, leaf};
use std::sync::Arc;

/// Where a frame lies in its dataset.
#[derive(Clone, Debug)]
pub struct Position {
    pub binding: Arc<Binding>,
    pub window: Region,
    /// The axis of the window that the frame's shape leaves out.
    pub step_axis: Option<usize>,
    pub step: u64,
    /// The number in the name may be the time: the frame is all of its dataset, and the first at that name.
    pub is_numbered: bool,
}

/// A frame's time, and where it comes from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Time {
    pub value: Option<f64>,
    pub units: Option<String>,
    /// For a time that all steps keep in one place.
    pub shared_since: Option<Written>,
    pub is_from_name: bool,
}

/// When a time was written, in editions of the catalog.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Written {
    pub last: u64,
    /// When the value that it replaced was first written.
    pub former: u64,
}

impl Object {
    fn text(&self, name: &str) -> Option<String> {
        Some(self.attrs.get(name)?.text(0).filter(|text| !text.is_empty())?.into())
    }

    fn number(&self, name: &str, index: usize) -> Option<f64> {
        self.attrs.get(name)?.number(index).filter(|x| x.is_finite())
    }

    fn units(&self) -> Option<String> {
        ["units", "unit", "Units"].iter().find_map(|name| self.text(name))
    }

    fn packing(&self) -> Packing {
        let (scale, offset) =
            (self.number("scale_factor", 0).unwrap_or(1.0), self.number("add_offset", 0).unwrap_or(0.0));
        Packing { fill: self.attrs.get("_FillValue").cloned(), scale, offset }
    }

    /// The path of an axis's dimension scale.
    fn scale(&self, axis: usize) -> Option<&str> {
        let Value::Paths(scales) = self.attrs.get("DIMENSION_LIST")? else { return None };
        scales.get(axis)?.as_deref()
    }

    /// openPMD's powers of the SI base units, where the values are in those.
    fn si_units(&self) -> Option<String> {
        let powers = self.attrs.get("unitDimension")?;
        let unit = |(n, name): (usize, &&str)| match powers.number(n)? {
            0.0 => None,
            1.0 => Some(name.to_string()),
            power => Some(format!("{name}^{power}")),
        };
        let units: Vec<String> = ["m", "kg", "s", "A", "K", "mol", "cd"].iter().enumerate().filter_map(unit).collect();
        (!units.is_empty()).then(|| units.join(" "))
    }
}

fn ancestry(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| parent(path))
}

impl Catalog {
    pub fn packing(&self, place: &Place) -> Packing {
        self.get(&place.file, &place.path).map(Object::packing).unwrap_or_default()
    }

    /// The datasets of times beside a dataset and beside the groups above it, with the group of each.
    fn sibling_times<'a>(&'a self, place: &'a Place) -> impl Iterator<Item = (&'a str, &'a Object)> {
        ancestry(&place.path)
            .skip(1)
            .filter_map(|group| Some((group, self.get(&place.file, self.get(&place.file, group)?.times.as_ref()?)?)))
    }

    /// Whether the file says that an axis of this length is time.
    pub fn is_time_axis(&self, place: &Place, axis: usize, length: u64) -> bool {
        let scale = self.get(&place.file, &place.path).and_then(|dataset| dataset.scale(axis));
        scale.is_some_and(|scale| is_time(leaf(scale)))
            || self.sibling_times(place).any(|(_, times)| times.series.len == length)
    }

    /// From an attribute, a dimension scale, a sibling or the name, in that order.
    pub fn time(&self, position: &Position) -> Time {
        let (binding, place) = (&position.binding, &position.binding.place);
        let index = position.step_axis.map(|axis| position.window.start[axis]);
        let shared_since = |path: &str, object: &Object| {
            (index.is_some() || !binding.is_per_step(path))
                .then_some(Written { last: object.timed, former: object.retimed[1] })
        };
        let from_attribute = ancestry(&place.path).find_map(|path| {
            let object = self.get(&place.file, path)?;
            let value = object.attrs.iter().find(|(name, value)| is_time(name) && value.number(0).is_some())?.1;
            let (value, shared_since) = match value.len() {
                1 => (value.number(0)?, shared_since(path, object)),
                _ => (value.number(index? as usize)?, None),
            };
            let to_seconds = object.number("timeUnitSI", 0);
            let units = to_seconds.map(|_| "s".into()).or_else(|| object.text("time_units"));
            Some(Time {
                value: Some(value * to_seconds.unwrap_or(1.0)).filter(|x| x.is_finite()),
                units,
                shared_since,
                is_from_name: false,
            })
        });
        let of = |times: &Object, value: f64, shared_since| {
            let packing = times.packing();
            Time {
                value: Some(value * packing.scale + packing.offset),
                units: times.units(),
                shared_since,
                is_from_name: false,
            }
        };
        let from_scale = || {
            let dataset = self.get(&place.file, &place.path)?;
            let is_instant = |&axis: &usize| {
                position.window.count[axis] == 1 && dataset.scale(axis).is_some_and(|scale| is_time(leaf(scale)))
            };
            let axis = position.step_axis.or_else(|| (0..position.window.count.len()).find(is_instant))?;
            let scale = self.get(&place.file, dataset.scale(axis)?)?;
            Some(of(scale, scale.series.get(position.window.start[axis])?, None))
        };
        let from_sibling = || {
            let (group, times) = self.sibling_times(place).next()?;
            Some(match (index, times.series.latest) {
                (Some(index), _) if times.series.len > 1 || index == 0 => of(times, times.series.get(index)?, None),
                // A dataset that varied with this dimension would have it as a scale.
                (None, _) if times.attrs.contains_key("CLASS") && !binding.is_per_step(group) => return None,
                (_, Some(latest)) => of(times, latest, shared_since(group, times)),
                _ if binding.is_per_step(group) => return None,
                _ => of(times, times.series.get(position.step)?, None),
            })
        };
        let from_name =
            || Time { value: binding.number().filter(|_| position.is_numbered), is_from_name: true, ..Time::default() };
        // One attribute cannot hold the times of all the steps along an axis, so a list of them goes first there.
        let (first, last) = match from_attribute {
            Some(time) if index.is_some() && time.shared_since.is_some() => (None, Some(time)),
            time => (time, None),
        };
        first.or_else(from_scale).or_else(from_sibling).or(last).unwrap_or_else(from_name)
    }

    fn axis(&self, position: &Position, dataset: Option<&Object>, group: Option<&Object>, axis: usize) -> Axis {
        let (window, file) = (&position.window, &position.binding.place.file);
        let mut described = Axis::default();
        let has = |name: &str| {
            [dataset, group]
                .into_iter()
                .flatten()
                .find(|object| object.attrs.get(name).is_some_and(|list| list.len() == window.count.len()))
        };
        if let Some(mesh) = has("gridSpacing") {
            // The lists of an openPMD mesh go from the fastest axis if its order is Fortran's.
            let at = if mesh.text("dataOrder").as_deref() == Some("F") { window.count.len() - 1 - axis } else { axis };
            let to_metres = mesh.number("gridUnitSI", at).or(mesh.number("gridUnitSI", 0));
            let (spacing, unit) = (mesh.number("gridSpacing", at), to_metres.unwrap_or(1.0));
            let in_cell =
                dataset.and_then(|dataset| dataset.number("position", at)).unwrap_or(0.0) * spacing.unwrap_or(0.0);
            described.name = mesh.attrs.get("axisLabels").and_then(|labels| labels.text(at)).map(String::from);
            described.units = to_metres.map(|_| "m".into());
            described.spacing = spacing.map(|spacing| spacing * unit);
            described.origin = mesh.number("gridGlobalOffset", at).map(|offset| (offset + in_cell) * unit);
        } else {
            described.spacing = has("spacing").and_then(|object| object.number("spacing", axis));
            described.origin = has("origin").and_then(|object| object.number("origin", axis));
        }
        if window.start[axis] > 0 {
            described.origin = Some(described.position(window.start[axis]));
        }
        if let Some(path) = dataset.and_then(|dataset| dataset.scale(axis)) {
            described.name = Some(leaf(path).into());
            if let Some(scale) = self.get(file, path) {
                described.units = scale.units();
                let positions: Option<Vec<f64>> =
                    (window.start[axis]..window.end(axis)).map(|index| scale.series.get(index)).collect();
                positions.into_iter().for_each(|positions| place_cells(&mut described, positions));
            }
        }
        let label = dataset
            .and_then(|dataset| dataset.attrs.get("DIMENSION_LABELS")?.text(axis))
            .filter(|label| !label.is_empty());
        Axis {
            name: label.map(String::from).or(described.name),
            spacing: described.spacing.filter(|&spacing| spacing != 0.0),
            ..described
        }
    }

    pub fn meta(&self, position: &Position, time: &Time, field: &str, options: &EngineOptions) -> Meta {
        let place = &position.binding.place;
        let (dataset, group) =
            (self.get(&place.file, &place.path), parent(&place.path).and_then(|group| self.get(&place.file, group)));
        let kept = (0..position.window.count.len()).filter(|&axis| Some(axis) != position.step_axis);
        let mut axes: Vec<Axis> = kept.map(|axis| self.axis(position, dataset, group, axis)).collect();
        if let Some(names) = applying(&options.axes, field, place).find(|names| names.0.len() == axes.len()) {
            axes.iter_mut().zip(&names.0).for_each(|(axis, name)| axis.name = Some(name.clone()));
        }
        if let Some(spacings) =
            applying(&options.spacing, field, place).find(|spacings| [1, axes.len()].contains(&spacings.0.len()))
        {
            axes.iter_mut()
                .zip(spacings.0.iter().cycle())
                .for_each(|(axis, spacing)| (axis.spacing, axis.positions) = (Some(spacing.0), None));
        }
        let is_si = dataset.is_some_and(|dataset| dataset.number("unitSI", 0) == Some(1.0));
        let si_units = || [dataset, group].into_iter().flatten().find_map(Object::si_units).filter(|_| is_si);
        Meta {
            time: time.value,
            time_units: time.units.clone(),
            units: dataset.and_then(Object::units).or_else(si_units),
            axes,
            packing: dataset.map(Object::packing).unwrap_or_default(),
            attrs: dataset.map(|dataset| dataset.attrs.clone()).unwrap_or_default(),
        }
    }
}

fn place_cells(axis: &mut Axis, positions: Vec<f64>) {
    axis.origin = positions.first().copied();
    let [first, .., last] = positions[..] else { return };
    let spacing = (last - first) / (positions.len() - 1) as f64;
    // Coordinates are often stored in single precision.
    let slack = 1e-6 * first.abs().max(last.abs());
    let is_even = positions
        .iter()
        .enumerate()
        .all(|(n, position)| (first + n as f64 * spacing - position).abs() <= slack.min(spacing.abs() / 100.0));
    (axis.spacing, axis.positions) = (Some(spacing), (!is_even).then(|| Arc::new(positions)));
}
