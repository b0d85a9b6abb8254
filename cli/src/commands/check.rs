//! `fanfold check`.

use fanfold::arrow::datatypes::Schema;
use fanfold::{CheckedPart, Error, Place, schema};
use fanfold_jobfile::{Loader, Scope};

use crate::args::CheckArgs;
use crate::console::{Console, Tone};
use crate::failure::Failure;
use crate::report::words::aligned;

const SCHEMA_WIDTH: usize = 76;

pub(super) async fn execute(args: CheckArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    let scope = if args.offline { Scope::Shape } else { Scope::Everything };
    let (file, job) = loader.load(&args.job.path, scope).await?;
    let checked = if args.offline { job.check_offline().await } else { job.check().await };
    let checked = checked.map_err(|error| file.explain(&error))?;

    let mut rows: Vec<_> =
        checked.parts.iter().map(|part| (part.place.to_string(), describe(part, &checked.parts))).collect();
    let unchecked = |place: &Place| {
        // A transform that lacks a variable is stood in for by a source.
        let as_transform = if let Place::Source(name) = place { Some(Place::Transform(name.clone())) } else { None };
        let place = as_transform.filter(|place| file.vertices.contains(place)).unwrap_or(place.clone());
        (place.to_string(), vec!["not checked: its columns are not known offline".to_owned()])
    };
    rows.extend(checked.unchecked.iter().map(unchecked));
    console.print(&aligned(&rows))?;

    file.warnings.iter().chain(&checked.warnings).for_each(|warning| console.say(Tone::Warning, warning));
    if !file.unset.is_empty() {
        console.say(Tone::Note, &format!("a run needs these variables, which are not set: {}", file.unset.join(", ")));
    }
    for refusal in checked.refusal.iter().flat_map(Error::iter) {
        let help = refusal.help().map(|help| format!("\n  help: {help}")).unwrap_or_default();
        console.say(Tone::Warning, &format!("{refusal}{help}"));
    }
    let verdict = match checked.refusal {
        _ if args.offline => "has no mistake that shows offline",
        Some(_) => "has no mistake, but a single run would be refused",
        None => "is ready to run",
    };
    Ok(console.print(&format!("ok: job `{}` {verdict}", job.name()))?)
}

fn describe(part: &CheckedPart, all: &[CheckedPart]) -> Vec<String> {
    let Some(schema) = &part.schema else { return vec!["its rows leave by named ports".to_owned()] };
    let mut lines = notes_before(schema, &part.notes);
    match all.iter().find(|first| first.schema == part.schema).filter(|first| first.place != part.place) {
        Some(first) if matches!(part.place, Place::Transform(_) | Place::Output(_)) => {
            lines.push(format!("the columns of {}", first.place));
        }
        _ => lines.extend(column_lines(schema, SCHEMA_WIDTH)),
    }
    lines
}

/// A source's notes, without their own copy of the schema that is shown after them.
pub(super) fn notes_before(schema: &Schema, notes: &[String]) -> Vec<String> {
    let columns = schema::format(schema);
    notes.iter().map(|note| note.strip_suffix(&columns).unwrap_or(note).trim_end().to_owned()).collect()
}

/// A schema as a job file writes it, broken between columns.
pub(super) fn column_lines(schema: &Schema, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for (index, field) in schema.fields().iter().enumerate() {
        let comma = if index + 1 < schema.fields().len() { "," } else { "" };
        let column = schema::format(&Schema::new([field.clone()])) + comma;
        match lines.last_mut().filter(|line| line.len() + column.len() < width) {
            Some(line) => line.extend([" ", &column]),
            None => lines.push(column),
        }
    }
    lines
}
