//! `h5shim ls`: the feeds that have a hub, and those whose jobs are waiting for one.

use crate::engine::Status;
use crate::hub::{Client, list_feeds};
use crate::launch::{Preloaded, preloaded_processes};
use anyhow::Result;
use h5shim_feed::printable;
use std::collections::BTreeMap;

pub fn run() -> Result<i32> {
    let mut feeds: BTreeMap<String, (&str, Status)> = BTreeMap::new();
    for Preloaded { feed, command, .. } in preloaded_processes() {
        feeds.entry(feed).or_insert(("none", Status { command, ..Status::default() })).1.writers += 1;
    }
    for feed in list_feeds()? {
        match Client::join(&feed).and_then(|client| client.map(|client| client.status()).transpose()) {
            Ok(Some(status)) => drop(feeds.insert(feed, ("running", status))),
            Ok(None) => {}
            Err(_) => feeds.entry(feed).or_default().0 = "stalled",
        }
    }
    if feeds.is_empty() {
        crate::say!("you have no feeds on this machine");
        return Ok(0);
    }
    let width = feeds.keys().map(|feed| feed.chars().count()).max().unwrap_or(0).max(4);
    let mut table = format!("{:width$}  HUB      WRITERS  FIELDS  FRAMES  COMMAND\n", "FEED");
    for (feed, (hub, Status { writers, fields, frames, command })) in feeds {
        let command: String = printable(command.join(" ").trim_end()).chars().take(80).collect();
        table += &format!("{:width$}  {hub:7}  {writers:7}  {fields:6}  {frames:6}  {command}\n", printable(&feed));
    }
    super::print(table.as_bytes())
}
