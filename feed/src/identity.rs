//! Which job and rank a process is, from what MPI or Slurm put in its environment.

use std::{env, fs};

/// The variables that hold the rank, the number of ranks, and the number of ranks on this machine.
const LAUNCHERS: [[&str; 3]; 5] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"],
    ["PMIX_RANK", "PMIX_SIZE", "PMIX_LOCAL_SIZE"],
];

/// A process's place in a parallel job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub rank: u32,
    pub size: Option<u32>,
    /// How many of the ranks run on this machine.
    pub local_size: Option<u32>,
    variable: &'static str,
}

fn number(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}

/// Slurm gives a list with a number for each machine, such as `4(x2),3`.
fn local(variable: &str) -> Option<u32> {
    let (list, mut node) =
        (env::var(variable).ok()?, number("SLURM_NODEID").filter(|_| variable.starts_with("SLURM")).unwrap_or(0));
    for item in list.split(',') {
        let (ranks, times) = item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
        match node.checked_sub(times.parse().ok()?) {
            Some(later) => node = later,
            None => return ranks.parse().ok(),
        }
    }
    None
}

impl Rank {
    /// This process's rank, if a launcher started it.
    pub fn here() -> Option<Rank> {
        LAUNCHERS.iter().find_map(|&[variable, size, local_size]| {
            let rank = Rank { rank: number(variable)?, size: number(size), local_size: local(local_size), variable };
            // A batch script has SLURM_PROCID too, but is no step of `srun`.
            (variable != "SLURM_PROCID" || rank.size.is_some()).then_some(rank)
        })
    }

    /// Whether some ranks may run on other machines.
    pub fn is_spread(&self) -> bool {
        self.size.is_none() || self.size != self.local_size
    }

    /// A name that all ranks of the job on this machine share: that of the nearest ancestor without a rank.
    pub fn job(&self) -> String {
        let entry = format!("{}={}", self.variable, self.rank);
        let mut pid = std::os::unix::process::parent_id();
        while fs::read(format!("/proc/{pid}/environ"))
            .is_ok_and(|all| all.split(|&b| b == 0).any(|e| e == entry.as_bytes()))
            && let Some(parent) = parent_of(pid)
        {
            pid = parent;
        }
        format!("ranks-{pid}")
    }
}

/// The parent of a process.
pub fn parent_of(pid: u32) -> Option<u32> {
    let stat = crate::text(&fs::read(format!("/proc/{pid}/stat")).ok()?);
    stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

/// The name of the feed that this process writes to or reads from.
pub fn feed() -> String {
    env::var("H5SHIM_FEED").ok().filter(|name| !name.is_empty()).unwrap_or_else(|| "default".into())
}
