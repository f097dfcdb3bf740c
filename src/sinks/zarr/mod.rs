//! `--sink zarr:DIR`: a Zarr 3 store with a group for each field, laid out for xarray.

mod array;
mod layout;
mod series;

use super::chores::Chores;
use super::folder::{Folder, replace};
use super::{Setup, Sink, SinkOptions};
use crate::event::{Event, Wants};
use crate::say;
use anyhow::Result;
use layout::Layout;
use series::Series;
use std::collections::HashMap;
use zarrs::metadata::v3::GroupMetadataV3;

struct ZarrSink {
    folder: Folder<Series>,
    options: SinkOptions,
    chores: Chores,
    /// The newest series of each field and layout: one array cannot hold frames of any type and shape.
    newest: HashMap<String, HashMap<Layout, usize>>,
    has_warned: bool,
}

pub fn open(setup: &Setup) -> Result<Box<dyn Sink>> {
    let folder = Folder::open(setup)?;
    replace(&folder.path.join("zarr.json"), &serde_json::to_vec(&GroupMetadataV3::default())?)?;
    let (options, chores) = (setup.options.clone(), Chores::default());
    Ok(Box::new(ZarrSink { folder, options, chores, newest: HashMap::new(), has_warned: false }))
}

impl Sink for ZarrSink {
    fn wants(&self) -> Wants {
        self.options.to_store()
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        let Event::Frame { frame, .. } = event else { return Ok(()) };
        let (field, all) = (&frame.field.name, &mut self.folder.fields);
        let (layout, layouts) = (Layout::of(frame), self.newest.entry(field.clone()).or_default());
        let number = match layouts.get(&layout) {
            Some(&number) if all[number].has_room_for(frame) => number,
            _ => {
                let path = self.folder.path.join(self.folder.names.claim(field));
                if !layouts.is_empty() && !std::mem::replace(&mut self.has_warned, true) {
                    say!("{field} has changed in shape, type or grid, so it goes on in {}", path.display());
                }
                all.push(Series::start(path, frame, &self.options)?);
                layouts.insert(layout, all.len() - 1);
                all.len() - 1
            }
        };
        all[number].add(frame)?;
        self.chores.add(number);
        self.idle()
    }

    fn idle(&mut self) -> Result<()> {
        while let Some(number) = self.chores.due() {
            self.folder.fields[number].publish()?;
        }
        Ok(())
    }

    fn finish(&mut self, progress: &dyn Fn()) -> Result<()> {
        self.chores.finish(progress, |number| self.folder.fields[number].publish())
    }
}
