//! Checks one record's syntax and indexes its values. Numbers stay text, so no digit is lost.

use std::borrow::Cow;

use super::NESTING;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        }
    }
}

#[derive(Debug, Clone, Copy)]
struct Token {
    kind: Kind,
    /// Whether a string has escapes, or a number an exponent.
    is_unusual: bool,
    start: u32,
    end: u32,
    /// The index of the first token that is not part of this value.
    next: u32,
}

/// Why a record could not be indexed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SyntaxError {
    /// What should have stood at this byte.
    Expected(&'static str, usize),
    TooDeep,
}

/// The values of one record, in the order that they start. It is reused from record to record.
#[derive(Default)]
pub(super) struct Tape {
    tokens: Vec<Token>,
}

impl Tape {
    /// The record must be within the limit on size, which keeps its offsets in 32 bits.
    pub(super) fn parse<'a>(&'a mut self, text: &'a str) -> Result<Value<'a>, SyntaxError> {
        self.tokens.clear();
        let mut parser = Parser { bytes: text.as_bytes(), at: 0, tokens: &mut self.tokens };
        parser.value(0)?;
        if parser.peek_past_space().is_some() {
            return Err(parser.expected("the end of the record"));
        }
        Ok(Value { text, tokens: &self.tokens, index: 0 })
    }

    /// The values of an object in which all else is written as in an earlier one, whose [`Value::gaps`] these are.
    pub(super) fn parse_between<'a>(
        &'a mut self,
        text: &'a str,
        gaps: &[Gap],
    ) -> Option<impl Iterator<Item = Value<'a>> + use<'a>> {
        self.tokens.clear();
        let mut parser = Parser { bytes: text.as_bytes(), at: 0, tokens: &mut self.tokens };
        let (last, gaps) = gaps.split_last()?;
        for gap in gaps {
            parser.pass(gap)?;
            parser.value(1).ok()?;
        }
        parser.pass(last).filter(|()| parser.at == text.len())?;
        Some(Value { text, tokens: &self.tokens, index: 0 }.up_to(self.tokens.len()))
    }
}

/// What stands before, between or after an object's values.
pub(super) struct Gap {
    bytes: Box<[u8]>,
    /// Its first 16 bytes, and which bits of them it has.
    head: u128,
    mask: u128,
}

impl Gap {
    fn new(bytes: &[u8]) -> Self {
        let word =
            |of: fn(u8) -> u8| u128::from_le_bytes(std::array::from_fn(|at| bytes.get(at).copied().map_or(0, of)));
        Self { bytes: bytes.into(), head: word(|byte| byte), mask: word(|_| u8::MAX) }
    }
}

/// One value of a well-formed record.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    text: &'a str,
    tokens: &'a [Token],
    index: usize,
}

impl<'a> Value<'a> {
    #[inline]
    pub(super) fn kind(self) -> Kind {
        self.token().kind
    }

    /// Whether it is `null`, or one of the strings that stand for it.
    #[inline]
    pub(super) fn is_null(self, null_values: &[String]) -> bool {
        match self.kind() {
            Kind::String => null_values.iter().any(|null| *null == self.text()),
            kind => kind == Kind::Null,
        }
    }

    /// A string's content, or any other value as it was written.
    #[inline]
    pub(super) fn text(self) -> Cow<'a, str> {
        let token = self.token();
        let written = self.written();
        match token.kind {
            Kind::String if token.is_unusual => unescape(&written[1..written.len() - 1]).into(),
            Kind::String => written[1..written.len() - 1].into(),
            _ => written.into(),
        }
    }

    /// The value as JSON.
    #[inline]
    pub(super) fn written(self) -> &'a str {
        let token = self.token();
        &self.text[token.start as usize..token.end as usize]
    }

    /// A number with a sign on its exponent, without which `1e5` is taken for a code.
    #[inline]
    pub(super) fn number(self) -> Cow<'a, str> {
        let text = self.text();
        match self.token().is_unusual.then(|| text.split_once(['e', 'E'])).flatten() {
            Some((digits, power)) if !power.starts_with(['+', '-']) => format!("{digits}e+{power}").into(),
            _ => text,
        }
    }

    /// The text of a string with no escapes or of a number with no exponent.
    #[inline]
    pub(super) fn plain_text(self) -> Option<&'a str> {
        let Token { kind, is_unusual, start, end, .. } = self.token();
        let quote = u32::from(kind == Kind::String);
        (matches!(kind, Kind::String | Kind::Number) && !is_unusual)
            .then(|| &self.text[(start + quote) as usize..(end - quote) as usize])
    }

    /// An array's items.
    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        Self { index: self.index + 1, ..self }.up_to(self.token().next as usize)
    }

    /// It and the values after it, before some token.
    #[inline]
    fn up_to(self, end: usize) -> impl Iterator<Item = Self> {
        let inside = move |index: usize| (index < end).then_some(Self { index, ..self });
        std::iter::successors(inside(self.index), move |item| inside(item.token().next as usize))
    }

    /// All of a record but its object's values.
    pub(super) fn gaps(self) -> Vec<Gap> {
        let bounds = self.members().flat_map(|(_, value)| [value.token().start as usize, value.token().end as usize]);
        let bounds = Vec::from_iter([0].into_iter().chain(bounds).chain([self.text.len()]));
        bounds.as_chunks().0.iter().map(|&[start, end]| Gap::new(&self.text.as_bytes()[start..end])).collect()
    }

    /// An object's keys and values.
    pub(super) fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        let mut parts = self.items();
        std::iter::from_fn(move || Some((parts.next()?.text(), parts.next()?)))
    }

    fn token(self) -> Token {
        self.tokens[self.index]
    }
}

pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

/// A word in which each byte is 1.
const ONES: u64 = u64::MAX / 255;

struct Parser<'a> {
    bytes: &'a [u8],
    at: usize,
    tokens: &'a mut Vec<Token>,
}

impl Parser<'_> {
    /// Strings and numbers are nearly all values, and are indexed in place.
    #[inline(always)]
    fn value(&mut self, depth: usize) -> Result<(), SyntaxError> {
        let (first, start) = (self.peek_past_space(), self.at as u32);
        let (kind, is_unusual) = match first {
            Some(b'"') => (Kind::String, self.string()?),
            Some(b'-' | b'0'..=b'9') => (Kind::Number, self.number()?),
            _ => return self.other_value(first, depth),
        };
        let next = self.tokens.len() as u32 + 1;
        self.tokens.push(Token { kind, is_unusual, start, end: self.at as u32, next });
        Ok(())
    }

    #[inline(always)]
    fn pass(&mut self, gap: &Gap) -> Option<()> {
        let rest = &self.bytes[self.at..];
        let is_there = match rest.first_chunk() {
            Some(head) if gap.bytes.len() <= head.len() => u128::from_le_bytes(*head) & gap.mask == gap.head,
            _ => rest.starts_with(&gap.bytes),
        };
        is_there.then(|| self.at += gap.bytes.len())
    }

    fn other_value(&mut self, first: Option<u8>, depth: usize) -> Result<(), SyntaxError> {
        let index = self.tokens.len();
        let mut token = Token { kind: Kind::Null, is_unusual: false, start: self.at as u32, end: 0, next: 0 };
        self.tokens.push(token);
        token.kind = match first {
            Some(b'{' | b'[') if depth >= NESTING => return Err(SyntaxError::TooDeep),
            Some(b'{') => {
                self.sequence(b'}', "`,` or `}`", |parser| parser.member(depth + 1)).map(|()| Kind::Object)?
            }
            Some(b'[') => self.sequence(b']', "`,` or `]`", |parser| parser.value(depth + 1)).map(|()| Kind::Array)?,
            _ if self.eat_word(b"null") => Kind::Null,
            _ if self.eat_word(b"true") || self.eat_word(b"false") => Kind::Boolean,
            // Not JSON, but what Python writes for such floats.
            _ if self.eat_word(b"NaN") || self.eat_word(b"Infinity") => Kind::Number,
            _ => return Err(self.expected("a value")),
        };
        self.tokens[index] = Token { end: self.at as u32, next: self.tokens.len() as u32, ..token };
        Ok(())
    }

    fn sequence(
        &mut self,
        close: u8,
        between: &'static str,
        part: impl Fn(&mut Self) -> Result<(), SyntaxError>,
    ) -> Result<(), SyntaxError> {
        self.at += 1;
        if self.peek_past_space() != Some(close) {
            loop {
                part(self)?;
                if self.peek_past_space() != Some(b',') {
                    break;
                }
                self.at += 1;
            }
        }
        if self.eat(close) { Ok(()) } else { Err(self.expected(between)) }
    }

    #[inline(always)]
    fn member(&mut self, depth: usize) -> Result<(), SyntaxError> {
        if self.peek_past_space() != Some(b'"') {
            return Err(self.expected("a key in double quotes"));
        }
        self.value(depth)?;
        self.peek_past_space();
        if self.eat(b':') { self.value(depth) } else { Err(self.expected("`:`")) }
    }

    /// Tells whether the string has escapes.
    #[inline(always)]
    fn string(&mut self) -> Result<bool, SyntaxError> {
        self.at += 1;
        let mut has_escapes = false;
        loop {
            self.skip_plain_text();
            if self.eat(b'"') {
                return Ok(has_escapes);
            }
            if self.bytes.get(self.at) != Some(&b'\\') {
                return Err(self.expected("a closing quote"));
            }
            let (_, length) = escape(&self.bytes[self.at..]).ok_or_else(|| self.expected("a valid escape"))?;
            self.at += length;
            has_escapes = true;
        }
    }

    /// Passes over all but quotes, backslashes and control characters, eight bytes at a time.
    #[inline(always)]
    fn skip_plain_text(&mut self) {
        // The lowest high bit that this sets is that of the first byte below `bound`.
        let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
        let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        while let Some(word) = self.bytes[self.at..].first_chunk().copied().map(u64::from_le_bytes) {
            let found = (equal(word, b'"') | equal(word, b'\\') | below(word, b' ')) & (ONES << 7);
            if found != 0 {
                self.at += found.trailing_zeros() as usize / 8;
                return;
            }
            self.at += 8;
        }
        self.skip_while(|byte| byte != b'"' && byte != b'\\' && byte >= b' ');
    }

    /// Tells whether the number has an exponent.
    #[inline(always)]
    fn number(&mut self) -> Result<bool, SyntaxError> {
        if self.eat(b'-') && self.eat_word(b"Infinity") {
            return Ok(false);
        }
        if !self.eat(b'0') {
            self.digits()?;
        }
        if self.eat(b'.') {
            self.digits()?;
        }
        let has_exponent = self.eat(b'e') || self.eat(b'E');
        if has_exponent {
            let _signed = self.eat(b'+') || self.eat(b'-');
            self.digits()?;
        }
        Ok(has_exponent)
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), SyntaxError> {
        let start = self.at;
        self.skip_digits();
        if self.at > start { Ok(()) } else { Err(self.expected("a digit")) }
    }

    #[inline(always)]
    fn skip_digits(&mut self) {
        while let Some(word) = self.bytes[self.at..].first_chunk().copied().map(u64::from_le_bytes) {
            let values = word ^ (ONES * u64::from(b'0'));
            let others = (values.wrapping_add(ONES * (0x80 - 10)) | values) & (ONES << 7);
            self.at += others.trailing_zeros() as usize / 8;
            if others != 0 {
                return;
            }
        }
        self.skip_while(|byte| byte.is_ascii_digit());
    }

    #[inline(always)]
    fn peek_past_space(&mut self) -> Option<u8> {
        loop {
            match self.bytes.get(self.at) {
                Some(&byte) if byte <= b' ' && is_space(byte) => self.at += 1,
                other => return other.copied(),
            }
        }
    }

    fn skip_while(&mut self, skip: impl Fn(u8) -> bool) {
        self.at += self.bytes[self.at..].iter().take_while(|&&byte| skip(byte)).count();
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_there = self.bytes.get(self.at) == Some(&byte);
        self.at += usize::from(is_there);
        is_there
    }

    fn eat_word(&mut self, word: &[u8]) -> bool {
        let is_there = self.bytes[self.at..].starts_with(word);
        self.at += if is_there { word.len() } else { 0 };
        is_there
    }

    fn expected(&self, what: &'static str) -> SyntaxError {
        SyntaxError::Expected(what, self.at)
    }
}

/// The character that a leading escape stands for, and the escape's length. Half of a surrogate pair is none.
fn escape(bytes: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit: u16, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let simple = match *bytes.get(1)? {
        itself @ (b'"' | b'\\' | b'/') => char::from(itself),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let character = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
    };
    Some((simple, 2))
}

fn unescape(mut rest: &str) -> String {
    let mut text = String::with_capacity(rest.len());
    while let Some(at) = rest.find('\\') {
        // The parser has checked every escape.
        let (character, length) = escape(&rest.as_bytes()[at..]).unwrap_or(('\\', 1));
        text.push_str(&rest[..at]);
        text.push(character);
        rest = &rest[at + length..];
    }
    text + rest
}
