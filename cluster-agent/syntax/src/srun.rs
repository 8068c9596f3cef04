//! Reading the options of `srun`, and laying its tasks out as it would.

/// These only tune what runs, and mean nothing without Slurm's own launch.
const HARMLESS: [&str; 15] = [
    "-u",
    "--unbuffered",
    "-K",
    "--kill-on-bad-exit",
    "--exclusive",
    "--exact",
    "--overlap",
    "-s",
    "--oversubscribe",
    "-O",
    "--overcommit",
    "-Q",
    "--quiet",
    "-v",
    "--verbose",
];
const HARMLESS_WITH_VALUE: [&str; 16] = [
    "-c",
    "--cpus-per-task",
    "--cpu-bind",
    "--cpu_bind",
    "--mem-bind",
    "--hint",
    "--threads-per-core",
    "-J",
    "--job-name",
    "--mem",
    "--mem-per-cpu",
    "-W",
    "--wait",
    "-m",
    "--distribution",
    "--gres",
];

#[derive(Debug, Default, PartialEq)]
pub struct Step {
    tasks: Option<u32>,
    nodes: Option<u32>,
    per_node: Option<u32>,
    /// By the names that the job knows.
    pub hosts: Vec<String>,
    pub dir: Option<String>,
    pub without_mpi: bool,
    pub program: Vec<String>,
}

impl Step {
    /// An error is the option that cannot be honoured.
    pub fn read(words: &[String]) -> Result<Self, String> {
        let (mut step, mut words) = (Self::default(), words.iter().peekable());
        while let Some(word) = words.next_if(|word| word.starts_with('-')) {
            let (name, joined) = match word.split_once('=') {
                _ if word == "--" => break,
                Some((name, value)) if word.starts_with("--") => (name, Some(value)),
                _ if word.starts_with("--") || word.len() <= 2 => (word.as_str(), None),
                _ => {
                    word.split_at_checked(2).map(|(name, value)| (name, Some(value))).ok_or(word)?
                }
            };
            let mut value = || joined.or_else(|| words.next().map(String::as_str)).ok_or(name);
            let mut count =
                || value()?.parse().ok().filter(|&count| count > 0).ok_or(word.as_str());
            match name {
                "-n" | "--ntasks" => step.tasks = Some(count()?),
                "-N" | "--nodes" => step.nodes = Some(count()?),
                "--ntasks-per-node" => step.per_node = Some(count()?),
                "-w" | "--nodelist" => step.hosts = crate::hostlist::expand(value()?),
                "-D" | "--chdir" => step.dir = Some(value()?.into()),
                "--mpi" => step.without_mpi = value()? == "none",
                "--export" if value()?.eq_ignore_ascii_case("all") => {}
                _ if HARMLESS_WITH_VALUE.contains(&name) => drop(value()?),
                _ if HARMLESS.contains(&name) => {}
                _ => return Err(word.clone()),
            }
        }
        step.program = words.cloned().collect();
        if step.program.iter().any(|word| word == ":") {
            return Err(":".into());
        }
        Ok(step)
    }

    /// The tasks on each of the job's first nodes, which have these slots.
    pub fn lay_out(&self, slots: &[u32]) -> Vec<u32> {
        let slots =
            &slots[..slots.len().min(self.nodes.map_or(usize::MAX, |nodes| nodes as usize))];
        let slots: Vec<u32> = slots.iter().map(|&slots| self.per_node.unwrap_or(slots)).collect();
        let mut left = self.tasks.unwrap_or(slots.iter().sum());
        let mut tasks = vec![0; slots.len()];
        // Each node gets one before any gets another, and past its slots only when all are full.
        while left > 0 && !slots.is_empty() {
            let all_full = tasks.iter().zip(&slots).all(|(tasks, slots)| tasks >= slots);
            for (tasks, _) in tasks
                .iter_mut()
                .zip(&slots)
                .filter(|(tasks, slots)| all_full || **tasks < **slots)
                .take(left as usize)
            {
                (*tasks, left) = (*tasks + 1, left - 1);
            }
        }
        tasks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Step, String> {
        Step::read(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn tasks_are_spread_as_slurm_spreads_them() {
        let cases: [(&str, &[u32]); 5] = [
            ("--mpi=pmix -c 2 -K1 lmp -n 9", &[4, 4, 2]),
            ("-n4 lmp", &[2, 1, 1]),
            ("-N 2 --ntasks=3 lmp", &[2, 1]),
            ("--ntasks-per-node 1 --export=ALL -- lmp", &[1, 1, 1]),
            ("-n 12 lmp", &[5, 5, 2]),
        ];
        for (line, tasks) in cases {
            let step = read(line).unwrap();
            assert_eq!(
                (&step.lay_out(&[4, 4, 2])[..], &*step.program[0]),
                (tasks, "lmp"),
                "{line}"
            );
        }
    }

    #[test]
    fn an_option_that_would_change_the_result_is_refused_by_name() {
        for option in ["--multi-prog", "--output=x", "-l", "--export=NONE", "-N1-2", "-é"] {
            assert_eq!(read(&format!("-n 2 {option} lmp")), Err(option.into()));
        }
    }
}
