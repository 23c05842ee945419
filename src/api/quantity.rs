//! Kubernetes quantities, parsed exactly.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// A pebibyte: more than any machine has, and small enough that sums of many stay within a `u64`.
const LARGEST: u64 = 1 << 50;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// A positive amount such as `900Mi`, `1e9` or `500m`, which keeps the spelling that it came with.
#[derive(Clone, Debug)]
pub struct Quantity {
    text: Box<str>,
    millis: u64,
}

#[derive(Debug, thiserror::Error, PartialEq)]
#[error("{0:?} is not a quantity above zero and up to 1Pi; write it like 900Mi or 2Gi")]
pub struct InvalidQuantity(String);

impl Quantity {
    /// The shortest exact binary spelling of `bytes`.
    pub fn from_bytes(bytes: u64) -> Self {
        let bytes = bytes.clamp(1, LARGEST);
        let text = match bytes.trailing_zeros() / 10 {
            0 => bytes.to_string(),
            power => format!("{}{}", bytes >> (10 * power), BINARY_SUFFIXES[power as usize - 1]),
        };
        Self { text: text.into(), millis: bytes * 1000 }
    }

    pub fn millis(&self) -> u64 {
        self.millis
    }

    /// The amount in whole units, such as bytes or cores, rounded up as Kubernetes does.
    pub fn value(&self) -> u64 {
        self.millis.div_ceil(1000)
    }
}

/// A byte count for people to read.
pub fn human(bytes: u64) -> impl fmt::Display {
    bytesize::ByteSize(bytes).display().iec()
}

fn millis(text: &str) -> Option<u64> {
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    let number_len = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_len);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (binary, decimal): (usize, i8) = match suffix {
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        "" => (0, 0),
        "k" => (0, 3),
        "M" => (0, 6),
        "G" => (0, 9),
        "T" => (0, 12),
        "P" => (0, 15),
        "E" => (0, 18),
        _ => match BINARY_SUFFIXES.iter().position(|binary| *binary == suffix) {
            Some(position) => (10 * (position + 1), 0),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
        },
    };
    let scaled = digits.checked_mul(1 << binary)?;
    let exponent = i32::from(decimal) + 3 - i32::try_from(fraction.len()).ok()?;
    let power = 10u128.saturating_pow(exponent.unsigned_abs());
    let millis = if exponent < 0 { scaled.div_ceil(power) } else { scaled.checked_mul(power)? };
    u64::try_from(millis).ok().filter(|millis| (1..=LARGEST * 1000).contains(millis))
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        let millis = millis(text).ok_or_else(|| InvalidQuantity(text.into()))?;
        Ok(Self { text: text.into(), millis })
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.millis == other.millis
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            number => number.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "x-kubernetes-validations": [{
                // The pattern comes first because comparing a huge exponent would stall the API server.
                "rule": "type(self) == string \
                    ? self.matches('^[+]?[0-9.]{1,20}([eE][-+]?[0-9]{1,2}|[a-zA-Z]{0,2})$') && isQuantity(self) \
                      && quantity(self).isGreaterThan(quantity('0')) && !quantity(self).isGreaterThan(quantity('1Pi')) \
                    : self > 0 && self <= 1125899906842624",
                "message": "must be a quantity above zero and up to 1Pi, written like 900Mi or 2Gi (for cpu, 500m)",
            }],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_of_kubernetes_is_read_exactly() {
        for (text, value) in [
            ("900Mi", 900 * MIB),
            ("1.5Gi", 1536 * MIB),
            ("1.2Gi", 1_288_490_189),
            ("1288490188800m", 1_288_490_189),
            ("500m", 1),
            ("500M", 500_000_000),
            ("1e9", 1_000_000_000),
            ("12E3", 12_000),
            ("+.5k", 500),
            ("5.", 5),
            ("1e-99", 1),
            ("1Pi", LARGEST),
        ] {
            assert_eq!(text.parse::<Quantity>().map(|quantity| quantity.value()), Ok(value), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "0", "-1Gi", "1GB", "1gi", "1 Gi", "Gi", "1.2.3", "1K", "2Pi", "1E", "1e99", "1e999999", "٣"]
        {
            assert_eq!(text.parse::<Quantity>(), Err(InvalidQuantity(text.into())));
        }
    }

    proptest! {
        #[test]
        fn bytes_survive_being_spelled(odd in 1..1u64 << 20, shift in 0..30u32) {
            let spelled = Quantity::from_bytes(odd << shift).to_string();
            prop_assert_eq!(spelled.parse::<Quantity>().unwrap().value(), odd << shift);
        }
    }
}
