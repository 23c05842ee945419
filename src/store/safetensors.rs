//! Ollama trusts a safetensors file's header and crashes on a wrong one, so the store reads it first.

use std::{
    collections::BTreeMap,
    io::{BufReader, Read},
};

use serde::Deserialize;

/// A model's file lists a few thousand tensors at most, in about a hundred bytes each.
const LARGEST_HEADER: u64 = 8 << 20;

#[derive(Deserialize)]
struct Tensor {
    /// Only the entry of metadata has none.
    #[serde(default)]
    data_offsets: [u64; 2],
}

/// Whether the file starts with a list of tensors that all lie within its `size`.
pub fn is_whole(mut file: impl Read, size: u64) -> bool {
    let mut length = [0; 8];
    let length = file.read_exact(&mut length).map_or(u64::MAX, |()| u64::from_le_bytes(length));
    let Some(data) = size.saturating_sub(8).checked_sub(length).filter(|_| length <= LARGEST_HEADER) else {
        return false;
    };
    let tensors: serde_json::Result<BTreeMap<String, Tensor>> =
        serde_json::from_reader(BufReader::new(file.take(length)));
    tensors
        .is_ok_and(|tensors| tensors.values().all(|Tensor { data_offsets: [start, end] }| start <= end && *end <= data))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_a_pointer_and_a_cut_file_are_not_whole() {
        let header = br#"{"__metadata__":{"format":"pt"},"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}  "#;
        let file = [&(header.len() as u64).to_le_bytes(), &header[..], &[0; 4]].concat();
        assert!(is_whole(&*file, file.len() as u64));
        for bad in [&file[..file.len() - 1], b"<html>not found</html>", b"version https://git-lfs", b""] {
            assert!(!is_whole(bad, bad.len() as u64));
        }
    }
}
