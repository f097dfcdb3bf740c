//! Writes text in DejaVu Sans, which is part of the binary: compute nodes have no fonts.

use super::canvas::Canvas;
use super::palette::Ink;
use ab_glyph::{Font, FontRef, ScaleFont};
use rustc_hash::FxHashMap;

/// Where a text lies against the point given: the fraction of it that comes before.
#[derive(Clone, Copy, PartialEq)]
pub enum Align {
    Left,
    Centre,
    Right,
    /// Centred, and read from the bottom up.
    Upright,
}

struct Glyph {
    advance: f32,
    /// Right and down from the pen, and how much of that pixel is covered.
    pixels: Vec<(i16, i16, f32)>,
}

/// The font at one size.
pub struct Pen {
    font: FontRef<'static>,
    size: f32,
    glyphs: FxHashMap<char, Glyph>,
}

impl Pen {
    pub fn new(size: f32) -> Pen {
        let font = FontRef::try_from_slice(dejavu::sans::regular()).expect("the embedded font is valid");
        Pen { font, size, glyphs: FxHashMap::default() }
    }

    fn glyph(&mut self, letter: char) -> &Glyph {
        self.glyphs.entry(letter).or_insert_with(|| {
            let font = self.font.as_scaled(self.size);
            let glyph = font.scaled_glyph(if letter.is_control() { char::REPLACEMENT_CHARACTER } else { letter });
            let (advance, mut pixels) = (font.h_advance(glyph.id), Vec::new());
            if let Some(outline) = font.outline_glyph(glyph) {
                let corner = outline.px_bounds().min;
                outline
                    .draw(|x, y, cover| pixels.push((corner.x as i16 + x as i16, corner.y as i16 + y as i16, cover)));
            }
            pixels.retain(|&(_, _, cover)| cover > 0.02);
            Glyph { advance, pixels }
        })
    }

    pub fn width(&mut self, text: &str) -> i32 {
        text.chars().map(|letter| self.glyph(letter).advance).sum::<f32>().ceil() as i32
    }

    /// Writes with the baseline through `at`, and returns the width.
    pub fn write(&mut self, canvas: &mut Canvas, at: (i32, i32), align: Align, ink: Ink, text: &str) -> i32 {
        let width = self.width(text);
        let mut pen = match align {
            Align::Left => 0.0,
            Align::Centre | Align::Upright => (-width / 2) as f32,
            Align::Right => -width as f32,
        };
        for letter in text.chars() {
            let (glyph, start) = (self.glyph(letter), pen.round() as i32);
            for &(x, y, cover) in &glyph.pixels {
                let (x, y) = (start + i32::from(x), i32::from(y));
                let (x, y) = if align == Align::Upright { (y, -x) } else { (x, y) };
                canvas.touch(at.0 + x, at.1 + y, ink, cover);
            }
            pen += glyph.advance;
        }
        width
    }
}

/// At most `most` letters of a text, with its middle left out.
pub fn shortened(text: &str, most: usize) -> String {
    match text.chars().count() {
        length if length <= most => text.into(),
        length => text.chars().take(most / 2).chain(['…']).chain(text.chars().skip(length - most / 2 + 1)).collect(),
    }
}
