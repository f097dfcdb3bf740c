//! `--sink movie:DIR`: an animated GIF of each field, on one scale.
//!
//! That scale is known only at the end, so each frame's view waits in a nameless file, and the movie is made from
//! those. While the job runs it is made again and again in spare time, so a job that is killed still leaves one.

use super::chores::Chores;
use super::folder::{Draft, Folder, cannot_write};
use super::picture::{Extent, Painter, Scale, View, Viewer};
use super::{Setup, Sink};
use crate::event::{Event, Wants};
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufWriter;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

const SIDE: u64 = 384;
/// A longer movie loses every other frame, which bounds its size and the time to make it.
const MOST: usize = 1000;
/// How long a frame is shown, and the last one, in hundredths of a second.
const DELAY: u16 = 10;
const LAST_DELAY: u16 = 100;

struct MovieSink {
    folder: Folder<Reel>,
    studio: Studio,
    chores: Chores,
    /// The movie that is being made in spare time, and its field's number.
    draft: Option<(usize, Movie)>,
}

/// What all movies share.
struct Studio {
    viewer: Viewer,
    painter: Painter,
    spool: File,
    spooled: u64,
}

/// A view in the spool.
#[derive(Clone, Copy)]
struct Shot {
    at: u64,
    len: usize,
    room: usize,
    extent: Extent,
    size: (i32, i32),
}

/// One field's views.
struct Reel {
    path: PathBuf,
    shots: BTreeMap<u64, Shot>,
    /// One frame in this many is kept, and this many have come since the last that was.
    keep: u64,
    passed: u64,
    /// The newest step that was not kept. The finished movie ends with it: it shows how the job ended.
    tail: Option<(u64, Shot)>,
}

/// A movie that is being made.
struct Movie {
    draft: Draft,
    encoder: gif::Encoder<BufWriter<File>>,
    /// The shots that are left, last first.
    shots: Vec<Shot>,
    scale: Scale,
    size: (i32, i32),
    keep: u64,
}

pub fn open(setup: &Setup) -> Result<Box<dyn Sink>> {
    let folder = Folder::open(setup)?;
    let spool = tempfile::tempfile_in(&folder.path).with_context(|| cannot_write(&folder.path))?;
    let (viewer, painter) = (Viewer::new(setup.options, SIDE), Painter::new(setup.options.colormap));
    let studio = Studio { viewer, painter, spool, spooled: 0 };
    Ok(Box::new(MovieSink { folder, studio, chores: Chores::default(), draft: None }))
}

impl Studio {
    /// Puts a view in the spool, in the place of `spare` if it fits.
    fn store(&mut self, view: &View, spare: Option<Shot>) -> Result<Shot> {
        let bytes = postcard::to_stdvec(view)?;
        let (at, room) = match spare {
            Some(spare) if spare.room >= bytes.len() => (spare.at, spare.room),
            _ => (self.spooled, if spare.is_some() { 2 * bytes.len() } else { bytes.len() }),
        };
        self.spool.write_all_at(&bytes, at)?;
        self.spooled = self.spooled.max(at + room as u64);
        Ok(Shot { at, len: bytes.len(), room, extent: view.scale.extent, size: view.size() })
    }

    fn begin(&self, reel: &Reel) -> Result<Movie> {
        let shots: Vec<Shot> = reel.shots.values().rev().copied().collect();
        let scale = self.viewer.scale(shots.iter().map(|shot| shot.extent).fold(Extent::EMPTY, Extent::with));
        let size = shots.iter().fold((1, 1), |size, shot| (shot.size.0.max(size.0), shot.size.1.max(size.1)));
        let (draft, file) = Draft::create(&reel.path)?;
        let palette = self.painter.palette(&scale);
        let mut encoder = gif::Encoder::new(BufWriter::new(file), size.0.try_into()?, size.1.try_into()?, &palette)?;
        encoder.set_repeat(gif::Repeat::Infinite)?;
        Ok(Movie { draft, encoder, shots, scale, size, keep: reel.keep })
    }

    /// Adds one frame to a movie. Gives the movie back unless it is now finished and in place.
    fn advance(&mut self, mut movie: Movie) -> Result<Option<Movie>> {
        let Some(shot) = movie.shots.pop() else {
            movie.encoder.into_inner()?.into_inner()?;
            return movie.draft.publish().map(|()| None);
        };
        let mut bytes = vec![0; shot.len];
        self.spool.read_exact_at(&mut bytes, shot.at)?;
        let mut view: View = postcard::from_bytes(&bytes)?;
        view.heading.warnings.extend((movie.keep > 1).then(|| format!("one frame in {}", movie.keep)));
        let canvas = self.painter.draw(&view, &movie.scale, movie.size).canvas;
        let mut frame = gif::Frame::from_indexed_pixels(canvas.width as u16, canvas.height as u16, canvas.pixels, None);
        frame.delay = if movie.shots.is_empty() { LAST_DELAY } else { DELAY };
        movie.encoder.write_frame(&frame)?;
        Ok(Some(movie))
    }
}

impl Reel {
    fn start(path: PathBuf) -> Result<Reel> {
        Ok(Reel { path: path.with_extension("gif"), shots: BTreeMap::new(), keep: 1, passed: 0, tail: None })
    }

    fn add(&mut self, step: u64, view: &View, studio: &mut Studio) -> Result<()> {
        let is_known = self.shots.contains_key(&step);
        self.passed += u64::from(!is_known);
        if is_known || self.passed >= self.keep {
            self.shots.insert(step, studio.store(view, None)?);
            self.passed = if is_known { self.passed } else { 0 };
        } else if self.tail.is_none_or(|(newest, _)| step >= newest) {
            // Taken first, since a write that fails leaves the old view in pieces.
            let spare = self.tail.take().map(|(_, shot)| shot);
            self.tail = Some((step, studio.store(view, spare)?));
        }
        if self.shots.len() > MOST {
            let mut is_kept = false;
            self.shots.retain(|_, _| {
                is_kept = !is_kept;
                is_kept
            });
            self.keep *= 2;
        }
        Ok(())
    }
}

impl Sink for MovieSink {
    fn wants(&self) -> Wants {
        self.studio.viewer.options.to_draw()
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        let Event::Frame { frame, skipped } = event else { return Ok(()) };
        let number = self.folder.number(&frame.field.name, Reel::start)?;
        let (reel, view) = (&mut self.folder.fields[number], self.studio.viewer.view(frame, *skipped));
        reel.add(frame.step, &view, &mut self.studio).with_context(|| cannot_write(&reel.path))?;
        self.chores.add(number);
        self.idle()
    }

    fn idle(&mut self) -> Result<()> {
        while self.chores.has_time(self.draft.is_some() || !self.chores.is_empty()) {
            if let Some((number, movie)) = self.draft.take() {
                let movie =
                    self.studio.advance(movie).with_context(|| cannot_write(&self.folder.fields[number].path))?;
                self.draft = movie.map(|movie| (number, movie));
            } else if let Some(number) = self.chores.pop() {
                self.draft = Some((number, self.studio.begin(&self.folder.fields[number])?));
            }
        }
        Ok(())
    }

    fn finish(&mut self, progress: &dyn Fn()) -> Result<()> {
        if let Some((number, _)) = self.draft.take() {
            self.chores.add(number);
        }
        for (number, reel) in self.folder.fields.iter_mut().enumerate() {
            if let Some((step, shot)) = reel.tail.filter(|(step, _)| reel.shots.range(step..).next().is_none()) {
                reel.shots.insert(step, shot);
                self.chores.add(number);
            }
        }
        self.chores.finish(progress, |number| {
            let reel = &self.folder.fields[number];
            let mut movie = Some(self.studio.begin(reel)?);
            while let Some(unfinished) = movie {
                movie = self.studio.advance(unfinished).with_context(|| cannot_write(&reel.path))?;
                progress();
            }
            Ok(())
        })
    }
}
