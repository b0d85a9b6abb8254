//! The lines of a job file around a mistake, with its secrets masked.

use std::sync::Arc;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report};

use super::document::Span;
use crate::console::printable;
use crate::secrets::{MASK, written_secrets};

/// Longer lines are no help on a screen.
const LONGEST_LINE: usize = 500;

/// A job file's text as it may be shown.
pub(super) struct Listing {
    name: String,
    text: String,
    /// The parts of the real text that a mask stands for.
    masked: Vec<Span>,
}

pub(crate) struct Excerpt {
    listing: Arc<Listing>,
    span: Span,
}

impl Listing {
    pub(super) fn new(name: &str, real: &str) -> Arc<Self> {
        let masked = written_secrets(real);
        let (mut text, mut done) = (String::new(), 0);
        for secret in &masked {
            text.extend([&real[done..secret.start], MASK]);
            done = secret.end;
        }
        text.push_str(&real[done..]);
        let text = text.replace(|character: char| character.is_ascii_control() && !"\n\t".contains(character), "?");
        Arc::new(Self { name: printable(name), text, masked })
    }

    pub(super) fn excerpt(self: &Arc<Self>, real: &Span) -> Excerpt {
        // A mistake at the very end, such as a string that is never closed, belongs to the last line.
        let last = self.text.trim_end().len();
        let start = self.text.floor_char_boundary(self.offset(real.start).min(last));
        let line_end = self.text[start..].find('\n').map_or(self.text.len(), |length| start + length);
        let end = self.text.floor_char_boundary(self.offset(real.end).clamp(start, line_end));
        Excerpt { listing: self.clone(), span: start..end }
    }

    fn offset(&self, real: usize) -> usize {
        let before = self.masked.iter().take_while(|secret| secret.start < real);
        before.fold(real, |offset, secret| offset + MASK.len() - (secret.end.min(real) - secret.start))
    }
}

impl Excerpt {
    pub(crate) fn draw(&self, has_colour: bool) -> String {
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
