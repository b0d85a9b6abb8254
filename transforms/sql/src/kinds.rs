//! The transforms' keys in a job file.

use fanfold::config::{Key, Kind, Registry};

use crate::{Filter, IdFrom, Query, Route, RowId, Validate, Window};

/// Lets a job file have transforms of the types `validate`, `filter`, `route`, `sql`, `row_id` and `window`.
pub fn kinds() -> Registry {
    let condition = Key::text("where", "A SQL condition. Rows that do not match are dropped.").code();
    let query = Key::text("query", "One SELECT, in which each input is a table.").code();
    Registry::new()
        .transform(validate())
        .transform(Kind::new("filter", condition, Filter::new))
        .transform(route())
        .transform(Kind::new("sql", query, Query::new))
        .transform(row_id())
        .transform(window())
}

fn validate() -> Kind<Validate> {
    let rules = Key::named_texts("rules", "SQL conditions by name. A row for which one is false is rejected.").code();
    let unique = Key::texts("unique", "Columns. A row with an earlier row's values in them is rejected.");
    let references = Key::named_texts("references", "For a column, the `vertex.column` that must have its value.");
    let fits = Key::texts("fits", "Names of outputs. A row that one of them would refuse is rejected here.");
    Kind::new("validate", (), |()| Validate::new())
        .key(rules, |validate, rules| {
            rules.into_iter().fold(validate, |all, rule| all.rule_shown_as(rule.name, rule.text, rule.written))
        })
        .key(unique, Validate::unique)
        .key(references, |validate, references| {
            references.into_iter().fold(validate, |all, one| all.references(one.name, one.text))
        })
        .key(fits, Validate::fits)
}

fn route() -> Kind<Route> {
    let keys = (Key::text("port", "The port for the rows that match."), Key::text("where", "A SQL condition.").code());
    let routes = Key::tables("routes", keys, "A row takes the first that it matches, or else the port `unmatched`.");
    Kind::new("route", routes, |routes| {
        routes.into_iter().fold(Route::new(), |all, (port, condition)| all.route(port, condition))
    })
}

fn row_id() -> Kind<RowId> {
    let from = Key::texts("from", "What the id is made of. Default: \"position\".");
    Kind::new("row_id", Key::text("column", "The name of the id's column."), RowId::new)
        .key(from.or_word(&["position", "content"], IdFrom::Columns, str::parse), RowId::from)
}

fn window() -> Kind<Window> {
    let time = Key::text("time", "The column with each row's event time.");
    let size = Key::duration("size", "A window's length, such as \"10m\".");
    let aggregates = Key::named_texts("aggregates", "SQL aggregates by the name of their column.").code();
    Kind::new("window", (time, size, aggregates), |(time, size, aggregates)| {
        aggregates.into_iter().fold(Window::new(time, size), |all, one| all.aggregate(one.name, one.text))
    })
    .key(Key::duration("slide", "The time between windows' starts. Default: the size."), Window::slide)
    .key(Key::duration("lateness", "How far the watermark stays behind the highest event time."), Window::lateness)
    .key(Key::texts("key", "The columns to group by."), Window::key)
}
