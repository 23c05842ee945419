//! The kinds of node that a pool could run on.

use std::str::FromStr;

use crate::api::{InvalidQuantity, Quantity, ShardSettings};

/// The kubelet's default limit.
const PODS_PER_NODE: u64 = 110;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    /// What shard pods may take of it.
    pub memory: Quantity,
    pub cpu: Option<Quantity>,
    pub price: Option<f64>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("write a node as NAME,memory=30Gi[,cpu=8][,price=0.38]")]
    Form,
    #[error("{0:?} is not a price; write a number above zero, such as 0.38")]
    Price(String),
    #[error(transparent)]
    Quantity(#[from] InvalidQuantity),
}

impl Node {
    /// How many of these shard pods one node holds.
    pub fn pods(&self, shard: &ShardSettings) -> u64 {
        let by_cpu = self.cpu.as_ref().map_or(u64::MAX, |cpu| cpu.millis() / shard.cpu.millis());
        (self.memory.value() / shard.memory.value()).min(by_cpu).min(PODS_PER_NODE)
    }
}

impl FromStr for Node {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (mut name, mut memory, mut cpu, mut price) = (None, None::<Quantity>, None, None);
        for part in text.split(',').map(str::trim) {
            match part.split_once('=') {
                None if name.is_none() && !part.is_empty() => name = Some(part.to_owned()),
                Some(("memory", value)) => memory = Some(value.parse()?),
                Some(("cpu", value)) => cpu = Some(value.parse()?),
                Some(("price", value)) => {
                    let number = value.parse().ok().filter(|price: &f64| price.is_normal() && *price > 0.0);
                    price = Some(number.ok_or_else(|| Error::Price(value.into()))?);
                }
                _ => return Err(Error::Form),
            }
        }
        let memory = memory.ok_or(Error::Form)?;
        Ok(Self { name: name.unwrap_or_else(|| memory.to_string()), memory, cpu, price })
    }
}
