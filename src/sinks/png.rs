//! `--sink png:DIR`: a picture of each frame, and for each field its latest picture and a plot of its history.

use super::chores::Chores;
use super::folder::{Folder, is_step_file, make_folder, replace, step_file};
use super::picture::{History, Painter, Picture, View, Viewer};
use super::{Setup, Sink};
use crate::event::{Event, Wants};
use anyhow::Result;
use std::path::PathBuf;

/// A 512³ volume is shown cell for cell.
const SIDE: u64 = 512;

struct PngSink {
    folder: Folder<Album>,
    viewer: Viewer,
    painter: Painter,
    chores: Chores,
}

/// One field's pictures.
struct Album {
    path: PathBuf,
    latest: u64,
    history: History,
}

pub fn open(setup: &Setup) -> Result<Box<dyn Sink>> {
    Ok(Box::new(PngSink {
        folder: Folder::open(setup)?,
        viewer: Viewer::new(setup.options, SIDE),
        painter: Painter::new(setup.options.colormap),
        chores: Chores::default(),
    }))
}

/// The file's bytes. The heading and the scale are in them as text too, for scripts and screen readers.
fn encode(painter: &mut Painter, view: &View) -> Result<Vec<u8>> {
    let Picture { canvas, palette } = painter.draw(view, &view.scale, view.size());
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, canvas.width as u32, canvas.height as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(palette);
    encoder.set_compression(png::Compression::Fastest);
    let texts = [
        ("Title", view.heading.title.clone()),
        ("Description", view.heading.facts.clone()),
        ("Warning", view.heading.warnings.join(", ")),
        ("Range", format!("{:e}:{:e}", view.scale.low, view.scale.high)),
    ];
    for (key, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
        encoder.add_itxt_chunk(key.into(), text)?;
    }
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&canvas.pixels)?;
    writer.finish()?;
    Ok(bytes)
}

impl Album {
    fn start(path: PathBuf) -> Result<Album> {
        make_folder(&path, |name| is_step_file(name, &["png"]))?;
        Ok(Album { path, latest: 0, history: History::default() })
    }

    fn plot_history(&self, painter: &mut Painter, viewer: &Viewer) -> Result<()> {
        replace(&self.path.join("history.png"), &encode(painter, &self.history.view(viewer.options.log))?)
    }
}

impl Sink for PngSink {
    fn wants(&self) -> Wants {
        self.viewer.options.to_draw()
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        let Event::Frame { frame, skipped } = event else { return Ok(()) };
        let number = self.folder.number(&frame.field.name, Album::start)?;
        let album = &mut self.folder.fields[number];
        album.history.add(frame, *skipped);
        self.chores.add(number);
        let bytes = encode(&mut self.painter, &self.viewer.view(frame, *skipped))?;
        replace(&album.path.join(step_file(frame.step, "png")), &bytes)?;
        if frame.step >= album.latest {
            album.latest = frame.step;
            replace(&album.path.join("latest.png"), &bytes)?;
        }
        self.idle()
    }

    fn idle(&mut self) -> Result<()> {
        while let Some(number) = self.chores.due() {
            self.folder.fields[number].plot_history(&mut self.painter, &self.viewer)?;
        }
        Ok(())
    }

    fn finish(&mut self, progress: &dyn Fn()) -> Result<()> {
        self.chores.finish(progress, |number| self.folder.fields[number].plot_history(&mut self.painter, &self.viewer))
    }
}
