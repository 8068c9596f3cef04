//! Slurm's short form for lists of nodes, such as `gpu7,r[1-2]n[08-10,12]`.

/// More names than any cluster has.
const MAX_HOSTS: usize = 1 << 20;

/// What cannot be read is left out.
pub fn expand(list: &str) -> Vec<String> {
    let mut inside = false;
    let items = list.split(|c| {
        inside = c == '[' || inside && c != ']';
        c == ',' && !inside
    });
    items.filter(|item| !item.is_empty()).flat_map(names).take(MAX_HOSTS).collect()
}

fn names(item: &str) -> Vec<String> {
    let bracket = item.split_once('[').and_then(|(head, rest)| Some((head, rest.split_once(']')?)));
    let Some((head, (ranges, tail))) = bracket else { return vec![item.to_owned()] };
    let tails = names(tail);
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        Some((first.parse::<u64>().ok()?..=last.parse().ok()?).map(move |n| format!("{n:0width$}")))
    };
    let numbers = ranges.split(',').filter_map(range).flatten();
    let all =
        numbers.flat_map(|number| tails.iter().map(move |tail| format!("{head}{number}{tail}")));
    all.take(MAX_HOSTS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn any_list_of_ranges_gives_back_its_hosts() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let (mut hosts, mut items) = (Vec::new(), Vec::new());
            for stem in &["n", "gpu-", "r1c"][..random.random_range(1..=3)] {
                let (width, mut ranges) = (random.random_range(1..4), Vec::new());
                for _ in 0..random.random_range(1..4) {
                    let first = random.random_range(0..120);
                    let last = first + random.random_range(0..4);
                    hosts.extend((first..=last).map(|n| format!("{stem}{n:0width$}.ib")));
                    let end = if last > first { format!("-{last:0width$}") } else { String::new() };
                    ranges.push(format!("{first:0width$}{end}"));
                }
                items.push(format!("{stem}[{}].ib", ranges.join(",")));
            }
            assert_eq!(expand(&items.join(",")), hosts);
        }
    }

    #[test]
    fn ranges_keep_their_zeros_and_multiply() {
        assert_eq!(
            expand("gpu7,r[1-2]n[09-10,12]").join(" "),
            "gpu7 r1n09 r1n10 r1n12 r2n09 r2n10 r2n12"
        );
        assert_eq!(expand("a[9-11]").join(" "), "a9 a10 a11");
        assert_eq!(expand("").len() + expand("a[x-3]").len(), 0);
    }
}
