//! Which text a spreadsheet would run as a formula, and so gets a `'` before it.

use fanfold::arrow::datatypes::Schema;

/// Some spreadsheets take the full-width forms too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// Rows with these columns come from a `rejected` port, even if a query has added or dropped others.
const REJECTED_COLUMNS: [&str; 3] = ["vertex", "reason", "record"];

/// What is marked as text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marking {
    Nothing,
    /// Formulas that call a function or a program.
    Calls,
    /// All that starts like a formula.
    Formulas,
}

impl Marking {
    /// `schema` has all of the output's columns, its partitions' too.
    pub fn new(spreadsheet_safe: Option<bool>, schema: &Schema) -> Self {
        match spreadsheet_safe {
            Some(false) => Self::Nothing,
            None if !REJECTED_COLUMNS.iter().all(|name| schema.fields().find(name).is_some()) => Self::Calls,
            _ => Self::Formulas,
        }
    }

    #[inline]
    pub(super) fn marks(self, text: &str) -> bool {
        text.as_bytes().first().is_some_and(|first| !first.is_ascii_alphanumeric()) && self.marks_unusual(text)
    }

    /// A cell's text before it was marked. Under [`Self::Calls`] that cannot be told, and the cell stays as it is.
    pub fn unmarked(self, cell: &str) -> &str {
        cell.strip_prefix('\'').filter(|text| self == Self::Formulas && self.marks(text)).unwrap_or(cell)
    }

    fn marks_unusual(self, text: &str) -> bool {
        match self {
            Self::Nothing => false,
            Self::Calls => text.trim_start().starts_with(FORMULA_STARTS) && calls_out(text.trim_start()),
            Self::Formulas => {
                // Text that only looks marked is marked too, so that every mark can be taken off again.
                let text = text.trim_start_matches('\'');
                text.starts_with(['\t', '\r']) || text.trim_start().starts_with(FORMULA_STARTS)
            }
        }
    }
}

/// Whether a formula calls a function, starts a program (`=cmd|'/c calc'!A0`) or reads another file.
fn calls_out(formula: &str) -> bool {
    let starts_program = formula.split_once('|').is_some_and(|(_, rest)| rest.contains('!'));
    let reads_file = ["'!", "'#"].iter().any(|after_path| formula.contains(after_path));
    starts_program || reads_file || formula.match_indices(['(', '（']).any(|(at, _)| ends_in_function(&formula[..at]))
}

fn ends_in_function(before: &str) -> bool {
    let named = before.trim_end();
    let lead = named.trim_end_matches(|character: char| character.is_alphanumeric() || "._".contains(character));
    // A list item such as `- fixed a bug (again)` is words in a row, and no call.
    let is_remark = named.len() < before.len()
        && lead.trim_end().ends_with(char::is_alphanumeric)
        && !before.starts_with(['=', '＝']);
    named[lead.len()..].contains(char::is_alphabetic) && !is_remark
}

#[cfg(test)]
mod tests {
    use super::Marking;

    #[test]
    fn calls_are_marked_and_signed_numbers_phone_numbers_and_lists_are_not() {
        for call in [
            "=SUM(A1)",
            " \t=sum (A1)",
            "@SUM(1+1)",
            "-2+3+LOG10(5)",
            "+T.TEST(A1)",
            "＝ＳＵＭ（A1）",
            "=1+СУММ(A1)",
            "- HYPERLINK (\"x\")",
            "=A1 SUM (A1)",
            "-1+cmd|' /C calc'!A0",
            "='file:///notes.ods'#$Sheet1.A1",
        ] {
            assert!(Marking::Calls.marks(call) && !Marking::Nothing.marks(call), "{call}");
        }
        for text in [
            "",
            "-5",
            "+1 (555) 0100",
            "+44(0)20 7946",
            "-(3.5)",
            "@ann",
            "=1+1",
            "- fixed a bug (again)",
            "f(x)",
            "-|-",
        ] {
            assert!(!Marking::Calls.marks(text), "{text}");
        }
    }
}
