//! The header's table of tensors, summed up as it is read.

use std::io::Read;

use super::{Error, input::Input};

/// ggml's limit.
const MAX_DIMENSIONS: u32 = 4;

#[derive(Clone, Debug, Default)]
pub struct Tensors {
    pub parameters: u64,
    /// Where the last tensor ends, counted from the start of the weights.
    pub end: u64,
    pub token_embedding_bytes: u64,
    pub has_output_layer: bool,
    pub adapter_rank: u64,
}

impl Tensors {
    pub(super) fn read(input: &mut Input<impl Read>, count: u64, alignment: u64) -> Result<Self, Error> {
        let mut tensors = Self::default();
        let mut total_bytes = 0_u64;
        for _ in 0..count {
            let name = input.name()?;
            let dimensions = dimensions(input)?;
            let elements = dimensions.into_iter().fold(1, u64::saturating_mul);
            let (block_elements, block_bytes) = block(input.u32()?)?;
            let offset = input.u64()?;
            if !dimensions[0].is_multiple_of(block_elements) || !offset.is_multiple_of(alignment) {
                return Err(Error::Damaged("a tensor is not aligned"));
            }
            let bytes = (elements / block_elements).saturating_mul(block_bytes);
            total_bytes = total_bytes.saturating_add(bytes);
            tensors.parameters = tensors.parameters.saturating_add(elements);
            tensors.end = tensors.end.max(offset.saturating_add(bytes));
            match name.as_str() {
                "token_embd.weight" => tensors.token_embedding_bytes = bytes,
                "output.weight" => tensors.has_output_layer = true,
                _ if name.ends_with("lora_b") => tensors.adapter_rank = tensors.adapter_rank.max(dimensions[0]),
                _ => {}
            }
        }
        // Ollama gives each tensor memory of its own, so overlaps would let a small file load as a huge model.
        if total_bytes > tensors.end {
            return Err(Error::Damaged("tensors overlap"));
        }
        Ok(tensors)
    }
}

fn dimensions(input: &mut Input<impl Read>) -> Result<[u64; MAX_DIMENSIONS as usize], Error> {
    let count = input.u32()?;
    if count > MAX_DIMENSIONS {
        return Err(Error::Damaged("a tensor has more than four dimensions"));
    }
    let mut dimensions = [1; _];
    for dimension in &mut dimensions[..count as usize] {
        *dimension = input.u64()?;
    }
    Ok(dimensions)
}

/// The elements and the bytes in one block of a ggml type.
fn block(kind: u32) -> Result<(u64, u64), Error> {
    Ok(match kind {
        24 => (1, 1),          // I8
        1 | 25 | 30 => (1, 2), // F16, I16, BF16
        0 | 26 => (1, 4),      // F32, I32
        27 | 28 => (1, 8),     // I64, F64
        4 | 39 => (32, 17),    // MXFP4, under Ollama's number and ggml's
        2 | 20 => (32, 18),    // Q4_0, IQ4_NL
        3 => (32, 20),         // Q4_1
        6 => (32, 22),         // Q5_0
        7 => (32, 24),         // Q5_1
        8 => (32, 34),         // Q8_0
        9 => (32, 36),         // Q8_1
        19 => (256, 50),       // IQ1_S
        34 => (256, 54),       // TQ1_0
        29 => (256, 56),       // IQ1_M
        16 | 35 => (256, 66),  // IQ2_XXS, TQ2_0
        17 => (256, 74),       // IQ2_XS
        22 => (256, 82),       // IQ2_S
        10 => (256, 84),       // Q2_K
        18 => (256, 98),       // IQ3_XXS
        11 | 21 => (256, 110), // Q3_K, IQ3_S
        23 => (256, 136),      // IQ4_XS
        12 => (256, 144),      // Q4_K
        13 => (256, 176),      // Q5_K
        14 => (256, 210),      // Q6_K
        15 => (256, 292),      // Q8_K
        _ => return Err(Error::Damaged("a tensor has a type that Ollama does not know")),
    })
}
