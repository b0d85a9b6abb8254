//! The messages of `pgoutput`, in version 1 of its protocol, with values as text.

use fanfold::{Error, Result};

pub(super) enum Message<'a> {
    /// `commit` is where its commit record starts. `time` is in microseconds since 2000.
    Begin {
        commit: u64,
        time: i64,
        xid: u32,
    },
    Commit {
        end: u64,
    },
    /// A table's columns from here on, each with whether it is part of the replica identity.
    Relation {
        oid: u32,
        columns: Vec<(&'a [u8], bool)>,
    },
    /// An insert has no old row, and a delete no new one. An update has an old one if the identity is full, or has changed.
    Row {
        oid: u32,
        operation: Operation,
        old: Option<Vec<Datum<'a>>>,
        new: Option<Vec<Datum<'a>>>,
    },
    Truncate {
        oids: Vec<u32>,
    },
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Snapshot,
    Insert,
    Update,
    Delete,
    Truncate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Datum<'a> {
    Null,
    Text(&'a [u8]),
    /// A large value that an update left as it was.
    Unchanged,
    /// The log does not have the column, as with a generated one.
    Absent,
}

impl Operation {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
        }
    }
}

impl Datum<'_> {
    pub(super) fn is_missing(self) -> bool {
        matches!(self, Self::Unchanged | Self::Absent)
    }
}

impl<'a> Message<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        Bytes(bytes).message().ok_or_else(|| Error::data("the log has a message of an unknown layout"))
    }
}

/// What is left of a message.
pub(super) struct Bytes<'a>(pub(super) &'a [u8]);

impl<'a> Bytes<'a> {
    pub(super) fn array<const LENGTH: usize>(&mut self) -> Option<[u8; LENGTH]> {
        self.0.split_off(..LENGTH)?.try_into().ok()
    }

    pub(super) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub(super) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes after their length.
    pub(super) fn counted(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()? as usize;
        self.0.split_off(..length)
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        let length = self.0.iter().position(|byte| *byte == 0)?;
        self.0.split_off(..=length)?.get(..length)
    }

    fn message(&mut self) -> Option<Message<'a>> {
        let [tag] = self.array()?;
        Some(match tag {
            b'B' => Message::Begin { commit: self.u64()?, time: self.u64()?.cast_signed(), xid: self.u32()? },
            b'C' => Message::Commit { end: self.array::<9>().and(self.u64())? },
            b'R' => {
                let (oid, _schema, _name, _identity) = (self.u32()?, self.name()?, self.name()?, self.array::<1>()?);
                let count = u16::from_be_bytes(self.array()?);
                let column = |_| {
                    let ([flags], name, _type) = (self.array()?, self.name()?, self.u64()?);
                    Some((name, flags & 1 == 1))
                };
                Message::Relation { oid, columns: (0..count).map(column).collect::<Option<_>>()? }
            }
            b'I' | b'U' | b'D' => {
                let (oid, mut old, mut new) = (self.u32()?, None, None);
                while let Some([which]) = self.array() {
                    *(if which == b'N' { &mut new } else { &mut old }) = Some(self.row()?);
                }
                let operation = match tag {
                    b'I' => Operation::Insert,
                    b'U' => Operation::Update,
                    _ => Operation::Delete,
                };
                Message::Row { oid, operation, old, new }
            }
            b'T' => {
                let (count, _options) = (self.u32()?, self.array::<1>()?);
                Message::Truncate { oids: (0..count).map(|_| self.u32()).collect::<Option<_>>()? }
            }
            b'O' | b'Y' | b'M' => Message::Other,
            _ => return None,
        })
    }

    fn row(&mut self) -> Option<Vec<Datum<'a>>> {
        let count = u16::from_be_bytes(self.array()?);
        let mut row = Vec::with_capacity(count.into());
        for _ in 0..count {
            row.push(match self.array()? {
                [b'n'] => Datum::Null,
                [b'u'] => Datum::Unchanged,
                [b't'] => Datum::Text(self.counted()?),
                _ => return None,
            });
        }
        Some(row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_gives_both_rows_and_one_that_is_cut_short_an_error() {
        let update = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";
        let Ok(Message::Row { oid: 7, operation: Operation::Update, old, new }) = Message::parse(update) else {
            panic!()
        };
        assert_eq!(old.unwrap(), [Datum::Text(b"1"), Datum::Null]);
        assert_eq!(new.unwrap(), [Datum::Text(b"2"), Datum::Unchanged]);
        assert!(Message::parse(&update[..update.len() - 1]).is_err());
    }
}
