//! Finds the row for which a load was refused. A server says at most which values it had.

use fanfold::output::{GroupMember, JobContext, Receipt};
use fanfold::{Error, ErrorKind, Place, Result};

use super::parents::Parents;
use super::plan::TrialPlan;
use super::trial::{Fate, Finding, Trial};
use crate::SqlOutput;
use crate::group::{LoadPlan, Member};
use crate::published::open_if_exists;
use crate::target::Target;
use crate::writer::fits_help;

/// Adds the row and the way out to the refusal of these receipts' rows, after their transaction was rolled back. So
/// many of them had been `loaded` by earlier statements.
pub(crate) async fn explain_refusal(
    error: Error,
    output: &SqlOutput,
    job: &JobContext,
    receipts: &[Receipt],
    loaded: usize,
) -> Error {
    let name = match error.place() {
        _ if error.kind() != ErrorKind::Data => return error,
        Some(Place::Output(name)) => name.clone(),
        _ => job.output().to_owned(),
    };
    let is_of_table =
        |member: &GroupMember| member.destination().details().is_ok_and(|target: Target| target.reset_option.is_some());
    if job.group().iter().any(|member| member.name() == name && is_of_table(member)) {
        let help = "a run writes each key's last row, in no order that a constraint of the copy can rely on: drop that constraint, \
                    or in PostgreSQL make it DEFERRABLE";
        return if error.help().is_some() { error } else { error.with_help(help) };
    }
    let found = first_refused(output, job, receipts, &name).await;
    let (mut row, error) = match found.inspect_err(|error| tracing::debug!("cannot find the refused row: {error}")) {
        Ok(Some((row, why))) => {
            let help = error.help().map(|help| format!("{help}; or ")).unwrap_or_default();
            (row, error.with_line(format_args!("  {why}")).with_help(help + &fits_help(&name)))
        }
        // A trigger or an exclusion constraint refuses within a COPY, whose rows PostgreSQL counts.
        _ => match copy_line(&error) {
            Some(line) => (receipts[..loaded].iter().map(Receipt::rows).sum::<u64>() + line - 1, error),
            None => return error,
        },
    };
    for receipt in receipts.iter().filter(|receipt| receipt.output() == name) {
        match row.checked_sub(receipt.rows()) {
            Some(later) => row = later,
            None => return error.in_staged_row(receipt.attempt_id(), row),
        }
    }
    error
}

fn copy_line(error: &Error) -> Option<u64> {
    let (_, rest) = error.message().lines().rfind(|line| line.starts_with("COPY "))?.rsplit_once(", line ")?;
    rest.split([',', ':']).next()?.parse().ok().filter(|line| *line > 0)
}

async fn first_refused(
    output: &SqlOutput,
    job: &JobContext,
    receipts: &[Receipt],
    name: &str,
) -> Result<Option<(u64, String)>> {
    let members = Member::all(job, LoadPlan::of(receipts)?)?;
    let Some(member) = members.iter().find(|member| member.name == name) else { return Ok(None) };
    let Some(mut session) = open_if_exists(output, &member.target).await? else { return Ok(None) };
    let plan = TrialPlan::read(Some(&mut session), job, member.target.clone(), member.mode).await?;
    let trial = Trial::load(session, plan, member.target.staged_columns(), member.frames()).await?;
    let mut first = None::<(u64, String)>;
    let mut report = |Finding { row, message, fate, .. }: Finding<'_>| {
        let is_refused = match fate {
            Fate::Refused => true,
            Fate::Shares { value, owner } => owner != value,
            Fate::Needs(_) => false,
        };
        if is_refused && first.as_ref().is_none_or(|(known, _)| row < *known) {
            first = Some((row, message.replace('\n', ": ")));
        }
    };
    trial.run(&Parents::staged(members), &mut report).await.map(|()| first)
}
