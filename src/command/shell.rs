//! Finds the commands in a shell's text, with tree-sitter's grammar of bash.
//!
//! The grammar is C, and the text is the agent's. So this runs in the hook's process, and never in the guard.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, Parser, Tree};

use super::options::is_listed;
use super::wrappers::{Payload, adds_arguments, payload};
use crate::access::call::{Piece, PieceRole};

const MOST_BYTES: usize = 1 << 20;
const MOST_DEPTH: usize = 32;
/// A nested command counts once more for each construct around it.
const MOST_BYTES_OF_PIECES: usize = 3 << 20;
/// What a piece takes besides its text.
const OVERHEAD: usize = 64;
const PATIENCE: Duration = Duration::from_secs(2);

/// These count as a whole, besides the commands in them.
const CONSTRUCTS: &str = "compound_statement for_statement c_style_for_statement while_statement if_statement \
    case_statement function_definition test_command negated_command variable_assignment variable_assignments";
const SUBSTITUTIONS: &str = "command_substitution process_substitution";
const EXPANSIONS: &str = "simple_expansion expansion arithmetic_expansion brace_expression ansi_c_string \
    translated_string command_substitution process_substitution";
/// The grammar leaves some substitutions unparsed in these, such as backquotes in a here-document.
const LOOSE_TEXT: &str = "word regex extglob_pattern heredoc_content heredoc_body string_content";

/// Why a text is not parsed.
type Refusal = &'static str;
pub(super) const TOO_INVOLVED: Refusal = "It is too involved to be read.";

/// Where in a text a node stands.
#[derive(Clone, Copy, Default)]
struct Place {
    depth: usize,
    role: PieceRole,
    is_in_construct: bool,
}

/// The pieces of `text`. There is always at least one.
pub fn pieces(text: &str) -> Vec<Piece> {
    let mut finder = Finder { pieces: Vec::new(), room: MOST_BYTES_OF_PIECES, deadline: Instant::now() + PATIENCE };
    let read =
        if text.len() > MOST_BYTES { Err("It has more than 1 MiB.") } else { finder.read(text, Place::default()) };
    match read {
        Err(refusal) => vec![Piece::unparsed(text, refusal)],
        Ok(()) if finder.pieces.is_empty() => {
            let is_blank = text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'));
            let doubt = (!is_blank).then(|| "It holds no command.".into());
            vec![Piece { text: text.trim().into(), doubt, ..Piece::default() }]
        }
        Ok(()) => finder.pieces,
    }
}

struct Finder {
    pieces: Vec<Piece>,
    room: usize,
    deadline: Instant,
}

impl Finder {
    fn parse(&self, text: &str) -> Result<Tree, Refusal> {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).map_err(|_| "The grammar does not load.")?;
        let mut watch =
            |_: &_| if Instant::now() < self.deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
        let options = ParseOptions::new().progress_callback(&mut watch);
        let mut rest = |offset: usize, _| text.as_bytes().get(offset..).unwrap_or_default();
        parser.parse_with_options(&mut rest, None, Some(options)).ok_or(TOO_INVOLVED)
    }

    fn add(&mut self, piece: Piece) -> Result<(), Refusal> {
        self.room = self.room.checked_sub(piece.text.len() + OVERHEAD).ok_or(TOO_INVOLVED)?;
        self.pieces.push(piece);
        Ok(())
    }

    fn add_whole(&mut self, text: &str, doubt: Option<&str>, place: Place) -> Result<(), Refusal> {
        self.add(Piece { text: text.trim().into(), doubt: doubt.map(Into::into), role: place.role, ..Piece::default() })
    }

    fn read(&mut self, text: &str, place: Place) -> Result<(), Refusal> {
        let tree = self.parse(text)?;
        self.walk(tree.root_node(), text, place)?;
        if tree.root_node().has_error() {
            self.add_whole(text, Some("It has a syntax error."), place)?;
        }
        Ok(())
    }

    /// Goes through a tree in the order of its text. A long chain of `&&` is a deep tree, so this does not recurse.
    fn walk(&mut self, top: Node, text: &str, place: Place) -> Result<(), Refusal> {
        // Each node comes with the arguments that stand after a redirection of its last command.
        let mut pending = vec![(top, place, Vec::new())];
        while let Some((node, mut place, mut late_arguments)) = pending.pop() {
            if place.depth > MOST_DEPTH {
                return Err("It is nested too deeply.");
            } else if Instant::now() > self.deadline {
                return Err(TOO_INVOLVED);
            }
            let (kind, mut inner) = (node.kind(), children(node));
            match kind {
                "command" | "declaration_command" | "unset_command" => {
                    self.add_command(&[words_of(node), std::mem::take(&mut late_arguments)].concat(), text, place)?;
                    // An assignment that belongs to a command is no piece, but what it substitutes is.
                    inner = inner
                        .into_iter()
                        .flat_map(
                            |child| if child.kind() == "variable_assignment" { children(child) } else { vec![child] },
                        )
                        .collect();
                }
                "redirected_statement" => {
                    late_arguments = inner.iter().flat_map(|&child| arguments_in(child)).collect()
                }
                "subshell" => {
                    self.add_whole(&text[node.byte_range()], None, place)?;
                    place.depth += 1;
                }
                "heredoc_redirect" if is_quoted_heredoc(&inner, text) => {
                    inner.retain(|child| child.kind() != "heredoc_body")
                }
                _ if is_listed(CONSTRUCTS, kind) => {
                    if !place.is_in_construct {
                        self.add_whole(&text[node.byte_range()], None, place)?;
                    }
                    place = Place { depth: place.depth + 1, is_in_construct: true, ..place };
                }
                _ if is_listed(SUBSTITUTIONS, kind) || kind == "expansion" => place.depth += 1,
                _ if is_listed(LOOSE_TEXT, kind) => {
                    self.read_loose(&text[node.byte_range()], place)?;
                    inner.clear();
                }
                _ => {}
            }
            let heir =
                if kind == "redirected_statement" { node.child_by_field_name("body") } else { inner.last().copied() };
            for child in inner.into_iter().rev() {
                pending.push((
                    child,
                    place,
                    if Some(child) == heir { std::mem::take(&mut late_arguments) } else { Vec::new() },
                ));
            }
        }
        Ok(())
    }

    /// Finds the substitutions in text in which quotes mean nothing.
    fn read_loose(&mut self, mut text: &str, place: Place) -> Result<(), Refusal> {
        let place = Place { depth: place.depth + 1, ..place };
        while let Some(at) = text.find(['\\', '`', '$']) {
            text = &text[at..];
            let length = if text.starts_with('\\') {
                text.ceil_char_boundary(2)
            } else if text.starts_with('`') || (text.starts_with("$(") && !text.starts_with("$((")) {
                self.read_substitution(text, place)?
            } else {
                1
            };
            text = &text[length..];
        }
        Ok(())
    }

    /// Reads the substitution with which `text` begins, and gives its length.
    fn read_substitution(&mut self, text: &str, place: Place) -> Result<usize, Refusal> {
        let closing = if text.starts_with('`') { '`' } else { ')' };
        for (end, _) in text.match_indices(closing).filter(|(at, _)| *at > 0) {
            let inside = &text[if closing == '`' { 1 } else { 2 }..end];
            if Instant::now() > self.deadline {
                return Err(TOO_INVOLVED);
            }
            let tree = self.parse(inside)?;
            if !tree.root_node().has_error() && !inside.ends_with('\\') {
                self.walk(tree.root_node(), inside, place)?;
                return Ok(end + 1);
            }
        }
        self.add_whole(text, Some("It has a syntax error."), place)?;
        Ok(text.len())
    }

    fn add_command(&mut self, nodes: &[Node], text: &str, place: Place) -> Result<(), Refusal> {
        let mut piece = Piece { role: place.role, ..Piece::default() };
        let mut last: Option<Range<usize>> = None;
        for &node in nodes.iter().filter(|node| !node.byte_range().is_empty()) {
            let typed = &text[node.byte_range()];
            let gap =
                last.replace(node.byte_range()).map_or("", |last| text.get(last.end..node.start_byte()).unwrap_or(" "));
            piece.text += if gap.trim_matches([' ', '\t', '\n', '\\']).is_empty() { gap } else { " " };
            piece.text += typed;
            let word = unquoted(typed);
            // The grammar parts a word in which a backslash ends the line, and the shell does not.
            match piece.words.last_mut().filter(|_| gap.replace("\\\n", "").is_empty()) {
                Some(start) => *start += &word,
                None => piece.words.push(word),
            }
            if is_computed(node, text) {
                piece.computed.extend(piece.words.last().cloned());
                if piece.words.len() == 1 && typed.contains(['$', '`', '*', '?', '{', '[', '(']) {
                    piece.doubt = Some("The shell computes the program's name.".into());
                }
            }
            if is_before_lost_dash(node, nodes, text) {
                piece.text += " -";
                piece.words.push("-".into());
            }
        }
        if piece.words.is_empty() { Ok(()) } else { self.add_with_payload(piece, place) }
    }

    fn add_with_payload(&mut self, piece: Piece, place: Place) -> Result<(), Refusal> {
        let Some(payload) = payload(&piece.words) else { return self.add(piece) };
        let doubt = piece.doubt.clone().or_else(|| Some("It runs another command.".into()));
        self.add(Piece { doubt, ..piece.clone() })?;
        let place = Place { depth: place.depth + 1, role: PieceRole::Wrapped, is_in_construct: false };
        match payload {
            _ if place.depth > MOST_DEPTH => Err("It is nested too deeply."),
            Payload::Unknown | Payload::Words([]) => Ok(()),
            Payload::Text(text) => self.read(&text, place),
            Payload::Words(words) => {
                let inner = Piece {
                    text: words.join(" "),
                    words: words.into(),
                    computed: piece.computed.clone(),
                    gets_more_words: piece.gets_more_words || adds_arguments(&piece.words),
                    doubt: None,
                    role: place.role,
                };
                self.add_with_payload(inner, place)
            }
        }
    }
}

fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

/// The grammar skips a lone `-` before some redirections, as in `cat - <<EOF`. `words` are in the order of the text.
fn is_before_lost_dash(word: Node, words: &[Node], text: &str) -> bool {
    let rest = text[word.end_byte()..].trim_start_matches([' ', '\t']);
    let start = text.len() - rest.len();
    rest.starts_with("- ") && words.binary_search_by_key(&start, Node::start_byte).is_err()
}

fn is_quoted_heredoc(parts: &[Node], text: &str) -> bool {
    parts.iter().any(|part| part.kind() == "heredoc_start" && text[part.byte_range()].contains(['\'', '"', '\\']))
}

/// The name and the arguments of a command.
fn words_of(command: Node) -> Vec<Node> {
    let mut words = Vec::new();
    for child in command.children(&mut command.walk()) {
        match child.kind() {
            "variable_assignment" if command.kind() == "command" => {}
            "comment" => {}
            kind if kind.ends_with("_redirect") => words.extend(arguments_in(child)),
            _ => words.push(child),
        }
    }
    words
}

/// The arguments that follow a redirection, which the grammar takes for parts of it.
fn arguments_in(redirection: Node) -> Vec<Node> {
    let field = |name| redirection.children_by_field_name(name, &mut redirection.walk()).collect::<Vec<_>>();
    match redirection.kind() {
        "file_redirect" => {
            let closes = redirection.children(&mut redirection.walk()).any(|part| part.kind().ends_with("&-"));
            field("destination").into_iter().skip(usize::from(!closes)).collect()
        }
        "heredoc_redirect" => {
            field("argument").into_iter().chain(field("redirect").into_iter().flat_map(arguments_in)).collect()
        }
        _ => Vec::new(),
    }
}

fn unquoted(typed: &str) -> String {
    let plain = typed.strip_prefix('$').filter(|rest| rest.starts_with('\'') && !rest.contains('\\')).unwrap_or(typed);
    match shlex::split(plain).as_deref() {
        Some([word]) => word.clone(),
        _ => typed.into(),
    }
}

fn is_computed(word: Node, text: &str) -> bool {
    let mut pending = vec![word];
    while let Some(node) = pending.pop() {
        if is_listed(EXPANSIONS, node.kind())
            || (node.kind() == "word" && text[node.byte_range()].contains(['*', '?', '[', '{', '~']))
        {
            return true;
        }
        pending.extend(children(node));
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(text: &str) -> Vec<String> {
        let mark = |piece: &Piece| match (piece.role, &piece.doubt) {
            (PieceRole::Unparsed, _) => "unparsed".into(),
            (PieceRole::Wrapped, _) => format!("wrapped {}", piece.text),
            (_, Some(_)) => format!("doubtful {}", piece.text),
            _ => piece.text.clone(),
        };
        pieces(text).iter().map(mark).collect()
    }

    #[test]
    fn each_command_is_found_wherever_it_stands() {
        for (text, expected) in [
            ("A=1 git  'push' >log -f 2>&1 # x", &["git  'push' -f"][..]),
            ("a && b >x c | d 2>&- e", &["a", "b c", "d e"]),
            ("export A=$(b) C", &["export A=$(b) C", "b"]),
            ("while [ -f x ]; do a; done", &["while [ -f x ]; do a; done", "a"]),
            ("cat <<E | b && c\n`d` \\`no\\` $(e \")\")\nE", &["cat", "b", "c", "d", "e \")\""]),
            ("cat <<E x\nE", &["cat x"]),
            ("a - b - <<E\nE", &["a - b -"]),
            ("a - 2>&1 | b - >x", &["a -", "b -"]),
            ("cat <<-E\n\t$(a)\n\tE", &["cat", "a"]),
            ("cat <<\"E\"\n`no` $(no)\nE", &["cat"]),
            ("echo ${A:-`b`} '$(no)'", &["echo ${A:-`b`} '$(no)'", "b"]),
            (
                "timeout 5 env A=1 git push",
                &["doubtful timeout 5 env A=1 git push", "wrapped env A=1 git push", "wrapped git push"],
            ),
            ("bash -o pipefail -c 'a; b'", &["doubtful bash -o pipefail -c 'a; b'", "wrapped a", "wrapped b"]),
            ("a | sh", &["a", "doubtful sh"]),
            ("$X push", &["doubtful $X push"]),
            ("~/bin/x", &["~/bin/x"]),
            ("> x", &["doubtful > x"]),
        ] {
            assert_eq!(texts(text), expected, "{text}");
        }
    }

    #[test]
    fn words_lose_their_quotes_and_say_which_are_computed() {
        let piece = pieces("\\gi\\\nt \"pu\"sh $'a' \"$B\" *.rs").remove(0);
        assert_eq!(piece.words, ["git", "push", "a", "$B", "*.rs"]);
        assert_eq!(piece.computed, ["a", "$B", "*.rs"]);
    }

    #[test]
    fn absurd_text_is_not_parsed_but_a_long_chain_is() {
        let nested = |opening: &str, closing: &str| format!("{}a{}", opening.repeat(5000), closing.repeat(5000));
        for text in [
            "a".repeat(MOST_BYTES + 1),
            nested("$(a ", ")"),
            nested("( ", " )"),
            nested("env ", ""),
            nested("eval ", ""),
        ] {
            assert_eq!(texts(&text), ["unparsed"]);
        }
        assert_eq!(pieces(&vec!["a"; 2000].join(" && ")).len(), 2000);
    }
}
