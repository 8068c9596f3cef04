//! Why a run ended, judged from what its sidecar saw. An exit code alone never means "done".

use crate::spool::RunEnd;
use decent_model::Ending;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The script's exit code, if it exited before the sidecar killed it.
    pub exit_code: Option<i32>,
    /// The job was asked to save and exit, and something in it heard.
    pub asked_to_stop: bool,
    pub out_of_time: bool,
    /// It was stopped for the planner, and its checkpoint has been taken.
    pub reshaped: bool,
    /// It was a person who wanted that.
    pub vacated: bool,
    /// The engine has ended the job, or cannot go on with it.
    pub trouble: Option<(Ending, String)>,
    /// It lost some of its time to a pause for want of a lease.
    pub was_paused: bool,
    /// The agent said stop.
    pub dismissed: bool,
    /// The batch system is ending the allocation.
    pub interrupted: bool,
    /// Nodes that did not answer at the end.
    pub missing_nodes: u32,
}

impl Facts {
    /// Whether something other than the job and its own sidecar ended it.
    pub fn is_disturbed(&self) -> bool {
        self.dismissed || self.interrupted || self.missing_nodes > 0
    }

    pub fn judge(&self) -> RunEnd {
        let own_exit = self.exit_code.filter(|_| {
            !self.is_disturbed() && !self.asked_to_stop && !self.reshaped && self.trouble.is_none()
        });
        let (ending, message) = match own_exit {
            Some(0) => (Ending::Succeeded, "the job exited with code 0".to_owned()),
            Some(code) => (Ending::Failed, format!("the job exited with code {code}")),
            None if self.dismissed => (Ending::Cancelled, "the attempt was stopped".to_owned()),
            None if self.interrupted => {
                (Ending::Interrupted, "the batch system ended the allocation".to_owned())
            }
            None if self.missing_nodes > 0 => {
                (Ending::NodeFailure, "a node of the job stopped answering".to_owned())
            }
            None if let Some(trouble) = &self.trouble => trouble.clone(),
            None if self.reshaped && self.vacated => (
                Ending::Vacated,
                "the job was stopped at a checkpoint, to be suspended or moved".to_owned(),
            ),
            None if self.reshaped => (
                Ending::Reshaped,
                "the job was stopped at a checkpoint, to be planned again".to_owned(),
            ),
            None if self.out_of_time && self.was_paused => (
                Ending::Paused,
                "the allocation's time ran out after a pause for want of a lease".to_owned(),
            ),
            None if self.out_of_time => {
                (Ending::Walltime, "the job reached its walltime".to_owned())
            }
            None => {
                (Ending::Interrupted, "the job did not stop cleanly for a checkpoint".to_owned())
            }
        };
        RunEnd { ending, exit_code: own_exit, message, all_stopped: self.missing_nodes == 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_code_counts_only_if_nothing_else_ended_the_job() {
        for (code, own) in [(0, Ending::Succeeded), (1, Ending::Failed)] {
            let exited = Facts { exit_code: Some(code), ..Facts::default() };
            let cases = [
                (exited.clone(), own),
                (Facts { was_paused: true, out_of_time: true, ..exited.clone() }, own),
                (
                    Facts { asked_to_stop: true, out_of_time: true, ..exited.clone() },
                    Ending::Walltime,
                ),
                (
                    Facts {
                        asked_to_stop: true,
                        out_of_time: true,
                        was_paused: true,
                        ..exited.clone()
                    },
                    Ending::Paused,
                ),
                (Facts { asked_to_stop: true, ..exited.clone() }, Ending::Interrupted),
                (Facts { reshaped: true, ..exited.clone() }, Ending::Reshaped),
                (Facts { reshaped: true, vacated: true, ..exited.clone() }, Ending::Vacated),
                (
                    Facts {
                        trouble: Some((Ending::EngineFailed, String::new())),
                        ..exited.clone()
                    },
                    Ending::EngineFailed,
                ),
                (Facts { missing_nodes: 1, ..exited.clone() }, Ending::NodeFailure),
                (Facts { interrupted: true, ..exited.clone() }, Ending::Interrupted),
                (Facts { dismissed: true, ..exited.clone() }, Ending::Cancelled),
            ];
            for (facts, ending) in cases {
                let end = facts.judge();
                assert_eq!(
                    (end.ending, end.exit_code),
                    (ending, (ending == own).then_some(code)),
                    "{facts:?}"
                );
            }
        }
    }
}
