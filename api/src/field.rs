//! Errors and warnings that name a field, worded as the API server words its own.

use std::{borrow::Cow, fmt};

use serde::Serialize;

use crate::value::{Malformed, parse_label_key, parse_label_value};

/// How much of a value an error repeats.
const MAX_ECHO: usize = 300;

pub(crate) const NEEDS_QUOTES: &str = "must be a string; put it in quotes";

/// Such as `spec.networkConfig.dnsServers[1]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldPath(Cow<'static, str>);

impl FieldPath {
    /// The object itself.
    pub const ROOT: Self = Self::new("");

    pub const fn new(path: &'static str) -> Self {
        Self(Cow::Borrowed(path))
    }

    pub fn child(&self, name: &str) -> Self {
        let dot = if self.0.is_empty() { "" } else { "." };
        // A review makes hundreds of paths, and nearly none needs escaping.
        if name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Self([self.as_str(), dot, name].concat().into());
        }
        Self(format!("{self}{dot}{}", name.escape_debug()).into())
    }

    pub fn index(&self, index: usize) -> Self {
        Self(format!("{self}[{index}]").into())
    }

    /// An entry of a map, such as an annotation.
    pub fn key(&self, key: &str) -> Self {
        Self(format!("{self}[{}]", key.escape_debug()).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn parent(&self) -> Option<Self> {
        let (parent, _) = self.0.rsplit_once(['.', '['])?;
        Some(Self(parent.to_owned().into()))
    }

    /// Whether this is `other`, or a field or item inside it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.strip_prefix(other.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }
}

impl From<String> for FieldPath {
    fn from(path: String) -> Self {
        Self(path.into())
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    pub path: FieldPath,
    pub kind: ErrorKind,
    /// The offending value as JSON, where there is one.
    pub value: Option<String>,
    /// Why it is wrong and, where one exists, a value that would work.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Required,
    Invalid,
    WrongType,
    Unknown,
    Duplicate,
    TooMany,
    /// It collides with another Infra.
    Conflict,
    /// The requester lacks a right.
    Forbidden,
    /// It would break running VMs.
    Unsafe,
}

impl ErrorKind {
    /// The `reason` of a `StatusCause`.
    pub fn cause(self) -> &'static str {
        match self {
            Self::Required => "FieldValueRequired",
            Self::Invalid | Self::Unknown | Self::Conflict => "FieldValueInvalid",
            Self::WrongType => "FieldValueTypeInvalid",
            Self::Duplicate => "FieldValueDuplicate",
            Self::TooMany => "FieldValueTooMany",
            Self::Forbidden | Self::Unsafe => "FieldValueForbidden",
        }
    }

    fn heading(self) -> &'static str {
        match self {
            Self::Required => "Required value",
            Self::Invalid | Self::WrongType | Self::Conflict => "Invalid value",
            Self::Unknown => "Unknown field",
            Self::Duplicate => "Duplicate value",
            Self::TooMany => "Too many",
            Self::Forbidden | Self::Unsafe => "Forbidden",
        }
    }
}

impl FieldError {
    pub fn new(kind: ErrorKind, path: &FieldPath, detail: impl Into<String>) -> Self {
        Self { path: path.clone(), kind, value: None, detail: clipped(detail.into(), 4 * MAX_ECHO) }
    }

    pub fn with_value(self, value: impl Serialize) -> Self {
        Self { value: serde_json::to_string(&value).ok().map(|text| clipped(text, MAX_ECHO)), ..self }
    }

    /// The error without its path.
    pub fn message(&self) -> String {
        match &self.value {
            Some(value) => format!("{}: {value}: {}", self.kind.heading(), self.detail),
            None => format!("{}: {}", self.kind.heading(), self.detail),
        }
    }
}

fn clipped(mut text: String, max: usize) -> String {
    if text.len() > max {
        text.truncate(text.floor_char_boundary(max));
        text.push_str("...");
    }
    text
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.message())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub path: FieldPath,
    pub detail: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.detail)
    }
}

/// What the checks found. Each adds to it and carries on, so that one reply has every error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub errors: Vec<FieldError>,
    pub warnings: Vec<Warning>,
}

impl Findings {
    /// Puts what did not decode first. Other errors within those fields are only about the values in their place.
    pub fn lead_with(&mut self, mut faults: Vec<FieldError>) {
        for fault in faults.iter_mut().filter(|fault| fault.detail == NEEDS_QUOTES) {
            let as_text = self.errors.iter().find(|error| error.path == fault.path && error.kind == ErrorKind::Invalid);
            as_text
                .into_iter()
                .for_each(|error| fault.detail = format!("must be a string, and as one: {}", error.detail));
        }
        self.errors.retain(|error| faults.iter().all(|fault| !error.path.is_within(&fault.path)));
        self.errors.splice(0..0, faults);
    }

    pub fn required(&mut self, path: &FieldPath, detail: impl Into<String>) {
        self.errors.push(FieldError::new(ErrorKind::Required, path, detail));
    }

    pub fn invalid(&mut self, path: &FieldPath, value: impl Serialize, detail: impl Into<String>) {
        self.errors.push(FieldError::new(ErrorKind::Invalid, path, detail).with_value(value));
    }

    pub fn duplicate(&mut self, path: &FieldPath, value: impl Serialize, detail: impl Into<String>) {
        self.errors.push(FieldError::new(ErrorKind::Duplicate, path, detail).with_value(value));
    }

    pub fn warn(&mut self, path: &FieldPath, detail: impl Into<String>) {
        self.warnings.push(Warning { path: path.clone(), detail: detail.into() });
    }

    pub fn has(&self, kind: ErrorKind) -> bool {
        self.errors.iter().any(|error| error.kind == kind)
    }

    /// Parses a field that must be there.
    pub fn parse<T>(
        &mut self,
        path: &FieldPath,
        text: &str,
        parser: impl FnOnce(&str) -> Result<T, Malformed>,
    ) -> Option<T> {
        if text.is_empty() {
            self.required(path, "must not be empty");
            return None;
        }
        parser(text).map_err(|why| self.invalid(path, text, why.0)).ok()
    }

    /// Parses a field that may be omitted.
    pub fn parse_optional<T>(
        &mut self,
        path: &FieldPath,
        text: &Option<String>,
        parser: impl FnOnce(&str) -> Result<T, Malformed>,
    ) -> Option<T> {
        self.parse(path, given(text)?, parser)
    }

    /// The items of a list with their paths; none if there are more than `max`.
    pub fn items<'a, T>(&mut self, path: &FieldPath, list: &'a Option<Vec<T>>, max: usize) -> Vec<(FieldPath, &'a T)> {
        let list = list.as_deref().unwrap_or_default();
        if list.len() > max {
            let error = FieldError::new(ErrorKind::TooMany, path, format!("must have at most {max} items"));
            self.errors.push(error.with_value(list.len()));
            return Vec::new();
        }
        list.iter().enumerate().map(|(index, item)| (path.index(index), item)).collect()
    }

    /// Parses each string of a list, passing over empty ones.
    pub fn parse_each<T>(
        &mut self,
        path: &FieldPath,
        list: &Option<Vec<String>>,
        max: usize,
        parser: impl Fn(&str) -> Result<T, Malformed>,
    ) -> Vec<(FieldPath, T)> {
        let items = self.items(path, list, max).into_iter().filter(|(_, text)| !text.is_empty());
        items.filter_map(|(path, text)| self.parse(&path, text, &parser).map(|value| (path, value))).collect()
    }

    pub fn one_of(&mut self, path: &FieldPath, text: Option<&str>, allowed: &[&str]) {
        if let Some(text) = text.filter(|text| !allowed.contains(text)) {
            self.invalid(path, text, format!("must be one of {}", allowed.join(", ")));
        }
    }

    /// Checks a map of labels, such as a node selector.
    pub fn labels<'a>(&mut self, path: &FieldPath, labels: impl IntoIterator<Item = (&'a String, &'a String)>) {
        for (key, value) in labels {
            self.parse(path, key, parse_label_key);
            if !value.is_empty() {
                self.parse(&path.key(key), value, parse_label_value);
            }
        }
    }

    /// Every error on one line, as the API server lists them, up to `max`.
    pub fn summary(&self, max: usize) -> String {
        let mut parts: Vec<String> = self.errors.iter().take(max).map(ToString::to_string).collect();
        if self.errors.len() > max {
            parts.push(format!("and {} more", self.errors.len() - max));
        }
        match parts.as_slice() {
            [only] => only.clone(),
            _ => format!("[{}]", parts.join(", ")),
        }
    }
}

/// An empty string, as a template leaves it, counts as omitted.
pub fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
