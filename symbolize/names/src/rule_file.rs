//! The format of a rules file. `docs/reference/kernel-names.md` describes it for users.

use std::collections::BTreeMap;

use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;
use toml::Spanned;

use crate::glob::Globs;
use crate::template::Template;
use crate::words::{Term, Words};

/// Every class that a kernel can have.
pub const CLASSES: [&str; 16] = [
    "gemm",
    "attention",
    "moe",
    "communication",
    "norm",
    "activation",
    "rope",
    "kv_cache",
    "quantize",
    "sampling",
    "embedding",
    "convolution",
    "reduction",
    "elementwise",
    "memory",
    "other",
];

/// The placeholders that need no group in a pattern.
const PLACEHOLDERS: [&str; 9] =
    ["function", "short", "inner", "arguments", "library", "tile", "data_type", "architecture", "layout"];

const MAX_COMPILED_PATTERN_BYTES: usize = 64 << 10;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RuleFile {
    pub kernel: Vec<KernelRule>,
    pub vocabulary: Vec<WordRule>,
    pub frame: Vec<Spanned<FrameRule>>,
    pub component: Vec<Spanned<ComponentRule>>,
    /// Template arguments that `{inner}` looks past.
    pub wrappers: Globs,
    /// What `{short}` and `{inner}` drop from either end of a name.
    pub affixes: Vec<String>,
    /// Classes with a `forward` method that are no part of a model.
    pub not_modules: Globs,
    /// The spellings by which each data type is recognised anywhere in a name.
    pub data_types: Spellings,
    /// Per group of a pattern, how to show what it captured.
    pub aliases: BTreeMap<String, Spellings>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct KernelRule {
    pub function: Spanned<Globs>,
    #[serde(rename = "match")]
    pub required: Option<Pattern>,
    #[serde(default)]
    pub extract: Vec<Pattern>,
    #[serde(default)]
    pub defaults: BTreeMap<Spanned<String>, String>,
    pub library: Option<String>,
    pub label: Option<Spanned<Template>>,
    pub class_from: Option<Spanned<Template>>,
    #[serde(default)]
    pub vocabulary: Vec<WordRule>,
    pub class: Option<Class>,
    pub fallback_class: Option<Class>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WordRule {
    class: Class,
    words: Vec<Term>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FrameRule {
    pub role: Role,
    pub language: Option<Language>,
    #[serde(default)]
    pub function: Globs,
    #[serde(default)]
    pub file: Globs,
    #[serde(default)]
    pub image: Globs,
}

/// Python functions that, with all that they call, go by one name in the timeline.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ComponentRule {
    pub name: String,
    #[serde(default)]
    pub function: Globs,
    #[serde(default)]
    pub file: Globs,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    /// Framework code, which is never the headline.
    Plumbing,
    /// Framework code, and so is all that it calls.
    Entry,
    /// May be the headline, whatever later rules say.
    Own,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Language {
    Python,
    Native,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Class(usize);

impl Class {
    pub(crate) fn name(self) -> &'static str {
        CLASSES[self.0]
    }
}

impl TryFrom<String> for Class {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let known = CLASSES.iter().position(|class| *class == name);
        known.map(Self).ok_or_else(|| format!("unknown class {name:?}: use one of {}", CLASSES.join(", ")))
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pattern(pub Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        RegexBuilder::new(&text).size_limit(MAX_COMPILED_PATTERN_BYTES).build().map(Self).map_err(|error| {
            format!("bad regular expression ({error}): correct it, or put `\\` before a character meant literally")
        })
    }
}

/// Written as `shown = ["spelling", ...]`, and kept by spelling.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<String, Vec<String>>")]
pub(crate) struct Spellings(BTreeMap<String, String>);

impl From<BTreeMap<String, Vec<String>>> for Spellings {
    fn from(table: BTreeMap<String, Vec<String>>) -> Self {
        let pairs = table.into_iter().flat_map(|(shown, all)| all.into_iter().map(move |one| (one, shown.clone())));
        Self(pairs.collect())
    }
}

impl Spellings {
    pub(crate) fn shown(&self, spelling: &str) -> Option<&str> {
        self.0.get(spelling).map(String::as_str)
    }
}

pub(crate) fn first_class(vocabulary: &[WordRule], words: &Words) -> Option<Class> {
    vocabulary.iter().find(|rule| rule.words.iter().any(|term| term.is_in(words))).map(|rule| rule.class)
}

/// A mistake that no single value shows, at a byte offset of the file.
pub(crate) struct Mistake {
    pub offset: usize,
    pub message: String,
}

impl Mistake {
    fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { offset: value.span().start, message: message.into() }
    }
}

impl RuleFile {
    pub(crate) fn check(&self) -> Result<(), Mistake> {
        let matches_all = |rule: &FrameRule| rule.function.is_empty() && rule.file.is_empty() && rule.image.is_empty();
        if let Some(rule) = self.frame.iter().find(|rule| matches_all(rule.get_ref())) {
            return Err(Mistake::at(rule, "this rule would match every frame: add `function`, `file` or `image`"));
        }
        let names_all = |rule: &ComponentRule| rule.function.is_empty() && rule.file.is_empty();
        if let Some(rule) = self.component.iter().find(|rule| names_all(rule.get_ref())) {
            return Err(Mistake::at(rule, "this rule would match every frame: add `function` or `file`"));
        }
        self.kernel.iter().try_for_each(KernelRule::check)
    }
}

impl KernelRule {
    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Regex> {
        self.required.iter().chain(&self.extract).map(|pattern| &pattern.0)
    }

    fn check(&self) -> Result<(), Mistake> {
        if self.function.get_ref().is_empty() {
            return Err(Mistake::at(
                &self.function,
                "`function` is empty: list a name such as \"my_gemm_*\", or \"*\"",
            ));
        }
        let groups = self.patterns().flat_map(|pattern| pattern.capture_names().flatten());
        let known: Vec<&str> = PLACEHOLDERS.into_iter().chain(groups).collect();
        let unknown = |name: &str| {
            format!("unknown placeholder {name:?}: use one of {}, or capture it with (?<{name}>...)", known.join(", "))
        };
        for template in self.label.iter().chain(&self.class_from) {
            if let Some(name) = template.get_ref().placeholders().find(|name| !known.contains(name)) {
                return Err(Mistake::at(template, unknown(name)));
            }
        }
        match self.defaults.keys().find(|name| !known.contains(&name.get_ref().as_str())) {
            Some(name) => Err(Mistake::at(name, unknown(name.get_ref()))),
            None => Ok(()),
        }
    }
}
