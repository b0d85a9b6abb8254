//! Writes and reads the immutable files that commits name.
//!
//! A file's name starts with its run's sequence number and id, so that it is never written twice.

use bytes::Bytes;

use super::{Journal, envelope, overtaken};
use crate::error::damaged;
use crate::fail_point::fail_point;
use crate::{Place, Result};

impl Journal {
    pub(crate) async fn write_table_file(&self, name: &str, content: &[u8]) -> Result<()> {
        self.put_state(name, envelope::seal_bytes(&self.id, name, content)?.into()).await
    }

    /// Reads a file that the commit with this sequence number names.
    pub(crate) async fn read_table_file(&self, sequence: u64, name: &str) -> Result<Bytes> {
        let location = format!("{}/{name}", self.state_files().location());
        envelope::unseal_bytes(&self.id, name, self.get_state(sequence, name).await?, &location)
    }

    async fn put_state(&self, name: &str, bytes: Bytes) -> Result<()> {
        let files = self.state_files();
        self.host.retry(|| files.put(name, bytes.clone())).await.map_err(|error| error.at(Place::Journal))?;
        fail_point("journal.state");
        Ok(())
    }

    async fn get_state(&self, sequence: u64, name: &str) -> Result<Bytes> {
        let files = self.state_files();
        if let Some(bytes) = self.host.retry(|| files.get(name)).await.map_err(|error| error.at(Place::Journal))? {
            return Ok(bytes);
        }
        let missing = damaged(format!("the state file {}/{name} is missing", files.location()));
        without!(RecheckOfMissingState, return Err(missing));
        // While this process was paused, a later commit may have made the file needless.
        let is_superseded = self.history().await?.latest_commit().is_some_and(|latest| latest.sequence > sequence);
        Err(if is_superseded { overtaken() } else { missing })
    }
}
