//! For the tests: hosts a hub until stdin closes, and saves each block and frame with its values.
//!
//! `events.jsonl` describes them in order, and `values` holds their bytes end to end.

use anyhow::Result;
use clap::Parser;
use h5shim::dispatch::Next;
use h5shim::engine::EngineOptions;
use h5shim::event::{Event, Wants};
use h5shim::hub::{Feed, HubOptions};
use serde_json::json;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Parser)]
struct Arguments {
    feed: String,
    folder: PathBuf,
    #[arg(long)]
    divert: Vec<h5shim::feed::filter::Pattern>,
    #[command(flatten)]
    engine: EngineOptions,
}

fn main() -> Result<()> {
    let Arguments { feed, folder, divert, engine } = Arguments::parse();
    let mut feed = Feed::open(&feed, &HubOptions { engine, divert, ..HubOptions::default() })?;
    let subscription = feed.subscribe("the tap", Wants { blocks: true, downsampled: true, ..Wants::default() })?;
    let saving = std::thread::spawn(move || {
        let create = |name| File::create(folder.join(name)).map(BufWriter::new);
        let (mut events, mut values) = (create("events.jsonl")?, create("values")?);
        loop {
            let event = match subscription.next(Duration::from_secs(1)) {
                Next::Event(event) => event,
                Next::Timeout => continue,
                Next::End => return anyhow::Ok((events.flush()?, values.flush()?)),
            };
            let described = match &event {
                Event::Block(block) => json!({"block": block, "dtype": block.block.dtype.name()}),
                Event::Frame { frame, .. } => {
                    let missing: Vec<_> = frame.written.iter().flat_map(|written| written.runs(false)).collect();
                    let (dtype, reading) = (frame.dtype.name(), frame.reading.to_string());
                    json!({"frame": frame, "dtype": dtype, "missing": missing, "labels": frame.labels(), "reading": reading})
                }
                _ => continue,
            };
            let data = event.data().map_or(&[][..], |data| data);
            writeln!(events, "{}", json!([described, data.len()]))?;
            values.write_all(data)?;
        }
    });
    println!("ready");
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    if let Feed::Host(hub) = &mut feed {
        hub.stop()?.lines().iter().for_each(|line| println!("{line}"));
    }
    saving.join().expect("saving does not panic").map(drop)
}
