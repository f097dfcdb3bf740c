//! `h5shim report`.

#[derive(clap::Args)]
pub struct Report {}

impl Report {
    pub fn run(self) -> anyhow::Result<i32> {
        anyhow::bail!("report is not built yet")
    }
}
