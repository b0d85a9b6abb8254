//! Follows the time and chance through a script's text: into variables, functions' results, columns and conditions.
//!
//! It goes by names and runs nothing. So it does not see a value that is passed as an argument or kept under a computed
//! name, and it would rather miss a case than refuse a script that only stamps its rows.

use std::collections::BTreeMap;

use fanfold::dag::{VolatileCall, Volatility};

use super::tokens::Token::{self, Group, Mark, Text, Word};
use super::tokens::{MAX_DEPTH, tokenize};

/// A function may be called above its definition, so each pass can find what the one before could not.
const PASSES: usize = 4;

type Call = Option<VolatileCall>;
type Tokens<'a> = &'a [Token<'a>];

/// `inherited` has the input's volatile columns.
pub(super) fn of_script(script: &str, inherited: Volatility) -> Volatility {
    let tokens = tokenize(script);
    let emit = emit_name(&tokens).unwrap_or("emit");
    let mut tracer =
        Tracer { emit, found: inherited, variables: BTreeMap::new(), result: None, emits: false, depth: 0 };
    (0..PASSES).for_each(|_| tracer.block(&tokens, None));
    tracer.found
}

/// The second parameter of `transform`.
fn emit_name<'a>(tokens: Tokens<'a>) -> Option<&'a str> {
    (0..tokens.len()).find_map(|start| match &tokens[start..] {
        [Word("function"), Word("transform"), Group('(', parameters), ..]
        | [Word("transform"), Mark("="), Group('(', parameters), ..]
        | [Word("transform"), Mark("="), Word("function"), Group('(', parameters), ..] => match parameters[..] {
            [_, Mark(","), Word(name), ..] => Some(name),
            _ => None,
        },
        _ => None,
    })
}

struct Tracer<'a> {
    emit: &'a str,
    /// Any property counts as a column of its name.
    found: Volatility,
    /// A function counts as a variable that holds its result.
    variables: BTreeMap<&'a str, VolatileCall>,
    /// What the function that is being read returns.
    result: Call,
    /// Whether that function emits, so that leaving it early drops a row.
    emits: bool,
    depth: usize,
}

impl<'a> Tracer<'a> {
    /// `guard` is a call that decides whether the code runs.
    fn block(&mut self, mut tokens: Tokens<'a>, guard: Option<&VolatileCall>) {
        while !tokens.is_empty() {
            tokens = self.statement(tokens, guard);
        }
    }

    /// Gives what follows the first statement.
    fn statement(&mut self, tokens: Tokens<'a>, guard: Option<&VolatileCall>) -> Tokens<'a> {
        if self.depth > MAX_DEPTH {
            return &[];
        }
        self.depth += 1;
        let rest = match tokens {
            [Word("if" | "while" | "for" | "switch"), Group('(', head), rest @ ..] => self.branch(head, rest, guard),
            [Word("function"), Word(name), Group('(', parameters), Group('{', body), rest @ ..] => {
                let result = self.function(parameters, body);
                self.variables.extend(result.map(|call| (*name, call)));
                rest
            }
            [Word("catch"), Group('(', _), rest @ ..] | [Word("try" | "catch" | "finally" | "do"), rest @ ..] => rest,
            [Group('{', body), rest @ ..] => {
                self.block(body, guard);
                rest
            }
            _ => {
                let end = tokens.iter().position(|token| *token == Mark(";")).unwrap_or(tokens.len());
                let value = self.list(&tokens[..end], guard);
                if tokens.first() == Some(&Word("return")) {
                    self.result = self.result.take().or(value).or(guard.cloned());
                }
                tokens.get(end + 1..).unwrap_or_default()
            }
        };
        self.depth -= 1;
        rest
    }

    fn branch(&mut self, head: Tokens<'a>, tokens: Tokens<'a>, outer: Option<&VolatileCall>) -> Tokens<'a> {
        let condition = self.list(head, None);
        let guard = condition.as_ref().or(outer);
        let mut rest = self.statement(tokens, guard);
        let (then, mut otherwise) = (&tokens[..tokens.len() - rest.len()], &[][..]);
        if let [Word("else"), other @ ..] | [Mark(";"), Word("else"), other @ ..] = rest {
            rest = self.statement(other, guard);
            otherwise = &other[..other.len() - rest.len()];
        }
        let emit = self.emit;
        let keeps = |branch| mentions(branch, emit) || mentions(branch, "throw");
        let leaves = |branch| self.emits && (mentions(branch, "return") || mentions(branch, "continue"));
        // A row has no place if a branch leaves without giving it one, or if only one branch gives it one.
        let drops = |branch, other| match leaves(branch) {
            true => !keeps(branch),
            false => mentions(branch, emit) && !keeps(other) && !mentions(rest, emit),
        };
        if drops(then, otherwise) || drops(otherwise, then) {
            self.found.drops_by = self.found.drops_by.take().or(condition);
        } else if keeps(then) || keeps(otherwise) {
            self.found.routes_by = self.found.routes_by.take().or(condition);
        }
        rest
    }

    fn function(&mut self, parameters: Tokens<'a>, body: Tokens<'a>) -> Call {
        let outer = (self.variables.clone(), self.result.take(), self.emits);
        self.variables.retain(|name, _| !parameters.contains(&Word(name)));
        self.emits = mentions(body, self.emit);
        self.block(body, None);
        let result = self.result.take();
        (self.variables, self.result, self.emits) = outer;
        result
    }

    /// Expressions with commas between them.
    fn list(&mut self, tokens: Tokens<'a>, guard: Option<&VolatileCall>) -> Call {
        let parts = tokens.split(|token| matches!(token, Mark("," | ";")));
        parts.fold(None, |found, part| {
            let value = self.assignment(part, guard);
            found.or(value)
        })
    }

    fn assignment(&mut self, tokens: Tokens<'a>, guard: Option<&VolatileCall>) -> Call {
        let mut sides = tokens.rsplit(|token| *token == Mark("="));
        let value = self.value(sides.next().unwrap_or_default(), guard);
        for target in sides {
            // An operator such as `+=` ends in a mark of its own.
            let target = if let [target @ .., Mark(_)] = target { target } else { target };
            match (target, value.as_ref().or(guard)) {
                ([.., Mark("."), Word(name)], call) => self.set_column(name, call),
                ([.., Group('[', key)], call) => {
                    if let [Text(name)] = key[..] {
                        self.set_column(name, call);
                    }
                }
                ([.., Word("const" | "let" | "var"), Word(name)], _) if value.is_none() => {
                    _ = self.variables.remove(name)
                }
                ([.., Word(name)], Some(call)) => _ = self.variables.insert(name, call.clone()),
                _ => {}
            }
        }
        value
    }

    fn value(&mut self, mut tokens: Tokens<'a>, guard: Option<&VolatileCall>) -> Call {
        let (whole, mut found) = (tokens, None);
        while let [first, after @ ..] = tokens {
            let call;
            (call, tokens) = match tokens {
                [Word(object @ ("Date" | "performance")), Mark("."), Word("now"), rest @ ..] => {
                    (Some(VolatileCall::new(format!("{object}.now()"))), rest)
                }
                [Word("Math"), Mark("."), Word("random"), rest @ ..] => {
                    (Some(VolatileCall::new("Math.random()")), rest)
                }
                [Word("new"), Word("Date"), Group('(', given), rest @ ..] if !given.is_empty() => {
                    (self.list(given, guard), rest)
                }
                [Word("new"), Word("Date"), rest @ ..] | [Word("Date"), Group('(', _), rest @ ..] => {
                    (Some(VolatileCall::new("new Date()")), rest)
                }
                [Word("function"), Group('(', parameters), Group('{', body), rest @ ..]
                | [Word("function"), Word(_), Group('(', parameters), Group('{', body), rest @ ..]
                | [Group('(', parameters), Mark("=>"), Group('{', body), rest @ ..] => {
                    (self.function(parameters, body), rest)
                }
                [Word(_), Mark("=>"), Group('{', body), rest @ ..] => (self.function(&tokens[..1], body), rest),
                [Word(name), Group('(', given), rest @ ..] if *name == self.emit => {
                    self.emit_call(given, whole, found.clone(), guard);
                    (None, rest)
                }
                [Mark("."), Word(name), rest @ ..] => (self.found.columns.get(*name).cloned(), rest),
                // An object may hold both a volatile property and others.
                [Word(_), Mark("."), Word(_), rest @ ..] if !matches!(rest, [Group('(', _), ..]) => (None, after),
                _ => (self.operand(first, guard), after),
            };
            found = found.or(call);
        }
        found
    }

    fn operand(&mut self, token: &'a Token<'a>, guard: Option<&VolatileCall>) -> Call {
        match token {
            Word(name) => self.variables.get(name).cloned(),
            Group('{', entries) => {
                for entry in entries.split(|token| *token == Mark(",")) {
                    let ([Word(name) | Text(name), Mark(":"), value @ ..] | value @ [Word(name)]) = entry else {
                        continue;
                    };
                    let call = self.value(value, guard);
                    self.set_column(name, call.as_ref());
                }
                None
            }
            Group(open, inside) => match inside[..] {
                [Text(name)] if *open == '[' => self.found.columns.get(name).cloned(),
                _ => self.list(inside, guard),
            },
            Text(_) | Mark(_) => None,
        }
    }

    /// `before` is a call earlier in the same `expression`, as in `Math.random() < 0.1 && emit(row)`.
    fn emit_call(&mut self, given: Tokens<'a>, expression: Tokens<'a>, before: Call, guard: Option<&VolatileCall>) {
        let mut arguments = given.split(|token| *token == Mark(","));
        self.value(arguments.next().unwrap_or_default(), guard);
        let port = self.value(arguments.next().unwrap_or_default(), guard);
        let has_alternative = expression.iter().filter(|token| **token == Word(self.emit)).count() > 1;
        let (drops_by, routes_by) = if has_alternative { (None, port.or(before)) } else { (before, port) };
        self.found.drops_by = self.found.drops_by.take().or(drops_by);
        self.found.routes_by = self.found.routes_by.take().or(routes_by);
    }

    fn set_column(&mut self, name: &str, call: Option<&VolatileCall>) {
        self.found.columns.extend(call.map(|call| (name.to_owned(), call.clone())));
    }
}

fn mentions(tokens: Tokens<'_>, word: &str) -> bool {
    tokens.iter().any(|token| match token {
        Group(_, inside) => mentions(inside, word),
        other => *other == Word(word),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The volatile columns, then `drops` and `routes` where they hold.
    fn verdict(script: &str) -> String {
        let Volatility { columns, drops_by, routes_by } = of_script(script, Volatility::default());
        let words =
            columns.into_keys().chain(drops_by.map(|_| "drops".into())).chain(routes_by.map(|_| "routes".into()));
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_time_and_chance_are_followed_into_columns_and_conditions() {
        for (body, expected) in [
            ("row.at = new Date(); if (row.n > 1) emit(row)", "at"),
            ("row.at = Date.now()\nrow.day = new Date(row.sold).getDay()\nif (!row.n) return\nemit(row)", "at"),
            ("const day = new Date().toISOString().slice(0, 10); emit({ ...row, day, n: 1 })", "day"),
            ("row['a b'] = `${Math.random()}`; row.c = row['a b'] + 1; emit(row)", "a b c"),
            ("if (Math.random() < 0.5) row.group = 'a'; else { row.other = 1 } emit(row)", "group other"),
            ("row = stamp(row, Date.now()); if (row.n) emit(row)", ""),
            ("// Date.now()\nrow.a = 'Math.random()'; /* new Date() */ if (/[/']Date.now/.test(row.a)) emit(row)", ""),
            ("if (Date.now() - start > 9) console.log('slow'); emit(row)", ""),
            ("if (Math.random() < 0.1)\n  emit(row)", "drops"),
            ("const age = Date.now() - row.at\nif (age > 9) return\nemit(row)", "drops"),
            ("Math.random() < 0.1 && emit(row)", "drops"),
            ("row.items.forEach(item => { if (item.at > Date.now()) return; emit(item) })", "drops"),
            ("if (row.at > Date.now()) throw new Error('future'); emit(row)", "routes"),
            ("if (row.at > Date.now()) { emit(row, 'early'); return } emit(row)", "routes"),
            ("if (row.at > Date.now()) emit(row, 'early')\nelse emit(row)", "routes"),
            ("emit(row, Math.random() < 0.5 ? 'a' : 'b')", "routes"),
        ] {
            assert_eq!(verdict(&format!("function transform(row, emit) {{ {body}\n}}")), expected, "{body}");
        }
    }

    #[test]
    fn helpers_pass_on_their_results_and_keep_their_variables() {
        let helpers = "function today() { const d = new Date(); return d.getDay() }
                       function isOld(at) { if (at < Date.now()) return true; return false }";
        for (transform, expected) in [
            ("function transform(r, out) { r.day = today(); out(r) }", "day"),
            ("function transform(r, out) { if (!isOld(r.at)) out(r) }", "drops"),
            ("const transform = (r, out) => { const d = new Date(r.at); r.day = d.getDay(); out(r) }", ""),
        ] {
            assert_eq!(verdict(&format!("{transform}\n{helpers}")), expected, "{transform}");
        }
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        assert_eq!(verdict(&format!("x = {}1{}", "(".repeat(50_000), ")".repeat(50_000))), "");
        assert_eq!(verdict(&"if (a) b(); else ".repeat(5_000)), "");
    }
}
