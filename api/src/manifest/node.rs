//! A YAML tree that knows its lines.

use std::{collections::HashMap, fmt};

use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Error, Spanned, budget::BudgetBreach};

use super::Unreadable;
use crate::{
    field::FieldPath,
    shape::{ODD_SPACE, is_odd_space},
};

const MAX_DEPTH: usize = 100;
const MAX_NODES: usize = 5_000_000;
/// As in a review. It ends the reading of a runaway object early.
const MAX_OBJECT_VALUES: usize = 500_000;
const MAX_DOCUMENTS: usize = 100_000;
/// How many nodes aliases may add.
const MAX_ALIAS_EXPANSION: usize = 200_000;

const TOO_LARGE: &str = "an object is over the limit";

pub(super) struct Node {
    pub line: u64,
    content: Content,
}

enum Content {
    Scalar(Value),
    /// With the number of values in it, as for a map.
    List(Vec<Node>, usize),
    /// Each node has the line of its key.
    Map(Vec<(String, Node)>, usize),
}

impl Content {
    /// Adds its values to those of what holds it. An object in a `List` counts for itself.
    fn count<E: de::Error>(&self, values: &mut usize) -> Result<(), E> {
        *values += match self {
            Self::Map(fields, _) if fields.iter().any(|(name, _)| name == "kind") => 1,
            Self::List(_, inside) | Self::Map(_, inside) => 1 + inside,
            Self::Scalar(_) => 1,
        };
        if *values > MAX_OBJECT_VALUES { Err(E::custom(TOO_LARGE)) } else { Ok(()) }
    }
}

pub(super) fn parse(text: &str) -> Result<Vec<Node>, Unreadable> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_documents: MAX_DOCUMENTS,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EXPANSION },
        with_snippet: false,
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
    };
    let separated = separate_json(text);
    serde_saphyr::from_multiple_with_options(separated.as_deref().unwrap_or(text), options).map_err(|error| {
        let line = error.location().map(|location| location.line());
        match odd_space_near(text, line).filter(|_| !matches!(error, Error::Budget { .. })) {
            Some(line) => Unreadable { line: Some(line), reason: format!("this line {ODD_SPACE}") },
            None => Unreadable { line, reason: explain(&error) },
        }
    })
}

/// To YAML such a space is a letter, so the error comes some lines later.
fn odd_space_near(text: &str, error: Option<u64>) -> Option<u64> {
    let error = error?;
    let lines = (1..)
        .zip(text.lines())
        .skip_while(|(number, _)| number + 8 < error)
        .take_while(|(number, _)| *number <= error + 1);
    let is_suspect =
        |line: &str| line.split(['#', '"', '\'']).next().is_some_and(|syntax| syntax.contains(is_odd_space));
    lines.filter(|(_, line)| is_suspect(line)).map(|(number, _)| number).next()
}

fn explain(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => explain(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("nested past the limit of {MAX_DEPTH} levels")
        }
        Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => {
            format!("over the limit of {MAX_DOCUMENTS} documents")
        }
        Error::Budget { breach: BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. }, .. } => {
            format!("over the limit of {MAX_NODES} values")
        }
        Error::DuplicateMappingKey { key: Some(key), .. } => format!("duplicate key {key:?}; keep one of the two"),
        Error::AliasReplayLimitExceeded { .. } => {
            format!("its aliases expand past the limit of {MAX_ALIAS_EXPANSION} values")
        }
        Error::Budget { breach, .. } => format!("over a limit of the YAML reader: {breach:?}"),
        other if other.to_string().contains(TOO_LARGE) => format!("{TOO_LARGE} of {MAX_OBJECT_VALUES} values"),
        other => format!("not valid YAML or JSON: {other}"),
    }
}

/// Turns several JSON values in a row, as `jq` prints them, into one list on the same lines.
fn separate_json(text: &str) -> Option<String> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(value) = stream.next() {
        value.ok()?;
        parts.push(text.get(start..stream.byte_offset())?);
        start = stream.byte_offset();
    }
    (parts.len() > 1).then(|| format!("[{}]", parts.join(",")))
}

impl Node {
    /// The items of a bare list, or of a `List` or `InfraList`.
    pub fn into_items(mut self) -> Result<Vec<Node>, Self> {
        match &mut self.content {
            Content::List(items, _) => return Ok(std::mem::take(items)),
            Content::Map(fields, _) => {
                let is_list = fields.iter().any(|(name, node)| {
                    name == "kind"
                        && matches!(&node.content, Content::Scalar(Value::String(kind)) if kind.ends_with("List"))
                });
                let items = fields.iter_mut().find(|(name, _)| is_list && name == "items");
                if let Some((_, Node { content: Content::List(items, _), .. })) = items {
                    return Ok(std::mem::take(items));
                }
            }
            Content::Scalar(_) => {}
        }
        Err(self)
    }

    pub fn into_value(self, path: &FieldPath, lines: &mut HashMap<FieldPath, u64>) -> Value {
        let mut descend = |path: FieldPath, node: Node| {
            let line = node.line;
            let value = node.into_value(&path, lines);
            lines.insert(path, line);
            value
        };
        match self.content {
            Content::Scalar(value) => value,
            Content::List(items, _) => {
                items.into_iter().enumerate().map(|(i, item)| descend(path.index(i), item)).collect()
            }
            Content::Map(fields, _) => {
                let field = |(name, node): (String, Node)| {
                    let value = descend(path.child(&name), node);
                    (name, value)
                };
                Value::Object(fields.into_iter().map(field).collect())
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Content>::deserialize(deserializer)?;
        Ok(Self { line: spanned.referenced.line(), content: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E: de::Error>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<Content, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Content, A::Error> {
        let (mut items, mut values) = (Vec::new(), 0);
        while let Some(item) = seq.next_element::<Node>()? {
            item.content.count(&mut values)?;
            items.push(item);
        }
        Ok(Content::List(items, values))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let (mut fields, mut values) = (Vec::new(), 0);
        while let Some((key, content)) = map.next_entry::<Spanned<String>, Content>()? {
            content.count(&mut values)?;
            fields.push((key.value, Node { line: key.referenced.line(), content }));
        }
        Ok(Content::Map(fields, values))
    }
}
