//! Finds the rows that a table would refuse, and changes nothing.
//!
//! The encoder judges each value. The columns that constraints look at then go to a temporary table, where the server
//! judges them in sets. Loading them on trial would cost as much again as the load.

mod diagnose;
mod parents;
mod plan;
mod scratch;
mod trial;

use async_trait::async_trait;
use bytes::Bytes;
use fanfold::arrow::array::RecordBatch;
use fanfold::output::{Judge, JudgeContext, Reason, Verdicts};
use fanfold::{Error, Result};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::parents::Parents;
use self::plan::TrialPlan;
use self::trial::{Fate, Finding, Trial};
use crate::SqlOutput;
use crate::encode::Encoder;
use crate::published::open_if_exists;
use crate::staging::Frames;
use crate::target::{Column, Target};
use crate::writer::with_flag_last;

pub(crate) use self::diagnose::explain_refusal;

/// Within MySQL's smallest usual `max_allowed_packet`.
const FRAME_BYTES: usize = 512 << 10;

pub(crate) struct SqlJudge {
    target: Target,
    staged: Vec<Column>,
    /// The places among the staged columns of those that the server gets.
    sent: Vec<usize>,
    copying: Option<Copying>,
    /// The keys that are compared here, each with the names of the rows' columns.
    distinct: Vec<(Vec<String>, String, Option<String>)>,
    context: JudgeContext,
    rows: u64,
    /// For each row that was refused here, how many the server had got before it.
    unsent: Vec<u64>,
}

/// The server takes rows while more are encoded.
struct Copying {
    frames: mpsc::Sender<Result<Option<Bytes>>>,
    frame: Vec<u8>,
    task: AbortOnDropHandle<Result<Trial>>,
}

impl SqlJudge {
    pub(crate) async fn start(output: &SqlOutput, context: &JudgeContext) -> Result<Self> {
        let job = context.job();
        let target: Target = job.destination().details()?;
        let staged = target.staged_columns();
        let mut session = open_if_exists(output, &target).await?;
        let mut plan = TrialPlan::read(session.as_mut(), job, target.clone(), job.mode()).await?;

        let mut fields = job.schema().fields().to_vec();
        target.deleted_if.iter().for_each(|(place, _)| _ = fields.remove(*place));
        let distinct = plan.take_exact_keys(&fields);
        let sent = plan.needed_columns();
        let mut copying = None;
        match session {
            Some(session) if !sent.is_empty() => {
                let columns = Vec::from_iter(sent.iter().map(|&column| staged[column].clone()));
                let (sender, frames) = Frames::channel();
                let task = AbortOnDropHandle::new(tokio::spawn(Trial::load(session, plan, columns, frames)));
                copying = Some(Copying { frames: sender, frame: Vec::new(), task });
            }
            Some(session) => session.close().await,
            None => {}
        }
        Ok(Self { target, staged, sent, copying, distinct, context: context.clone(), rows: 0, unsent: Vec::new() })
    }
}

#[async_trait]
impl Judge for SqlJudge {
    async fn add(&mut self, batch: &RecordBatch, verdicts: &mut Verdicts) -> Result<()> {
        let (batch, mut nulls) = with_flag_last(&self.target, batch.clone())?;
        let sent_columns = Vec::from_iter(self.sent.iter().map(|&column| self.staged[column].clone()));
        let mut whole = Encoder::new(&self.target, &self.staged, &batch)?;
        let mut part = Encoder::new(&self.target, &sent_columns, &batch.project(&self.sent)?)?;
        for row in 0..batch.num_rows() {
            if let Some((column, why)) = nulls.remove(&row).or_else(|| whole.refusal_of(row)) {
                let reason = verdicts.reason(why.message(), Some(&column));
                verdicts.refuse(self.rows, reason);
                self.unsent.push(self.rows - self.unsent.len() as u64);
            } else if let Some(Copying { frames, frame, .. }) = &mut self.copying {
                part.encode(row, frame)?;
                if frame.len() >= FRAME_BYTES {
                    // If nothing takes it, `finish` says why.
                    let _ = frames.send(Ok(Some(std::mem::take(frame).into()))).await;
                }
            }
            self.rows += 1;
        }
        Ok(())
    }

    async fn finish(self: Box<Self>, verdicts: &mut Verdicts) -> Result<()> {
        for (columns, message, column) in self.distinct {
            let reason = verdicts.reason(&message, column.as_deref());
            verdicts.distinct(columns, reason);
        }
        let Some(Copying { frames, frame, task }) = self.copying else { return Ok(()) };
        for frame in (!frame.is_empty()).then(|| Some(frame.into())).into_iter().chain([None]) {
            let _ = frames.send(Ok(frame)).await;
        }
        let trial =
            task.await.map_err(|cause| Error::transient("the rows' way to the server ended").because(cause))??;
        let (unsent, mut latest) = (self.unsent, None::<(String, Reason)>);
        let number = |row: u64| row + unsent.partition_point(|&before| before <= row) as u64;
        let mut report = |Finding { row, message, column, fate }: Finding<'_>| {
            latest.take_if(|(known, _)| known != message);
            let (_, reason) = latest.get_or_insert_with(|| (message.to_owned(), verdicts.reason(message, column)));
            match fate {
                Fate::Refused => verdicts.refuse(number(row), *reason),
                Fate::Shares { value, owner } => verdicts.share(number(row), *reason, value, number(owner)),
                Fate::Needs(other) => verdicts.need(number(row), *reason, number(other)),
            }
        };
        trial.run(&Parents::of_judge(&self.context)?, &mut report).await
    }
}
