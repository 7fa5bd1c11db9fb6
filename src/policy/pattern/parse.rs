//! Parses the text of a pattern into its forms.
//!
//! The first stage expands braces and variables, which gives flat lists of [`Atom`]s. The second splits each such
//! expansion into components, and takes its literal start as the anchor.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::rc::Rc;

use unicode_normalization::UnicodeNormalization;

use super::error::PatternError;
use super::form::{Component, PatternForm};
use super::glob::{Glob, Token};

/// The most forms that braces, variables and wildcards may make of one pattern.
const MAX_FORMS: usize = 4096;
/// The longest text of a pattern.
const MAX_BYTES: usize = 4096;
/// The most items that all expansions of a pattern may have together.
const MAX_EXPANDED_LENGTH: usize = 16 * MAX_BYTES;
/// How deeply braces and the defaults of variables may be nested.
const MAX_NESTING: usize = 8;

/// Gives the values of a variable, or `None` if it is unset. The home directory is the variable `~`.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<Vec<OsString>>;

/// The smallest unit of a pattern whose braces and variables are expanded.
#[derive(Clone, PartialEq)]
enum Atom {
    /// Literal bytes, none of which is a slash.
    Text(Rc<[u8]>),
    /// A wildcard within one name.
    Token(Token),
    Slash,
    /// Any text, slashes included.
    DoubleStar,
}

/// One choice among the braces and variables of a pattern.
type Expansion = Vec<Atom>;

/// All that a stretch of a pattern expands to.
#[derive(Default)]
struct Alternatives {
    expansions: Vec<Expansion>,
    /// For each expansion, the text that would give it with no braces.
    texts: Vec<Vec<u8>>,
}

/// The expansion that matches exactly `bytes`.
fn literal(bytes: &[u8]) -> Expansion {
    let mut expansion = Vec::new();
    for (index, text) in bytes.split(|&byte| byte == b'/').enumerate() {
        if index > 0 {
            expansion.push(Atom::Slash);
        }
        if !text.is_empty() {
            expansion.push(Atom::Text(text.into()));
        }
    }
    expansion
}

/// The name that `atoms` spell, if they are all literal text.
fn literal_name(atoms: &[Atom]) -> Option<Vec<u8>> {
    let mut name = Vec::new();
    for atom in atoms {
        let Atom::Text(text) = atom else { return None };
        name.extend_from_slice(text);
    }
    Some(name)
}

/// Replaces `heads` with every combination of one head followed by one of `tails`.
fn append_each<T: Clone>(heads: &mut Vec<Vec<T>>, tails: &[Vec<T>]) -> Result<(), PatternError> {
    if let [tail] = tails {
        // Appending in place keeps a long pattern from being copied once for each of its atoms.
        for head in heads.iter_mut() {
            head.extend_from_slice(tail);
        }
    } else if heads.len() * tails.len() > MAX_FORMS {
        return Err(PatternError::TooLarge);
    } else {
        *heads = heads.iter().flat_map(|head| tails.iter().map(move |tail| [&head[..], tail].concat())).collect();
    }
    if heads.iter().map(Vec::len).sum::<usize>() > MAX_EXPANDED_LENGTH {
        return Err(PatternError::TooLarge);
    }
    Ok(())
}

fn check_text(text: &str) -> Result<(), PatternError> {
    if text.is_empty() {
        Err(PatternError::Empty)
    } else if text.len() > MAX_BYTES {
        Err(PatternError::TooLarge)
    } else if text.contains('\0') {
        Err(PatternError::Nul)
    } else {
        Ok(())
    }
}

/// Parses a pattern of the TOML format.
pub fn parse(text: &str, variables: Variables) -> Result<Vec<PatternForm>, PatternError> {
    check_text(text)?;
    if text.trim() != text {
        return Err(PatternError::Space);
    }
    if text.starts_with('!') {
        return Err(PatternError::Negation);
    }
    // An accent can be one character or two, and nobody sees which of them a name has.
    let mut texts = vec![text.to_owned()];
    if !text.is_ascii() {
        texts.extend([text.nfc().collect(), text.nfd().collect()]);
        texts.sort();
        texts.dedup();
    }
    let mut forms = Vec::new();
    for text in &texts {
        let mut parser = Parser { rest: text, variables };
        let alternatives = parser.sequence("", true, 0)?;
        for (expansion, written) in alternatives.expansions.into_iter().zip(alternatives.texts) {
            let own_text = (written != text.as_bytes()).then(|| String::from_utf8_lossy(&written).into());
            forms.extend(forms_of(expansion)?.into_iter().map(|form| PatternForm { text: own_text.clone(), ..form }));
        }
        if forms.len() > MAX_FORMS {
            return Err(PatternError::TooLarge);
        }
    }
    Ok(forms)
}

/// Writes `path` as a pattern that matches it alone. A byte that is not UTF-8 becomes `?`.
pub fn escape(path: &OsStr) -> String {
    let mut text = String::new();
    for chunk in path.as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            if "\\*?[]{}$".contains(c) || (text.is_empty() && "!~".contains(c)) {
                text.push('\\');
            }
            text.push(c);
        }
        text.extend(chunk.invalid().iter().map(|_| '?'));
    }
    // A pattern may not end in a space, but it may end in a class that holds one.
    if let Some(last) = text.chars().next_back()
        && last.is_whitespace()
    {
        text.pop();
        text += &format!("[{last}]");
    }
    text
}

/// Expands the text of a pattern, by recursive descent. In its methods, `at_start` says that nothing comes before in
/// the pattern, which is the only place where `~` expands.
struct Parser<'a> {
    /// The text that is not yet parsed.
    rest: &'a str,
    variables: Variables<'a>,
}

impl Parser<'_> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    /// Skips `prefix` if it comes next, and says whether it did.
    fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }

    /// Parses up to one of the characters of `stop`, or to the end.
    fn sequence(&mut self, stop: &str, mut at_start: bool, depth: usize) -> Result<Alternatives, PatternError> {
        if depth > MAX_NESTING {
            return Err(PatternError::TooLarge);
        }
        let mut all = Alternatives { expansions: vec![Vec::new()], texts: vec![Vec::new()] };
        while !self.rest.is_empty() && !self.rest.starts_with(|c| stop.contains(c)) {
            let tails = if self.eat("{") {
                self.alternatives(at_start, depth)?
            } else {
                let before = self.rest;
                let expansions = self.item(stop, at_start, depth)?;
                let text = &before[..before.len() - self.rest.len()];
                Alternatives { texts: vec![text.into(); expansions.len()], expansions }
            };
            append_each(&mut all.expansions, &tails.expansions)?;
            append_each(&mut all.texts, &tails.texts)?;
            at_start = false;
        }
        Ok(all)
    }

    /// Parses a run of plain text, one wildcard or one variable.
    fn item(&mut self, stop: &str, at_start: bool, depth: usize) -> Result<Vec<Expansion>, PatternError> {
        let plain = self.rest.find(|c| "\\*?[{$~".contains(c) || stop.contains(c)).unwrap_or(self.rest.len());
        if plain > 0 {
            let (text, rest) = self.rest.split_at(plain);
            self.rest = rest;
            return Ok(vec![literal(text.as_bytes())]);
        }
        let single = |atom| vec![vec![atom]];
        Ok(match self.next().unwrap_or_default() {
            '\\' => {
                let escaped = self.next().filter(|c| !c.is_alphanumeric() && !"._".contains(*c));
                vec![literal(escaped.ok_or(PatternError::Backslash)?.to_string().as_bytes())]
            }
            '*' if self.eat("*") => {
                while self.eat("*") {}
                single(Atom::DoubleStar)
            }
            '*' => single(Atom::Token(Token::Star)),
            '?' => single(Atom::Token(Token::AnyChar)),
            '[' => single(Atom::Token(self.class()?)),
            '$' => self.variable(at_start, depth)?,
            '~' if at_start && self.rest.chars().next().is_none_or(|c| c == '/' || stop.contains(c)) => {
                self.values("~").ok_or(PatternError::Unset("HOME".into()))?
            }
            '~' if at_start && self.rest.starts_with(char::is_alphabetic) => return Err(PatternError::OtherHome),
            other => vec![literal(other.to_string().as_bytes())],
        })
    }

    /// Parses what follows a `{`, up to and including its `}`.
    fn alternatives(&mut self, at_start: bool, depth: usize) -> Result<Alternatives, PatternError> {
        let mut all = Alternatives::default();
        while all.expansions.len() <= MAX_FORMS {
            let next = self.sequence(",}", at_start, depth + 1)?;
            all.expansions.extend(next.expansions);
            all.texts.extend(next.texts);
            if self.next().ok_or(PatternError::Unclosed('{'))? == '}' {
                return Ok(all);
            }
        }
        Err(PatternError::TooLarge)
    }

    /// Parses what follows a `[`, up to and including its `]`. A `]` that comes first is a member.
    fn class(&mut self) -> Result<Token, PatternError> {
        let negated = self.eat("!") || self.eat("^");
        let mut ranges = Vec::new();
        while ranges.is_empty() || !self.eat("]") {
            let low = self.class_member()?;
            let mut high = low;
            if self.rest.starts_with('-') && !self.rest.starts_with("-]") {
                self.eat("-");
                high = self.class_member()?;
            }
            if low > high || low == '/' {
                return Err(PatternError::EmptyClass);
            }
            ranges.push(low..=high);
        }
        Ok(Token::Class { negated, ranges })
    }

    fn class_member(&mut self) -> Result<char, PatternError> {
        self.eat("\\");
        self.next().ok_or(PatternError::Unclosed('['))
    }

    /// Parses what follows a `$`. If no name follows, the `$` is literal.
    fn variable(&mut self, at_start: bool, depth: usize) -> Result<Vec<Expansion>, PatternError> {
        let braced = self.eat("{");
        let length = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(self.rest.len());
        let (name, rest) = self.rest.split_at(length);
        if !braced && !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            return Ok(vec![literal(b"$")]);
        }
        self.rest = rest;
        let mut default = None;
        if braced {
            if self.eat(":-") {
                default = Some(self.sequence("}", at_start, depth + 1)?.expansions);
            }
            if !self.eat("}") {
                return Err(PatternError::Unclosed('{'));
            }
        }
        self.values(name).or(default).ok_or_else(|| PatternError::Unset(name.into()))
    }

    /// One expansion for each value of a variable, or `None` if it is unset. A value is never read as wildcards.
    fn values(&self, name: &str) -> Option<Vec<Expansion>> {
        Some((self.variables)(name)?.iter().map(|value| literal(value.as_bytes())).collect())
    }
}

/// What a `**` matches where it is a whole component.
#[derive(Clone, Copy, PartialEq)]
enum LoneDoubleStar {
    /// Any number of names, none included, as in .gitignore.
    ZeroOrMoreNames,
    /// At least one name, as in pi-permission-system, where the slashes around it are literal.
    OneOrMoreNames,
}

/// The forms of one expansion of a pattern of the TOML format.
fn forms_of(mut expansion: Expansion) -> Result<Vec<PatternForm>, PatternError> {
    while expansion.len() > 1 && expansion.last() == Some(&Atom::Slash) {
        expansion.pop();
    }
    if expansion.is_empty() {
        return Err(PatternError::Empty);
    }
    let is_dots = literal_name(&expansion).is_some_and(|name| name == b"." || name == b"..");
    let is_bare_name = !is_dots && !expansion.contains(&Atom::Slash);
    let floats = is_bare_name || expansion.starts_with(&[Atom::DoubleStar, Atom::Slash]);
    if !floats {
        return anchored_forms(&expansion, LoneDoubleStar::ZeroOrMoreNames);
    }
    expansion.splice(..0, [Atom::DoubleStar, Atom::Slash]);
    let sequences = component_sequences(&expansion, LoneDoubleStar::ZeroOrMoreNames)?;
    sequences.into_iter().map(|components| form_of(None, components)).collect()
}

/// The forms of an expansion that starts at the root or at the workspace.
fn anchored_forms(expansion: &[Atom], lone_double_star: LoneDoubleStar) -> Result<Vec<PatternForm>, PatternError> {
    let base = if expansion.first() == Some(&Atom::Slash) { "/" } else { "" };
    let sequences = component_sequences(expansion, lone_double_star)?;
    sequences.into_iter().map(|components| form_of(Some(base.into()), components)).collect()
}

/// Splits an expansion at its slashes. A `**` within a name gives several sequences.
fn component_sequences(
    expansion: &[Atom],
    lone_double_star: LoneDoubleStar,
) -> Result<Vec<Vec<Component>>, PatternError> {
    let mut sequences = vec![Vec::new()];
    for name in expansion.split(|atom| *atom == Atom::Slash).filter(|name| !name.is_empty()) {
        if let Some(literal) = literal_name(name) {
            for sequence in &mut sequences {
                sequence.push(Component::Name(OsString::from_vec(literal.clone())));
            }
        } else if name == [Atom::DoubleStar] && lone_double_star == LoneDoubleStar::ZeroOrMoreNames {
            append_each(&mut sequences, &[vec![Component::AnyDepth]])?;
        } else {
            append_each(&mut sequences, &sequences_of_name(name)?)?;
        }
    }
    Ok(sequences)
}

/// The sequences of components for one name with wildcards. Each `**` in it is read both as `*` and as `*/**/*`.
fn sequences_of_name(name: &[Atom]) -> Result<Vec<Vec<Component>>, PatternError> {
    // In a variant, `None` stands for `/**/`.
    let mut variants: Vec<Vec<Option<Token>>> = vec![Vec::new()];
    for atom in name {
        match atom {
            Atom::Text(text) => {
                for variant in &mut variants {
                    variant.extend(text.iter().map(|&byte| Some(Token::Byte(byte))));
                }
            }
            Atom::Token(token) => {
                for variant in &mut variants {
                    variant.push(Some(token.clone()));
                }
            }
            Atom::DoubleStar | Atom::Slash => {
                let within_name = vec![Some(Token::Star)];
                let across_names = vec![Some(Token::Star), None, Some(Token::Star)];
                append_each(&mut variants, &[within_name, across_names])?;
            }
        }
    }
    let mut sequences = Vec::new();
    for variant in &variants {
        let mut sequence = Vec::new();
        for tokens in variant.split(Option::is_none) {
            if !sequence.is_empty() {
                sequence.push(Component::AnyDepth);
            }
            sequence.push(component_of(tokens.iter().flatten().cloned().collect()));
        }
        sequences.push(sequence);
    }
    Ok(sequences)
}

fn component_of(tokens: Vec<Token>) -> Component {
    match tokens.iter().map(Token::byte).collect() {
        Some(bytes) => Component::Name(OsString::from_vec(bytes)),
        None => Component::Glob(Glob(tokens)),
    }
}

/// Makes a form of `components`, and moves the literal names at their start into `anchor`, if there is one.
fn form_of(mut anchor: Option<PathBuf>, components: Vec<Component>) -> Result<PatternForm, PatternError> {
    let mut rest = Vec::new();
    for component in components {
        match (&component, &mut anchor) {
            (Component::Name(name), _) if name == "." => {}
            (Component::Name(name), Some(anchor)) if rest.is_empty() => anchor.push(name),
            (Component::Name(name), _) if name == ".." => return Err(PatternError::ParentAfterWildcard),
            (Component::AnyDepth, _) if rest.last() == Some(&Component::AnyDepth) => {}
            _ => rest.push(component),
        }
    }
    // `dir/**` is what lies in the directory, and not the directory itself.
    if rest.last() == Some(&Component::AnyDepth) && (anchor.is_some() || rest.len() > 1) {
        rest.pop();
        rest.extend([Component::Glob(Glob(vec![Token::Star])), Component::AnyDepth]);
    }
    Ok(PatternForm { anchor, rest, text: None })
}

/// Parses a pattern of pi-permission-system, where `*` and `?` also match `/` and all else is literal.
pub fn parse_pi(text: &str, home: &OsStr) -> Result<Vec<PatternForm>, PatternError> {
    check_text(text)?;
    if text.bytes().all(|byte| byte == b'*') {
        return Ok(vec![PatternForm { anchor: None, rest: vec![Component::AnyDepth], text: None }]);
    }
    let mut expansions = expand_pi(text, home)?;
    // A real path has no empty component, so a `?` does not stand for a slash where that would make one.
    if expansions.len() > 1 {
        expansions.retain(|expansion| !has_empty_component(expansion));
    }
    let mut forms = Vec::new();
    for expansion in &expansions {
        forms.extend(anchored_forms(expansion, LoneDoubleStar::OneOrMoreNames)?);
        if forms.len() > MAX_FORMS {
            return Err(PatternError::TooLarge);
        }
    }
    // A pattern with a leading `*` floats.
    if text.starts_with('*') {
        for form in &mut forms {
            if form.anchor.as_deref() == Some("/".as_ref()) {
                form.anchor = None;
            }
        }
    }
    Ok(forms)
}

/// The expansions of a pattern of pi-permission-system. Each `?` doubles them, since it may be a slash.
fn expand_pi(text: &str, home: &OsStr) -> Result<Vec<Expansion>, PatternError> {
    let after_home = ["~", "$HOME", "${HOME}"]
        .iter()
        .find_map(|prefix| text.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/')));
    let start = if after_home.is_some() { literal(home.as_bytes()) } else { Vec::new() };
    let mut expansions = vec![start];
    let mut bytes: Vec<u8> = after_home.unwrap_or(text).into();
    bytes.dedup_by(|a, b| *a == b'*' && *b == b'*');
    for (at, &byte) in bytes.iter().enumerate() {
        let tails = match byte {
            // A leading `*` takes the first slash of an absolute path, or leaves it to what follows.
            b'*' if at == 0 && matches!(bytes.get(1), Some(b'/' | b'?')) => {
                vec![vec![Atom::Slash, Atom::DoubleStar], vec![]]
            }
            b'*' if at == 0 => vec![vec![Atom::Slash, Atom::DoubleStar]],
            b'*' => vec![vec![Atom::DoubleStar]],
            b'?' => vec![vec![Atom::Token(Token::AnyChar)], vec![Atom::Slash]],
            _ => vec![literal(&[byte])],
        };
        append_each(&mut expansions, &tails)?;
    }
    Ok(expansions)
}

fn has_empty_component(expansion: &[Atom]) -> bool {
    expansion.last() == Some(&Atom::Slash) || expansion.windows(2).any(|pair| pair == [Atom::Slash, Atom::Slash])
}

/// Whether a plain name, such as a variable's, fits a pattern in which `*` and `?` are wildcards.
pub fn matches_name(pattern: &str, name: &OsStr) -> bool {
    let token = |byte| match byte {
        b'*' => Token::Star,
        b'?' => Token::AnyChar,
        _ => Token::Byte(byte),
    };
    Glob(pattern.bytes().map(token).collect()).matches(name.as_bytes())
}
