//! What a script names: the commands that only some clusters have, and the files beside it.

use decent_model::Need;
use decent_syntax::srun::Step;
use std::collections::BTreeSet;

const OF_SLURM: &str = "sbatch salloc scontrol squeue sacct scancel sinfo sbcast sstat sattach";
const OF_PBS: &str = "qsub qstat qdel qalter qsig pbsdsh pbsnodes pbs_tmrsh pbs_attach";
const OF_MPI: &str = "mpirun mpiexec mpiexec.hydra mpirun.openmpi mpirun.mpich orterun";

/// The words of each command, roughly, without comments and messages. A word too many only narrows
/// where the job goes.
fn commands(script: &str) -> Vec<Vec<String>> {
    let script = script.replace("\\\n", " ");
    let uncommented = script.lines().map(|line| {
        let is_comment = |&(at, _): &(usize, _)| {
            let before = &line[..at];
            (before.is_empty() || before.ends_with(char::is_whitespace))
                && ['"', '\''].iter().all(|&quote| before.matches(quote).count() % 2 == 0)
        };
        &line[..line.match_indices('#').find(is_comment).map_or(line.len(), |found| found.0)]
    });
    let parts = uncommented.flat_map(|line| line.split([';', '|', '&', '`', '(', ')']));
    let words = |part: &str| {
        part.split_whitespace().map(|word| word.replace(['"', '\''], "")).collect::<Vec<_>>()
    };
    parts
        .map(words)
        .filter(|words| words.first().is_some_and(|first| first != "echo" && first != "printf"))
        .collect()
}

/// A variable is taken to hold a number.
fn expanded(word: &str) -> String {
    word.split_once('$').map_or(word.into(), |(before, _)| format!("{before}1"))
}

pub fn of(script: &str) -> Vec<Need> {
    let mut needs = BTreeSet::new();
    for words in commands(script) {
        for (at, word) in words.iter().enumerate() {
            let (program, is_module) =
                (word.rsplit(['/', '=']).next().unwrap_or_default(), words[0] == "module");
            let is_among = |list: &str| !is_module && list.split(' ').any(|known| known == program);
            // Only one that is found on PATH can be stood in for.
            let is_plain = || {
                !word.contains('/')
                    && Step::read(
                        &words[at + 1..]
                            .iter()
                            .take(64)
                            .map(|word| expanded(word))
                            .collect::<Vec<_>>(),
                    )
                    .is_ok_and(|step| {
                        !step.program.is_empty() || !words[words.len() - 1].ends_with('$')
                    })
            };
            needs.extend(match program {
                "srun" if is_plain() => Some(Need::Srun),
                _ if program == "srun" || is_among(OF_SLURM) => Some(Need::Slurm),
                _ if is_among(OF_PBS) => Some(Need::Pbs),
                _ => is_among(OF_MPI).then_some(Need::Mpirun),
            });
        }
    }
    // A script that names both has a branch for each.
    if needs.contains(&Need::Slurm) && needs.contains(&Need::Pbs) {
        needs.retain(|need| ![Need::Slurm, Need::Pbs].contains(need));
    }
    needs.into_iter().collect()
}

/// The words that could be relative paths which the script reads.
pub fn paths(script: &str) -> BTreeSet<String> {
    let read = |words: Vec<String>| {
        let before_output = words.into_iter().take_while(|word| !word.contains('>'));
        before_output.map(|word| {
            word.rsplit(['=', '<']).next().unwrap_or_default().trim_start_matches("./").to_owned()
        })
    };
    let words = commands(script).into_iter().flat_map(read);
    words.filter(|word| decent_model::validate::is_inside(word.as_bytes())).collect()
}
