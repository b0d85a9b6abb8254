//! `fanfold preview`.

use comfy_table::{CellAlignment, Table, presets};
use fanfold::Result;
use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::util::display::{ArrayFormatter, FormatOptions};
use fanfold::schema::column_type;
use fanfold_jobfile::{Loader, Scope, printable};

use crate::args::PreviewArgs;
use crate::console::{Console, Tone};
use crate::failure::Failure;
use crate::report::words::counted;

/// How much of a value the table shows.
const CELL_CHARS: usize = 100;
/// Of a rejected row's columns.
const SHOWN_OF_REJECTS: [&str; 6] = ["vertex", "source", "line", "column", "reason", "message"];

pub(super) async fn execute(args: PreviewArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    let (file, job) = loader.load(&args.job.path, Scope::Vertices).await?;
    let preview = job.preview(&args.vertex, args.limit).await.map_err(|error| file.explain(&error))?;
    if !args.json {
        console.print(&format!(
            "{}\n{}",
            table(&preview.rows, &printable)?,
            counted(preview.rows.num_rows() as u64, "row")
        ))?;
    } else if preview.rows.num_rows() > 0 {
        console.print(&String::from_utf8_lossy(&fanfold::output::json_lines(&preview.rows)?))?;
    }
    if preview.rejected.num_rows() > 0 {
        console.say(Tone::Note, "these rows were rejected on the way");
        console.log(&table(&shown_of_rejects(&preview.rejected)?, &|text| console.scrub(text))?);
    }
    Ok(())
}

fn shown_of_rejects(rejected: &RecordBatch) -> Result<RecordBatch> {
    let columns = SHOWN_OF_REJECTS.iter().map(|name| rejected.schema_ref().index_of(name));
    Ok(rejected.project(&columns.collect::<Result<Vec<_>, _>>()?)?)
}

fn table(rows: &RecordBatch, clean: &dyn Fn(&str) -> String) -> Result<String> {
    let fields = rows.schema_ref().fields();
    let shortened = |text: &str| {
        let text = clean(text).replace('\n', "\\n").replace('\t', "\\t");
        text.char_indices().nth(CELL_CHARS).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
    };
    let options = FormatOptions::new().with_null("null");
    let columns = rows.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let mut table = Table::new();
    table.load_style(presets::ASCII_FULL_CONDENSED);
    table.set_header(
        fields.iter().map(|field| format!("{}\n{}", shortened(field.name()), shortened(&column_type(field)))),
    );
    for row in 0..rows.num_rows() {
        let values = columns.iter().map(|column| Ok(shortened(&column.value(row).try_to_string()?)));
        table.add_row(values.collect::<Result<Vec<_>>>()?);
    }
    for (column, _) in table.column_iter_mut().zip(fields).filter(|(_, field)| field.data_type().is_numeric()) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    Ok(table.to_string())
}
