//! A time, as a person types it.

use std::fmt;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub SystemTime);

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ago = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?);
        let time = exact(text).or_else(|| exact(&format!("{text}T00:00:00"))).or_else(ago);
        let years = UNIX_EPOCH..exact("9999-01-01T00:00:00").expect("it is a time");
        time.filter(|time| years.contains(time)).map(Self).ok_or(
            "give a time such as 2026-01-31, 2026-01-31T09:30:00Z or 2026-01-31T10:30:00+01:00, \
             or how long ago, such as 90m or 7d",
        )
    }
}

/// In UTC, unless it ends in an offset.
fn exact(text: &str) -> Option<SystemTime> {
    let Some(at) = text.rfind(['+', '-']).filter(|at| *at > "2026-01-31".len()) else {
        return humantime::parse_rfc3339_weak(text).ok();
    };
    let (local, offset) = (humantime::parse_rfc3339_weak(&text[..at]).ok()?, &text[at + 1..]);
    let offset = humantime::parse_rfc3339(&format!("1970-01-01T{offset}:00Z")).ok()?;
    let offset = offset.duration_since(UNIX_EPOCH).ok()?;
    if text[at..].starts_with('+') { local.checked_sub(offset) } else { local.checked_add(offset) }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_micros(self.0).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_names_its_time() {
        for text in [
            "2026-01-31",
            "2026-01-31 00:00:00",
            "2026-01-31T00:00:00.000Z",
            "2026-01-31T05:30:00+05:30",
            "2026-01-30T16:00:00-08:00",
        ] {
            assert_eq!(text.parse::<Moment>().unwrap().to_string(), "2026-01-31T00:00:00.000000Z");
        }
        assert!("2h".parse::<Moment>().unwrap() < "1h".parse().unwrap());
        for text in ["", "soon", "2026-02-30", "9000y", "2026-01-31T00:00:00+99:00"] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }
}
