//! The GGUF file format, version 3.

use std::io::{self, Read, Write};

const ALIGNMENT: u64 = 32;
/// Matrices repeat this many random weights. It is prime, so that their rows differ.
const NOISE_WEIGHTS: usize = 32_749;
const Q4_NOISE_BLOCKS: usize = 1021;

/// A metadata value.
#[derive(Debug)]
pub(super) enum Value {
    Bool(bool),
    U32(u32),
    F32(f32),
    Text(String),
    Texts(Vec<String>),
    I32s(Vec<i32>),
    F32s(Vec<f32>),
}

/// What a tensor holds.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fill {
    /// One 32-bit float throughout.
    Constant(f32),
    /// Random 16-bit floats, after some rows of zeros.
    Noise { zero_rows: u32 },
    /// The same in blocks of 32 four-bit weights.
    Q4Noise { zero_rows: u32 },
}

#[derive(Debug)]
struct Tensor {
    name: String,
    /// The length of a row comes first.
    shape: Vec<u32>,
    fill: Fill,
}

impl Tensor {
    /// Its ggml type and the size of 32 elements.
    fn element(&self) -> (u32, u64) {
        match self.fill {
            Fill::Constant(_) => (0, 128),
            Fill::Noise { .. } => (1, 64),
            Fill::Q4Noise { .. } => (2, 18),
        }
    }

    fn bytes(&self) -> u64 {
        self.shape.iter().copied().map(u64::from).product::<u64>() * self.element().1 / 32
    }
}

/// A file's metadata and tensors.
#[derive(Debug, Default)]
pub(super) struct Gguf {
    pub(super) architecture: String,
    metadata: Vec<(String, Value)>,
    tensors: Vec<Tensor>,
}

impl Gguf {
    pub(super) fn new(architecture: &str) -> Self {
        let mut file = Self { architecture: architecture.into(), ..Self::default() };
        file.set("general.architecture", Value::Text(architecture.into()));
        file
    }

    /// Sets numbers under the architecture's prefix.
    pub(super) fn dimensions(&mut self, numbers: &[(&str, u32)]) {
        for (key, number) in numbers {
            self.set(format!("{}.{key}", self.architecture), Value::U32(*number));
        }
    }

    /// The rows of the token embeddings.
    pub(super) fn vocabulary(&self) -> u32 {
        self.tensors.iter().find(|tensor| tensor.name == "token_embd.weight").map_or(0, |tensor| tensor.shape[1])
    }

    /// Stores the text model's matrices as Q4_0.
    pub(super) fn quantize(&mut self) {
        let of_image_encoder = |name: &str| name.starts_with("v.") || name.starts_with("mm.");
        for tensor in self.tensors.iter_mut().filter(|tensor| !of_image_encoder(&tensor.name)) {
            if let Fill::Noise { zero_rows } = tensor.fill {
                tensor.fill = Fill::Q4Noise { zero_rows };
            }
        }
    }

    pub(super) fn set(&mut self, key: impl Into<String>, value: Value) {
        self.metadata.push((key.into(), value));
    }

    pub(super) fn tensor(&mut self, name: impl Into<String>, shape: &[u32], fill: Fill) {
        self.tensors.push(Tensor { name: name.into(), shape: shape.into(), fill });
    }

    pub(super) fn weight_bytes(&self) -> u64 {
        self.tensors.iter().map(Tensor::bytes).sum()
    }

    pub(super) fn write(&self, seed: u64, out: &mut impl Write) -> io::Result<()> {
        let mut random = fastrand::Rng::with_seed(seed);
        let noise: Vec<u8> = (0..NOISE_WEIGHTS).flat_map(|_| small_half(&mut random).to_le_bytes()).collect();
        let q4_noise: Vec<u8> = (0..Q4_NOISE_BLOCKS).flat_map(|_| q4_block(&mut random)).collect();
        out.write_all(&self.header())?;
        for tensor in &self.tensors {
            let size = tensor.bytes();
            match tensor.fill {
                Fill::Constant(value) => out.write_all(&value.to_le_bytes().repeat(size as usize / 4))?,
                Fill::Noise { zero_rows } | Fill::Q4Noise { zero_rows } => {
                    let quantized = matches!(tensor.fill, Fill::Q4Noise { .. });
                    let (noise, step) = if quantized { (&q4_noise, 18) } else { (&noise, 2) };
                    let zeros = u64::from(zero_rows * tensor.shape[0]) * tensor.element().1 / 32;
                    io::copy(&mut io::repeat(0).take(zeros), out)?;
                    let mut start = step * random.u32(..(noise.len() / step) as u32) as usize;
                    let mut left = (size - zeros) as usize;
                    while left > 0 {
                        let part = &noise[start..noise.len().min(start + left)];
                        out.write_all(part)?;
                        (start, left) = (0, left - part.len());
                    }
                }
            }
            out.write_all(&vec![0; (size.next_multiple_of(ALIGNMENT) - size) as usize])?;
        }
        Ok(())
    }

    fn header(&self) -> Vec<u8> {
        let mut header = Encoder(b"GGUF".into());
        header.u32(3).u64(self.tensors.len() as u64).u64(self.metadata.len() as u64);
        for (key, value) in &self.metadata {
            header.text(key).value(value);
        }
        let mut offset = 0;
        for tensor in &self.tensors {
            header.text(&tensor.name).u32(tensor.shape.len() as u32);
            for &length in &tensor.shape {
                header.u64(length.into());
            }
            header.u32(tensor.element().0).u64(offset);
            offset += tensor.bytes().next_multiple_of(ALIGNMENT);
        }
        let Encoder(mut bytes) = header;
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT as usize), 0);
        bytes
    }
}

/// The bits of a 16-bit float of either sign between 1/64 and 1/8, as trained weights are.
fn small_half(random: &mut fastrand::Rng) -> u16 {
    u16::from(random.bool()) << 15 | random.u16(0x2400..0x3000)
}

/// A scale of 1/128 or its negative, as a 16-bit float, and 32 random weights.
fn q4_block(random: &mut fastrand::Rng) -> [u8; 18] {
    let mut block = [0; 18];
    random.fill(&mut block);
    block[..2].copy_from_slice(&(u16::from(random.bool()) << 15 | 0x2000).to_le_bytes());
    block
}

struct Encoder(Vec<u8>);

impl Encoder {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn u32(&mut self, number: u32) -> &mut Self {
        self.raw(&number.to_le_bytes())
    }

    fn u64(&mut self, number: u64) -> &mut Self {
        self.raw(&number.to_le_bytes())
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.u64(text.len() as u64).raw(text.as_bytes())
    }

    fn value(&mut self, value: &Value) -> &mut Self {
        const U32: u32 = 4;
        const I32: u32 = 5;
        const F32: u32 = 6;
        const BOOL: u32 = 7;
        const TEXT: u32 = 8;
        match value {
            Value::Bool(flag) => self.u32(BOOL).raw(&[u8::from(*flag)]),
            Value::U32(number) => self.u32(U32).u32(*number),
            Value::F32(number) => self.u32(F32).u32(number.to_bits()),
            Value::Text(text) => self.u32(TEXT).text(text),
            Value::Texts(items) => items.iter().fold(self.array(TEXT, items.len()), |out, item| out.text(item)),
            Value::I32s(items) => items.iter().fold(self.array(I32, items.len()), |out, item| out.u32(*item as u32)),
            Value::F32s(items) => items.iter().fold(self.array(F32, items.len()), |out, item| out.u32(item.to_bits())),
        }
    }

    fn array(&mut self, item_type: u32, length: usize) -> &mut Self {
        const ARRAY: u32 = 9;
        self.u32(ARRAY).u32(item_type).u64(length as u64)
    }
}
