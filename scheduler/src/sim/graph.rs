//! Who neighbours whom, and how long a job takes to get there.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Graph {
    Ring,
    /// As square as possible, filled row by row.
    Torus,
    Full,
}

impl Graph {
    /// In rising order, without the site itself.
    pub fn neighbours(self, site: usize, sites: usize) -> Vec<usize> {
        let mut found: Vec<usize> = match self {
            Self::Full => (0..sites).collect(),
            Self::Ring => vec![(site + 1) % sites, (site + sites - 1) % sites],
            Self::Torus => {
                let rows =
                    (1..=sites.isqrt()).rfind(|&rows| sites.is_multiple_of(rows)).unwrap_or(1);
                let columns = sites / rows;
                let (row, column) = (site / columns, site % columns);
                let steps = [(0, 1), (0, columns - 1), (1, 0), (rows - 1, 0)];
                let to = |(down, right)| (row + down) % rows * columns + (column + right) % columns;
                steps.map(to).into()
            }
        };
        found.sort_unstable();
        found.dedup();
        found.retain(|&other| other != site);
        found
    }
}

/// In seconds. The job's number stands for the size of its files, and the pair for their link.
pub fn transfer(job: u64, from: usize, to: usize) -> u64 {
    if from == to {
        return 0;
    }
    let link = ((from * to + from + to) % 7) as u64;
    ((5 + 53 * (job % 26) % 26) * (2 + link)).div_ceil(2)
}
