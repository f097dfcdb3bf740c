//! Pixels, rectangles and smooth lines. Whatever falls outside the canvas is cut off.

use super::palette::{Ink, PAPER};

/// A rectangle of pixels, from the top left.
#[derive(Clone, Copy, Debug)]
pub struct Rect {
    pub x: i32,
    pub y: i32,
    pub width: i32,
    pub height: i32,
}

impl Rect {
    pub fn new(x: i32, y: i32, width: i32, height: i32) -> Rect {
        Rect { x, y, width, height }
    }

    pub fn right(&self) -> i32 {
        self.x + self.width
    }

    pub fn bottom(&self) -> i32 {
        self.y + self.height
    }

    /// The column at a fraction of the width.
    pub fn across(&self, fraction: f64) -> f64 {
        f64::from(self.x) + fraction * f64::from(self.width - 1)
    }

    /// The row at a fraction of the height, from the bottom.
    pub fn up(&self, fraction: f64) -> f64 {
        f64::from(self.y) + (1.0 - fraction) * f64::from(self.height - 1)
    }
}

/// One index into the palette for each pixel, row by row.
pub struct Canvas {
    pub width: i32,
    pub height: i32,
    pub pixels: Vec<u8>,
}

impl Canvas {
    pub fn new(width: i32, height: i32) -> Canvas {
        Canvas { width, height, pixels: vec![PAPER; (width * height) as usize] }
    }

    pub fn row(&mut self, x: i32, y: i32, width: i32) -> &mut [u8] {
        if !(0..self.height).contains(&y) {
            return &mut [];
        }
        let at = |x: i32| (y * self.width + x.clamp(0, self.width)) as usize;
        &mut self.pixels[at(x)..at(x + width)]
    }

    pub fn fill(&mut self, rect: Rect, colour: u8) {
        (rect.y..rect.bottom()).for_each(|y| self.row(rect.x, y, rect.width).fill(colour));
    }

    /// Draws a line just outside the rectangle.
    pub fn outline(&mut self, rect: Rect, colour: u8) {
        for (x, y) in [(rect.x - 1, rect.y - 1), (rect.right(), rect.bottom())] {
            self.fill(Rect::new(rect.x - 1, y, rect.width + 2, 1), colour);
            self.fill(Rect::new(x, rect.y, 1, rect.height), colour);
        }
    }

    /// Covers a part of one pixel with ink.
    pub fn touch(&mut self, x: i32, y: i32, ink: Ink, cover: f32) {
        let shade = (cover.min(1.0) * f32::from(ink.shades - 1) + 0.5) as u8;
        if let ([pixel], 1..) = (self.row(x, y, 1), shade) {
            let has_more = (ink.first + shade..=ink.solid()).contains(pixel);
            *pixel = if has_more { *pixel } else { ink.first + shade };
        }
    }

    /// A line with round ends; a dot, if they are the same.
    pub fn line(&mut self, from: (f64, f64), to: (f64, f64), radius: f64, ink: Ink) {
        let (dx, dy) = (to.0 - from.0, to.1 - from.1);
        let (reach, inverse) = (radius + 0.5, 1.0 / (dx * dx + dy * dy).max(1e-9));
        let between = |a: f64, b: f64| (a.min(b) - reach) as i32 + 1..=(a.max(b) + reach) as i32;
        for x in between(from.0, to.0) {
            // Only the part of the line within reach of this column can touch it.
            let y_at = |x: f64| from.1 + ((x - from.0) / dx).clamp(0.0, 1.0) * dy;
            let (left, right) = (f64::from(x) - reach, f64::from(x) + reach);
            for y in if dx == 0.0 { between(from.1, to.1) } else { between(y_at(left), y_at(right)) } {
                let (px, py) = (f64::from(x) - from.0, f64::from(y) - from.1);
                let along = ((px * dx + py * dy) * inverse).clamp(0.0, 1.0);
                let distance = ((px - along * dx).powi(2) + (py - along * dy).powi(2)).sqrt();
                self.touch(x, y, ink, (reach - distance) as f32);
            }
        }
    }
}
