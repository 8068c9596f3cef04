//! Why one size or cluster lost to another, in words.

use decent_model::Span;

/// What is expected of one size on one cluster, in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    pub delivery: f64,
    /// It is 0 only if the job can start at once, and infinite if too few nodes are working.
    pub wait: f64,
    pub run: f64,
    pub weight: f64,
    /// All of these, with the price of the nodes. The least wins.
    pub cost: f64,
}

impl Forecast {
    fn finish(&self) -> f64 {
        self.delivery + self.wait + self.run
    }

    /// The rest of a sentence about this one.
    pub fn lost_to(&self, winner: &Self) -> String {
        let later = self.finish() - winner.finish();
        if self.wait.is_infinite() {
            "has too few working nodes".into()
        } else if later >= 1.0 {
            let causes = [
                (self.run - winner.run, "run longer"),
                (self.wait - winner.wait, "wait for nodes"),
                (self.delivery - winner.delivery, "wait for its files"),
            ];
            let cause = causes.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map_or("", |it| it.1);
            format!("would {cause}, and finish about {} later", roughly(later))
        } else if self.cost <= winner.cost {
            "would do no better".into()
        } else if self.weight < winner.weight {
            "has less weight".into()
        } else if self.wait > winner.wait {
            "would have to queue, for a time that is hard to foretell".into()
        } else {
            "would take nodes that other jobs need more".into()
        }
    }
}

/// A duration to about two figures.
pub fn roughly(seconds: f64) -> String {
    let step = [(36_000.0, 3600.0), (600.0, 60.0)].into_iter().find(|step| seconds >= step.0);
    let step = step.map_or(1.0, |step| step.1);
    match ((seconds / step).round() * step) as u64 {
        0 => "0s".into(),
        seconds => Span::secs(seconds).to_string(),
    }
}

pub fn nodes(count: u32) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_name_the_main_cause() {
        let winner = Forecast { delivery: 0.0, wait: 0.0, run: 3600.0, weight: 2.0, cost: 4000.0 };
        let dear = Forecast { cost: 9000.0, ..winner };
        let cases = [
            (
                Forecast { run: 7230.0, wait: 9.0, ..dear },
                "would run longer, and finish about 1h1m later",
            ),
            (
                Forecast { run: 0.0, wait: 90_000.0, ..dear },
                "would wait for nodes, and finish about 24h later",
            ),
            (
                Forecast { delivery: 5.0, ..dear },
                "would wait for its files, and finish about 5s later",
            ),
            (Forecast { wait: f64::INFINITY, ..dear }, "has too few working nodes"),
            (Forecast { run: 60.0, weight: 1.0, ..dear }, "has less weight"),
            (Forecast { run: 60.0, ..dear }, "would take nodes that other jobs need more"),
            (winner, "would do no better"),
        ];
        for (loser, words) in cases {
            assert_eq!(loser.lost_to(&winner), words);
        }
    }
}
