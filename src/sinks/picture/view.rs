//! What a picture shows of a frame. A view is small and holds nothing of the pool, so a movie can keep it.

use super::palette::MARKS;
use super::planes::{Plane, Ruler, Slice, Track, planes, size};
use super::scale::{Extent, Scale};
use super::text::shortened;
use super::ticks::{digits, number};
use crate::frame::{Frame, Mark, Samples, Span};
use crate::say;
use crate::sinks::SinkOptions;
use serde::{Deserialize, Serialize};

/// A cell, as a code: up to `TOP` a fraction of the view's scale, then `ZERO`, then each of [`MARKS`].
pub type Code = u16;
/// Fine enough to be drawn again on any wider scale.
pub const TOP: Code = 4094;
/// Exactly zero, which a logarithmic scale cannot hold.
pub const ZERO: Code = TOP + 1;
pub const FIRST_MARK: Code = ZERO + 1;
pub const CODES: usize = FIRST_MARK as usize + MARKS.len();
/// A line is drawn from at most this many cells, and keeps the extremes of this many stretches.
const LINE_CELLS: u64 = 1 << 18;
const LINE_STRETCHES: usize = 720;

#[derive(Serialize, Deserialize)]
pub struct View {
    pub heading: Heading,
    /// The scale of the codes.
    pub scale: Scale,
    pub body: Body,
    /// Which of [`MARKS`] appear.
    pub marks: [bool; MARKS.len()],
}

#[derive(Default, Serialize, Deserialize)]
pub struct Heading {
    pub title: String,
    pub facts: String,
    /// The ways in which the picture is less than the whole truth.
    pub warnings: Vec<String>,
    pub units: String,
}

#[derive(Serialize, Deserialize)]
pub enum Body {
    /// Stands for a frame of one cell or none.
    Text(String),
    /// Curves of points, each at a fraction of the ruler. Of several, each has a name.
    Lines(Ruler, Vec<(String, Vec<(f32, Code)>)>),
    Images(Vec<Image>),
}

#[derive(Serialize, Deserialize)]
pub struct Image {
    pub caption: String,
    pub rulers: [Ruler; 2],
    /// The code of a pixel is at the sum of its column's and its row's offset. Rows go from the bottom up.
    pub columns: Vec<u32>,
    pub rows: Vec<u32>,
    pub codes: Vec<Code>,
}

/// Turns values into codes, and notes the marks among them.
pub struct Coder {
    pub scale: Scale,
    pub marks: [bool; MARKS.len()],
}

impl Coder {
    pub fn new(scale: Scale) -> Coder {
        Coder { scale, marks: Default::default() }
    }

    #[inline]
    pub fn code(&mut self, value: f64, mark: Mark) -> Code {
        if value.is_finite() {
            return if value == 0.0 { ZERO } else { (self.scale.fraction(value) * f64::from(TOP) + 0.5) as Code };
        }
        let mark = match mark {
            Mark::Value => Code::from(value.is_infinite()),
            Mark::Masked => 2,
            Mark::Missing => 3,
        };
        self.marks[usize::from(mark)] = true;
        FIRST_MARK + mark
    }

    fn codes(&mut self, samples: &Samples) -> Vec<Code> {
        samples.values.iter().zip(&samples.marks).map(|(&value, &mark)| self.code(value, mark)).collect()
    }
}

/// Makes views as the user's options say.
pub struct Viewer {
    pub options: SinkOptions,
    /// The most cells, and pixels, along a plane of a volume. An image by itself gets half as many again.
    side: u64,
    has_warned: bool,
}

impl Viewer {
    pub fn new(options: &SinkOptions, side: u64) -> Viewer {
        Viewer { options: options.clone(), side, has_warned: false }
    }

    pub fn scale(&self, extent: Extent) -> Scale {
        Scale::new(extent, self.options.range, self.options.log)
    }

    pub fn view(&mut self, frame: &Frame, skipped: u64) -> View {
        let mut heading = self.heading(frame, skipped);
        if frame.shape.contains(&0) {
            let (scale, body) = (self.scale(Extent::EMPTY), Body::Text("no cells".into()));
            return View { heading, scale, body, marks: Default::default() };
        }
        let slices = self.slices(frame, &mut heading);
        let planes = planes(frame, &slices);
        let side = if planes.len() == 1 { self.side * 3 / 2 } else { self.side };
        let most = if planes[0].shown.len() == 1 { LINE_CELLS } else { side };
        let tracks: Vec<Track> =
            (0..frame.shape.len()).map(|axis| Track::new(frame, axis, self.options.stride(), most)).collect();
        let samples: Vec<Samples> = planes.iter().map(|plane| self.sample(frame, plane, &tracks)).collect();
        let extent = samples.iter().map(|samples| Extent::of(&samples.values)).fold(Extent::EMPTY, Extent::with);
        let mut coder = Coder::new(self.scale(extent));

        let shown: Vec<&Track> = planes.iter().flat_map(|plane| &plane.shown).map(|&axis| &tracks[axis]).collect();
        if let Some(stride) = shown.iter().map(|track| track.stride).max().filter(|&stride| stride > 1) {
            heading.warnings.push(format!("one cell in {stride} along an axis"));
        }
        let body = match planes[0].shown[..] {
            [] => Body::Text(match coder.codes(&samples[0])[0].checked_sub(FIRST_MARK) {
                Some(mark) => MARKS[usize::from(mark)].0.into(),
                None => {
                    number(samples[0].values[0], if frame.dtype.size() < 8 && frame.dtype.is_float() { 7 } else { 15 })
                }
            }),
            [axis] => line(&tracks[axis], &samples[0].values, &coder.codes(&samples[0])),
            _ => {
                let is_small = shown.iter().all(|track| track.span.count <= side * 3 / 8);
                let side = if is_small { side * 3 / 4 } else { side } as i32;
                let image = |(plane, samples)| image(frame, plane, &tracks, &shown, side, coder.codes(samples));
                Body::Images(planes.iter().zip(&samples).map(image).collect())
            }
        };
        View { heading, scale: coder.scale, body, marks: coder.marks }
    }

    /// The planes that `--slice` asks for. It does not apply to images and lines, which are shown whole.
    fn slices(&mut self, frame: &Frame, heading: &mut Heading) -> Vec<(usize, u64)> {
        let is_volume = frame.shape.iter().filter(|&&length| length > 1).count() > 2;
        let find = |slice: &Slice| {
            let found = slice.find(frame);
            if found.is_none() {
                heading.warnings.push(format!("no slice {}", shortened(&slice.text, 24)));
                if !std::mem::replace(&mut self.has_warned, true) {
                    let (slice, name, shape) = (&slice.text, &frame.field.name, &frame.shape);
                    say!("--slice {slice} is left out for {name}: its shape {shape:?} has no such axis or index");
                }
            }
            found
        };
        self.options.slice.iter().filter(|_| is_volume).filter_map(find).collect()
    }

    fn sample(&self, frame: &Frame, plane: &Plane, tracks: &[Track]) -> Samples {
        let span = |axis: usize| if plane.shown.contains(&axis) { tracks[axis].span } else { Span::at(plane.at[axis]) };
        let spans: Vec<Span> = (0..tracks.len()).map(span).collect();
        frame.sample(&spans, self.options.part().1).expect("planes lie within their frame")
    }

    fn heading(&self, frame: &Frame, skipped: u64) -> Heading {
        let (meta, stats) = (&frame.meta, &frame.stats);
        let mut title = shortened(&frame.field.name, 40);
        if frame.dtype.is_complex() {
            title += &format!(" ({})", self.options.part().0);
        }
        title += &format!("   step {}", frame.step);
        if frame.label.parse() != Ok(frame.step) {
            title += &format!(" ({})", shortened(&frame.label, 20));
        }
        if let Some(time) = meta.time {
            title += &format!("   t = {} {}", number(time, 7), shortened(meta.time_units.as_deref().unwrap_or(""), 32));
        }
        let shape: Vec<String> = frame.shape.iter().map(u64::to_string).collect();
        let mut facts = format!("{} {}", shape.join(" × "), frame.dtype.name());
        if let (Some(min), Some(mean), Some(max)) = (stats.min(), stats.mean(), stats.max()) {
            let [min, mean, max] =
                [min, mean, max].map(|at| number(at, if min < max { digits(min, max) + 1 } else { 7 }));
            let of = if frame.dtype.is_complex() { "magnitude: " } else { "" };
            facts += &format!("    {of}min {min}    mean {mean}    max {max}");
        }
        let counts = [(stats.nan, "NaN"), (stats.inf, "infinite"), (skipped, "frames skipped")];
        let is_news = |&&(count, what): &&(u64, &str)| count > 0 && !(what == "NaN" && meta.packing.fills_with_nan());
        let counts = counts.iter().filter(is_news).map(|(count, what)| format!("{count} {what}"));
        Heading {
            title: title.trim_end().into(),
            facts: facts.trim_start().into(),
            warnings: frame.labels().into_iter().map(String::from).chain(counts).collect(),
            units: shortened(meta.units.as_deref().unwrap_or(""), 24),
        }
    }
}

/// Of each stretch of a long line, the lowest and the highest cell and one of each mark, so that no spike is lost.
fn line(track: &Track, values: &[f64], codes: &[Code]) -> Body {
    let (ruler, length, mut points) = (track.ruler(), values.len().div_ceil(LINE_STRETCHES), Vec::new());
    for start in (0..values.len()).step_by(length) {
        let mut kept: [Option<usize>; 2 + MARKS.len()] = Default::default();
        for cell in start..values.len().min(start + length) {
            match codes[cell].checked_sub(FIRST_MARK) {
                Some(mark) => kept[2 + usize::from(mark)] = Some(cell),
                None => {
                    kept[0] = kept[0].filter(|&low| values[low] <= values[cell]).or(Some(cell));
                    kept[1] = kept[1].filter(|&high| values[high] >= values[cell]).or(Some(cell));
                }
            }
        }
        kept.sort();
        let point = |cell: usize| (ruler.fraction(track.position(cell as u64)) as f32, codes[cell]);
        points.extend(kept.into_iter().flatten().map(point));
    }
    points.dedup();
    Body::Lines(ruler, vec![(String::new(), points)])
}

fn image(frame: &Frame, plane: &Plane, tracks: &[Track], shown: &[&Track], side: i32, codes: Vec<Code>) -> Image {
    let (x, y) = (&tracks[plane.shown[0]], &tracks[plane.shown[1]]);
    let (width, height, is_stretched) = size(x, y, shown, side);
    let (mut columns, mut rows) = (x.nearest(width), y.nearest(height));
    let (outer, inner) = if plane.shown[0] > plane.shown[1] { (&mut rows, x) } else { (&mut columns, y) };
    outer.iter_mut().for_each(|offset| *offset *= inner.span.count as u32);
    let cuts = (0..tracks.len()).filter(|axis| frame.shape[*axis] > 1 && !plane.shown.contains(axis));
    let cuts = cuts.map(|axis| tracks[axis].cut_at(plane.at[axis] * frame.stride));
    let caption: Vec<String> = cuts.chain(is_stretched.then(|| "not to scale".into())).collect();
    Image { caption: caption.join(", "), rulers: [x.ruler(), y.ruler()], columns, rows, codes }
}
