//! Durations, sizes and instants, written as Kubernetes users write them.

use crate::{ParseError, as_string};
use std::{fmt, str::FromStr, time::Duration};

/// A duration in whole seconds, such as `90s`, `1h30m`, `1.5h` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub Duration);

as_string!(Span,
    "maxLength": 32,
    "x-kubernetes-validations": [{
        "rule": "self.matches('^(([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|[0-9]{1,5}[.][0-9]{1,3}[hm])$') && self.matches('[1-9]')",
        "message": "must be a duration above zero, such as 90s, 1h30m, 1.5h or 7d",
    }]
);

impl Span {
    pub const fn secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse::<jiff::Span>()
            .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()))
            .ok()
            .filter(|duration| duration.is_positive() && duration.as_hours() < 1_000_000)
            .map(|duration| Self::secs(duration.as_secs_f64().ceil() as u64))
            .ok_or_else(|| ParseError::new(text, "a duration above zero, such as 90s, 1h30m or 7d"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs().max(1);
        let (days, hours) = match seconds / 3600 {
            hours @ ..10_000 => (0, hours),
            hours => (hours / 24, hours % 24),
        };
        let parts = [(days, 'd'), (hours, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
        parts.iter().filter(|(n, _)| *n > 0).try_for_each(|(n, unit)| write!(out, "{n}{unit}"))
    }
}

/// An amount of memory, such as `500Mi`, `1.5Gi` or `4G`, kept in whole mebibytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mebibytes(pub u64);

as_string!(Mebibytes,
    "maxLength": 16,
    "x-kubernetes-validations": [{
        "rule": "self.matches('^([0-9]{1,9}Mi|[0-9]{1,9}M|[0-9]{1,5}([.][0-9]{1,3})?(Gi|G)|[0-9]{1,2}([.][0-9]{1,3})?(Ti|T))$') && self.matches('[1-9]')",
        "message": "must be a size above zero with a unit, such as 500Mi, 1.5Gi or 4G",
    }]
);

impl Mebibytes {
    pub fn bytes(self) -> u64 {
        self.0.saturating_mul(1 << 20)
    }
}

impl FromStr for Mebibytes {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const MIB: f64 = 1_048_576.0;
        let units = [
            ("Mi", MIB),
            ("Gi", MIB * 1024.0),
            ("Ti", MIB * MIB),
            ("M", 1e6),
            ("G", 1e9),
            ("T", 1e12),
        ];
        units
            .iter()
            .find_map(|(unit, bytes)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * bytes))
            .filter(|bytes| (0.0..1e18).contains(bytes))
            .map(|bytes| Self((bytes / MIB).ceil() as u64))
            .ok_or_else(|| ParseError::new(text, "a size such as 500Mi, 1.5Gi or 4G"))
    }
}

impl fmt::Display for Mebibytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}Mi", self.0)
    }
}

/// A wall-clock instant, in seconds since 1970. It is for people: no lease depends on one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

as_string!(Time, "format": "date-time");

impl FromStr for Time {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse::<jiff::Timestamp>()
            .ok()
            .filter(|time| time.as_second() >= 0)
            .map(|time| Self(time.as_second()))
            .ok_or_else(|| ParseError::new(text, "an RFC 3339 time"))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from_second(self.0).unwrap_or_default().fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_written_and_print_back() {
        let cases = [("90s", 90), ("1h30m", 5400), ("1.5h", 5400), ("7d", 604_800), ("0.001m", 1)];
        for (text, seconds) in cases.into_iter().chain([("9999d", 863_913_600)]) {
            let span: Span = text.parse().unwrap();
            assert_eq!(span, Span::secs(seconds), "{text}");
            assert_eq!(span.to_string().parse(), Ok(span));
        }
        for bad in ["", "10", "0s", "-1h", "1y", "01:00:00x"] {
            assert!(bad.parse::<Span>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn sizes_round_up_to_mebibytes() {
        for (text, size) in [("500Mi", 500), ("1.5Gi", 1536), ("4G", 3815), ("1Ti", 1 << 20)] {
            assert_eq!(text.parse(), Ok(Mebibytes(size)), "{text}");
        }
        for bad in ["4", "4GB", "-1Gi", "infGi", "NaNGi"] {
            assert!(bad.parse::<Mebibytes>().is_err(), "{bad:?}");
        }
    }
}
