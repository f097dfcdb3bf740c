//! Lays a view out as a figure: heading, images or curves, axes, colour bar and legend.

use super::canvas::{Canvas, Rect};
use super::palette::{self, BLACK, BLUE, Colormap, GRID, Ink, MARKS, PAPER, RED};
use super::planes::Ruler;
use super::scale::Scale;
use super::text::{Align, Pen};
use super::ticks::{digits, number, round_numbers};
use super::view::{Body, CODES, Code, FIRST_MARK, Image, TOP, View, ZERO};

/// The room around an image or a plot, in pixels.
const ABOVE: i32 = 84;
const BELOW: i32 = 68;
const LEFT: i32 = 84;
const GAP: i32 = 12;
const BAR_ROOM: i32 = 132;
const PLOT: (i32, i32) = (720, 340);
/// The ends of a plot's scale are this far inside its outline, which would hide a curve that runs along them.
const INSET: i32 = 10;
const LEAST_WIDTH: i32 = 720;
const LEAST_BAR: i32 = 160;
/// Further images start another row.
const IN_A_ROW: usize = 3;
const MISSING: u8 = palette::FIRST_MARK + 3;

pub struct Picture {
    pub canvas: Canvas,
    /// Red, green and blue of each colour.
    pub palette: Vec<u8>,
}

/// Draws views.
pub struct Painter {
    colormap: Option<Colormap>,
    large: Pen,
    small: Pen,
}

/// Where the images go, and the colour bar.
fn arrange(images: &[Image]) -> (Vec<Rect>, Rect) {
    let (mut rects, mut y, mut right, mut bottom) = (Vec::new(), ABOVE, 0, ABOVE + LEAST_BAR);
    for row in images.chunks(IN_A_ROW) {
        let (mut x, tallest) = (0, row.iter().map(|image| image.rows.len() as i32).max().unwrap_or(0));
        for image in row {
            let rect = Rect::new(x + LEFT, y, image.columns.len() as i32, image.rows.len() as i32);
            // A narrow image still needs room for its caption.
            x = rect.right().max(rect.x + 7 * image.caption.chars().count() as i32 - LEFT / 2) + GAP;
            (right, bottom) = (right.max(x), bottom.max(rect.bottom()));
            rects.push(rect);
        }
        y += tallest + BELOW;
    }
    (rects, Rect::new(right + GAP, ABOVE, 16, bottom - ABOVE))
}

impl View {
    /// The width and height of its figure.
    pub fn size(&self) -> (i32, i32) {
        match &self.body {
            Body::Text(_) => (LEAST_WIDTH, ABOVE + BELOW),
            Body::Lines(..) => (BAR_ROOM + PLOT.0 + 3 * GAP, ABOVE + PLOT.1 + BELOW),
            Body::Images(images) => {
                let bar = arrange(images).1;
                ((bar.x + BAR_ROOM).max(LEAST_WIDTH), bar.bottom() + BELOW)
            }
        }
    }

    /// The fraction of `scale` that a code stands for, or else its mark's colour.
    fn decode(&self, code: Code, scale: &Scale) -> Result<f64, u8> {
        match code {
            ..=TOP => Ok(scale.fraction(self.scale.value(f64::from(code) / f64::from(TOP)))),
            ZERO => Ok(scale.fraction(0.0)),
            _ => Err(palette::FIRST_MARK + (code - FIRST_MARK) as u8),
        }
    }
}

/// Missing cells are hatched, since a colour map may hold any plain dark colour.
fn hatch(canvas: &mut Canvas, rect: Rect) {
    for y in rect.y..rect.bottom() {
        for (x, pixel) in (rect.x..).zip(canvas.row(rect.x, y, rect.width)) {
            *pixel = if *pixel == MISSING && (x + y) % 6 > 1 { PAPER } else { *pixel };
        }
    }
}

impl Painter {
    pub fn new(colormap: Option<Colormap>) -> Painter {
        Painter { colormap, large: Pen::new(20.0), small: Pen::new(14.0) }
    }

    pub fn palette(&self, scale: &Scale) -> Vec<u8> {
        self.colormap.unwrap_or(Colormap::default_for(scale.is_signed())).palette()
    }

    /// Draws a view on a scale and at a size that may be those of a whole movie.
    pub fn draw(&mut self, view: &View, scale: &Scale, (width, height): (i32, i32)) -> Picture {
        let mut picture = Picture { canvas: Canvas::new(width, height), palette: self.palette(scale) };
        let (canvas, heading) = (&mut picture.canvas, &view.heading);
        self.large.write(canvas, (GAP, 26), Align::Left, BLACK, &heading.title);
        self.small.write(canvas, (GAP, 48), Align::Left, BLACK, &heading.facts);
        let mut legend: Vec<(&str, u8)> = Vec::new();
        match &view.body {
            Body::Text(text) => {
                let text = format!("{text} {}", heading.units);
                self.large.write(canvas, (width / 2, ABOVE + 16), Align::Centre, BLACK, &text);
            }
            Body::Lines(ruler, lines) => {
                let rect = Rect::new(BAR_ROOM, ABOVE, PLOT.0, PLOT.1);
                self.plot_axes(canvas, rect, ruler, scale, &heading.units);
                for ((name, points), ink) in lines.iter().zip([BLUE, RED, BLACK].into_iter().cycle()) {
                    let points = points.iter().map(|&(at, code)| (at, view.decode(code, scale).map(inset)));
                    curve(canvas, rect, points, ink);
                    legend.extend((!name.is_empty()).then_some((name.as_str(), ink.solid())));
                }
            }
            Body::Images(images) => {
                let colour = |code| view.decode(code as Code, scale).map_or_else(|mark| mark, palette::level);
                let colours: Vec<u8> = (0..CODES).map(colour).collect();
                let (rects, bar) = arrange(images);
                for (image, rect) in images.iter().zip(rects) {
                    self.image(canvas, rect, image, &colours);
                    if view.marks[3] {
                        hatch(canvas, rect);
                    }
                }
                self.bar(canvas, bar, scale, &heading.units);
            }
        }
        let marks = MARKS.iter().zip(palette::FIRST_MARK..).zip(view.marks).filter(|(_, appears)| *appears);
        legend.extend(marks.map(|((mark, colour), _)| (mark.0, colour)));
        self.footer(canvas, &legend, &heading.warnings.join(", "));
        picture
    }

    fn footer(&mut self, canvas: &mut Canvas, legend: &[(&str, u8)], warnings: &str) {
        let (mut x, y) = (GAP, canvas.height - 10);
        for &(name, colour) in legend {
            let swatch = Rect::new(x, y - 10, 14, 10);
            canvas.fill(swatch, colour);
            hatch(canvas, swatch);
            canvas.outline(swatch, BLACK.solid());
            x += 36 + self.small.write(canvas, (x + 20, y), Align::Left, BLACK, name);
        }
        self.small.write(canvas, (x, y), Align::Left, RED, warnings);
    }

    fn image(&mut self, canvas: &mut Canvas, rect: Rect, image: &Image, colours: &[u8]) {
        let (mut pixels, mut made) = (Vec::new(), None);
        for (y, &row) in (rect.y..).zip(image.rows.iter().rev()) {
            if made.replace(row) != Some(row) {
                let codes = &image.codes[row as usize..];
                pixels.clear();
                pixels.extend(image.columns.iter().map(|&column| colours[usize::from(codes[column as usize])]));
            }
            canvas.row(rect.x, y, rect.width).copy_from_slice(&pixels);
        }
        canvas.outline(rect, BLACK.solid());
        self.small.write(canvas, (rect.x, rect.y - 8), Align::Left, BLACK, &image.caption);
        self.bottom_axis(canvas, rect, &image.rulers[0]);
        let ticks = ruler_ticks(&image.rulers[1], rect.height / 44);
        self.side_axis(canvas, rect, Align::Right, &ticks, &image.rulers[1].label);
    }

    fn bar(&mut self, canvas: &mut Canvas, rect: Rect, scale: &Scale, units: &str) {
        for row in 0..rect.height {
            let colour = palette::level(f64::from(row) / f64::from(rect.height - 1));
            canvas.row(rect.x, rect.bottom() - 1 - row, rect.width).fill(colour);
        }
        canvas.outline(rect, BLACK.solid());
        self.side_axis(canvas, rect, Align::Left, &scale.ticks(rect.height), units);
    }

    fn plot_axes(&mut self, canvas: &mut Canvas, rect: Rect, ruler: &Ruler, scale: &Scale, units: &str) {
        let ticks: Vec<_> = scale.ticks(rect.height).into_iter().map(|(at, text)| (inset(at), text)).collect();
        ticks.iter().for_each(|(at, _)| canvas.row(rect.x, rect.up(*at).round() as i32, rect.width).fill(GRID));
        canvas.outline(rect, BLACK.solid());
        self.side_axis(canvas, rect, Align::Right, &ticks, units);
        self.bottom_axis(canvas, rect, ruler);
    }

    fn bottom_axis(&mut self, canvas: &mut Canvas, rect: Rect, ruler: &Ruler) {
        let mut free = i32::MIN;
        for (at, text) in ruler_ticks(ruler, rect.width / 60) {
            let (x, half) = (rect.across(at).round() as i32, self.small.width(&text) / 2);
            canvas.fill(Rect::new(x, rect.bottom(), 1, 5), BLACK.solid());
            if x - half >= free {
                self.small.write(canvas, (x, rect.bottom() + 18), Align::Centre, BLACK, &text);
                free = x + half + 6;
            }
        }
        self.small.write(canvas, (rect.x + rect.width / 2, rect.bottom() + 36), Align::Centre, BLACK, &ruler.label);
    }

    /// Ticks on the left of `rect` if their text is aligned right, and otherwise on its right.
    fn side_axis(&mut self, canvas: &mut Canvas, rect: Rect, align: Align, ticks: &[(f64, String)], label: &str) {
        let is_left = align == Align::Right;
        let (tick_x, text_x) = if is_left { (rect.x - 5, rect.x - 8) } else { (rect.right(), rect.right() + 8) };
        let mut widest = 0;
        for (at, text) in ticks {
            let y = rect.up(*at).round() as i32;
            canvas.row(tick_x, y, 5).fill(BLACK.solid());
            widest = widest.max(self.small.write(canvas, (text_x, y + 4), align, BLACK, text));
        }
        let x = if is_left { text_x - widest - 8 } else { text_x + widest + 18 };
        self.small.write(canvas, (x, rect.y + rect.height / 2), Align::Upright, BLACK, label);
    }
}

/// A fraction of a plot's scale as a fraction of its height.
fn inset(fraction: f64) -> f64 {
    (f64::from(INSET) + fraction * f64::from(PLOT.1 - 2 * INSET)) / f64::from(PLOT.1)
}

fn ruler_ticks(ruler: &Ruler, most: i32) -> Vec<(f64, String)> {
    let text =
        |tick: f64| if ruler.counts { format!("{}", tick as i64) } else { number(tick, digits(ruler.low, ruler.high)) };
    let ticks = round_numbers(ruler.low, ruler.high, most.max(3), f64::from(ruler.counts));
    ticks.into_iter().map(|tick| (ruler.fraction(tick), text(tick))).collect()
}

/// Joins the points that have a value. A marked one breaks the curve, and shows as a band along the bottom.
fn curve(canvas: &mut Canvas, rect: Rect, points: impl ExactSizeIterator<Item = (f32, Result<f64, u8>)>, ink: Ink) {
    let (is_sparse, mut last) = (points.len() <= 100, None);
    for (at, height) in points {
        let x = rect.across(f64::from(at).clamp(0.0, 1.0));
        match height {
            Ok(height) => {
                let here = (x, rect.up(height));
                canvas.line(last.replace(here).unwrap_or(here), here, 0.75, ink);
                if is_sparse {
                    canvas.line(here, here, 2.5, ink);
                }
            }
            Err(colour) => {
                canvas.fill(Rect::new(x as i32 - 1, rect.bottom() - 20, 3, 20), colour);
                last = None;
            }
        }
    }
}
