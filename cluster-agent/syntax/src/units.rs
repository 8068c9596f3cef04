//! Times in seconds and sizes in bytes. The two systems read the same text differently: to Slurm a
//! bare number is minutes or mebibytes, and to PBS it is seconds or bytes.

const DAY: u64 = 86_400;

fn whole(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn sum(fields: &[&str], units: &[u64]) -> Option<u64> {
    let add =
        |sum: u64, (field, unit): (&&str, &u64)| sum.checked_add(whole(field)?.checked_mul(*unit)?);
    fields.iter().zip(units).try_fold(0, add).filter(|_| fields.len() <= units.len())
}

/// `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
pub fn slurm_time(text: &str) -> Option<u64> {
    let (days, clock) =
        text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let fields: Vec<&str> = clock.split(':').collect();
    let units: &[u64] = if days.is_none() && fields.len() < 3 { &[60, 1] } else { &[3600, 60, 1] };
    sum(&[days.unwrap_or("0")], &[DAY])?.checked_add(sum(&fields, units)?)
}

/// `[[[D:]H:]M:]S[.fraction]`. The fraction is rounded.
pub fn pbs_time(text: &str) -> Option<u64> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let up = whole(fraction).map(|_| u64::from(fraction.as_bytes()[0] >= b'5'))?;
    sum(&clock.rsplit(':').collect::<Vec<_>>(), &[1, 60, 3600, DAY])?.checked_add(up)
}

/// A whole number, and the letters after it in lower case.
fn with_suffix(text: &str) -> Option<(u64, String)> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    Some((whole(digits)?, text[digits.len()..].to_ascii_lowercase()))
}

fn multiple(prefix: &str) -> Option<u64> {
    ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == prefix).map(|at| 1 << (10 * at))
}

/// Such as `500`, `6G` or `6gb`.
pub fn slurm_size(text: &str) -> Option<u64> {
    let (number, suffix) = with_suffix(text)?;
    let prefix = suffix.strip_suffix('b').filter(|prefix| !prefix.is_empty()).unwrap_or(&suffix);
    number.checked_mul(multiple(if prefix.is_empty() { "m" } else { prefix })?)
}

/// Such as `4gb`, `4G`, or `512mw` in words of 8 bytes.
pub fn pbs_size(text: &str) -> Option<u64> {
    let (number, suffix) = with_suffix(text)?;
    let (prefix, unit) = match suffix.strip_suffix('w') {
        Some(prefix) => (prefix, 8),
        None => (suffix.strip_suffix('b').unwrap_or(&suffix), 1),
    };
    number.checked_mul(multiple(prefix)? * unit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn every_form_of_a_time_has_its_manuals_meaning() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let [d, h, m, s] = [400, 100, 100, 100].map(|most| random.random_range(0..most));
            let (hours, minutes) = (d * DAY + h * 3600, m * 60);
            let slurm = [
                (format!("{m}"), minutes),
                (format!("{m}:{s:02}"), minutes + s),
                (format!("{h}:{m:02}:{s:02}"), h * 3600 + minutes + s),
                (format!("{d}-{h}"), hours),
                (format!("{d}-{h:02}:{m}"), hours + minutes),
                (format!("{d}-{h}:{m}:{s}"), hours + minutes + s),
            ];
            slurm
                .iter()
                .for_each(|(text, time)| assert_eq!(slurm_time(text), Some(*time), "{text}"));
            let pbs = [
                (format!("{s}"), s),
                (format!("{m}:{s:02}.5"), minutes + s + 1),
                (format!("{h}:{m:02}:{s:02}.499"), h * 3600 + minutes + s),
                (format!("{d}:{h}:{m}:{s}"), hours + minutes + s),
            ];
            pbs.iter().for_each(|(text, time)| assert_eq!(pbs_time(text), Some(*time), "{text}"));
        }
        for bad in
            ["", ":", "1:", "1h", "-1", "+1", "1-", "1:2:3:4:5", "1-2-3", "99999999999999999999"]
        {
            assert_eq!((slurm_time(bad), pbs_time(bad)), (None, None), "{bad:?}");
        }
    }

    #[test]
    fn sizes_are_powers_of_1024_in_any_letter_case() {
        let mut random = StdRng::seed_from_u64(2);
        for _ in 0..2000 {
            let (number, power) = (random.random_range(0..5000_u64), random.random_range(1..=4));
            let letter = ["kK", "mM", "gG", "tT"][power - 1].as_bytes()[random.random_range(0..2)];
            let text =
                format!("{number}{}{}", letter as char, ["", "b", "B"][random.random_range(0..3)]);
            let bytes = Some(number << (10 * power));
            assert_eq!((slurm_size(&text), pbs_size(&text)), (bytes, bytes), "{text}");
        }
        assert_eq!(
            [slurm_size("5"), pbs_size("5"), pbs_size("2kw")],
            [5 << 20, 5, 16 << 10].map(Some)
        );
        for bad in ["", "G", "1.5G", "1 G", "1x", "-1G", "1GiB", "99999999999999T"] {
            assert_eq!((slurm_size(bad), pbs_size(bad)), (None, None), "{bad:?}");
        }
    }

    #[test]
    fn no_text_makes_a_reader_panic() {
        let (mut random, letters) =
            (StdRng::seed_from_u64(3), Vec::from_iter("0199::--..,[]kwbé ".chars()));
        for _ in 0..20_000 {
            let length = random.random_range(0..9);
            let text: String =
                (0..length).map(|_| letters[random.random_range(0..letters.len())]).collect();
            let read = [slurm_time, pbs_time, slurm_size, pbs_size].map(|read| read(&text));
            assert!(
                read.iter().all(Option::is_none) || text.starts_with(['0', '1', '9']),
                "{text:?}"
            );
            assert!(crate::hostlist::expand(&text).iter().all(|host| !host.is_empty()), "{text:?}");
        }
    }
}
