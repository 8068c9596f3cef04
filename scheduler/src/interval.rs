//! How often to checkpoint, when the job does not say.

use std::time::Duration;

/// Assumed mean times between failures: of one node, and of a whole cluster.
const NODE_LIFE: f64 = 365.0 * 86_400.0;
const CLUSTER_LIFE: f64 = 30.0 * 86_400.0;
const SHORTEST: Duration = Duration::from_secs(600);

/// Young's interval, √(2 × cost × mean time between failures). Before the first checkpoint has
/// shown its cost, that is the shortest allowed.
pub fn between_checkpoints(cost: Option<Duration>, nodes: u32) -> Duration {
    let life = 1.0 / (f64::from(nodes) / NODE_LIFE + 1.0 / CLUSTER_LIFE);
    let young = (2.0 * cost.unwrap_or_default().as_secs_f64() * life).sqrt();
    Duration::from_secs_f64(young).max(SHORTEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_jobs_and_cheap_checkpoints_are_saved_more_often() {
        let minutes = |cost, nodes| {
            between_checkpoints(Some(Duration::from_secs(cost)), nodes).as_secs() / 60
        };
        assert_eq!(
            [minutes(60, 4), minutes(60, 1000), minutes(1, 4), minutes(0, 4)],
            [254, 32, 32, 10]
        );
    }
}
