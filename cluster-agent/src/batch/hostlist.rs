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
