//! `fanfold verify`.

use fanfold::output::Finding;
use fanfold::{Check, Error};
use fanfold_jobfile::{Loader, Scope};
use serde_json::json;

use crate::args::VerifyArgs;
use crate::console::Console;
use crate::failure::Failure;
use crate::report::words::{aligned, counted};

pub(super) async fn execute(args: VerifyArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    let (file, job) = loader.load(&args.job.path, Scope::Everything).await?;
    let checks = job.verify().await.map_err(|error| file.explain(&error))?.checks;
    let named = |check: &Check| Vec::from_iter(check.outputs.iter().map(|name| format!("`{name}`"))).join(" and ");
    let message = |check: &Check| console.scrub(check.finding.message());
    if args.json {
        for check in &checks {
            console.print(
                &json!({ "outputs": check.outputs, "result": result(check), "message": message(check) }).to_string(),
            )?;
        }
    } else {
        let line = |check| {
            (result(check).to_owned(), vec![format!("{}: {}", named(check), message(check).replace('\n', "\n  "))])
        };
        console.print(&format!("job `{}`\n{}", job.name(), aligned(&Vec::from_iter(checks.iter().map(line)))))?;
    }
    let with = |wanted| checks.iter().filter(move |check| result(check) == wanted);
    let mut differing = Vec::from_iter(with("differs").map(named));
    differing.dedup();
    if !differing.is_empty() {
        return Err(Error::data(format!("differences were found in {}", differing.join("; ")))
            .with_help(
                "restore what was changed, or rebuild those outputs; `fanfold history` shows what each run published",
            )
            .into());
    }
    let unchecked = with("unchecked").count() as u64;
    console.log(&match unchecked {
        0 => "verified: the outputs agree".to_owned(),
        _ => format!(
            "verified: all that could be compared agrees; {} could not be made",
            counted(unchecked, "comparison")
        ),
    });
    Ok(())
}

fn result(check: &Check) -> &'static str {
    match check.finding {
        Finding::Agrees(_) => "agrees",
        Finding::Differs(_) => "differs",
        _ => "unchecked",
    }
}
