//! Dates and times.

use super::scan::Scan;

const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// Where the first `hh:mm:ss` starts.
fn clock_start(text: &str) -> Option<usize> {
    text.as_bytes().windows(8).position(|clock| {
        clock[2] == b':' && clock[5] == b':' && [0, 1, 3, 4, 6, 7].iter().all(|&digit| clock[digit].is_ascii_digit())
    })
}

pub(crate) fn has_clock(text: &str) -> bool {
    clock_start(text).is_some()
}

/// What follows the date and time with which `text` starts.
pub(crate) fn skip_stamp(text: &str) -> Option<&str> {
    let mut rest = text;
    for _ in 0..4 {
        let word;
        (word, rest) = rest.split_word();
        let is_numeric = word.starts_with(|first: char| first.is_ascii_digit()) && !word.starts_with("0x");
        if is_numeric && word.len() < 40 && has_clock(word) {
            let (zone, after_zone) = rest.split_word();
            let is_offset = zone.len() == 5 && zone.starts_with(['+', '-']) && zone[1..].parse::<u16>().is_ok();
            return Some(if is_offset || ["AM", "PM", "UTC"].contains(&zone) { after_zone } else { rest });
        }
        // The names of days and months are translated.
        let is_name = (2..=5).contains(&word.len()) && word.trim_end_matches('.').chars().all(char::is_alphabetic);
        if !(is_name || is_numeric && (word.len() <= 2 || word.contains(['-', '/', '.']))) {
            return None;
        }
    }
    None
}

/// The seconds since 1970 of a date with a year: `2025-02-18T03:24:55+01:00`, `Tue Feb 18 03:24:55 2025`.
pub(crate) fn parse(text: &str) -> Option<i64> {
    let clock = clock_start(text)?;
    let (date, time) = text.split_at(clock);
    let numbers =
        |text| str::split(text, |character: char| !character.is_ascii_digit()).filter(|part| !part.is_empty());
    let mut parts = numbers(date).filter_map(|part| part.parse::<i64>().ok());
    let (year, month, day) = match MONTHS.iter().position(|month| date.contains(month)) {
        Some(month) => {
            let day = parts.next()?;
            (
                parts.next().or_else(|| time[8..].split_whitespace().find_map(|word| word.parse().ok()))?,
                month as i64 + 1,
                day,
            )
        }
        None => (parts.next()?, parts.next()?, parts.next()?),
    };
    if !(1970..3000).contains(&year) || !(1..=12).contains(&month) || !(1..=31).contains(&day) {
        return None;
    }
    let seconds = numbers(&time[..8]).filter_map(|part| part.parse::<i64>().ok()).fold(0, |sum, part| sum * 60 + part);
    Some(days_since_1970(year, month, day) * 86_400 + seconds - zone_offset(&time[8..]).unwrap_or(0))
}

fn zone_offset(after_clock: &str) -> Option<i64> {
    let zone = after_clock.trim_start_matches(|character: char| character.is_ascii_digit() || ".,".contains(character));
    let zone = zone.trim_start();
    let sign = [('+', 1), ('-', -1)].into_iter().find(|(mark, _)| zone.starts_with(*mark))?.1;
    let digits = zone[1..].replace(':', "");
    Some(sign * (digits.get(..2)?.parse::<i64>().ok()? * 3600 + digits.get(2..4)?.parse::<i64>().ok()? * 60))
}

/// Counts in years that begin in March, so that the leap day is the last.
fn days_since_1970(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469
}
