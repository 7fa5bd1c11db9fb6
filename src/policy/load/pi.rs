//! Configs of `@gotgenes/pi-permission-system`, read as they are.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::builder::Builder;
use super::document::Word;
use crate::access::{Kind, Kinds, Level, Problem};
use crate::policy::gate::Gate;
use crate::policy::origin::Origin;
use crate::policy::pattern::{self, Form, Part};
use crate::policy::rule::{Action, Reach, Rule, actions};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    permission: Option<Map<String, Value>>,
    pi_infrastructure_read_paths: Vec<String>,
    yolo_mode: bool,
}

pub struct Config {
    file: File,
    text: String,
    origin: Origin,
}

impl Config {
    pub fn parse(text: &str, origin: Origin) -> Result<Self, Problem> {
        let file = serde_json::from_reader(json_comments::StripComments::new(text.as_bytes())).map_err(|error| {
            // A comment becomes spaces, line breaks included, so only the first line is certain.
            let origin = if text.contains("/*") { origin.clone() } else { origin.at(error.line()) };
            origin.fault(Problem::new(
                format!("this is not a pi-permission-system config: {error}"),
                "mend the JSON, or end the name in .toml",
            ))
        })?;
        Ok(Self { file, text: text.into(), origin })
    }

    /// Where `keys` stand, each after the one before. JSON values carry no position of their own.
    fn at(&self, keys: &[&str]) -> Origin {
        let find = |from: usize, key: &&str| Some(from + self.text[from..].find(&Value::from(*key).to_string())?);
        let offset = keys.iter().try_fold(0, find);
        offset.map_or(self.origin.clone(), |offset| self.origin.at(self.text[..offset].split('\n').count()))
    }

    fn rule(&self, keys: &[&str], value: &Value, gate: &Gate, kinds: Kinds) -> Result<Rule, Problem> {
        let origin = self.at(keys);
        let word = value.get("action").unwrap_or(value);
        let word = Word::parse(word.as_str().unwrap_or(&word.to_string())).map_err(|cause| origin.fault(cause))?;
        Ok(Rule {
            gate: gate.clone(),
            pattern: keys.get(1).unwrap_or(&"*").to_string(),
            actions: actions(kinds, word.0),
            reach: Reach::Itself,
            reason: value.get("reason").and_then(Value::as_str).map(Into::into),
            origin,
            ..Rule::default()
        })
    }

    pub fn add_to(&self, builder: &mut Builder) -> Result<(), Problem> {
        let empty = Map::new();
        let permission = self.file.permission.as_ref().unwrap_or(&empty);
        if self.file.permission.is_none() {
            builder.warn(&self.origin, "there is no `permission` key, so everything asks");
        }
        let home = builder.policy.sources.places.home.clone();
        let forms = |text: &str, origin: &Origin| {
            pattern::parse_pi(text, home.as_os_str()).map_err(|cause| origin.bad_pattern(text, cause))
        };
        let (reading, changing) = (Level::Read.kinds(), Kind::Write | Kind::Delete);
        // A key for one direction follows the bare key, wherever the two stand in the file.
        let surfaces = [
            ("path", Gate::pi("path"), Kinds::ALL),
            ("path_read", Gate::pi("path"), reading),
            ("path_write", Gate::pi("path"), changing),
            ("external_directory", Gate::external(), Kinds::ALL),
            ("external_directory_read", Gate::external(), reading),
            ("external_directory_write", Gate::external(), changing),
            ("read", Gate::pi("read"), reading),
            ("write", Gate::pi("write"), changing),
            ("edit", Gate::pi("edit"), changing),
        ];
        for (name, gate, kinds) in &surfaces {
            if ["external_directory", "read", "write", "edit"].contains(name) {
                let fallback = match permission.get("*") {
                    Some(value) => self.rule(&["*"], value.get("*").unwrap_or(value), gate, *kinds)?,
                    None => Rule {
                        gate: gate.clone(),
                        pattern: "*".into(),
                        actions: actions(*kinds, Action::Ask),
                        origin: self.origin.clone(),
                        ..Rule::default()
                    },
                };
                builder.policy.engine.set_fallback(fallback);
            }
            let entries: Vec<(Vec<&str>, &Value)> = match permission.get(*name) {
                None => continue,
                Some(Value::Object(map)) => map.iter().map(|(pattern, value)| (vec![*name, pattern], value)).collect(),
                Some(verdict) => vec![(vec![*name], verdict)],
            };
            for (keys, value) in entries {
                let mut rule = self.rule(&keys, value, gate, *kinds)?;
                let forms = forms(&rule.pattern, &rule.origin)?;
                if matches!(&forms[..], [Form { anchor: None, rest, .. }] if *rest == [Part::Deep]) {
                    rule.reach = Reach::Tree;
                }
                builder.add_rule(rule, forms)?;
            }
        }
        for text in ["~/.pi/agent"].into_iter().chain(self.file.pi_infrastructure_read_paths.iter().map(String::as_str))
        {
            let origin = self.at(&["piInfrastructureReadPaths", text]);
            builder.add_infrastructure(text, origin.clone(), forms(text, &origin)?, false)?;
        }
        builder.policy.settings.yolo |= self.file.yolo_mode;
        let idle = permission
            .keys()
            .map(String::as_str)
            .filter(|key| *key != "*" && surfaces.iter().all(|surface| surface.0 != *key));
        let idle = idle.collect::<Vec<_>>().join(", ");
        if !idle.is_empty() {
            builder
                .warn(&self.origin, format_args!("these surfaces have no meaning for files, and are ignored: {idle}"));
        }
        Ok(())
    }
}
