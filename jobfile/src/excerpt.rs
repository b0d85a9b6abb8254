//! The lines of a job file around a mistake, with its secrets masked.

use std::sync::Arc;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report};

use crate::document::Span;
use crate::printable;
use crate::secrets::{MASK, written_secrets};

/// Longer lines are no help on a screen.
const LONGEST_LINE: usize = 500;

/// A job file's text as it may be shown.
pub(crate) struct Listing {
    name: String,
    text: String,
    /// The parts of the real text that a mask stands for.
    masked: Vec<Span>,
}

/// The lines of a job file around a mistake, with their secrets masked.
pub struct Excerpt {
    listing: Arc<Listing>,
    span: Span,
}

impl Listing {
    /// `declared` are the values of the keys that are declared secret.
    pub(crate) fn new(name: &str, real: &str, declared: Vec<Span>) -> Arc<Self> {
        let masked = written_secrets(real, declared);
        let (mut text, mut done) = (String::new(), 0);
        for secret in &masked {
            text.extend([&real[done..secret.start], MASK]);
            done = secret.end;
        }
        text.push_str(&real[done..]);
        let text = text.replace(|character: char| character.is_ascii_control() && !"\n\t".contains(character), "?");
        Arc::new(Self { name: printable(name), text, masked })
    }

    /// The first line of a span, or in a value of several lines the one place that has a name from the message.
    pub(crate) fn excerpt(self: &Arc<Self>, real: &Span, message: &str) -> Excerpt {
        // A mistake at the very end, such as a string that is never closed, belongs to the last line.
        let last = self.text.trim_end().len();
        let start = self.text.floor_char_boundary(self.offset(real.start).min(last));
        let line_end = self.text[start..].find('\n').map_or(self.text.len(), |length| start + length);
        let end = self.text.floor_char_boundary(self.offset(real.end).max(start));
        let named = (end > line_end).then(|| self.find_name(start..end, message)).flatten();
        Excerpt { listing: self.clone(), span: named.unwrap_or(start..end.min(line_end)) }
    }

    fn find_name(&self, within: Span, message: &str) -> Option<Span> {
        let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
        let names = message.split('`').skip(1).step_by(2).filter(|name| !name.is_empty() && !name.contains('\n'));
        let sole_places = names.filter_map(|name| {
            let starts = self.text[within.clone()].match_indices(name).map(|(at, _)| within.start + at);
            let mut places = starts.map(|start| start..start + name.len()).filter(|place| {
                !self.text[..place.start].ends_with(is_in_word) && !self.text[place.end..].starts_with(is_in_word)
            });
            places.next().filter(|_| places.next().is_none())
        });
        sole_places.last()
    }

    fn offset(&self, real: usize) -> usize {
        let before = self.masked.iter().take_while(|secret| secret.start < real);
        before.fold(real, |offset, secret| offset + MASK.len() - (secret.end.min(real) - secret.start))
    }
}

impl Excerpt {
    /// The lines with their numbers, and the mistake underlined.
    pub fn draw(&self, has_colour: bool) -> String {
        let Listing { name, text, .. } = &*self.listing;
        let line = text[..self.span.start].matches('\n').count();
        let plain = format!("  at {name}:{}", line + 1);
        if text.lines().skip(line.saturating_sub(1)).take(3).any(|line| line.len() > LONGEST_LINE) {
            return plain;
        }
        let diagnostic = MietteDiagnostic::new("").with_label(LabeledSpan::underline(self.span.clone()));
        let report = Report::new(diagnostic).with_source_code(NamedSource::new(name, text.clone()));
        let theme = if has_colour { GraphicalTheme::unicode() } else { GraphicalTheme::none() };
        let mut drawn = String::new();
        let result = GraphicalReportHandler::new_themed(theme).render_report(&mut drawn, report.as_ref());
        // The first line is for the message, which is printed in the same form as every other error.
        result.ok().and(drawn.split_once('\n')).map_or(plain, |(_, lines)| lines.to_owned())
    }
}
