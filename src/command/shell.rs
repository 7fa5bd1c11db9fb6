//! Finds the commands in a shell's text, with tree-sitter's grammar of bash.
//!
//! The grammar is written in C, and the agent chooses the text. So this code runs in the hook's process, and never in
//! the guard.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, Parser, Tree};

use super::options::is_listed;
use super::wrappers::{Wrapped, adds_arguments, wrapped_command};
use crate::access::call::{PieceRole, ShellPiece};

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
/// The most that all pieces may take together. A nested command counts once more for each construct around it.
const MAX_BYTES_OF_PIECES: usize = 3 << 20;
/// The bytes that a piece is charged besides its text.
const PIECE_OVERHEAD: usize = 64;
const TIME_LIMIT: Duration = Duration::from_secs(2);

/// The kinds of node that make a piece as a whole, besides the commands in them.
const CONSTRUCTS: &str = "compound_statement for_statement c_style_for_statement while_statement if_statement \
    case_statement function_definition test_command negated_command variable_assignment variable_assignments";
const SUBSTITUTIONS: &str = "command_substitution process_substitution";
/// The kinds of node whose value only the shell will know.
const EXPANSIONS: &str = "simple_expansion expansion arithmetic_expansion brace_expression ansi_c_string \
    translated_string command_substitution process_substitution";
/// The kinds of node in which the grammar leaves some substitutions unparsed, such as backquotes in a here-document.
const UNPARSED_TEXT: &str = "word regex extglob_pattern heredoc_content heredoc_body string_content";

/// Why a text is not parsed.
type WhyUnparsed = &'static str;
pub(super) const TOO_COMPLEX: WhyUnparsed = "It is too involved to be read.";

/// What surrounds a node of the syntax tree.
#[derive(Clone, Copy, Default)]
struct Nesting {
    depth: usize,
    role: PieceRole,
    is_in_construct: bool,
}

/// Splits `text` into the commands and constructs that are judged. There is always at least one piece.
pub fn pieces(text: &str) -> Vec<ShellPiece> {
    pieces_within(text, TIME_LIMIT)
}

fn pieces_within(text: &str, time_limit: Duration) -> Vec<ShellPiece> {
    if text.len() > MAX_TEXT_BYTES {
        return vec![ShellPiece::unparsed(text, "It has more than 1 MiB.")];
    }
    let mut collector =
        PieceCollector { pieces: Vec::new(), bytes_left: MAX_BYTES_OF_PIECES, deadline: Instant::now() + time_limit };
    if let Err(why) = collector.read(text, Nesting::default()) {
        return vec![ShellPiece::unparsed(text, why)];
    }
    if collector.pieces.is_empty() {
        let is_blank = text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'));
        let doubt = (!is_blank).then(|| "It holds no command.".into());
        return vec![ShellPiece { text: text.trim().into(), doubt, ..ShellPiece::default() }];
    }
    collector.pieces
}

/// A node that the walk has yet to visit.
struct PendingNode<'tree> {
    node: Node<'tree>,
    nesting: Nesting,
    /// The arguments that stand after a redirection of the node's last command, as `-f` does in `git push >log -f`.
    late_arguments: Vec<Node<'tree>>,
}

/// Collects the pieces of one text, within limits on their size and on the time taken.
struct PieceCollector {
    pieces: Vec<ShellPiece>,
    bytes_left: usize,
    deadline: Instant,
}

impl PieceCollector {
    fn parse(&self, text: &str) -> Result<Tree, WhyUnparsed> {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).map_err(|_| "The grammar does not load.")?;
        let mut check_deadline =
            |_: &_| if Instant::now() < self.deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
        let options = ParseOptions::new().progress_callback(&mut check_deadline);
        let mut text_from = |offset: usize, _| text.as_bytes().get(offset..).unwrap_or_default();
        parser.parse_with_options(&mut text_from, None, Some(options)).ok_or(TOO_COMPLEX)
    }

    fn add(&mut self, piece: ShellPiece) -> Result<(), WhyUnparsed> {
        self.bytes_left = self.bytes_left.checked_sub(piece.text.len() + PIECE_OVERHEAD).ok_or(TOO_COMPLEX)?;
        self.pieces.push(piece);
        Ok(())
    }

    /// Adds a piece that has a text but no words.
    fn add_text(&mut self, text: &str, doubt: Option<&str>, nesting: Nesting) -> Result<(), WhyUnparsed> {
        self.add(ShellPiece {
            text: text.trim().into(),
            doubt: doubt.map(Into::into),
            role: nesting.role,
            ..ShellPiece::default()
        })
    }

    /// Parses `text` and adds its pieces.
    fn read(&mut self, text: &str, nesting: Nesting) -> Result<(), WhyUnparsed> {
        let tree = self.parse(text)?;
        self.walk(tree.root_node(), text, nesting)?;
        if tree.root_node().has_error() {
            self.add_text(text, Some("It has a syntax error."), nesting)?;
        }
        Ok(())
    }

    /// Adds the pieces of a tree in the order of its text. The walk does not recurse, because a long chain of `&&` is a
    /// deep tree.
    fn walk(&mut self, top: Node, text: &str, nesting: Nesting) -> Result<(), WhyUnparsed> {
        let mut pending = vec![PendingNode { node: top, nesting, late_arguments: Vec::new() }];
        while let Some(mut current) = pending.pop() {
            if current.nesting.depth > MAX_DEPTH {
                return Err("It is nested too deeply.");
            }
            if Instant::now() > self.deadline {
                return Err(TOO_COMPLEX);
            }
            let inner = self.visit(&mut current, text)?;
            let gets_late_arguments = match current.node.kind() {
                "redirected_statement" => current.node.child_by_field_name("body"),
                _ => inner.last().copied(),
            };
            for child in inner.into_iter().rev() {
                let late_arguments = if Some(child) == gets_late_arguments {
                    std::mem::take(&mut current.late_arguments)
                } else {
                    Vec::new()
                };
                pending.push(PendingNode { node: child, nesting: current.nesting, late_arguments });
            }
        }
        Ok(())
    }

    /// Adds the pieces that one node makes by itself, and returns the nodes in it that are still to be visited.
    /// Afterwards `current` holds the nesting and the late arguments that those nodes inherit.
    fn visit<'tree>(&mut self, current: &mut PendingNode<'tree>, text: &str) -> Result<Vec<Node<'tree>>, WhyUnparsed> {
        let node = current.node;
        let kind = node.kind();
        let mut inner = children(node);
        match kind {
            "command" | "declaration_command" | "unset_command" => {
                let words = [words_of(node), std::mem::take(&mut current.late_arguments)].concat();
                self.add_command(&words, text, current.nesting)?;
                // An assignment that belongs to a command makes no piece, but a substitution in it does.
                let unwrap_assignment = |child: Node<'tree>| match child.kind() {
                    "variable_assignment" => children(child),
                    _ => vec![child],
                };
                inner = inner.into_iter().flat_map(unwrap_assignment).collect();
            }
            "redirected_statement" => {
                current.late_arguments = inner.iter().flat_map(|&child| arguments_in(child)).collect();
            }
            "subshell" => {
                self.add_text(&text[node.byte_range()], None, current.nesting)?;
                current.nesting.depth += 1;
            }
            "heredoc_redirect" if is_quoted_heredoc(&inner, text) => {
                inner.retain(|child| child.kind() != "heredoc_body");
            }
            _ if is_listed(CONSTRUCTS, kind) => {
                if !current.nesting.is_in_construct {
                    self.add_text(&text[node.byte_range()], None, current.nesting)?;
                }
                current.nesting.depth += 1;
                current.nesting.is_in_construct = true;
            }
            _ if is_listed(SUBSTITUTIONS, kind) || kind == "expansion" => current.nesting.depth += 1,
            _ if is_listed(UNPARSED_TEXT, kind) => {
                self.read_unparsed_text(&text[node.byte_range()], current.nesting)?;
                inner.clear();
            }
            _ => {}
        }
        Ok(inner)
    }

    /// Finds the substitutions in text in which quotes mean nothing.
    fn read_unparsed_text(&mut self, mut text: &str, nesting: Nesting) -> Result<(), WhyUnparsed> {
        let nesting = Nesting { depth: nesting.depth + 1, ..nesting };
        while let Some(at) = text.find(['\\', '`', '$']) {
            text = &text[at..];
            let length = if text.starts_with('\\') {
                text.ceil_char_boundary(2)
            } else if text.starts_with('`') || (text.starts_with("$(") && !text.starts_with("$((")) {
                self.read_substitution(text, nesting)?
            } else {
                1
            };
            text = &text[length..];
        }
        Ok(())
    }

    /// Reads the substitution with which `text` begins, and returns its length. It ends at the first closing character
    /// before which the text parses.
    fn read_substitution(&mut self, text: &str, nesting: Nesting) -> Result<usize, WhyUnparsed> {
        let (opening, closing) = if text.starts_with('`') { ("`", '`') } else { ("$(", ')') };
        for (end, _) in text.match_indices(closing).filter(|(at, _)| *at > 0) {
            let inside = &text[opening.len()..end];
            if Instant::now() > self.deadline {
                return Err(TOO_COMPLEX);
            }
            let tree = self.parse(inside)?;
            if !tree.root_node().has_error() && !inside.ends_with('\\') {
                self.walk(tree.root_node(), inside, nesting)?;
                return Ok(end + 1);
            }
        }
        self.add_text(text, Some("It has a syntax error."), nesting)?;
        Ok(text.len())
    }

    /// Adds the piece for the command whose name and arguments are `nodes`.
    fn add_command(&mut self, nodes: &[Node], text: &str, nesting: Nesting) -> Result<(), WhyUnparsed> {
        let mut piece = ShellPiece { role: nesting.role, ..ShellPiece::default() };
        let mut previous_end = None;
        for &node in nodes.iter().filter(|node| !node.byte_range().is_empty()) {
            let typed = &text[node.byte_range()];
            let gap = match previous_end {
                Some(end) => text.get(end..node.start_byte()).unwrap_or(" "),
                None => "",
            };
            previous_end = Some(node.end_byte());
            // Blanks between words are kept as they were typed. A redirection between them becomes one space.
            let is_blank = gap.trim_matches([' ', '\t', '\n', '\\']).is_empty();
            piece.text += if is_blank { gap } else { " " };
            piece.text += typed;

            // The grammar splits a word in which a backslash ends the line, and the shell does not.
            let continues_word = gap.replace("\\\n", "").is_empty();
            let word = unquoted(typed);
            match piece.words.last_mut() {
                Some(start) if continues_word => *start += &word,
                _ => piece.words.push(word),
            }
            if is_computed(node, text) {
                piece.computed.extend(piece.words.last().cloned());
                if piece.words.len() == 1 && typed.contains(['$', '`', '*', '?', '{', '[', '(']) {
                    piece.doubt = Some("The shell computes the program's name.".into());
                }
            }
            if is_before_skipped_dash(node, nodes, text) {
                piece.text += " -";
                piece.words.push("-".into());
            }
        }
        if piece.words.is_empty() { Ok(()) } else { self.add_with_wrapped(piece, nesting) }
    }

    /// Adds `piece` and, if it is a wrapper such as `timeout` or `sh -c`, the commands that it runs.
    fn add_with_wrapped(&mut self, piece: ShellPiece, nesting: Nesting) -> Result<(), WhyUnparsed> {
        let Some(wrapped) = wrapped_command(&piece.words) else { return self.add(piece) };
        let doubt = piece.doubt.clone().or_else(|| Some("It runs another command.".into()));
        self.add(ShellPiece { doubt, ..piece.clone() })?;
        let nesting = Nesting { depth: nesting.depth + 1, role: PieceRole::Wrapped, is_in_construct: false };
        if nesting.depth > MAX_DEPTH {
            return Err("It is nested too deeply.");
        }
        match wrapped {
            Wrapped::Unknown | Wrapped::Words([]) => Ok(()),
            Wrapped::Text(text) => self.read(&text, nesting),
            Wrapped::Words(words) => {
                let inner = ShellPiece {
                    text: words.join(" "),
                    words: words.into(),
                    computed: piece.computed.clone(),
                    gets_more_words: piece.gets_more_words || adds_arguments(&piece.words),
                    doubt: None,
                    role: nesting.role,
                };
                self.add_with_wrapped(inner, nesting)
            }
        }
    }
}

fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

/// Whether `word` is followed by a lone `-` that is missing from `words`, which are in the order of the text. The
/// grammar skips such a dash before some redirections, as in `cat - <<EOF`.
fn is_before_skipped_dash(word: Node, words: &[Node], text: &str) -> bool {
    let rest = text[word.end_byte()..].trim_start_matches([' ', '\t']);
    let start = text.len() - rest.len();
    rest.starts_with("- ") && words.binary_search_by_key(&start, Node::start_byte).is_err()
}

/// Whether the delimiter of a here-document is quoted, so that the shell expands nothing in its body.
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
            // The first destination is the real one, unless the redirection closes a descriptor, as `2>&-` does.
            let closes = redirection.children(&mut redirection.walk()).any(|part| part.kind().ends_with("&-"));
            let real_destinations = if closes { 0 } else { 1 };
            field("destination").into_iter().skip(real_destinations).collect()
        }
        "heredoc_redirect" => {
            field("argument").into_iter().chain(field("redirect").into_iter().flat_map(arguments_in)).collect()
        }
        _ => Vec::new(),
    }
}

/// A word without its quotes, or as it was typed if it is not one plain word.
fn unquoted(typed: &str) -> String {
    // With no escapes in it, `$'a'` is the same as `'a'`.
    let plain = match typed.strip_prefix('$') {
        Some(rest) if rest.starts_with('\'') && !rest.contains('\\') => rest,
        _ => typed,
    };
    match shlex::split(plain).as_deref() {
        Some([word]) => word.clone(),
        _ => typed.into(),
    }
}

/// Whether the shell computes the value of `word`, by an expansion, a substitution or a wildcard.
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

    /// With this limit, no result depends on the speed of the machine.
    const AMPLE_TIME: Duration = Duration::from_secs(600);

    fn texts(text: &str) -> Vec<String> {
        let mark = |piece: &ShellPiece| match (piece.role, &piece.doubt) {
            (PieceRole::Unparsed, _) => "unparsed".into(),
            (PieceRole::Wrapped, _) => format!("wrapped {}", piece.text),
            (_, Some(_)) => format!("doubtful {}", piece.text),
            _ => piece.text.clone(),
        };
        pieces_within(text, AMPLE_TIME).iter().map(mark).collect()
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
            "a".repeat(MAX_TEXT_BYTES + 1),
            nested("$(a ", ")"),
            nested("( ", " )"),
            nested("env ", ""),
            nested("eval ", ""),
        ] {
            assert_eq!(texts(&text), ["unparsed"]);
        }
        let chain = vec!["a"; 2000].join(" && ");
        assert_eq!(texts(&chain).len(), 2000);
        assert_eq!(pieces_within(&chain, Duration::ZERO)[0].role, PieceRole::Unparsed);
    }
}
