//! On which line a field is written.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

/// A YAML value with nothing kept but its keys, its indexes and their lines.
#[derive(Debug, Default)]
pub struct Outline {
    children: Vec<(String, u64, Outline)>,
}

impl Outline {
    /// The line of the last step of `path`, such as `spec.aliases[1]`, that exists.
    pub fn line_of(&self, path: &str) -> u64 {
        let (mut outline, mut line) = (self, self.children.first().map_or(1, |first| first.1));
        for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            let Some(child) = outline.children.iter().find(|child| child.0 == step) else { break };
            (line, outline) = (child.1, &child.2);
        }
        line
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $kind)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    leaves!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.children.push((self.children.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.children.push((key.value, key.referenced.line(), value));
        }
        Ok(self)
    }
}
