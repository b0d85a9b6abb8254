//! Telling a file that cannot be read from a failure that has nothing to do with its content.

use fanfold::{Error, ErrorKind, Result};

use crate::input::InputFile;
use crate::settings::Settings;

/// What becomes of a file that cannot be read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BadFiles {
    /// The run fails.
    #[default]
    Fail,
    /// It gives one rejected row, `bad_file`, and none of its own. Each file is then read through before it is loaded.
    Reject,
}

impl Settings {
    /// Whether an error may cost only the file that it is about.
    pub(crate) fn forgives(&self, error: &Error) -> bool {
        self.bad_files == BadFiles::Reject && is_about_content(error) && error.setting() != Some("new_columns")
    }

    /// The message of the file's rejected row, or the error itself if that has to fail the run.
    pub(crate) async fn fault(&self, file: &InputFile, error: Error) -> Result<String> {
        if !self.forgives(&error) {
            return Err(error);
        }
        file.check_unchanged().await?;
        let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
        let help = error.help().map(|help| format!("; {help}")).unwrap_or_default();
        Ok(format!("{}{cause}{help}", error.message()))
    }
}

pub(crate) fn is_about_content(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Data | ErrorKind::Refused)
}
