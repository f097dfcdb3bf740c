//! The 256 colours of a picture: greys, two inks for lines, the marks of cells without a value, and a colour map.

use colorous::Gradient;
use std::str::FromStr;

/// Colours that fade from the paper to an ink, for smooth edges.
#[derive(Clone, Copy)]
pub struct Ink {
    pub first: u8,
    pub shades: u8,
    rgb: [u8; 3],
}

impl Ink {
    pub const fn solid(self) -> u8 {
        self.first + self.shades - 1
    }
}

pub const PAPER: u8 = 0;
pub const GRID: u8 = 1;
pub const BLACK: Ink = Ink { first: 0, shades: 16, rgb: [20, 20, 20] };
pub const RED: Ink = Ink { first: 16, shades: 8, rgb: [190, 30, 40] };
pub const BLUE: Ink = Ink { first: 24, shades: 8, rgb: [30, 95, 175] };
/// The colour of the first of [`MARKS`].
pub const FIRST_MARK: u8 = 32;
/// What a cell can be instead of a finite value.
pub const MARKS: [(&str, [u8; 3]); 4] =
    [("NaN", [255, 0, 255]), ("infinite", [0, 255, 255]), ("masked", [160, 160, 160]), ("missing", [0, 0, 0])];
const FIRST_LEVEL: u8 = 37;
/// An odd number, so that zero has a colour of its own on a symmetric scale.
const LEVELS: usize = 256 - FIRST_LEVEL as usize;

/// The colour at a fraction of the scale.
pub fn level(fraction: f64) -> u8 {
    FIRST_LEVEL + ((fraction * LEVELS as f64) as usize).min(LEVELS - 1) as u8
}

/// By the names that Matplotlib gives them.
const MAPS: [(&str, Gradient); 16] = [
    ("viridis", colorous::VIRIDIS),
    ("inferno", colorous::INFERNO),
    ("magma", colorous::MAGMA),
    ("plasma", colorous::PLASMA),
    ("cividis", colorous::CIVIDIS),
    ("turbo", colorous::TURBO),
    ("cubehelix", colorous::CUBEHELIX),
    ("Greys", colorous::GREYS),
    ("Blues", colorous::BLUES),
    ("Greens", colorous::GREENS),
    ("Reds", colorous::REDS),
    ("RdBu", colorous::RED_BLUE),
    ("RdYlBu", colorous::RED_YELLOW_BLUE),
    ("BrBG", colorous::BROWN_GREEN),
    ("PRGn", colorous::PURPLE_GREEN),
    ("Spectral", colorous::SPECTRAL),
];

/// A value of `--colormap`.
#[derive(Clone, Copy, Debug)]
pub struct Colormap {
    gradient: Gradient,
    reversed: bool,
}

impl FromStr for Colormap {
    type Err = String;

    fn from_str(text: &str) -> Result<Colormap, String> {
        let name = text.strip_suffix("_r").unwrap_or(text);
        match MAPS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some(&(_, gradient)) => Ok(Colormap { gradient, reversed: name != text }),
            None => Err(format!("the colour maps are {}", MAPS.map(|(name, _)| name).join(", "))),
        }
    }
}

impl Colormap {
    pub fn default_for(is_signed: bool) -> Colormap {
        Colormap { gradient: if is_signed { colorous::RED_BLUE } else { colorous::VIRIDIS }, reversed: is_signed }
    }

    /// Red, green and blue of all 256 colours.
    pub fn palette(&self) -> Vec<u8> {
        let mut colours = Vec::with_capacity(256);
        for ink in [BLACK, RED, BLUE] {
            let fade =
                |shade: u8, full: u8| 255 - (u32::from(255 - full) * u32::from(shade) / u32::from(ink.shades - 1));
            colours.extend((0..ink.shades).map(|shade| ink.rgb.map(|full| fade(shade, full) as u8)));
        }
        colours.extend(MARKS.map(|(_, rgb)| rgb));
        colours.resize(FIRST_LEVEL.into(), [255; 3]);
        let at = |level: usize| if self.reversed { LEVELS - 1 - level } else { level };
        colours.extend((0..LEVELS).map(|level| self.gradient.eval_rational(at(level), LEVELS).as_array()));
        colours.into_flattened()
    }
}
