//! Which job and rank a process is, from what MPI or Slurm put in its environment.

use std::{env, fs};

/// The variables that hold the rank, the number of ranks, and the number of ranks on this machine.
type Launcher = [&'static str; 3];

const SLURM: Launcher = ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"];
/// `mpirun` may itself start its daemons with `srun`, so its variables come first.
const LAUNCHERS: [Launcher; 5] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"],
    SLURM,
    ["PMIX_RANK", "PMIX_SIZE", "PMIX_LOCAL_SIZE"],
];

/// A process's place in a parallel job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub rank: u32,
    pub size: Option<u32>,
    /// How many of the ranks run on this machine.
    pub local_size: Option<u32>,
    launcher: Launcher,
}

/// The entry for one machine in a list of Slurm's, such as `4(x2),3`.
fn entry_of(list: &str, mut node: u32) -> Option<u32> {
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
        Rank::read(&|name| env::var(name).ok())
    }

    fn read(variable: &dyn Fn(&str) -> Option<String>) -> Option<Rank> {
        let number = |name| variable(name)?.parse().ok();
        let by = |launcher @ [rank, size, local_size]: Launcher| {
            let (rank, size) = (number(rank)?, number(size));
            let node = if launcher == SLURM { number("SLURM_NODEID") } else { Some(0) };
            let local_size = variable(local_size).zip(node).and_then(|(list, node)| entry_of(&list, node));
            // A batch script has SLURM_PROCID too, but is no step of `srun`.
            (launcher != SLURM || size.is_some()).then_some(Rank { rank, size, local_size, launcher })
        };
        // An interactive shell is a job of one rank, whose variables a real job started there inherits.
        let is_alone = |rank: &Rank| rank.size == Some(1);
        let rank = LAUNCHERS.into_iter().filter_map(by).min_by_key(|rank| (rank.size.is_none(), is_alone(rank)))?;
        // `srun --mpi=pmi2` sets PMI's variables too, but tells of the machines only in its own.
        let is_same = |slurm: &Rank| rank.local_size.is_none() && (slurm.rank, slurm.size) == (rank.rank, rank.size);
        by(SLURM).filter(is_same).or(Some(rank))
    }

    /// Whether some ranks may run on other machines.
    pub fn is_spread(&self) -> bool {
        self.size.is_none() || self.size != self.local_size
    }

    /// A name that all ranks of the job on this machine share: Slurm's numbers for the step, or else the process id
    /// of the nearest ancestor that is not this rank.
    pub fn job(&self) -> String {
        if let (SLURM, Ok(job), Ok(step)) = (self.launcher, env::var("SLURM_JOB_ID"), env::var("SLURM_STEP_ID")) {
            return format!("slurm-{job}.{step}");
        }
        let own: Vec<String> =
            self.launcher[..2].iter().filter_map(|name| Some(format!("{name}={}", env::var(name).ok()?))).collect();
        let is_this_rank = |all: Vec<u8>| own.iter().all(|own| all.split(|&b| b == 0).any(|e| e == own.as_bytes()));
        let mut pid = std::os::unix::process::parent_id();
        while fs::read(format!("/proc/{pid}/environ")).is_ok_and(is_this_rank)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(environment: &str) -> Option<(u32, Option<u32>, Option<u32>)> {
        let variable = |name: &str| {
            environment.split(' ').find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
        };
        Rank::read(&variable).map(|rank| (rank.rank, rank.size, rank.local_size))
    }

    #[test]
    fn the_innermost_launcher_tells_the_rank() {
        let srun = "SLURM_PROCID=9 SLURM_NODEID=2 SLURM_STEP_NUM_TASKS=11 SLURM_STEP_TASKS_PER_NODE=4(x2),3";
        for others in ["", "PMI_RANK=9 PMI_SIZE=11", "PMIX_RANK=9", "PMI_RANK=0 PMI_SIZE=1"] {
            assert_eq!(read(&format!("{srun} {others}")), Some((9, Some(11), Some(3))), "{others}");
        }
        assert_eq!(read(&format!("{srun} PMI_RANK=5 PMI_SIZE=44 MPI_LOCALNRANKS=4")), Some((5, Some(44), Some(4))));
        assert_eq!(read("SLURM_PROCID=0 SLURM_NODEID=0 SLURM_NTASKS=8"), None);
        assert_eq!(read("PMIX_RANK=3"), Some((3, None, None)));
    }

    #[test]
    fn a_list_of_slurms_has_an_entry_for_each_machine() {
        assert_eq!([0, 1, 2, 3, 4].map(|node| entry_of("2(x3),1", node)), [Some(2), Some(2), Some(2), Some(1), None]);
        assert_eq!(entry_of("two", 0), None);
    }
}
