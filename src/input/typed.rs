//! An input that is read as serde structs.

use serde::de::DeserializeOwned;

use super::inputs::Input;
use crate::Result;
use crate::rows::Decoder;

/// An input that is read one struct at a time.
pub struct TypedInput<T> {
    input: Input,
    decoder: Decoder<T>,
    decoded: std::vec::IntoIter<T>,
}

impl Input {
    /// Reads the rows as structs, whose fields name the columns to read. A row that does not fit is an error.
    pub fn typed<T: DeserializeOwned>(self) -> Result<TypedInput<T>> {
        Ok(TypedInput { decoder: Decoder::new(self.schema())?, input: self, decoded: Vec::new().into_iter() })
    }
}

impl<T: DeserializeOwned> TypedInput<T> {
    /// The next row, or `None` at the end.
    pub async fn next_row(&mut self) -> Result<Option<T>> {
        if self.decoded.len() == 0
            && let Some(batch) = self.input.next_batch().await?
        {
            self.decoded = self.decoder.decode_all(&batch).map_err(|error| self.input.fail(error))?.into_iter();
        }
        Ok(self.decoded.next())
    }
}
