//! What a file's own values show about its decimal separator and its order of day and month.

use fanfold::Error;
use fanfold::arrow::datatypes::DataType;

use super::number::{Number, plain_integer};
use super::time::{day_and_month, plain_date};
use super::{Mark, Order, Spelling, Style, show};

/// One reading of dates must be shown by this many times more values than the other, which are then bad rows.
const CLEAR_LEAD: u64 = 3;

/// The evidence in one column.
#[derive(Debug, Clone)]
pub struct Votes {
    name: String,
    /// `None` while it is being inferred.
    data_type: Option<DataType>,
    values: u64,
    numbers: u64,
    /// Those that end with their year, and those in ISO 8601.
    dates: u64,
    iso_dates: u64,
    /// What parts the day from the month.
    date_mark: char,
    /// Values that have only one reading: a point then a comma, the day first then the month first.
    marks: [u64; 2],
    orders: [u64; 2],
    /// The fewest and the most digits after a decimal comma.
    comma_places: (usize, usize),
    /// Some value, such as `1.200,50`, can be no list.
    has_grouped_comma: bool,
    /// Values such as `1.234`, `1,234` and `01/02/2024`.
    open_points: Open,
    open_commas: Open,
    open_dates: Open,
}

/// The values that have two readings, and the first with its line.
#[derive(Debug, Clone, Default)]
struct Open {
    count: u64,
    first: Option<(String, u64)>,
}

impl Open {
    fn add(&mut self, text: &str, line: u64) {
        self.count += 1;
        self.first.get_or_insert_with(|| (show(text), line));
    }
}

impl Votes {
    pub fn new(name: &str, data_type: Option<&DataType>) -> Self {
        let (open_points, open_commas, open_dates) = Default::default();
        let (name, data_type) = (name.to_owned(), data_type.cloned());
        let (marks, orders) = ([0; 2], [0; 2]);
        Self {
            name,
            data_type,
            values: 0,
            numbers: 0,
            dates: 0,
            iso_dates: 0,
            date_mark: '/',
            marks,
            orders,
            comma_places: (usize::MAX, 0),
            has_grouped_comma: false,
            open_points,
            open_commas,
            open_dates,
        }
    }

    /// Counts a value that is not null.
    pub fn observe(&mut self, text: &str, line: u64) {
        let text = text.trim();
        if text.is_empty() {
            return;
        }
        let (may_be_number, may_be_date) = (self.is_numeric(), self.is_temporal());
        self.values += 1;
        if may_be_number {
            self.observe_number(text, line);
        }
        if may_be_date && text.as_bytes().get(..10).and_then(plain_date).is_some() {
            self.iso_dates += 1;
        } else if may_be_date && let Some((first, second)) = day_and_month(text) {
            self.dates += 1;
            self.date_mark = text.chars().find(|character| !character.is_ascii_digit()).unwrap_or(self.date_mark);
            match (first, second) {
                (13..=31, 1..=12) => self.orders[0] += 1,
                (1..=12, 13..=31) => self.orders[1] += 1,
                (1..=12, 1..=12) if first != second => self.open_dates.add(text, line),
                _ => {}
            }
        }
    }

    fn observe_number(&mut self, text: &str, line: u64) {
        if plain_integer(text.as_bytes()).is_some() {
            self.numbers += 1;
            return;
        }
        match (Number::read(text, '.'), Number::read(text, ',')) {
            (None, None) => return,
            (Some(_), Some(_)) if text.contains('.') => self.open_points.add(text, line),
            (Some(_), Some(_)) if text.contains(',') => self.open_commas.add(text, line),
            (Some(_), None) => self.marks[0] += 1,
            // Without a fraction it may be an address, such as 192.168.100.200.
            (None, Some(number)) if !number.fraction.is_empty() => {
                let (places, (fewest, most)) = (number.fraction.len(), self.comma_places);
                self.marks[1] += 1;
                self.comma_places = (fewest.min(places), most.max(places));
                self.has_grouped_comma |= number.group_mark.is_some();
            }
            _ => {}
        }
        self.numbers += 1;
    }

    fn is_numeric(&self) -> bool {
        self.data_type.as_ref().map_or(self.numbers == self.values, DataType::is_numeric)
    }

    fn is_integer(&self) -> bool {
        self.data_type.as_ref().is_some_and(DataType::is_integer)
    }

    fn is_temporal(&self) -> bool {
        self.data_type.as_ref().map_or(self.dates + self.iso_dates == self.values, DataType::is_temporal)
    }

    /// A fraction in a column of integers is a bad row, and shows nothing.
    fn mark_votes(&self) -> [u64; 2] {
        if self.is_numeric() && !self.is_integer() { self.marks } else { [0; 2] }
    }

    /// Whether its commas are decimal ones even in a comma-separated file, where `"2,2"` is as likely a list.
    fn proves_decimal_commas(&self) -> bool {
        let ([_, commas], (fewest, most)) = (self.mark_votes(), self.comma_places);
        let are_like_prices = fewest > 1 && fewest == most && commas * 2 > self.values;
        commas > 0 && (self.data_type.is_some() || self.has_grouped_comma || are_like_prices)
    }

    /// Whether an inferred column's commas could separate items, as in the sizes `38,40`.
    fn may_be_list(&self, file_has_points: bool, file_has_commas: bool, is_comma_separated: bool) -> bool {
        let [points, commas] = self.mark_votes();
        let is_uneven = self.comma_places.0 < self.comma_places.1;
        let is_suspect = file_has_points || (is_comma_separated && (is_uneven || !file_has_commas));
        self.data_type.is_none() && commas > points && !self.has_grouped_comma && is_suspect
    }

    /// Whether taking the other columns' separator would make most of the values a thousand times larger, in a column
    /// that may hold fractions. Programs write points in any country, so `52.520` may well stand beside `1,50`.
    fn is_multiplied_by(&self, borrowed: Mark, usual: Mark) -> bool {
        let open = match borrowed {
            Mark::Comma => &self.open_points,
            _ if self.data_type.is_some() || usual == Mark::Unknown => &self.open_commas,
            _ => return false,
        };
        !self.is_integer() && open.count * 2 > self.values
    }

    fn order_votes(&self) -> [u64; 2] {
        if self.is_temporal() { self.orders } else { [0; 2] }
    }

    /// Whether the column is one of dates that end with their year, and nothing has shown their order yet.
    pub fn awaits_order(&self, spelling: &Spelling<'_>) -> bool {
        let has_format = spelling.date_format.or(spelling.timestamp_format).is_some();
        self.is_temporal() && !has_format && spelling.style.order.is_none() && self.dates * 2 > self.values
    }

    /// Why the column cannot be read, if its doubtful values are too many to pass as a few bad rows.
    fn doubt(&self, location: &str, spelling: &Spelling<'_>) -> Option<Error> {
        let place = |line| format!("{location}, line {line}, column `{}`", self.name);
        if self.awaits_order(spelling) {
            let message = match &self.open_dates.first {
                Some((value, line)) => format!("{}: {value} could have its day or its month first", place(line)),
                None if self.orders.contains(&0) => return None,
                None => {
                    format!("{location}, column `{}`: some dates have the day first, and some the month", self.name)
                }
            };
            let mark = self.date_mark;
            let (day, month) = (format!("%d{mark}%m{mark}%Y"), format!("%m{mark}%d{mark}%Y"));
            let help = format!("set `date_format` to \"{day}\" for the day first, or \"{month}\" for the month");
            return Some(Error::refused(message).with_help(help).with_setting("date_format"));
        }
        let commoner =
            if self.open_points.count > self.open_commas.count { &self.open_points } else { &self.open_commas };
        let open = match spelling.style.mark {
            Mark::Unknown => commoner,
            // An inferred column that shows both is text.
            Mark::MostlyPoint | Mark::MostlyComma if self.data_type.is_some() => commoner,
            Mark::LikelyPoint if !self.is_integer() => &self.open_commas,
            _ => return None,
        };
        let is_common = self.data_type.is_none() || open.count * 2 > self.values;
        let (value, line) = open.first.as_ref().filter(|_| self.is_numeric() && is_common)?;
        Some(
            Error::refused(format!("{}: {value} could have a decimal or a thousands separator", place(line)))
                .with_help("set `decimal_separator` to \".\" or \",\"")
                .with_setting("decimal_separator"),
        )
    }
}

/// Each column's style, and the errors for those that are still in doubt. A column that shows nothing itself follows
/// the rest of its file, and then `usual`.
pub fn settle(
    location: &str,
    columns: &[Votes],
    usual: &Spelling<'_>,
    is_comma_separated: bool,
) -> (Vec<Style>, Vec<Error>) {
    let has_points = columns.iter().map(Votes::mark_votes).any(|[points, commas]| points > commas);
    let has_commas = columns.iter().any(Votes::proves_decimal_commas);
    let is_list = |column: &Votes| column.may_be_list(has_points, has_commas, is_comma_separated);
    let witnesses = || columns.iter().filter(|column| !(is_comma_separated && is_list(column)));
    let total = |votes: fn(&Votes) -> [u64; 2]| witnesses().map(votes).fold([0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
    let mark = |[points, commas]: [u64; 2]| match points.cmp(&commas) {
        std::cmp::Ordering::Greater => Some(Mark::Point),
        std::cmp::Ordering::Less => Some(Mark::Comma),
        std::cmp::Ordering::Equal => None,
    };
    let order = |[days, months]: [u64; 2]| match (days, months) {
        (1.., _) if days >= months * CLEAR_LEAD => Some(Order::DayFirst),
        (_, 1..) if months >= days * CLEAR_LEAD => Some(Order::MonthFirst),
        _ => None,
    };
    // Columns that disagree settle nothing for the others.
    let if_agreed =
        |votes: [u64; 2]| if votes[0].min(votes[1]) * CLEAR_LEAD > votes[0].max(votes[1]) { [0; 2] } else { votes };
    let (file_mark, file_order) = (mark(if_agreed(total(Votes::mark_votes))), order(total(Votes::order_votes)));

    let column_mark = |column: &Votes| {
        let votes = column.mark_votes();
        match mark(votes).or(file_mark).unwrap_or(usual.style.mark) {
            _ if usual.is_mark_given => usual.style.mark,
            // Its values are then no numbers, and stay text.
            _ if is_list(column) => Mark::Point,
            Mark::Point | Mark::LikelyPoint if !votes.contains(&0) => Mark::MostlyPoint,
            Mark::Comma if !votes.contains(&0) => Mark::MostlyComma,
            borrowed @ (Mark::Point | Mark::Comma)
                if votes == [0; 2] && column.is_multiplied_by(borrowed, usual.style.mark) =>
            {
                Mark::Unknown
            }
            mark => mark,
        }
    };
    let style = |column: &Votes| Style {
        mark: column_mark(column),
        order: if column.order_votes() == [0; 2] { file_order } else { order(column.order_votes()) },
    };
    let styles: Vec<Style> = columns.iter().map(style).collect();
    let doubts = columns
        .iter()
        .zip(&styles)
        .filter_map(|(column, &style)| column.doubt(location, &Spelling { style, ..*usual }));
    let doubts = doubts.collect();
    (styles, doubts)
}
