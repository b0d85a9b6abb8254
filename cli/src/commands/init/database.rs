//! `fanfold init URL`: a job that mirrors a database.

use fanfold::source::Since;
use fanfold::{Error, Result};
use fanfold_jobfile::{Loader, url_passwords};

use super::{comment, given_keys, job_name, string};

const SOURCE: &str = "db";
const LOG: &str = "changes = \"log\"\n";

pub(super) fn is_database(given: &str) -> bool {
    given
        .split_once(':')
        .is_some_and(|(scheme, _)| ["postgres", "postgresql", "mysql", "mariadb", "sqlite"].contains(&scheme))
}

pub(super) async fn mirror_job(given: &str, set: &[(String, String)], loader: &Loader) -> Result<String> {
    // Nobody knows yet where the job file will be saved.
    let url = match given.strip_prefix("sqlite:").map(|path| path.strip_prefix("//").unwrap_or(path)) {
        Some(path) => format!("sqlite://{}", super::source_path(path)?),
        None => given.to_owned(),
    };
    let (is_postgres, has) = (url.starts_with("postgres"), |key: &str| set.iter().any(|(own, _)| own == key));
    let name = job_name(url.split('?').next().unwrap_or_default().rsplit(['/', '@']).next().unwrap_or_default());
    let source = |keys: &str| loader.source(&format!("type = \"sql\"\nurl = {}\n{keys}", string(&url)));

    let mut keys = given_keys("sql", set, loader);
    if !has("tables") {
        // Tables of one name in two schemas cannot be in one source.
        let has_all = is_postgres && source(&format!("tables = [\"*.*\"]\n{keys}"))?.discover().await.is_ok();
        let note = if is_postgres && !has_all { " # those of the default schema" } else { "" };
        keys.insert_str(0, &format!("tables = [\"{}\"]{note}\n", if has_all { "*.*" } else { "*" }));
    }
    let count = source(&keys)?.discover().await?.tables().len();
    if is_postgres && !has("changes") {
        keys.push_str(&match source(&format!("{keys}{LOG}"))?.discover_since(&Since::checking(&name, SOURCE)).await {
            Ok(_) => LOG.to_owned(),
            Err(faults) => {
                comment(&format!("Every run compares all rows. To read only the changes, {}\n{LOG}", remedies(&faults)))
            }
        });
    }

    let (mut shown, mut password_note) = (url.replace("${", "$${"), "");
    for password in url_passwords(&shown).into_iter().rev().filter(|range| !range.is_empty()) {
        shown.replace_range(password, "${DB_PASSWORD}");
        password_note = "# Set the variable DB_PASSWORD first.\n";
    }
    let (shown, tables) = (toml::Value::from(shown), crate::report::words::counted(count as u64, "table"));
    Ok(format!(
        r#"# Save this as job.toml, and run it with `fanfold run job.toml`. It mirrors {tables}, and any that are added.
{password_note}name = "{name}"

[sources.{SOURCE}]
type = "sql"
url = {shown}
{keys}
# For a copy in another database: type = "sql", with its url and table = "{{table}}".
[outputs.lake]
type = "delta"
inputs = ["{SOURCE}.*"]
path = "out/{name}/{{table}}"
mode = "mirror"
"#
    ))
}

fn remedies(faults: &Error) -> String {
    let remedies = faults.iter().map(|fault| format!("\n  {}", fault.help().unwrap_or(fault.message())));
    format!("do this and add the line below:{}", String::from_iter(remedies))
}
