//! XML with an element for each row. No entity is ever expanded, and nothing outside the file is read.

use std::collections::HashMap;

use fanfold::{Error, Result};
use fanfold_formats::values::show;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::{Parser, Row, quoted};
use crate::input::blocking::{Text, wait};
use crate::input::{Head, InputFile};
use crate::settings::Settings;

/// The most elements inside one another.
const NESTING: usize = 100;
/// The most elements in one row.
const ELEMENTS: usize = 200_000;

pub(crate) struct Xml;

impl Parser for Xml {
    const NAME: &str = "XML";
    const IS_UNTYPED: bool = true;

    fn parse(settings: &Settings, file: &InputFile, send: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let (text, place) = Text::new(file, head(settings, file)?);
        let mut reader = Reader::from_reader(text);
        reader.config_mut().expand_empty_elements = true;
        let malformed = |why: &dyn std::fmt::Display| {
            Error::data(format!("{file}, line {}: it is not whole, valid XML: {why}", place.line()))
                .with_help("get a good copy of it, or set `encoding`")
        };
        let mut finder = Finder { file, given: settings.record.as_deref(), first: None, has_rows: false };
        // The open elements of the row that is being read, and its line and size.
        let (mut open, mut row_line, mut elements) = (Vec::<Element>::new(), 0, 0);
        let (mut buffer, mut depth, mut has_root) = (Vec::new(), 0, false);
        loop {
            let line = place.line();
            if open.is_empty() {
                place.start_record();
            }
            buffer.clear();
            let text = match reader.read_event_into(&mut buffer).map_err(|cause| malformed(&cause))? {
                Event::Start(tag) => {
                    (depth, has_root) = (depth + 1, true);
                    if open.is_empty() && finder.is_row(&tag, depth)? {
                        (row_line, elements) = (line, 0);
                    } else if open.is_empty() && depth <= NESTING {
                        continue;
                    }
                    elements += 1;
                    if depth > NESTING || elements > ELEMENTS {
                        let message = format!(
                            "{file}, line {line}: it passes the limit of {NESTING} levels of nesting, or of {ELEMENTS} elements in a row"
                        );
                        return Err(
                            Error::data(message).with_help("check that `record` names the element that is one row")
                        );
                    }
                    open.push(Element::new(&tag).map_err(|cause| malformed(&cause))?);
                    continue;
                }
                Event::End(_) => {
                    depth -= 1;
                    match (open.pop(), open.last_mut()) {
                        (Some(element), Some(parent)) => parent.children.push(element),
                        (Some(row), None) => send(Row { json: row.object(), line: row_line, fault: None })?,
                        (None, _) => {}
                    }
                    continue;
                }
                Event::Text(text) => text.xml10_content(),
                Event::CData(text) => text.xml10_content(),
                Event::GeneralRef(name) => resolve(&name).ok_or_else(|| entity(file, line))?.into(),
                Event::DocType(declarations) if declarations.contains("<!ENTITY") => return Err(entity(file, line)),
                Event::Eof if depth > 0 || !has_root => return Err(malformed(&"it ends before its elements do")),
                Event::Eof => return finder.finish(),
                _ => continue,
            };
            match open.last_mut() {
                Some(element) => element.text.push_str(&text),
                None if depth == 0 && !text.trim_matches(|c: char| c.is_whitespace() || c == '\x1a').is_empty() => {
                    return Err(malformed(&"it has text outside its elements"));
                }
                None => {}
            }
        }
    }
}

/// The declaration names the encoding, unless a byte order mark or the job does.
fn head(settings: &Settings, file: &InputFile) -> Result<Head> {
    let head = wait(Head::read(file, settings.encoding()?))?;
    let first_tag = head.text.split_inclusive(|&byte| byte == b'>').next().unwrap_or_default();
    let declared = match Reader::from_reader(first_tag).read_event() {
        Ok(Event::Decl(declaration)) if settings.encoding.is_none() && !head.form.has_bom() => declaration.encoder(),
        _ => None,
    };
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    match declared.filter(|encoding| encoding.output_encoding() != encoding_rs::UTF_8) {
        Some(encoding) => wait(Head::read(file, Some(encoding))),
        None => Ok(head),
    }
}

fn resolve(name: &BytesRef<'_>) -> Option<String> {
    name.resolve_char_ref().ok()?.map(String::from).or_else(|| resolve_xml_entity(name).map(str::to_owned))
}

fn entity(file: &InputFile, line: i64) -> Error {
    Error::data(format!("{file}, line {line}: it declares or uses an entity, and those are never expanded")).with_help(
        "save it with the text in the entity's place, as `xmllint --noent --dropdtd` does for a file that you trust",
    )
}

/// Tells which elements are rows.
struct Finder<'a> {
    file: &'a InputFile,
    given: Option<&'a str>,
    /// The name of the root's first child.
    first: Option<String>,
    has_rows: bool,
}

impl Finder<'_> {
    /// Without `record` they are the root's children, which must then have one name.
    fn is_row(&mut self, tag: &BytesStart<'_>, depth: usize) -> Result<bool> {
        let name = tag.local_name().into_inner();
        let first = (depth == 2).then(|| self.first.get_or_insert_with(|| name.to_owned()));
        let is_row = match (self.given, first) {
            (Some(given), _) => given == name || given == tag.name().0,
            (None, Some(first)) if first != name => {
                return Err(unclear(format!(
                    "{} has {} beside {}, so it is unclear what a row is",
                    self.file,
                    show(name),
                    show(first)
                )));
            }
            (None, first) => first.is_some(),
        };
        self.has_rows |= is_row;
        Ok(is_row)
    }

    fn finish(self) -> Result<()> {
        match self.given.zip(self.first).filter(|_| !self.has_rows) {
            Some((given, first)) => Err(unclear(format!(
                "{} has no element {}, but others such as {}",
                self.file,
                show(given),
                show(&first)
            ))),
            None => Ok(()),
        }
    }
}

fn unclear(message: String) -> Error {
    Error::refused(message).with_help("set `record` to the name of the element that is a row").with_setting("record")
}

struct Element {
    name: String,
    attributes: Vec<(String, String)>,
    children: Vec<Element>,
    text: String,
}

impl Element {
    fn new(tag: &BytesStart<'_>) -> quick_xml::Result<Self> {
        let mut attributes = Vec::new();
        for attribute in tag.attributes() {
            let attribute = attribute?;
            if !matches!(attribute.key.0.split(':').next(), Some("xmlns" | "xsi")) {
                let value = attribute.normalized_value(XmlVersion::Implicit1_0)?.into_owned();
                attributes.push((attribute.key.local_name().into_inner().to_owned(), value));
            }
        }
        Ok(Self {
            name: tag.local_name().into_inner().to_owned(),
            attributes,
            children: Vec::new(),
            text: String::new(),
        })
    }

    /// Whether it is one value. Its attributes then stand beside it, as `amount_currency` does beside `amount`.
    fn is_scalar(&self) -> bool {
        self.children.is_empty() && (self.attributes.is_empty() || !self.text.trim().is_empty())
    }

    fn value(&self) -> String {
        if self.is_scalar() { scalar(&self.text) } else { self.object() }
    }

    /// Its attributes and children by name, with a list where a name is repeated, and any text under its own name.
    fn object(&self) -> String {
        let mut members = Vec::from_iter(self.attributes.iter().map(|(name, value)| (name.clone(), scalar(value))));
        for (name, group) in grouped(self.children.iter().map(|child| (child.name.as_str(), child))) {
            members.push((name.to_owned(), one_or_list(group.iter().map(|child| child.value()))));
            let scalars = group.iter().enumerate().filter(|(_, child)| child.is_scalar());
            let attributes = scalars
                .flat_map(|(at, child)| child.attributes.iter().map(move |(key, value)| (key.as_str(), (at, value))));
            for (key, values) in grouped(attributes) {
                let value = |at| values.binary_search_by_key(&at, |(own, _)| *own).map_or("", |found| values[found].1);
                members.push((format!("{name}_{key}"), one_or_list((0..group.len()).map(|at| scalar(value(at))))));
            }
        }
        members.extend((!self.text.trim().is_empty()).then(|| (self.name.clone(), scalar(&self.text))));
        format!(
            "{{{}}}",
            Vec::from_iter(members.into_iter().map(|(name, value)| format!("{}:{value}", quoted(&name)))).join(",")
        )
    }
}

fn scalar(text: &str) -> String {
    if text.trim().is_empty() { "null".to_owned() } else { quoted(text) }
}

fn one_or_list(values: impl ExactSizeIterator<Item = String>) -> String {
    if values.len() == 1 { values.collect() } else { format!("[{}]", Vec::from_iter(values).join(",")) }
}

/// In the order in which the names first come.
fn grouped<'a, T>(items: impl Iterator<Item = (&'a str, T)>) -> Vec<(&'a str, Vec<T>)> {
    let (mut groups, mut places) = (Vec::<(&str, Vec<T>)>::new(), HashMap::new());
    for (name, item) in items {
        let place = *places.entry(name).or_insert_with(|| {
            groups.push((name, Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}
