//! `at time zone`, with the zone in a constant or in a column.

use std::collections::HashMap;

use chrono::{Datelike, NaiveDate, NaiveDateTime, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use fanfold::arrow::array::ArrayRef;

use super::{DAY, SECOND, clock, intervals, out_of_range};
use crate::functions::Kind::{Instant, Interval, Local, Text};
use crate::functions::{Arguments, Form, form};

pub(in crate::functions) const FORMS: &[Form] = &[
    form("timezone", &[Text, Local], Instant, |args| in_zones(args, Zone::to_instant)),
    form("timezone", &[Text, Instant], Local, |args| in_zones(args, Zone::to_local)),
    form("timezone", &[Interval, Local], Instant, |args| at_offsets(args, i64::checked_sub)),
    form("timezone", &[Interval, Instant], Local, |args| at_offsets(args, i64::checked_add)),
];

/// The last year for which chrono-tz lists the changes of the clocks.
const LAST_YEAR: i32 = 2099;

fn in_zones(args: &Arguments, convert: fn(Zone, i64) -> Result<i64>) -> Result<ArrayRef> {
    let mut zones = Zones::default();
    args.map(|row| convert(zones.get(row.text(0))?, row.micros(1)))
}

fn at_offsets(args: &Arguments, shift: fn(i64, i64) -> Option<i64>) -> Result<ArrayRef> {
    args.map(|row| shift(row.micros(1), intervals::length(row.interval(0))?).ok_or_else(out_of_range))
}

#[derive(Default)]
pub(super) struct Zones(HashMap<String, Zone>);

impl Zones {
    pub(super) fn get(&mut self, name: &str) -> Result<Zone> {
        if let Some(zone) = self.0.get(name) {
            return Ok(*zone);
        }
        Ok(*self.0.entry(name.to_owned()).or_insert(Zone::parse(name)?))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Zone(Tz);

impl Zone {
    pub(crate) fn parse(name: &str) -> Result<Self> {
        // PostgreSQL takes these for offsets that never change, and '+02:00' for two hours west.
        let has_two_meanings = ["CET", "EET", "MET", "WET"].iter().any(|short| short.eq_ignore_ascii_case(name));
        if has_two_meanings || (name.starts_with(['+', '-']) && name.contains(|digit| ('1'..='9').contains(&digit))) {
            return exec_err!(
                "the time zone '{name}' means different things in different databases; \
                 name a place, such as 'Europe/Berlin', or write an offset east of UTC as interval '2 hours'"
            );
        }
        let name = if matches!(name, "Z" | "+00:00" | "+00") { "UTC" } else { name };
        let zone = TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
        zone.map(|zone| Self(*zone))
            .ok_or_else(|| exec_datafusion_err!("'{name}' is not a time zone, such as 'Europe/Berlin'"))
    }

    fn offset_at(self, instant: i64) -> Result<i64> {
        let offset = self.0.offset_from_utc_datetime(&in_listed_year(clock(instant)?));
        Ok(i64::from(offset.fix().local_minus_utc()) * SECOND)
    }

    pub(super) fn to_local(self, instant: i64) -> Result<i64> {
        Ok(instant + self.offset_at(instant)?)
    }

    /// A time that the clocks skip takes the offset from before the change, and one that they repeat that from after.
    pub(super) fn to_instant(self, local: i64) -> Result<i64> {
        let after = self.offset_at(local.saturating_add(DAY))?;
        let is_after = self.offset_at(local - after)? == after;
        Ok(local - if is_after { after } else { self.offset_at(local.saturating_sub(DAY))? })
    }
}

/// Today's rules go on, so a later year has the changes of a listed one with the same calendar.
fn in_listed_year(time: NaiveDateTime) -> NaiveDateTime {
    if time.year() <= LAST_YEAR {
        return time;
    }
    let calendar = |year| NaiveDate::from_yo_opt(year, 1).map(|first| (first.weekday(), first.leap_year()));
    let twin = (0..28).map(|back| LAST_YEAR - back).find(|&year| calendar(year) == calendar(time.year()));
    twin.and_then(|year| time.with_year(year)).unwrap_or(time)
}
