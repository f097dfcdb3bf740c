//! The command line's options for sinks that write files.

use super::picture::{Colormap, Limits, Slice};
use crate::event::{Pace, Wants};
use crate::frame::Part;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use std::num::NonZeroU64;

const PARTS: [(&str, Part); 4] =
    [("magnitude", Part::Magnitude), ("real", Part::Real), ("imag", Part::Imaginary), ("phase", Part::Phase)];

/// The options that shape what sinks write.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Pictures and stores")]
pub struct SinkOptions {
    /// Write only every Nth step (png, movie, vtk, zarr)
    #[arg(long, value_name = "N", value_parser = count)]
    pub(super) every: Option<NonZeroU64>,
    /// Write only every Nth cell of each axis (png, movie, vtk, zarr)
    #[arg(long, value_name = "N", value_parser = count)]
    pub(super) stride: Option<NonZeroU64>,
    /// Draw this plane instead of the three middle ones, as in z=10, 0=-1 or y=25%; may be repeated
    #[arg(long, value_name = "AXIS=INDEX", value_delimiter = ',')]
    pub(super) slice: Vec<Slice>,
    /// The colour map of pictures; NAME_r reverses it [default: viridis, or RdBu_r for signed data]
    #[arg(long, value_name = "NAME", visible_alias = "colourmap", alias = "cmap")]
    pub(super) colormap: Option<Colormap>,
    /// The values at the ends of a picture's scale [default: those of the cells shown]
    #[arg(long, value_name = "MIN:MAX", allow_hyphen_values = true)]
    pub(super) range: Option<Limits>,
    /// Draw on a logarithmic scale, which for signed data is linear around zero
    #[arg(long)]
    pub(super) log: bool,
    /// What pictures show of complex values [default: magnitude]
    #[arg(long, value_parser = PossibleValuesParser::new(PARTS.map(|(name, _)| name)).map(part))]
    pub(super) part: Option<Part>,
    /// Compress zarr chunks with Zstandard
    #[arg(long)]
    pub(super) compress: bool,
}

fn count(text: &str) -> Result<NonZeroU64, &'static str> {
    text.parse().map_err(|_| "give a whole number from 1 up")
}

fn part(name: String) -> Part {
    PARTS.iter().find(|(known, _)| *known == name).map_or(Part::default(), |&(_, part)| part)
}

impl SinkOptions {
    pub(super) fn stride(&self) -> u64 {
        self.stride.map_or(1, u64::from)
    }

    /// The part of complex values to draw, and its name.
    pub(super) fn part(&self) -> (&'static str, Part) {
        PARTS.into_iter().find(|&(_, part)| Some(part) == self.part).unwrap_or(PARTS[0])
    }

    /// What a sink that stores values wants: the job waits for it.
    pub(super) fn to_store(&self) -> Wants {
        Wants { every: self.every.map_or(1, u64::from), ..Wants::default() }
    }

    /// What a sink that draws wants: the job never waits for it.
    pub(super) fn to_draw(&self) -> Wants {
        Wants { pace: Pace::Skip, downsampled: true, ..self.to_store() }
    }
}
