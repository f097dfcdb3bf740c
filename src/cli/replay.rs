//! `h5shim replay`.

#[derive(clap::Args)]
pub struct Replay {}

impl Replay {
    pub fn run(self) -> anyhow::Result<i32> {
        anyhow::bail!("replay is not built yet")
    }
}
