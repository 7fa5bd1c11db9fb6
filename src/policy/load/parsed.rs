//! Parses the text of a policy, and says what is wrong with one that does not parse.

use super::document::Document;
use crate::access::Problem;
use crate::policy::origin::Origin;

/// The keys that stand above the first table. Written below one, they would count as keys of that table.
const TOP_LEVEL_KEYS: [&str; 5] = ["version", "presets", "tighten_only", "infrastructure", "agent_programs"];

/// A document, with what is needed to say on which line each part of it stands.
pub struct ParsedDocument {
    pub document: Document,
    pub origin: Origin,
    /// The offset of each line break in the text.
    line_ends: Vec<usize>,
}

impl ParsedDocument {
    pub fn new(text: &str, origin: Origin) -> Result<Self, Problem> {
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let mut parsed = Self { document: Document::default(), origin, line_ends };
        match toml::from_str(text) {
            Ok(document) => parsed.document = document,
            Err(error) => {
                // A policy of a later version may well have keys that this one does not know.
                if let Some(version @ 2..) = version_in(text) {
                    return Err(parsed.origin.fault(unknown_version(version)));
                }
                let offset = error.span().map_or(0, |span| span.start);
                return Err(parsed.at(offset).fault(explain(error.message())));
            }
        }
        if let Some(version) = &parsed.document.version
            && *version.get_ref() != 1
        {
            return Err(parsed.at(version.span().start).fault(unknown_version((*version.get_ref()).into())));
        }
        Ok(parsed)
    }

    /// The origin of what stands at the byte `offset` of the text.
    pub fn at(&self, offset: usize) -> Origin {
        self.origin.at(self.line_ends.partition_point(|&end| end < offset) + 1)
    }
}

/// The `version` of a text that is valid TOML, whatever else it holds.
fn version_in(text: &str) -> Option<i64> {
    text.parse::<toml::Table>().ok()?.get("version")?.as_integer()
}

fn unknown_version(version: i64) -> Problem {
    Problem::new(
        format!("this pathward reads policies of version 1, not {version}"),
        "upgrade it, or write `version = 1`",
    )
}

/// Rewords the parser's message, and adds the likeliest fix.
fn explain(message: &str) -> Problem {
    let reworded = message.trim().replace(" field ", " key ").replace(" variant ", " value ");
    let problem = Problem::plain(reworded.replace("expected u32", "expected a whole number"));
    // A message about an unknown name quotes that name first, and then those that are expected.
    let mut quoted = message.split('`').skip(1).step_by(2);
    let unknown = quoted.next().unwrap_or_default();
    if message.starts_with("unknown field") && TOP_LEVEL_KEYS.contains(&unknown) {
        problem.with_advice("that key belongs above the first table")
    } else if message.ends_with("expected u32") {
        problem.with_advice("write it without quotes or a unit")
    } else if message.starts_with("unknown ") {
        problem.suggesting(&unknown.to_lowercase(), quoted)
    } else if message.contains("invalid type: map, expected a sequence") {
        problem.with_advice("a rule starts with two brackets, as in `[[path]]` or `[[host]]`")
    } else if message.contains("escape") {
        problem.with_advice("write a pattern that has a backslash in single quotes")
    } else {
        problem
    }
}
