//! Durations as people type them: `30`, `30s`, `250ms`, `10m`, `1h30m`, `7d`.

use std::time::Duration;

use super::SqlError;

/// A century. Longer spans mean the same, and would overflow an `Instant`.
pub(crate) const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

const UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

pub(crate) fn parse(text: &str) -> Result<Duration, SqlError> {
    seconds_in(text.trim()).and_then(from_seconds).ok_or_else(|| {
        SqlError::invalid(format!(
            "'{}' is not a duration such as 30, 30s, 10m or 1h30m",
            text.escape_debug()
        ))
    })
}

/// `None` for a negative number or NaN.
pub(crate) fn from_seconds(seconds: f64) -> Option<Duration> {
    (seconds >= 0.0).then(|| Duration::from_secs_f64(seconds.min(LONGEST.as_secs_f64()).abs()))
}

fn seconds_in(text: &str) -> Option<f64> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    if text.chars().all(is_numeric) {
        return text.parse().ok();
    }
    // Units come largest first, so that a slip such as `1m30m` is caught.
    let mut units = UNITS.iter();
    let (mut rest, mut seconds) = (text, 0.0);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let (_, millis) = units.find(|(name, _)| *name == unit.trim())?;
        seconds += number.parse::<f64>().ok()? * *millis as f64 / 1000.0;
        rest = tail;
    }
    Some(seconds)
}

/// To the millisecond, in a form that [`parse`] reads back.
pub(crate) fn format(duration: Duration) -> String {
    let mut left = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
    let mut text = String::new();
    for (name, millis) in &UNITS[..3] {
        if left >= *millis {
            text += &format!("{}{name}", left / millis);
            left %= millis;
        }
    }
    if left > 0 || text.is_empty() {
        text += &format!("{}s", left as f64 / 1000.0);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_what_people_type() {
        for (text, millis, shown) in [
            ("30", 30_000, "30s"),
            ("0", 0, "0s"),
            (" 0.25 ", 250, "0.25s"),
            ("250ms", 250, "0.25s"),
            ("10m", 600_000, "10m"),
            ("1h30m", 5_400_000, "1h30m"),
            ("1h 30m", 5_400_000, "1h30m"),
            ("1.5d", 129_600_000, "1d12h"),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
            assert_eq!(format(Duration::from_millis(millis)), shown);
        }
        assert_eq!(parse("99999999999999999999d"), Ok(LONGEST));
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "soon", "-1", "1h30", "1m30m", "s", "1e9", "inf", "1..2", "5 weeks", "1M"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
