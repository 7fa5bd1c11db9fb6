//! The values of the TOML format that can be written in more than one way, with their parsing and their JSON Schema.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use toml::Spanned;

use crate::access::Problem;
use crate::access::text::excerpt;
use crate::policy::Network;
use crate::policy::rule::{Action, Actions};

impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Boolean(true) => Ok(Self::Open),
            toml::Value::Boolean(false) => Ok(Self::Off),
            toml::Value::String(text) if text.trim().eq_ignore_ascii_case("guarded") => Ok(Self::Guarded),
            _ => Err(de::Error::custom(r#"`network` is true, false or "guarded""#)),
        }
    }
}

impl JsonSchema for Network {
    fn schema_name() -> Cow<'static, str> {
        "Network".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"enum": [true, false, "guarded"]})
    }
}

/// A verdict, in any letter case.
#[derive(Clone, Copy)]
pub struct Word(pub Action);

impl Word {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        match text.trim().to_lowercase().as_str() {
            "allow" => Ok(Self(Action::Allow)),
            "ask" => Ok(Self(Action::Ask)),
            "deny" => Ok(Self(Action::Deny)),
            other => {
                let fact = format!("`{}` is not a verdict; use `allow`, `ask` or `deny`", excerpt(text, 40));
                Err(Problem::plain(fact).suggesting(other, ["allow", "ask", "deny"]))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)
            .map_err(|_| de::Error::custom(r#"a verdict is one of the strings "allow", "ask" and "deny""#))?;
        Self::parse(&text).map_err(de::Error::custom)
    }
}

impl JsonSchema for Word {
    fn schema_name() -> Cow<'static, str> {
        "Verdict".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [
            {"enum": ["allow", "ask", "deny"]},
            {"type": "string", "pattern": "^([Aa][Ll][Ll][Oo][Ww]|[Aa][Ss][Kk]|[Dd][Ee][Nn][Yy])$"},
        ]})
    }
}

/// Verdicts by kind of access.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ByKind {
    pub(super) all: Option<Word>,
    pub(super) read: Option<Word>,
    pub(super) list: Option<Word>,
    pub(super) exec: Option<Word>,
    pub(super) write: Option<Word>,
    pub(super) delete: Option<Word>,
}

impl ByKind {
    /// The action for each kind. A kind that is not named follows `read` or `write`, and those follow `all`.
    pub fn actions(self) -> Actions {
        let read = self.read.or(self.all);
        let write = self.write.or(self.all);
        let words = [read, self.list.or(read), self.exec.or(read), write, self.delete.or(write)];
        words.map(|word| word.map(|Word(action)| action))
    }
}

/// The value of `default.external`: one verdict for all kinds, or a table of kinds.
pub struct Fallback(pub ByKind);

impl<'de> Deserialize<'de> for Fallback {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct FallbackVisitor;
        impl<'de> Visitor<'de> for FallbackVisitor {
            type Value = ByKind;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(r#"a verdict, or a table such as { read = "ask", write = "deny" }"#)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<ByKind, E> {
                Ok(ByKind { all: Some(Word::parse(text).map_err(E::custom)?), ..ByKind::default() })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<ByKind, A::Error> {
                ByKind::deserialize(MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_any(FallbackVisitor).map(Self)
    }
}

impl JsonSchema for Fallback {
    fn schema_name() -> Cow<'static, str> {
        "Fallback".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<Word>(), generator.subschema_for::<ByKind>()]})
    }
}

/// One string or a list of them.
#[derive(Default)]
pub struct Texts(Vec<SpannedText>);

/// A string of a document, with the byte offset at which it stands.
pub struct SpannedText {
    pub text: String,
    pub offset: usize,
}

impl Texts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &SpannedText> {
        self.0.iter()
    }

    pub fn strings(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|item| item.text.as_str())
    }

    /// Each string of an optional key or, if the key is left out, one `None`.
    pub fn each_or_none(texts: &Option<Self>) -> Vec<Option<String>> {
        match texts {
            Some(texts) => texts.strings().map(|text| Some(text.to_owned())).collect(),
            None => vec![None],
        }
    }
}

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany(Vec<Spanned<String>>);
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Self;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
                Ok(Self(vec![Spanned::new(0..0, text.into())]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(Self)
            }
        }
        impl<'de> Deserialize<'de> for OneOrMany {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Self(Vec::new()))
            }
        }
        let whole = Spanned::<OneOrMany>::deserialize(deserializer)?;
        let start = whole.span().start;
        let OneOrMany(items) = whole.into_inner();
        // A lone string has no span of its own, and stands where the whole value does.
        let with_offset =
            |item: Spanned<String>| SpannedText { offset: item.span().start.max(start), text: item.into_inner() };
        Ok(Self(items.into_iter().map(with_offset).collect()))
    }
}

impl JsonSchema for Texts {
    fn schema_name() -> Cow<'static, str> {
        "Strings".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "array"], "items": {"type": "string"}})
    }
}
